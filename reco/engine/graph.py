"""A whole chain as one CUDA graph, for one event or a batch of them.

Row counts stay on the device. If one passes its capacity, a flag turns that event's remaining kernels off.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from reco.engine.blueprint import Blueprint, Replay
from reco.engine.event import Event
from reco.engine.kernel import Kernel
from reco.engine.memory import check_need
from reco.engine.staging import stage, worth_staging
from reco.engine.steps import Step, Version

if TYPE_CHECKING:
    from reco.engine.places.gpu import Gpu
    from reco.engine.places.gpu_queue import Queue

HALTED = 1
Note = Callable[[str, str, str, float, float], None]  # a span's task, name, place, beginning and end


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
        self.counts = queue.pinned((shape.batch, len(blueprint.most)), np.int64)
        self.inputs = {
            (version, name): self.address + offset
            for version in blueprint.inputs
            for name, offset in blueprint.offsets.get(version, {}).items()
        }
        self.staging: dict[tuple[Version, str], np.ndarray] = {}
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
        columns = {(version, name): {k: given[version][k][name] for k in fitting} for version, name in self.inputs}
        staged = [] if all(event.is_pinned for event in events) else worth_staging(columns, self.shape.alone)
        self.staging |= {key: self._staging_for(*key, queue) for key in staged if key not in self.staging}
        staging = stage({key: self.staging[key] for key in staged}, columns, self.shape.alone)
        for key in columns.keys() - staging.keys():
            for k, values in columns[key].items():
                queue.upload(self.inputs[key] + k * blueprint.slab_bytes, blueprint.slab_bytes, values[None])
        for key, copies in staging.items():
            list(copies)
            longest = max(map(len, columns[key].values()), default=0)
            queue.upload(self.inputs[key], blueprint.slab_bytes, self.staging[key][: len(events), :longest])

    def _staging_for(self, version: Version, name: str, queue: Queue) -> np.ndarray:
        """Only from pinned memory does a copy overlap with kernels."""
        column = version.table.table_columns[name]
        return queue.pinned((self.shape.batch, self.blueprint.capacity[version.size], *column.shape), column.dtype)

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
