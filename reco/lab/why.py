"""The selected hit or track: its row, residuals, truth and contest. And why a true particle was lost."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets
import traitlets

from reco import plot, qa
from reco.engine.run import Run
from reco.lab import markup
from reco.lab.panel import RunPanel, dropdown, row
from reco.qa.questions import analysis_of, loss_analysis

MOST_LOST = 50
LEAST_PT = 0.2  # GeV, of the lost particles that are offered


class Why(RunPanel):
    particle = traitlets.Int(None, allow_none=True, help="The id of a true particle to explain.")

    def __init__(self, run: Run, *, active: bool = True) -> None:
        super().__init__(run, active)
        self.need_history()
        self._losses: tuple[Any, Any] | None = None
        # As text, since a browser would round a 64-bit id.
        self.lost_box = self.on_change(
            dropdown([], "lost particle"), lambda chosen: setattr(self, "particle", int(chosen) if chosen else None)
        )
        self.selection, self.cause = widgets.HTML(), widgets.HTML()
        self.children = self.message, self.selection, row(self.lost_box), self.cause
        self.observe(self.refresh, "particle")
        self.focus.observe(self.refresh, "selected")
        self.refresh()

    @property
    def losses(self) -> Any:
        """None until the run is finished, and for an event without truth."""
        if not (self.run.done and "tracks" in self.run and getattr(self.run.event, "truth", None)):
            self._losses = None
        elif not self._losses or self._losses[0] is not self.run.launches[-1]:
            self._losses = self.run.launches[-1], loss_analysis(self.run)
        return self._losses[1] if self._losses else None

    def draw(self) -> None:
        self.selection.value = markup.paragraph("Click a hit or a track in the display.", "muted")
        if self.selected:
            kind, chosen = self.selected
            self.selection.value = (self._hit if kind == "hit" else self._track)(chosen)
        self.lost_box.disabled = not (found := self.losses)
        if not found:
            need = "This event has no truth" if self.run.done else "Run all first"
            self.cause.value = markup.paragraph(f"{need}, to see which cut lost a particle.", "muted")
            return
        lost = analysis_of(self.run).lost_particles(found.matches, LEAST_PT)
        options = {
            f"pT {p.pt:.2f} GeV, η {p.eta:.2f}, {p.hits} hits (id {p.Index})": str(p.Index)
            for p in lost.nlargest(MOST_LOST, "pt").itertuples()
        }
        if self.particle is not None and str(self.particle) not in options.values():
            options[f"id {self.particle}"] = str(self.particle)
        self.lost_box.options = {f"{len(lost):,} above {LEAST_PT} GeV; choose among those of highest pT": ""} | options
        self.lost_box.value = "" if self.particle is None else str(self.particle)
        cause = "" if self.particle is None else repr(found.why_lost(self.particle))
        self.cause.value = "".join(map(markup.paragraph, cause.splitlines()))

    def _truth(self, kind: str, chosen: int) -> str:
        if not self.losses:
            return ""
        blocks = analysis_of(self.run).truth_of(self.run, self.losses.matches, kind, chosen)
        body = "".join(markup.paragraph(block) if isinstance(block, str) else markup.frame(block) for block in blocks)
        return markup.heading("Truth") + (body or markup.paragraph("Truth has no label for this.", "muted"))

    def _hit(self, hit: int) -> str:
        blocks = [markup.heading(f"Cluster and hit {hit}")]
        blocks += [markup.table_rows(self.run, name, range(hit, hit + 1)) for name in ("clusters", "hits") if name in self.run]
        blocks.append(self._truth("cluster", hit))
        if not self.run.done:
            return "".join(blocks) + markup.paragraph("Run all to see its truth, and who bids for it.", "muted")
        if "tracks" not in self.run:
            return "".join(blocks)
        contest = qa.why_assigned(self.run, hit)
        blocks += [markup.heading("Who got it"), markup.paragraph(f"{contest.decision[0].upper()}{contest.decision[1:]}.")]
        return "".join(blocks) + (markup.frame(contest.bids.reset_index()) if len(contest.bids) else "")

    def _track(self, track: int) -> str:
        blocks = [markup.heading(f"Track {track}"), markup.table_rows(self.run, "tracks", range(track, track + 1))]
        blocks.append(self._truth("track", track))
        if not analysis_of(self.run).replays_filter:
            return "".join(blocks)
        residuals = markup.frame(qa.filter_steps(self.run, track).round(4))
        blocks += [markup.heading("Residuals"), plot.kalman(self.run, track, (5.2, 2)).svg()]
        return "".join(blocks) + f"<details><summary>As a table, in mm</summary>{residuals}</details>"
