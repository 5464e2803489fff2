"""The event display on paper."""

from __future__ import annotations

from typing import Any

import numpy as np

from reco.engine.run import Run
from reco.plot.marks import Scene
from reco.plot.module_scene import module_scene
from reco.plot.scene import scene
from reco.plot.style import Picture, picture

AXES = {"xy": ("x [mm]", "y [mm]"), "rz": ("z [mm]", "r [mm]"), "3d": ("z [mm]", "x [mm]", "y [mm]"), "module": ("ch1", "ch0")}
SIZES = {"xy": (5.6, 5.4), "rz": (9.0, 3.4), "3d": (8.0, 5.0), "module": (6.4, 4.6)}


def projected(xyz: np.ndarray, view: str) -> tuple[np.ndarray, ...]:
    x, y, z = xyz.T
    return (z, np.hypot(x, y)) if view == "rz" else (z, x, y) if view == "3d" else (x, y)


def ranges(shown: Scene, view: str) -> list[tuple[float, float]]:
    if view == "module":
        return [(shown.extent[0], shown.extent[1]), (shown.extent[2], shown.extent[3])]
    r, z = shown.extent
    return {"xy": [(-r, r), (-r, r)], "rz": [(-z, z), (0, r)], "3d": [(-z, z), (-r, r), (-r, r)]}[view]


def draw(axes: Any, shown: Scene, view: str) -> None:
    for mark in shown.marks:
        where, common = projected(mark.xyz, view), {"color": mark.colour, "label": mark.name or None}
        if mark.shape == "cells":
            for square in mark.xyz.reshape(-1, 6, 3)[:, :4]:
                axes.fill(square[:, 0], square[:, 1], color=mark.colour, linewidth=0)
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


def event(run: Run, view: str = "xy", *, min_pt: float = 1.0, module: int | None = None) -> Picture:
    """The event as the run has it now. `view` is "xy", "rz", "3d", or "module" for one module's cells."""
    shown = module_scene(run, module) if view == "module" else scene(run, view, min_pt)
    with picture(*SIZES[view], subplot_kw={"projection": "3d"} if view == "3d" else {}) as (figure, axes):
        draw(axes, shown, view)
    return figure
