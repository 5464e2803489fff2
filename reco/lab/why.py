"""The selected hit or track: its row, residuals, truth and contest. And why a true particle was lost."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets
import pandas as pd
import traitlets

from reco import plot, qa
from reco.barrel.event import BarrelFrame
from reco.barrel.truth.matching import MATCHES
from reco.engine.run import Run
from reco.lab import markup
from reco.lab.panel import RunPanel, dropdown, row
from reco.qa.questions import detective
from reco.silicon.event import SiliconEvent
from reco.silicon.truth.matching import SOFT_PT

MOST_LOST = 50
TRUTH_COLUMNS = ["particle_id", "pt", "eta", "phi", "q", "vz", "hits"]


class Why(RunPanel):
    particle = traitlets.Int(None, allow_none=True, help="The id of a true particle to explain.")

    def __init__(self, run: Run, *, active: bool = True) -> None:
        super().__init__(run, active)
        self.need_history()
        self._detective: tuple[Any, Any] | None = None
        # As text, since a browser would round a 64-bit id.
        self.lost_box = self.on_change(
            dropdown([], "lost particle"), lambda chosen: setattr(self, "particle", int(chosen) if chosen else None)
        )
        self.selection, self.verdict = widgets.HTML(), widgets.HTML()
        self.children = self.message, self.selection, row(self.lost_box), self.verdict
        self.observe(self.refresh, "particle")
        self.focus.observe(self.refresh, "selected")
        self.refresh()

    @property
    def detective(self) -> Any:
        """None until the run is finished, and for an event without truth."""
        if not (self.run.done and "tracks" in self.run and getattr(self.run.event, "truth", None)):
            self._detective = None
        elif not self._detective or self._detective[0] is not self.run.launches[-1]:
            self._detective = self.run.launches[-1], detective(self.run)
        return self._detective[1] if self._detective else None

    def draw(self) -> None:
        self.selection.value = markup.paragraph("Click a hit or a track in the display.", "muted")
        if self.selected:
            kind, chosen = self.selected
            self.selection.value = (self._hit if kind == "hit" else self._track)(chosen)
        self.lost_box.disabled = not (found := self.detective)
        if not found:
            need = "This event has no truth" if self.run.done else "Run all first"
            self.verdict.value = markup.paragraph(f"{need}, to see which cut lost a particle.", "muted")
            return
        lost = found.matches.findable(SOFT_PT).query("not its_tpc" if isinstance(self.run.event, BarrelFrame) else "track < 0")
        options = {
            f"pT {p.pt:.2f} GeV, η {p.eta:.2f}, {p.hits} hits (id {p.Index})": str(p.Index)
            for p in lost.nlargest(MOST_LOST, "pt").itertuples()
        }
        if self.particle is not None and str(self.particle) not in options.values():
            options[f"id {self.particle}"] = str(self.particle)
        self.lost_box.options = {f"{len(lost):,} above {SOFT_PT} GeV; choose among the stiffest": ""} | options
        self.lost_box.value = "" if self.particle is None else str(self.particle)
        verdict = "" if self.particle is None else repr(found.why_lost(self.particle))
        self.verdict.value = "".join(map(markup.paragraph, verdict.splitlines()))

    def _labels(self, kind: str, chosen: int) -> tuple[pd.Series, int]:
        """The particles of a cluster's or a track's hits, and how many of those are noise."""
        matches = self.detective.matches
        if isinstance(self.run.event, SiliconEvent):
            ids = matches.hits.query(f"{kind} == {chosen}").particle_id
            return ids, int((ids == 0).sum())
        labels = matches.labels[[chosen] if kind == "cluster" else self.run["tracks"].hits[chosen].to_numpy()]
        return pd.Series(labels[labels >= 0]), int((labels[:, 0] < 0).sum())

    def _truth(self, kind: str, chosen: int) -> str:
        particles, (ids, noisy) = self.detective.matches.particles, self._labels(kind, chosen)
        shares = ids.rename("particle_id").value_counts()
        known = particles.loc[shares.index[shares.index.isin(particles.index)]].assign(here=shares).reset_index()
        noise = markup.paragraph(f"Noise: {noisy} hit(s).") if noisy else ""
        body = (markup.frame(known[[*TRUTH_COLUMNS, "here"]]) if len(known) else "") + noise
        return markup.heading("Truth") + (body or markup.paragraph("Truth has no label for this.", "muted"))

    def _matches(self, track: int) -> str:
        """The truth of a barrel's track."""
        particles, own = self.detective.matches.particles, self.detective.matches.tracks.loc[track]
        if own.particle < 0:
            return markup.heading("Truth") + markup.paragraph("Truth has no label for this.", "muted")
        outcomes = {name: ["wrong" if own[f"{name}_wrong"] else "right" if own[name] else "none"] for name in MATCHES}
        true = particles.loc[[own.particle]].reset_index()[[*TRUTH_COLUMNS, "code", "t0"]]
        return markup.heading("Truth") + markup.frame(true) + markup.heading("Its matches") + markup.frame(pd.DataFrame(outcomes))

    def _hit(self, hit: int) -> str:
        parts = [markup.heading(f"Cluster and hit {hit}")]
        parts += [markup.table_rows(self.run, name, range(hit, hit + 1)) for name in ("clusters", "hits") if name in self.run]
        if self.detective:
            parts.append(self._truth("cluster", hit))
        if not self.run.done:
            return "".join(parts) + markup.paragraph("Run all to see its truth, and who bids for it.", "muted")
        if "tracks" not in self.run:
            return "".join(parts)
        contest = qa.why_assigned(self.run, hit)
        parts += [markup.heading("Who got it"), markup.paragraph(f"{contest.decision[0].upper()}{contest.decision[1:]}.")]
        return "".join(parts) + (markup.frame(contest.bids.reset_index()) if len(contest.bids) else "")

    def _track(self, track: int) -> str:
        parts = [markup.heading(f"Track {track}"), markup.table_rows(self.run, "tracks", range(track, track + 1))]
        if self.detective:
            parts.append(self._matches(track) if isinstance(self.run.event, BarrelFrame) else self._truth("track", track))
        if not isinstance(self.run.event, SiliconEvent):
            return "".join(parts)
        residuals = markup.frame(qa.filter_steps(self.run, track).round(4))
        parts += [markup.heading("Residuals"), plot.kalman(self.run, track, (5.2, 2)).svg()]
        return "".join(parts) + f"<details><summary>As a table, in mm</summary>{residuals}</details>"
