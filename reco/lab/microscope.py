"""One thread of the kernel under the cursor, replayed in Python; and the checks on that kernel."""

from __future__ import annotations

import ipywidgets as widgets
import traitlets

from reco.debug.check import Report, check
from reco.engine.run import Run
from reco.lab import markup
from reco.lab.panel import RunPanel, number, row

MOST_TOUCHES = 300


class Microscope(RunPanel):
    thread = traitlets.Int(0)

    def __init__(self, run: Run, *, active: bool = True) -> None:
        super().__init__(run, active)
        self.need_history()
        self.report, self.touches = widgets.HTML(), widgets.HTML()
        checking = self.button("Check this kernel", self.check, "reco.check(chain, event, kernel)", "stethoscope", "Checking.")
        self.children = row(self.bound("thread", number("thread")), checking), self.message, self.report, self.touches
        self.refresh()

    def check(self) -> Report:
        found = check(self.run.chain, self.run.event, self.current.label)
        self.report.value = markup.paragraph(found, "" if found.ok else "error")
        return found

    def draw(self) -> None:
        self.report.value = self.touches.value = ""
        trace = self.run.replay(self.thread, self.current.label)
        shown = trace.accesses.head(MOST_TOUCHES)
        title = f"Thread {trace.thread} of {trace.kernel}: {len(trace.accesses):,} reads and writes"
        self.touches.value = (
            markup.heading(title + f" (the first {len(shown)} shown)" * (len(shown) < len(trace.accesses)))
            + markup.paragraph(f"For pdb, run in a cell: lab.run.replay({trace.thread}, debug=True)", "muted")
            + (markup.paragraph(trace.error, "error") if trace.error else "")
            + markup.frame(shown)
        )
