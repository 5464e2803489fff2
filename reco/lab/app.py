"""All panels as one app."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets
import traitlets

from reco.debug.replay import writer_of
from reco.engine.chain import Chain
from reco.engine.errors import RecoError, unknown
from reco.engine.event import Event
from reco.engine.kernel import Kernel
from reco.engine.places import Placement
from reco.lab.compression import Compression
from reco.lab.differences import Differences
from reco.lab.display import Display
from reco.lab.kernel_view import KernelView
from reco.lab.memory import Memory
from reco.lab.microscope import Microscope
from reco.lab.speed import Speed
from reco.lab.stepper import Stepper
from reco.lab.tables import Tables
from reco.lab.why import Why
from reco.plot.display import display_of

TABS = ("kernel", "tables", "memory", "why", "thread", "differences", "speed")
FOR_FRAMES = (*TABS, "compression")


class Lab(widgets.VBox):
    """Step, inspect, move and compare by hand. `lab.run` is an ordinary run: use it in any cell, and the panels follow."""

    tab = traitlets.Enum(FOR_FRAMES, "kernel")

    def __init__(self, chain: Chain, event: Event, on: Placement = "auto") -> None:
        super().__init__()
        self.run = run = chain.start(event, on)
        self.stepper, self.display = Stepper(run), Display(run)
        self.kernel, self.tables, self.memory = KernelView(run), Tables(run, active=False), Memory(run, active=False)
        self.why, self.thread = Why(run, active=False), Microscope(run, active=False)
        self.differences = Differences(run, own_display=False, active=False)
        self.speed, self.compression = Speed(run, active=False), Compression(run, active=False)
        shown = self._shown = FOR_FRAMES if display_of(run).can_compress(run) else TABS
        tabs = widgets.Tab([getattr(self, name) for name in shown], titles=[name.capitalize() for name in shown])
        tabs.add_class("reco-tabs")
        tabs.layout.flex, tabs.layout.height, tabs.layout.min_width = "11 1 400px", "430px", "0"
        self.display.layout.flex = "9 1 330px"
        self.add_class("reco")
        self.children = self.stepper, widgets.HBox([self.display, tabs], layout={"flex_flow": "row wrap"})
        traitlets.link((self, "tab"), (tabs, "selected_index"), (shown.index, lambda index: shown[index or 0]))
        self.observe(self._show_tab, "tab")
        follow = self.differences.button(
            "Go to this kernel and thread, and check it", self.follow_difference, "lab.follow_difference()", "search", "Checking."
        )
        self.differences.follow_row.children = [follow]
        self.why.focus.observe(self._explain_selection, "selected")

    @traitlets.validate("tab")
    def _is_shown(self, proposal: Any) -> str:
        if proposal.value not in self._shown:
            raise unknown("tab for this event", proposal.value, self._shown)
        return proposal.value

    def _show_tab(self, *_: Any) -> None:
        for name in self._shown:
            getattr(self, name).active = name == self.tab

    def _explain_selection(self, change: Any) -> None:
        if change.new:
            self.tab = "why"

    def follow_difference(self) -> None:
        """From the chosen difference to its kernel, to a thread that wrote its first row, and to that kernel's check."""
        recording = self.differences.recording
        if not (self.differences.comparison and recording and recording.findings):
            raise RecoError("There is no difference to follow: compare first.")
        finding = recording.findings[self.differences.finding]
        step = self.chain.find(finding["kernel"])[0]
        self.run.go_to(step.index + 1)
        self.thread.thread, self.tab = writer_of(step, self.run.store, finding["table"], finding["row"]) or 0, "thread"
        self.thread.check()

    @property
    def chain(self) -> Chain:
        """As it is now, with the sliders' values and your own kernels."""
        return self.run.chain

    def insert(self, *kernels: Kernel, after: str | None = None, before: str | None = None) -> None:
        """Put your own kernels into the chain, as `Chain.insert` does. Call it again after redefining them."""
        self.run.switch(self.chain.insert(*kernels, after=after, before=before))

    def replace(self, name: str, kernel: Kernel) -> None:
        """Put your own kernel in place of another. Call it again after redefining it."""
        self.run.switch(self.chain.replace(name, kernel))

    def __repr__(self) -> str:
        return f"<reco.lab.Lab on {self.run!r}: a widget, which needs a running notebook>"
