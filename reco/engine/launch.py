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
from reco.engine.places.python import Python, TableView, run_threads
from reco.engine.steps import Argument, Step, Version
from reco.engine.store import Store

FIRST_APPEND_CAPACITY = 1024  # rows, or one for each thread if that is more
LONGEST_REPLAY = 200_000  # threads that may run in Python to explain a failure


class Outcome(NamedTuple):
    written: dict[Version, Buffer]
    total: int | None
    seconds: float


def buffers_for(step: Step, store: Store, place: Place, capacities: dict[Version, int] | None = None) -> list[Buffer]:
    """The step's arguments in the place's memory: its inputs, private copies of what it updates, and fresh tables.

    capacities: for appended tables that need more than the usual first guess.
    """
    memory = place.memory

    def buffer(argument: Argument) -> Buffer:
        version = argument.version
        if argument.before:
            given = store.fetch(argument.before, memory, step.name)
            if not argument.after:
                return given
            return memory.copy_in(version.table, given.live(), store.room_for(version, given.rows, memory))
        if argument.appends:
            rows = 0
            capacity = (capacities or {}).get(version) or max(FIRST_APPEND_CAPACITY, store.rows(step.threads))
        else:
            rows = capacity = store.rows(version.size)
        return memory.allocate(version.table, rows, capacity, place.poison, store.room_for(version, capacity, memory))

    return [buffer(argument) for argument in step.arguments]


def launch(step: Step, store: Store, place: Place, math: str, program: Kernel | None = None) -> Outcome:
    """Run a step. If it appends more rows than a table has room for, it runs again with that room.

    program: a variant of the step's kernel, to run instead of it.
    """
    program = program or step.kernel
    if outcome := place.delegate(step, store, math, program):
        return outcome
    capacities: dict[Version, int] = {}
    while True:
        buffers = buffers_for(step, store, place, capacities)
        began = time.perf_counter()
        total = _run_once(step, store, place, math, program, buffers)
        seconds = time.perf_counter() - began
        written = {argument.after: buffer for argument, buffer in zip(step.arguments, buffers, strict=True) if argument.after}
        for argument in step.arguments:
            if argument.appends:
                written[argument.version].rows = int(place.memory.to_host(written[argument.version].count)[0])
        overfull = {version: buffer.rows for version, buffer in written.items() if buffer.rows > buffer.capacity}
        if not overfull:
            return Outcome(written, total, seconds)
        capacities |= overfull


def _run_once(step: Step, store: Store, place: Place, math: str, program: Kernel, buffers: list[Buffer]) -> int | None:
    """A scan gives its total, and any other step None."""
    if step.total:
        total = place.scan(buffers[0])
        if total < 0:
            raise RecoError(f"The counts in {step.kernel.over.table_name} add up to {total}. None may be negative.")
        return total
    if isinstance(step.kernel, ArrayStep):
        step.kernel.call(place.memory, buffers)
        return None
    try:
        place.launch(program, math, store.rows(step.threads), buffers)
    except ThreadFailure as failure:
        _explain(failure, step, store)
        raise
    return None


def check_pairs(step: Step, outcome: Outcome, place: Place) -> None:
    """After a scan, refuse an input whose combinations would keep the next kernels busy for hours."""
    ranges: Any = step.kernel.over
    if outcome.total is not None and outcome.total**2 > ranges.most_pairs:
        memory = place.memory
        counts = outcome.written[step.writes[0]].live()["count"]
        counts = counts if memory.xp else memory.to_host(counts)  # on a GPU only the sum comes to the host
        with memory.current():
            if outcome.total * int(counts.max()) <= ranges.most_pairs:  # a bound that is quicker to find
                return
            pairs = int(np.square(counts, dtype=float).sum())
        if pairs > ranges.most_pairs:
            counts = memory.to_host(counts) if memory.xp else counts
            raise RecoError(
                f"The event is too crowded for {step.processor}: the table {step.writes[0].name} makes {pairs:.2g} pairs, "
                f"and the limit is {ranges.most_pairs:.2g}. Its row {counts.argmax()} alone holds {counts.max():,}. "
                "Check the input's units and the cuts. To go on anyway, use limits=False, or --no-limits."
            )


def _explain(failure: ThreadFailure, step: Step, store: Store) -> None:
    """Compiled code only knows the thread and the line. In Python the same thread also raises with the index and the column.

    It runs first by itself, and then, if that went well, after the threads that came before it.
    """
    on_host = store.seen_from_host(step.reads)
    for earlier in ((), itertools.islice(failure.earlier, LONGEST_REPLAY)):
        pairs = zip(step.kernel.parameters, buffers_for(step, on_host, Python()), strict=True)
        run_threads(step.kernel, [*map(int, earlier), failure.thread], [TableView(*pair) for pair in pairs])
