"""A finished run, cut into its passes. Each pass has tables of the same names, so questions are put to one at a time."""

from __future__ import annotations

import functools

import numpy as np

from reco.debug.cuts import Inquiry
from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.engine.state import NO_HISTORY
from reco.engine.steps import Step
from reco.engine.table import Access, Columns, Table
from reco.tracking.association import Standings


class Search:
    """One pass, up to the end of its association. `run` shows the tables as they were then."""

    def __init__(self, whole: Run, name: str, steps: list[Step]) -> None:
        self.whole = whole
        self.name = name
        self.steps = steps
        self.run = whole.as_of(steps[-1].index + 1)
        self.columns = functools.cache(self.run.columns)
        self.inquiry = functools.cache(lambda step: Inquiry(whole, step))

    def step(self, *kernels: str) -> Step:
        """This pass's last launch of whichever of these kernels it has."""
        for kernel in kernels:
            try:
                return [step for step in self.whole.chain.find(kernel) if step in self.steps][-1]
            except (RecoError, IndexError):
                continue
        raise RecoError(f"The explanation needs the kernel {kernels[0]}, which this chain does not have.")

    def writing(self, table: type[Table]) -> list[Step]:
        return [step for step in self.steps if any(version.table is table for version in step.writes)]

    def written(self, step: Step, table: type[Table]) -> Columns:
        return self.run.store.on_host(next(version for version in step.writes if version.table is table))

    def read(self, step: Step, table: type[Table]) -> Columns | None:
        return next((self.run.store.on_host(version) for version in step.reads if version.table is table), None)


def searches(run: Run) -> list[Search]:
    if not run.keeps_history:
        raise RecoError(NO_HISTORY)
    found = []
    begin = 0
    for processor in run.chain.processors:
        if any(Standings in kernel.tables(Access.OUT) for kernel in processor.kernels):
            end = run.chain.find(processor.name)[-1].index + 1
            found.append(Search(run, processor.stage, run.chain.steps[begin:end]))
            begin = end
    if not found:
        raise RecoError("This chain makes no tracks.")
    return found


def holders(candidates: Columns, chosen: np.ndarray) -> np.ndarray:
    """For each chosen row of the candidates' hits, its candidate."""
    return np.searchsorted(candidates["first_hit"], np.flatnonzero(chosen), "right") - 1
