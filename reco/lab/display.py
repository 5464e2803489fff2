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
from reco.plot.display import IMAGES, SPACE_VIEWS, VIEWS, display_of
from reco.plot.events import scene_of

LABELS = {"xy": "x–y", "rz": "r–z", "3d": "3D", "module": "module", "pads": "pads"}


class Display(RunPanel):
    view = traitlets.Enum(VIEWS, "xy")
    min_pt = traitlets.Float(1.0, help="In GeV. Softer doublets, triplets, candidates and tracks are not drawn.")
    module = traitlets.Int(0)
    sector, row = traitlets.Int(0), traitlets.Int(0)
    time = traitlets.Float(0.0, help="In µs. A time frame is drawn as the gas held it after a collision at this time.")

    def __init__(self, run: Run, view: str = "xy") -> None:
        super().__init__(run)
        self._family_display = display_of(run)
        shown = self._family_display.views(run)
        if view in SPACE_VIEWS and view not in shown:  # nothing has a place in space
            view = shown[0]
        self._clustering: str | None = None
        self.view = self._space_view = view
        self.min_pt = self._family_display.usual_min_pt
        self._image_numbers = self._family_display.image_numbers(run)
        self._awaits = {*self._image_numbers, "time"}  # until the tables are there that say where to look first
        self._look_where_it_is_busy()
        views = widgets.ToggleButtons(options=[(LABELS[name], name) for name in shown], style={"button_width": "auto"})
        self._space_boxes = [self.bound("min_pt", number("pT [GeV] ≥", widgets.BoundedFloatText, step=0.1, max=1e6))]
        if self._family_display.has_time(run):
            self._space_boxes.append(self.bound("time", number("t0 [µs]", widgets.FloatText, step=10)))
        self._image_boxes = {}
        for image, counts in self._image_numbers.items():
            for name, count in counts.items():
                box = number("number") if len(counts) == 1 else number(name, widgets.BoundedIntText, max=count - 1)
                self._image_boxes[self.bound(name, box)] = image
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
        for image, counts in self._image_numbers.items():
            busiest = self._family_display.busiest_image(self.run, image) if image in self._awaits else None
            if busiest is not None:
                self._awaits.remove(image)
                for name, value in zip(counts, np.unravel_index(busiest, tuple(counts.values())), strict=True):
                    setattr(self, name, int(value))
        time = self._family_display.busiest_time(self.run) if "time" in self._awaits else None
        if time is not None:
            self._awaits.remove("time")
            self.time = round(time / 1e3, 2)

    def _chosen_image(self) -> int:
        chosen = 0
        for name, count in self._image_numbers.get(self.view, {}).items():
            chosen = chosen * count + getattr(self, name)
        return chosen

    def _follow_cursor(self) -> None:
        """Clustering happens on a module or a row of pads, and all else in space."""
        clustering = self._family_display.clustering_view(self.run)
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
        lit = None if is_image else self.focus.lit
        shown = scene_of(self.run, self.view, np.inf if lit else self.min_pt, self._chosen_image(), 1e3 * self.time)
        if lit:
            shown = shown._replace(marks=shown.marks[:1] + lit.marks[1:], note=f"The comparison: {lit.note}")
        if self.selected and not is_image:
            shown = shown._replace(marks=shown.marks + self._family_display.selection(self.run, *self.selected, 1e3 * self.time))
        self.canvas.show(shown, self.view)
        self.note.value = markup.paragraph(shown.note, "muted")
