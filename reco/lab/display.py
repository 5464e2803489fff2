"""The event display. It follows the cursor, and a click selects a hit or a track."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets
import numpy as np
import traitlets

from reco.engine.run import Run
from reco.lab import markup
from reco.lab.canvas import Canvas
from reco.lab.panel import RunPanel, number, row
from reco.plot.events import IMAGES, VIEWS, scene_of, usual_min_pt, views_of
from reco.plot.marks import Mark, Scene, helices, hit_mark
from reco.plot.module_scene import busiest_module
from reco.plot.pad_scene import busiest_pad_row
from reco.plot.style import GREEN, INK
from reco.plot.tpc_marks import busiest_time
from reco.silicon.readout import BareModules

LABELS = {"xy": "x–y", "rz": "r–z", "3d": "3D", "module": "module", "pads": "pads"}


class Display(RunPanel):
    view = traitlets.Enum(VIEWS, "xy")
    min_pt = traitlets.Float(1.0, help="In GeV. Softer doublets, triplets, candidates and tracks are not drawn.")
    module = traitlets.Int(0)
    sector, row = traitlets.Int(0), traitlets.Int(0)
    time = traitlets.Float(0.0, help="In µs. A time frame is drawn as the gas held it after a collision at this time.")

    def __init__(self, run: Run, view: str = "xy") -> None:
        super().__init__(run)
        detector, shown = run.event.detector, views_of(run)
        self._image = shown[-1]
        if isinstance(detector, BareModules):  # nothing has a place in space
            view, shown = "module", shown[-1:]
        self.view, self._space_view, self._clustering, self.min_pt = view, view, False, usual_min_pt(run)
        self._awaits = {"cells", "digits", "hits"}  # the tables that say where to look first
        self._look_where_it_is_busy()
        views = widgets.ToggleButtons(options=[(LABELS[name], name) for name in shown], style={"button_width": "auto"})
        self._space_boxes = [self.bound("min_pt", number("pT [GeV] ≥", widgets.BoundedFloatText, step=0.1, max=1e6))]
        if getattr(detector, "is_continuous", False):
            self._space_boxes.append(self.bound("time", number("t0 [µs]", widgets.FloatText, step=10)))
        self._image_boxes = [self.bound("module", number("number"))]
        if self._image == "pads":
            ends = {"sector": 2 * detector.sectors, "row": detector.n_rows}
            self._image_boxes = [
                self.bound(name, number(name, widgets.BoundedIntText, max=end - 1)) for name, end in ends.items()
            ]
        self.canvas, self.note = Canvas(self._picked), widgets.HTML()
        self.children = (
            row(self.bound("view", views), *self._space_boxes, *self._image_boxes),
            self.message,
            self.canvas,
            self.note,
        )
        self.focus.observe(self.refresh)
        self.refresh()

    def _picked(self, **which: Any) -> None:
        with self.showing_errors():
            self.select(**which)

    def _look_where_it_is_busy(self) -> None:
        arrived = {table for table in self._awaits if table in self.run}
        self._awaits -= arrived
        if "cells" in arrived:
            self.module = busiest_module(self.run)
        if "digits" in arrived:
            self.sector, self.row = divmod(busiest_pad_row(self.run), self.run.event.detector.n_rows)
        if "hits" in arrived and self._image == "pads":
            self.time = round(busiest_time(self.run) / 1e3, 1)

    def _follow_cursor(self) -> None:
        """Clustering happens on a module or a row of pads, and all else in space."""
        clustering = ("digits" in self.run or (self.run.position > 0 and self._image == "module")) and "hits" not in self.run
        self._look_where_it_is_busy()
        if self.view not in IMAGES:
            self._space_view = self.view
        if clustering != self._clustering:
            self._clustering, self.view = clustering, self._image if clustering else self._space_view

    def draw(self) -> None:
        self._follow_cursor()
        is_image = self.view in IMAGES
        for box in self._space_boxes + self._image_boxes:
            box.layout.display = None if (box in self._image_boxes) == is_image else "none"
        if is_image and "words" in self.run and "cells" not in self.run:
            self.canvas.show(Scene([], "", (0, 1, 0, 1)), self.view)
            self.note.value = markup.paragraph("Raw words have no module until they are decoded.", "muted")
            return
        lit = None if is_image else self.focus.lit
        which = self.sector * self.run.event.detector.n_rows + self.row if self._image == "pads" else self.module
        shown = scene_of(self.run, self.view, np.inf if lit else self.min_pt, which, 1e3 * self.time)
        if lit:
            shown = shown._replace(marks=shown.marks[:1] + lit.marks[1:], note=f"The comparison: {lit.note}")
        self.canvas.show(shown if is_image else shown._replace(marks=shown.marks + self._selection()), self.view)
        self.note.value = markup.paragraph(shown.note, "muted")

    def _selection(self) -> list[Mark]:
        if not self.selected or "hits" not in self.run:
            return []
        (kind, chosen), t0 = self.selected, 1e3 * self.time
        if kind == "hit":
            return [hit_mark(self.run, np.array([chosen]), f"hit {chosen}", GREEN, 11, t0)]
        if "assignments" not in self.run:
            return []
        hits, size = np.flatnonzero(self.run.columns("assignments")["track"] == chosen), 3 if self._image == "pads" else 6
        return [
            helices(self.run, np.array([chosen]), f"track {chosen}", GREEN, 4, t0),
            hit_mark(self.run, hits, "", INK, size, t0),
        ]
