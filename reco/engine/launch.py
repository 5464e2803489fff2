"""Run one step on one place. Its inputs stay as they were, so a step can fail, be repeated or be undone."""

from __future__ import annotations

import itertools
import time
from typing import Any, NamedTuple

import numpy as np

from reco.engine.array_step import ArrayStep
from reco.engine.errors import RecoError, ThreadFailure
from reco.engine.kernel import Kernel
from reco.engine.memory import Buffer
from reco.engine.places.base import Place
from reco.engine.places.python import TableView, run_threads
from reco.engine.steps import Argument, Step, Version
from reco.engine.store import Store

FIRST_APPEND_CAPACITY = 1024  # rows, or one for each thread if that is more
LONGEST_REPLAY = 200_000  # threads that may run in Python to explain a failure


class Outcome(NamedTuple):
    written: dict[Version, Buffer]
    total: int | None
    seconds: float


def buffers_for(step: Step, store: Store, place: Place, room: dict[Version, int] | None = None) -> list[Buffer]:
    """The step's arguments in the place's memory: its inputs, private copies of what it updates, and fresh tables."""
    memory = place.memory

    def buffer(argument: Argument) -> Buffer:
        version = argument.version
        if argument.before:
            given = store.fetch(argument.before, memory, step.name)
            if not argument.after:
                return given
            return memory.copy_in(version.table, given.live(), store.room_for(version, given.rows, memory))
        rows = capacity = 0 if argument.appends else store.rows(version.size)
        if argument.appends:
            capacity = (room or {}).get(version) or max(FIRST_APPEND_CAPACITY, store.rows(step.threads))
        return memory.allocate(version.table, rows, capacity, place.poison, store.room_for(version, capacity, memory))

    return [buffer(argument) for argument in step.arguments]


def launch(step: Step, store: Store, place: Place, math: str, program: Kernel | None = None) -> Outcome:
    """program: a variant of the step's kernel, to run in its place."""
    room, program = dict[Version, int](), program or step.kernel
    if outcome := place.delegate(step, store, math, program):
        return outcome
    while True:
        buffers, total = buffers_for(step, store, place, room), None
        began = time.perf_counter()
        if step.total:
            if (total := place.scan(buffers[0])) < 0:
                raise RecoError(f"The counts in {step.kernel.over.table_name} add up to {total}. None may be negative.")
        elif isinstance(step.kernel, ArrayStep):
            step.kernel.call(place.memory, buffers)
        else:
            try:
                place.launch(program, math, store.rows(step.threads), buffers)
            except ThreadFailure as failure:
                _explain(failure, step, store, place)
                raise
        seconds = time.perf_counter() - began
        written = {argument.after: buffer for argument, buffer in zip(step.arguments, buffers, strict=True) if argument.after}
        for argument in step.arguments:
            if argument.appends:
                written[argument.version].rows = int(written[argument.version].count[0])
        if not (full := {version: buffer.rows for version, buffer in written.items() if buffer.rows > buffer.capacity}):
            return Outcome(written, total, seconds)
        room |= full


def check_pairs(step: Step, outcome: Outcome, place: Place) -> None:
    """After a scan, refuse an input whose combinations would keep the next kernels busy for hours."""
    ranges: Any = step.kernel.over
    if outcome.total is not None and outcome.total**2 > ranges.most_pairs:
        memory, counts = place.memory, outcome.written[step.writes[0]].live()["count"]
        counts = counts if memory.xp else memory.to_host(counts)  # on a GPU only the sum comes to the host
        with memory.current():
            pairs = int(np.square(counts, dtype=float).sum())
        if pairs > ranges.most_pairs:
            counts = memory.to_host(counts) if memory.xp else counts
            raise RecoError(
                f"The event is too crowded for {step.processor}: the table {step.writes[0].name} makes {pairs:.2g} pairs, "
                f"and the limit is {ranges.most_pairs:.2g}. Its row {counts.argmax()} alone holds {counts.max():,}. "
                "Check the input's units and the cuts. To go on anyway, use limits=False, or --no-limits."
            )


def _explain(failure: ThreadFailure, step: Step, store: Store, place: Place) -> None:
    """Compiled code only knows which thread failed. In Python the same thread raises with the index and the line."""
    for earlier in ((), itertools.islice(failure.earlier, LONGEST_REPLAY)):
        pairs = zip(step.kernel.parameters, buffers_for(step, store, place), strict=True)
        run_threads(step.kernel, [*map(int, earlier), failure.thread], [TableView(*pair) for pair in pairs])
