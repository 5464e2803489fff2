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
from reco.pixels.readout import BareModules
from reco.plot.events import IMAGES, VIEWS, scene_of, selection_marks, subject_of, usual_min_pt, usual_time, views_of
from reco.plot.marks import Scene
from reco.silicon.display.module_scene import busiest_module
from reco.tpc.display.pad_scene import busiest_pad_row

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
        self._tpc = getattr(detector, "tpc", detector) if "pads" in shown else None
        if isinstance(detector, BareModules):  # nothing has a place in space
            view, shown = "module", shown[-1:]
        self._clustering: str | None = None
        self.view, self._space_view, self.min_pt = view, view, usual_min_pt(run)
        self._awaits = {"module", "pads", "time"}  # until the tables are there that say where to look first
        self._look_where_it_is_busy()
        views = widgets.ToggleButtons(options=[(LABELS[name], name) for name in shown], style={"button_width": "auto"})
        self._space_boxes = [self.bound("min_pt", number("pT [GeV] ≥", widgets.BoundedFloatText, step=0.1, max=1e6))]
        if self._tpc and self._tpc.is_continuous:
            self._space_boxes.append(self.bound("time", number("t0 [µs]", widgets.FloatText, step=10)))
        self._image_boxes = {self.bound("module", number("number")): "module"} if "module" in shown else {}
        for name, end in {"sector": 2 * self._tpc.sectors, "row": self._tpc.n_rows}.items() if self._tpc else ():
            self._image_boxes[self.bound(name, number(name, widgets.BoundedIntText, max=end - 1))] = "pads"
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
        needs = {"module": ("cells", "its_cells"), "pads": ("digits", "tpc_digits"), "time": ("hits", "its_cells")}
        arrived = {what for what in self._awaits if any(table in self.run for table in needs[what])}
        self._awaits -= arrived
        if "module" in arrived:
            self.module = busiest_module(subject_of(self.run, "module"))
        if "pads" in arrived and self._tpc:
            self.sector, self.row = divmod(busiest_pad_row(subject_of(self.run, "pads")), self._tpc.n_rows)
        if "time" in arrived and self._tpc:
            self.time = round(usual_time(self.run) / 1e3, 2)

    def _follow_cursor(self) -> None:
        """Clustering happens on a module or a row of pads, and all else in space."""
        run = subject_of(self.run, "xy")
        image = "pads" if "digits" in run else "module" if run.position > 0 and views_of(run)[-1] == "module" else None
        clustering = None if "hits" in run else image
        self._look_where_it_is_busy()
        if self.view not in IMAGES:
            self._space_view = self.view
        if clustering != self._clustering:
            self._clustering, self.view = clustering, clustering or self._space_view

    def draw(self) -> None:
        self._follow_cursor()
        is_image = self.view in IMAGES
        for box in (*self._space_boxes, *self._image_boxes):
            box.layout.display = None if self._image_boxes.get(box) == (self.view if is_image else None) else "none"
        if is_image and "words" in self.run and "cells" not in self.run:
            self.canvas.show(Scene([], "", (0, 1, 0, 1)), self.view)
            self.note.value = markup.paragraph("Raw words have no module until they are decoded.", "muted")
            return
        lit = None if is_image else self.focus.lit
        which = self.sector * self._tpc.n_rows + self.row if self._tpc and self.view == "pads" else self.module
        shown = scene_of(self.run, self.view, np.inf if lit else self.min_pt, which, 1e3 * self.time)
        if lit:
            shown = shown._replace(marks=shown.marks[:1] + lit.marks[1:], note=f"The comparison: {lit.note}")
        if self.selected and not is_image:
            shown = shown._replace(marks=shown.marks + selection_marks(self.run, *self.selected, 1e3 * self.time))
        self.canvas.show(shown, self.view)
        self.note.value = markup.paragraph(shown.note, "muted")
