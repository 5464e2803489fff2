"""A whole chain as one CUDA graph, for one event or a batch of them.

Row counts stay on the device. If one passes its capacity, a flag turns that event's remaining kernels off.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from reco.engine.blueprint import Blueprint, Replay
from reco.engine.event import Event
from reco.engine.kernel import Kernel
from reco.engine.memory import check_need
from reco.engine.steps import Step

if TYPE_CHECKING:
    from reco.engine.backends.gpu import Gpu
    from reco.engine.backends.gpu_queue import Queue

HALTED = 1
STAGERS, PIECE = 8, 2**20  # threads, and the bytes that are worth one: a single core copies far slower than the bus
Note = Callable[[str, str, str, float, float], None]  # a span's task, name, place, beginning and end

_stagers = ThreadPoolExecutor(STAGERS, "reco-staging")


def _pieces(staged: np.ndarray, columns: Sequence[np.ndarray], rows: Sequence[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Targets and sources, for copying each event's column into its row."""
    for row, values in zip(rows, columns, strict=True):
        length = len(values) // min(values.nbytes // PIECE + 1, STAGERS) + 1
        for first in range(0, len(values), length):
            yield staged[row, first : min(first + length, len(values))], values[first : first + length]


class Shape(NamedTuple):
    """What a graph is captured for."""

    batch: int
    timed: bool  # it notes the time after each kernel
    alone: bool  # no other event is on the GPU


class Graph:
    def __init__(self, blueprint: Blueprint, gpu: Gpu, queue: Queue, shape: Shape) -> None:
        self.blueprint, self.gpu, self.shape = blueprint, gpu, shape
        self.bytes = shape.batch * blueprint.slab_bytes
        check_need("The graph", self.bytes, gpu.memory)
        self.slabs = gpu.memory.empty((self.bytes,), np.uint8)
        self.address = gpu.memory.address(self.slabs)
        # Only from pinned memory does a copy overlap with kernels.
        self.counts = queue.pinned((shape.batch, len(blueprint.most)), np.int64)
        self.staging = {
            (version, name): queue.pinned((shape.batch, blueprint.capacity[version.size], *column.shape), column.dtype)
            for version in blueprint.inputs
            for name, column in version.table.table_columns.items()
            if version in blueprint.offsets
        }
        programs = [self._program(step) for step in blueprint.steps]
        gpu.prepare(programs, blueprint.math)  # nothing may be loaded during a capture
        self.is_current = gpu.programs.watcher(programs, blueprint.math)
        shared = blueprint.shared_on(gpu)
        self.captured = queue.capture(lambda: self._enqueue(programs, shared))

    def _program(self, step: Step) -> Kernel:
        program = self.blueprint.programs[step.index]
        if self.shape.batch == 1 or step.total:
            return program
        return program.variant(per_event=tuple(a.version not in self.blueprint.constants for a in step.arguments))

    def _enqueue(self, programs: Sequence[Kernel], shared: int) -> None:
        blueprint, gpu, slab = self.blueprint, self.gpu, self.address
        batch = self.shape.batch, blueprint.slab_bytes
        self._stamp(0)
        for step, program, jobs, offset in zip(blueprint.steps, programs, blueprint.jobs, blueprint.job_offsets, strict=True):
            if len(jobs):
                gpu.enqueue_clearing(int((jobs[:, 2] * jobs[:, 3]).max()), len(jobs), slab, shared + offset, batch)
            threads = blueprint.capacity[step.threads]
            if step.total:
                ranges, rows = blueprint.offsets[step.arguments[0].version], blueprint.count(step.threads)
                offsets = 0, rows, ranges["count"], blueprint.sums, ranges["start"], blueprint.count(step.total)
                gpu.enqueue_scan(threads, [slab + offset for offset in offsets], batch)
            else:
                gpu.enqueue(program, blueprint.math, threads, blueprint.words(step, slab, shared), batch, self.shape.alone)
            self._stamp(step.index + 1)

    def _stamp(self, position: int) -> None:
        if self.shape.timed:
            self.gpu.enqueue_stamp(self.address + self.blueprint.stamps + 8 * position)

    def _upload(self, events: Sequence[Event], queue: Queue) -> None:
        """Column by column, so that one travels while the next is staged. An event that is too large is left out."""
        blueprint, counts = self.blueprint, self.counts
        counts[:] = blueprint.first_counts
        given = {version: [event.table(version.table) for event in events] for version in blueprint.inputs}
        for version, tables in given.items():
            counts[: len(events), blueprint.slots[version.size]] = [len(next(iter(table.values()))) for table in tables]
        counts[len(events) :, 0] = HALTED
        counts[(counts > blueprint.most).any(axis=1)] = HALTED
        fitting = np.flatnonzero(counts[:, 0] != HALTED).tolist()
        queue.upload(self.address, blueprint.slab_bytes, counts)
        pieces = {
            key: list(_pieces(self.staging[key], [given[key[0]][k][key[1]] for k in fitting], fitting)) for key in self.staging
        }
        if self.shape.alone and sum(target.nbytes for own in pieces.values() for target, _ in own) > 2 * PIECE:
            copying = {key: _stagers.map(np.copyto, *zip(*own, strict=True)) for key, own in pieces.items() if own}
        else:
            copying = {key: itertools.starmap(np.copyto, own) for key, own in pieces.items()}
        for (version, name), copies in copying.items():
            list(copies)
            longest = counts[: len(events), blueprint.slots[version.size]].max()
            address = self.address + blueprint.offsets[version][name]
            queue.upload(address, blueprint.slab_bytes, self.staging[version, name][: len(events), :longest])

    def replay(self, events: Sequence[Event], queue: Queue, note: Note) -> list[Replay | None]:
        """None for each event that does not fit."""
        blueprint, gpu, timed = self.blueprint, self.gpu, self.shape.timed
        blocks, marks = queue.pinned((len(events), blueprint.result_bytes), np.uint8), []
        for task, enqueue in (
            ("upload", lambda: self._upload(events, queue)),
            ("graph", lambda: queue.launch(self.captured)),
            ("download", lambda: queue.download(blocks, self.address, blueprint.slab_bytes)),
        ):
            marks += [queue.mark()] if timed else []
            with gpu.labelled(task):
                enqueue()
        marks += [queue.mark()] if timed else []
        queue.wait("The chain")
        if timed:
            self._tell(blocks[0], [queue.time_of(mark) for mark in marks], note)
        fits: Any = (blocks[:, : blueprint.most.nbytes].view(np.int64) <= blueprint.most).all(axis=1)
        return [Replay(blueprint, block, gpu) if fit else None for block, fit in zip(blocks, fits.tolist(), strict=True)]

    def _tell(self, block: np.ndarray, marks: Sequence[float], note: Note) -> None:
        steps, place = self.blueprint.steps, self.gpu.name
        nanoseconds = block[self.blueprint.stamps :][: 8 * (len(steps) + 1)].view(np.int64)
        times = (marks[2] + 1e-9 * (nanoseconds - nanoseconds[-1])).tolist()
        note("upload", "input", place, marks[0], marks[1])
        for step in steps:
            note("kernel", step.name, place, times[step.index], times[step.index + 1])
        note("download", "results", place, marks[2], marks[3])
