"""Where the time goes: lanes on a timeline, each kernel's cost, and Amdahl's prediction for the run's placement."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets
import traitlets

from reco import plot, qa
from reco.engine.run import Run
from reco.lab import markup
from reco.lab.panel import RunPanel, number, row
from reco.qa.costs import usual_placements

ROUNDS = 2  # events for each lane


class Speed(RunPanel):
    """It runs the chain afresh, with the run's event, settings and placement. `costs` and `prediction` keep the tables."""

    lanes = traitlets.Int(3)

    def __init__(self, run: Run, *, active: bool = True) -> None:
        super().__init__(run, active)
        self.content, self._measured_for, self._figures = widgets.HTML(), None, ""
        self.costs: Any = None
        self.prediction: Any = None
        lanes = self.bound("lanes", number("Lanes", widgets.BoundedIntText, min=1, max=16))
        measure = self.button("Measure", self.measure, "speed.measure()", "clock-o", "Running the chain several times.")
        self.children = row(measure, lanes), self.message, self.content
        self.refresh()

    @property
    def _subject(self) -> Any:
        return self.run.chain, list(self.run.places), self.lanes

    def measure(self) -> None:
        chain, event = self.run.chain, self.run.event
        on = {step.label: place.name for step, place in zip(chain.steps, self.run.places, strict=True)}
        self.costs, self.prediction = qa.kernel_costs(chain, event, on), qa.amdahl(chain, event, usual_placements(self.run))
        for _ in range(2):  # the first time each lane makes its arena or graph
            list(stream := chain.stream([event] * ROUNDS * self.lanes, on, lanes=self.lanes, timeline=True, progress=False))
        emulated = any("emulated" in name for name in (*self.prediction.index, *on.values()))
        self._figures = (
            markup.paragraph("The emulated device is CPU code: its times say nothing about a GPU's." * emulated, "muted")
            + markup.heading(f"This event {ROUNDS * self.lanes} times, on {self.lanes} lane(s)")
            + plot.lanes(stream, (5.2, 1.7 + 0.2 * self.lanes)).svg()
            + markup.heading("Amdahl's prediction in ms, kernel by kernel")
            + markup.frame(self.prediction.round(1).reset_index(names="placement"))
            + markup.heading("The kernels, the costliest first")
            + markup.frame(
                self.costs.sort_values("ms", ascending=False).round({"ms": 3, "MB": 2, "% of bandwidth": 1}).reset_index()
            )
        )
        self._measured_for = self._subject
        self.refresh()

    def draw(self) -> None:
        hint = "Move some processors, and measure: the chain then runs afresh with this placement and these settings."
        self.content.value = self._figures if self._measured_for == self._subject else markup.paragraph(hint, "muted")
