"""The event display. It follows the cursor, and a click selects a hit or a track."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets
import numpy as np
import traitlets

from reco.engine.run import Run
from reco.lab import markup
from reco.lab.canvas import Canvas
from reco.lab.panel import Html, RunPanel, number, row
from reco.plot.marks import Mark, Scene, helices, hit_mark
from reco.plot.module_scene import busiest_module, module_scene
from reco.plot.scene import VIEWS, scene
from reco.plot.style import GREEN, INK
from reco.silicon.readout import BareModules

LABELS = ("x–y", "r–z", "3D", "module")


class Display(RunPanel):
    view = traitlets.Enum(VIEWS, "xy")
    min_pt = traitlets.Float(1.0, help="In GeV. Softer doublets, triplets, candidates and tracks are not drawn.")
    module = traitlets.Int(0)

    def __init__(self, run: Run, view: str = "xy") -> None:
        super().__init__(run)
        choices = list(zip(LABELS, VIEWS, strict=True))
        if isinstance(run.event.detector, BareModules):  # nothing has a place in space
            view, choices = "module", choices[-1:]
        self.view, self._space_view, self._clustering = view, view, False
        self._awaits_cells = "cells" not in run  # raw words are decoded first
        self.module = 0 if self._awaits_cells else busiest_module(run)
        views = widgets.ToggleButtons(options=choices, style={"button_width": "auto"})
        self._pt_box = self.bound("min_pt", number("pT [GeV] ≥", widgets.BoundedFloatText, step=0.1, max=1e6))
        self._module_box = self.bound("module", number("number"))
        self.canvas, self.note = Canvas(self._picked), Html()
        self.children = row(self.bound("view", views), self._pt_box, self._module_box), self.message, self.canvas, self.note
        self.focus.observe(self.refresh)
        self.refresh()

    def _picked(self, **which: Any) -> None:
        with self.showing_errors():
            self.select(**which)

    def _follow_cursor(self) -> None:
        """Clustering happens on a module, and all else in space."""
        clustering = self.run.position > 0 and "hits" not in self.run
        if self._awaits_cells and "cells" in self.run:
            self._awaits_cells, self.module = False, busiest_module(self.run)
        if self.view != "module":
            self._space_view = self.view
        if clustering != self._clustering:
            self._clustering, self.view = clustering, "module" if clustering else self._space_view

    def draw(self) -> None:
        self._follow_cursor()
        on_module = self.view == "module"
        self._pt_box.layout.display, self._module_box.layout.display = ("none", None) if on_module else (None, "none")
        if on_module and "words" in self.run and "cells" not in self.run:
            self.canvas.show(Scene([], "", (0, 1, 0, 1)), self.view)
            self.note.value = markup.paragraph("Raw words have no module until they are decoded.", "muted")
            return
        lit = None if on_module else self.focus.lit
        shown = module_scene(self.run, self.module) if on_module else scene(self.run, self.view, np.inf if lit else self.min_pt)
        if lit:
            shown = shown._replace(marks=shown.marks[:1] + lit.marks[1:], note=f"The comparison: {lit.note}")
        self.canvas.show(shown._replace(marks=shown.marks + self._selection()) if not on_module else shown, self.view)
        self.note.value = markup.paragraph(shown.note, "muted")

    def _selection(self) -> list[Mark]:
        if not self.selected or "hits" not in self.run:
            return []
        kind, chosen = self.selected
        if kind == "hit":
            return [hit_mark(self.run, np.array([chosen]), f"hit {chosen}", GREEN, 11)]
        hits = np.flatnonzero(self.run.columns("assignments")["track"] == chosen)
        return [helices(self.run, np.array([chosen]), f"track {chosen}", GREEN, 4), hit_mark(self.run, hits, "", INK, 6)]
