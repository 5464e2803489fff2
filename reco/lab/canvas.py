"""A scene drawn by plotly.js with WebGL. The library comes from the plotly package, so nothing is fetched."""

from __future__ import annotations

import base64
from collections.abc import Callable
from html import escape
from typing import Any

import numpy as np
import traitlets
from plotly.offline import get_plotlyjs

from reco.lab.scripted import Scripted, source
from reco.plot.events import AXES, projected, ranges
from reco.plot.marks import Mark, Scene
from reco.plot.style import GREY, INK

CLEAR, FAINT = "rgba(0,0,0,0)", "rgba(138,138,138,0.15)"


def _typed(values: np.ndarray, dtype: str) -> dict[str, str]:
    return {"dtype": dtype, "bdata": base64.b64encode(values.astype(f"<{dtype}").tobytes()).decode()}


def _trace(mark: Mark, view: str) -> dict[str, Any]:
    trace: dict[str, Any] = {axis: _typed(values, "f4") for axis, values in zip("xyz", projected(mark.xyz, view), strict=False)}
    trace |= {
        "type": {"3d": "scatter3d", "module": "scatter", "pads": "scatter"}.get(view, "scattergl"),
        "name": escape(mark.name, quote=False),
    }
    trace |= {"showlegend": bool(mark.name) and mark.colour != GREY, "hoverinfo": "skip", "mode": "lines"}
    if mark.shape == "points":
        size = mark.size * (0.6 if view == "3d" else 1)
        trace |= {"mode": "markers", "marker": {"color": "ink" if mark.colour == INK else mark.colour, "size": size}}
    elif mark.shape == "cells":
        trace |= {"fill": "toself", "fillcolor": mark.colour, "line": {"width": 0}}
    else:
        trace["line"] = {"color": mark.colour, "width": mark.size * (2 if view == "3d" else 1)}
    if mark.picks and mark.rows is not None:
        trace |= {
            "meta": mark.picks,
            "customdata": mark.rows.tolist(),
            "hovertemplate": f"{mark.picks} %{{customdata}}<extra></extra>",
        }
        del trace["hoverinfo"]
    return trace


def _layout(shown: Scene, view: str) -> dict[str, Any]:
    axes = {
        f"{axis}axis": {
            "title": {"text": label, "standoff": 2},
            "range": limits,
            "gridcolor": FAINT,
            "zeroline": False,
            "color": GREY,
        }
        for axis, label, limits in zip("xyz", AXES[view], ranges(shown, view), strict=False)
    }
    layout = {"paper_bgcolor": CLEAR, "plot_bgcolor": CLEAR, "font": {"size": 11}, "margin": {"l": 44, "r": 4, "t": 22, "b": 34}}
    layout |= {
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "itemsizing": "constant", "font": {"size": 10}}
    }
    layout |= {"modebar": {"bgcolor": CLEAR, "color": GREY, "orientation": "v"}, "hoverlabel": {"bgcolor": "#444"}}
    kept: dict[str, Any] = {"uirevision": f"{view} {shown.extent}", "meta": f"{view}: {shown.note}"}  # zoom survives a step
    if view == "3d":
        for axis in axes.values():
            axis |= {"showbackground": False, "showspikes": False, "nticks": 4}
        camera = {"eye": {"x": 1.7, "y": -3.0, "z": 1.3}}
        return (
            layout
            | kept
            | {"scene": axes | {"aspectratio": {"x": 2.6, "y": 1, "z": 1}, "camera": camera}, "margin": dict.fromkeys("lrtb", 0)}
        )
    if view != "rz":
        axes["yaxis"] |= {"scaleanchor": "x"}
    return layout | kept | axes | {"dragmode": "pan", "hovermode": "closest", "hoverdistance": 12}


class Canvas(Scripted):
    _esm = source("canvas.js")
    _library = traitlets.Unicode(get_plotlyjs()).tag(sync=True)

    def __init__(self, picked: Callable[..., None] = lambda **_: None) -> None:
        super().__init__({"data": [], "layout": {}}, picked)

    def show(self, shown: Scene, view: str) -> None:
        self.value = {"data": [_trace(mark, view) for mark in shown.marks if len(mark.xyz)], "layout": _layout(shown, view)}

    def __repr__(self) -> str:
        return f"<canvas with {self.value['layout'].get('meta')}>"
