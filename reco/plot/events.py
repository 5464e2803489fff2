"""The event display on paper."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection

from reco.barrel.detector import Barrel
from reco.barrel.display.scene import barrel_scene, busiest_collision, global_lines
from reco.engine.errors import unknown
from reco.engine.run import Run
from reco.plot.marks import Mark, Scene, helices, hit_mark
from reco.plot.style import GREEN, INK, Picture, picture
from reco.silicon.display.module_scene import module_scene
from reco.silicon.display.scene import scene
from reco.tpc.detector import Tpc
from reco.tpc.display.marks import busiest_time
from reco.tpc.display.pad_scene import pad_scene
from reco.tpc.display.scene import tpc_scene

AXES = {"xy": ("x [mm]", "y [mm]"), "rz": ("z [mm]", "r [mm]"), "3d": ("z [mm]", "x [mm]", "y [mm]"), "module": ("ch1", "ch0")}
AXES["pads"] = ("time bin", "pad")
VIEWS, IMAGES = tuple(AXES), ("module", "pads")
SIZES = {"xy": (5.6, 5.4), "rz": (9.0, 3.4), "3d": (8.0, 5.0), "module": (6.4, 4.6), "pads": (6.4, 5.8)}


def projected(xyz: np.ndarray, view: str) -> tuple[np.ndarray, ...]:
    x, y, z = xyz.T
    return (z, np.hypot(x, y)) if view == "rz" else (z, x, y) if view == "3d" else (x, y)


def ranges(shown: Scene, view: str) -> list[tuple[float, float]]:
    if view in IMAGES:
        return [(shown.extent[0], shown.extent[1]), (shown.extent[2], shown.extent[3])]
    r, z = shown.extent
    return {"xy": [(-r, r), (-r, r)], "rz": [(-z, z), (0, r)], "3d": [(-z, z), (-r, r), (-r, r)]}[view]


def draw(axes: Any, shown: Scene, view: str) -> None:
    for mark in shown.marks:
        common: dict[str, Any]
        where, common = projected(mark.xyz, view), {"color": mark.colour, "label": mark.name or None}
        if mark.shape == "cells":
            axes.add_collection(PolyCollection(list(mark.xyz.reshape(-1, 6, 3)[:, :4, :2]), linewidth=0, **common))
        elif mark.shape == "lines":
            axes.plot(*where, linewidth=0.7 * mark.size, **common)
        else:
            axes.plot(*where, "o", markersize=0.6 * mark.size, markeredgewidth=0, rasterized=len(mark.xyz) > 500, **common)
    for axis, label, limits in zip("xyz", AXES[view], ranges(shown, view), strict=False):
        axes.set(**{f"{axis}label": label, f"{axis}lim": limits})
    if view == "3d":
        axes.set_box_aspect((2.4, 1, 1))
        axes.locator_params(nbins=4)
    elif view != "rz":
        axes.set_aspect("equal")
    axes.set_title(shown.note, loc="left", wrap=True)
    if axes.get_legend_handles_labels()[0]:
        axes.figure.legend(loc="outside lower center", ncols=4, markerscale=2)


def views_of(run: Run) -> tuple[str, ...]:
    if isinstance(run.event.detector, Barrel):
        return VIEWS
    return (*VIEWS[:3], "pads" if isinstance(run.event.detector, Tpc) else "module")


def subject_of(run: Run, view: str) -> Run:
    """Of a barrel, the detector that has such a view; or the one whose kernel ran last, if the run stands in its midst."""
    if not isinstance(run.event.detector, Barrel):
        return run
    scope = {"module": "its", "pads": "tpc"}.get(view) or (run.chain.steps[run.position - 1].scope if run.position else "")
    return run.part(scope) if scope in ("its", "tpc") else run


def usual_time(run: Run) -> float:
    return busiest_collision(run) if isinstance(run.event.detector, Barrel) else busiest_time(run)


def selection_marks(run: Run, kind: str, row: int, t0: float) -> list[Mark]:
    """A "hit" or a "track", picked out."""
    if isinstance(run.event.detector, Barrel):
        return [global_lines(run, np.array([row]), f"track {row}", GREEN, 4)]
    if kind == "hit":
        return [hit_mark(run, np.array([row]), f"hit {row}", GREEN, 11, t0)] if "hits" in run else []
    if "assignments" not in run:
        return []
    hits, size = np.flatnonzero(run.columns("assignments")["track"] == row), 3 if isinstance(run.event.detector, Tpc) else 6
    return [helices(run, np.array([row]), f"track {row}", GREEN, 4, t0), hit_mark(run, hits, "", INK, size, t0)]


def scene_of(run: Run, view: str, min_pt: float, number: int | None, t0: float | None) -> Scene:
    """number: of a module or a pad row."""
    if view not in views_of(run):
        raise unknown("view", view, views_of(run))
    if (part := subject_of(run, view)) is not run:  # a click would name that part's rows, which mean others in the whole
        shown = scene_of(part, view, min_pt, number, t0)
        return shown._replace(marks=[mark._replace(picks=None) for mark in shown.marks])
    if isinstance(run.event.detector, Barrel):
        return barrel_scene(run, view, min_pt, t0)
    if view in IMAGES:
        return (pad_scene if view == "pads" else module_scene)(run, number)
    return tpc_scene(run, view, min_pt, t0) if isinstance(run.event.detector, Tpc) else scene(run, view, min_pt)


def usual_min_pt(run: Run) -> float:
    return {Tpc: 0.0, Barrel: 0.4}.get(type(run.event.detector), 1.0)


def event(
    run: Run,
    view: str = "xy",
    *,
    min_pt: float | None = None,
    module: int | None = None,
    pad_row: int | None = None,
    t0: float | None = None,
) -> Picture:
    """The event as the run has it now. `view` is "xy", "rz", "3d", "module" for a module's cells, or "pads" for a TPC's row.

    min_pt: by default 1 GeV in silicon, 0 in a TPC and 0.4 in a barrel. pad_row: sector * rows + row.
    t0: a time frame is drawn as the gas held it after a collision at this time in ns; by default when it was fullest.
    A barrel shows the time slice at t0. While its run is in the ITS or the TPC, it shows just that detector.
    """
    shown = scene_of(run, view, usual_min_pt(run) if min_pt is None else min_pt, pad_row if view == "pads" else module, t0)
    with picture(*SIZES[view], subplot_kw={"projection": "3d"} if view == "3d" else {}) as (figure, axes):
        draw(axes, shown, view)
    return figure
