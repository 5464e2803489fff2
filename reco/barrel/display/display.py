"""How the runs of a whole barrel are drawn. While a run is in the ITS or the TPC, that detector's own display shows it."""

from __future__ import annotations

from typing import Any

import numpy as np

from reco.barrel.display.scene import barrel_scene, busiest_collision, global_lines
from reco.engine.run import Run
from reco.plot import quality
from reco.plot.display import VIEWS, ClassicBug, EventDisplay, display_of
from reco.plot.marks import Mark, Scene
from reco.plot.style import BLUE, GREEN, ORANGE, Picture, picture
from reco.qa.analysis import KINEMATICS
from reco.qa.performance import Performance
from reco.tpc.display.display import TpcDisplay
from reco.tpc.selection import claim_hits, claim_hits_first_comer

PART_OF_IMAGE = {"module": "its", "pads": "tpc"}
MATCH_STYLES = {"its_tpc": ("ITS–TPC", BLUE), "trd": ("TRD", ORANGE), "tof": ("TOF", GREEN)}


def _part_in_view(run: Run, view: str) -> Run | None:
    """The detector that has such a view; or the ITS or the TPC, if the kernel that ran last is theirs."""
    last_scope = run.chain.steps[run.position - 1].scope if run.position else ""
    scope = PART_OF_IMAGE.get(view, last_scope)
    return run.part(scope) if scope in PART_OF_IMAGE.values() else None


def _draw_matches(panels: np.ndarray, found: Performance) -> None:
    for right, wrong, against in zip(panels[0], panels[1], KINEMATICS, strict=True):
        for name, (label, colour) in MATCH_STYLES.items():
            quality.draw_rate(right, found.rate(f"{name}_efficiency", against), color=colour, label=label)
            quality.draw_rate(wrong, found.rate(f"{name}_wrong", against), color=colour)
        right.set(ylabel="matched rightly" if against == "pt" else "matched rightly\nabove 0.5 GeV", ylim=(0.5, 1.01))
        wrong.set(ylabel="wrong share of matches", ylim=(0, 0.1))
    panels[0, 1].legend(loc="lower center")


def _add_resolution_of_the_tpc(axes: Any, found: Performance) -> None:
    widths = found.resolution("pt_tpc")
    quality.draw_points(axes, widths, 100 * widths.values(), False, color=ORANGE, label="the TPC alone")
    axes.autoscale(axis="y")
    axes.set_ylim(bottom=0)
    axes.errorbar([], [], xerr=[], fmt=".", color=BLUE, label="combined")
    axes.legend(loc="upper center", frameon=True)


class BarrelDisplay(EventDisplay):
    usual_min_pt = 0.4
    classic_bug = ClassicBug("tpc_claim_hits", claim_hits, claim_hits_first_comer)

    def views(self, run: Run) -> tuple[str, ...]:
        return VIEWS

    def scene(self, run: Run, view: str, min_pt: float, number: int | None, t0: float | None) -> Scene:
        part = _part_in_view(run, view)
        if part is None:
            return barrel_scene(run, view, min_pt, t0)
        shown = display_of(part).scene(part, view, min_pt, number, t0)
        # A click would name that part's rows, which mean others in the whole.
        return shown._replace(marks=[mark._replace(picks=None) for mark in shown.marks])

    def performance_page(self, found: Performance) -> Picture:
        with picture(*quality.PAGE) as (figure, panels):
            _draw_matches(panels, found)
            quality.draw_resolutions(panels[2], found)
            for against_eta in panels[:3, 1]:
                against_eta.set_xlim(-1, 1)
            _add_resolution_of_the_tpc(panels[2, 0], found)
            quality.draw_pulls(panels[3, 0], found)
            quality.draw_figures(panels[3, 1], found)
            panels[3, 2].axis("off")
        return figure

    def selection(self, run: Run, kind: str, row: int, t0: float) -> list[Mark]:
        return [global_lines(run, np.array([row]), f"track {row}", GREEN, 4)]

    def image_numbers(self, run: Run) -> dict[str, dict[str, int]]:
        parts = {view: run.part(name) for view, name in PART_OF_IMAGE.items()}
        return {view: display_of(part).image_numbers(part)[view] for view, part in parts.items()}

    def busiest_image(self, run: Run, view: str) -> int | None:
        part = run.part(PART_OF_IMAGE[view])
        return display_of(part).busiest_image(part, view)

    def clustering_view(self, run: Run) -> str | None:
        part = _part_in_view(run, "xy")
        return None if part is None else display_of(part).clustering_view(part)

    def has_time(self, run: Run) -> bool:
        return True

    def busiest_time(self, run: Run) -> float | None:
        return busiest_collision(run) if "its_cells" in run else None

    def can_compress(self, run: Run) -> bool:
        return True

    def compression_pictures(self, run: Run) -> dict[str, Picture]:
        return TpcDisplay().compression_pictures(run.part("tpc"))
