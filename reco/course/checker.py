"""Compare a student's kernel with its specification, under shuffled thread orders too, and say where it goes wrong."""

from __future__ import annotations

from html import escape
from typing import NamedTuple

import numpy as np
import pandas as pd

import reco
from reco import kernels as rk
from reco.course.exercises import CASES, EXERCISES, Exercise, given, material
from reco.debug.differences import same_bits
from reco.engine.errors import RecoError, unknown
from reco.engine.kernel import Kernel
from reco.engine.run import Run
from reco.engine.table import flat_rows
from reco.plot.style import GREEN, RED

ORDERS = {
    "cpu:1": "with the threads in turn",
    "emulated:1": "with the threads shuffled",
    "emulated:2": "in a second shuffled order",
}
ROWS_SHOWN = 4
ACCESSES_SHOWN = 10


class Result(NamedTuple):
    exercise: str
    passed: bool
    message: str
    evidence: dict[str, pd.DataFrame] = {}  # by caption

    @property
    def headline(self) -> str:
        return f"{'Passed' if self.passed else 'Not yet'}: {self.exercise}."

    def __repr__(self) -> str:
        tables = (f"{caption}\n{table.to_string(index=False)}" for caption, table in self.evidence.items())
        return "\n".join([f"{self.headline} {self.message}", *tables])

    def _repr_html_(self) -> str:
        tables = "".join(f"<div>{escape(caption)}</div>{table.to_html(index=False)}" for caption, table in self.evidence.items())
        text = f'<div style="white-space:pre-wrap"><b>{escape(self.headline)}</b> {escape(self.message)}</div>'
        return f'<div style="border-left:4px solid {GREEN if self.passed else RED};padding-left:8px">{text}{tables}</div>'


def _exercise_of(kernel: Kernel) -> Exercise:
    if not isinstance(kernel, Kernel) or not kernel.compiled:
        raise RecoError("This needs a kernel: a function under @rk.kernel(over=...).")
    if kernel.name not in EXERCISES:
        raise unknown("exercise", kernel.name, EXERCISES)
    return EXERCISES[kernel.name]


def _set_up(kernel: Kernel, case: int) -> tuple[Exercise, rk.Chain, rk.Event]:
    task = _exercise_of(kernel)
    chain = rk.Chain([rk.Processor("exercise", [*task.prelude, kernel])], inputs=task.inputs, products=[task.output])
    return task, chain, rk.Event({table: material(case)[table] for table in task.inputs})


def try_out(kernel: Kernel, on: str = "emulated") -> Run:
    """Run an exercise's kernel on the checker's first input, to look at its tables or replay a thread."""
    _, chain, event = _set_up(kernel, 0)
    return chain.start(event, on).finish()


def _evidence(run: Run, rows: np.ndarray, expected: np.ndarray, found: np.ndarray) -> dict[str, pd.DataFrame]:
    """The first wrong rows. If each row has a thread of its own, also what the first of those threads does."""
    shown = rows[:ROWS_SHOWN]
    columns = {"row": shown, "expected": expected[shown].astype(found.dtype).tolist(), "yours": found[shown].tolist()}
    evidence = {"The first of them:": pd.DataFrame(columns)}
    if run.store.rows(run.chain.steps[-1].threads) == len(found):
        accesses = run.replay(int(rows[0])).accesses
        if len(accesses):
            evidence[f"What thread {rows[0]} does:"] = accesses.drop(columns="line").head(ACCESSES_SHOWN)
    return evidence


def _wrong(task: Exercise, run: Run, how: str) -> Result | None:
    """How the run's output differs from the specification, if it does."""
    table = task.output.table_name
    for name, expected in task.specification(given(run.event.tables)).items():
        found = run.columns(task.output)[name]
        if len(found) != len(expected):
            return Result(task.name, False, f"{table} has {len(found):,} rows, and should have {len(expected):,}. Check `over=`.")
        close = np.isclose(found, expected, task.relative, task.absolute) if found.dtype.kind == "f" else found == expected
        rows = np.flatnonzero(~flat_rows(close).all(axis=1))
        if len(rows):
            message = f"{len(rows):,} of {len(found):,} rows of {table}.{name} are wrong {how}."
            return Result(task.name, False, message, _evidence(run, rows, expected, found))
    return None


def _judge(kernel: Kernel) -> Result:
    name = kernel.name
    has_gpu = reco.device() == "gpu"
    for case in range(CASES):
        task, chain, event = _set_up(kernel, case)
        runs = [chain.start(event, place).finish() for place in ORDERS]
        for run, how in zip(runs, ORDERS.values(), strict=True):
            if wrong := _wrong(task, run, how):
                return wrong
        if case == 0:
            problems = reco.check(chain, event, name, seconds=1).problems
            if problems:
                return Result(name, False, f"The values are right here, but a GPU may disagree.\n{problems[0]}")
        if has_gpu:  # only now, since a slip out of bounds there would need Python restarted
            runs.append(chain.start(event, "gpu").finish())
        for run in runs[1:]:
            if not same_bits(runs[0].columns(task.output), run.columns(task.output)):
                message = f"The values are close, but their bits differ between cpu:1 and {run.places[-1].name}."
                return Result(name, False, message)
    if task.demand:
        complaint = task.demand(reco.qa.warp(runs[0], name))
        if complaint:
            return Result(name, False, f"The values are right, but {complaint}")
    also = " and on the GPU" if has_gpu else ""
    return Result(name, True, f"The same right values on {CASES} events, in {len(ORDERS)} thread orders{also}.")


def check(kernel: Kernel) -> Result:
    """The kernel's name says which exercise it answers."""
    if not isinstance(kernel, Kernel) or kernel.name not in EXERCISES:
        _exercise_of(kernel)  # raises, with the reason
    try:
        return _judge(kernel)
    except RecoError as error:
        return Result(kernel.name, False, str(error))
