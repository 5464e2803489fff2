"""A whole chain as one CUDA graph, for one event or a batch of them.

Row counts stay on the device. If one passes its capacity, the halt flag turns that event's remaining kernels off.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from reco.engine.event import Event
from reco.engine.graph_layout import HALT_FLAG, WORD, GraphLayout, GraphResult
from reco.engine.kernel import Kernel
from reco.engine.memory import check_need
from reco.engine.staging import stage, worth_staging
from reco.engine.steps import Step, Version
from reco.engine.timeline import Note

if TYPE_CHECKING:  # they import CuPy
    from reco.engine.places.gpu import Gpu
    from reco.engine.places.gpu_queue import Queue

HALTED = 1


class GraphKey(NamedTuple):
    """What a graph is captured for. It serves only lanes that ask for the same."""

    batch: int
    timed: bool  # it notes the time after each kernel
    exclusive: bool  # no other event is on the GPU


class Graph:
    def __init__(self, layout: GraphLayout, gpu: Gpu, queue: Queue, key: GraphKey) -> None:
        self.layout = layout
        self.gpu = gpu
        self.key = key
        self.bytes = key.batch * layout.slab_bytes
        check_need("The graph", self.bytes, gpu.memory)
        self.slabs = gpu.memory.empty((self.bytes,), np.uint8)
        self.address = gpu.memory.address(self.slabs)
        self.counters = queue.pinned((key.batch, len(layout.counter_limits)), np.int64)
        self.input_addresses = {
            (version, name): self.address + offset
            for version in layout.inputs
            for name, offset in layout.offsets.get(version, {}).items()
        }
        self.staging: dict[tuple[Version, str], np.ndarray] = {}
        programs = [self._program(step) for step in layout.steps]
        gpu.prepare(programs, layout.math)  # nothing may be loaded during a capture
        self.is_current = gpu.programs.watcher(programs, layout.math)
        shared = layout.shared_on(gpu)
        self.captured = queue.capture(lambda: self._enqueue(programs, shared))

    def _program(self, step: Step) -> Kernel:
        program = self.layout.programs[step.index]
        if self.key.batch == 1 or step.total:
            return program
        return program.variant(per_event=tuple(a.version not in self.layout.constants for a in step.arguments))

    def _enqueue(self, programs: Sequence[Kernel], shared: int) -> None:
        layout = self.layout
        slab = self.address
        batch = (self.key.batch, layout.slab_bytes)
        self._stamp(0)
        for step, program in zip(layout.steps, programs, strict=True):
            if ops := layout.clear_ops[step.index]:
                most_bytes = max(op.capacity * op.bytes_per_row for op in ops)
                self.gpu.enqueue_clearing(most_bytes, len(ops), slab, shared + layout.clear_op_offsets[step.index], batch)
            threads = layout.capacity[step.threads]
            if step.total:
                ranges = layout.offsets[step.arguments[0].version]
                rows = layout.count_offset(step.threads)
                total = layout.count_offset(step.total)
                offsets = (HALT_FLAG, rows, ranges["count"], layout.sums_offset, ranges["start"], total)
                self.gpu.enqueue_scan(threads, [slab + offset for offset in offsets], batch)
            else:
                self.gpu.enqueue(program, layout.math, threads, layout.words(step, slab, shared), batch, self.key.exclusive)
            self._stamp(step.index + 1)

    def _stamp(self, position: int) -> None:
        if self.key.timed:
            self.gpu.enqueue_stamp(self.address + self.layout.stamps_offset + WORD * position)

    def run(self, events: Sequence[Event], queue: Queue, note: Note) -> list[GraphResult | None]:
        """Upload, launch and download. An event that does not fit gives None."""
        layout = self.layout
        blocks = queue.pinned((len(events), layout.result_bytes), np.uint8)
        marks = []

        def mark() -> None:
            if self.key.timed:
                marks.append(queue.mark())

        mark()
        with self.gpu.labelled("upload"):
            self._upload(events, queue)
        mark()
        with self.gpu.labelled("graph"):
            queue.launch(self.captured)
        mark()
        with self.gpu.labelled("download"):
            queue.download(blocks, self.address, layout.slab_bytes)
        mark()
        queue.wait("The chain")
        if self.key.timed:
            self._note_times(blocks[0], [queue.time_of(one) for one in marks], note)
        counters = blocks[:, : layout.counter_limits.nbytes].view(np.int64)
        fits: Any = (counters <= layout.counter_limits).all(axis=1)
        return [GraphResult(layout, block, self.gpu) if fit else None for block, fit in zip(blocks, fits.tolist(), strict=True)]

    def _upload(self, events: Sequence[Event], queue: Queue) -> None:
        """Column by column, so that one travels while the next is staged. An event that is too large is left out."""
        pitch = self.layout.slab_bytes
        tables = {version: [event.table(version.table) for event in events] for version in self.layout.inputs}
        fitting = self._set_counters(tables, len(events))
        queue.upload(self.address, pitch, self.counters)
        columns = {(version, name): {k: tables[version][k][name] for k in fitting} for version, name in self.input_addresses}
        staged = [] if all(event.is_pinned for event in events) else worth_staging(columns, self.key.exclusive)
        self.staging |= {column: self._staging_for(*column, queue) for column in staged if column not in self.staging}
        pending = stage({column: self.staging[column] for column in staged}, columns, self.key.exclusive)
        for column in columns.keys() - pending.keys():
            for k, values in columns[column].items():
                queue.upload(self.input_addresses[column] + k * pitch, pitch, values[None])
        for column, copies in pending.items():
            list(copies)  # waits until this column is staged
            longest = max(map(len, columns[column].values()), default=0)
            queue.upload(self.input_addresses[column], pitch, self.staging[column][: len(events), :longest])

    def _set_counters(self, inputs: dict[Version, list[dict[str, Any]]], events: int) -> list[int]:
        """Halt the slabs that have no event or too large a one, and give the numbers of the others."""
        counters = self.counters
        counters[:] = self.layout.initial_counters
        for version, tables in inputs.items():
            counters[:events, self.layout.counter_of[version.size]] = [len(next(iter(table.values()))) for table in tables]
        counters[events:, HALT_FLAG] = HALTED
        counters[(counters > self.layout.counter_limits).any(axis=1)] = HALTED
        return np.flatnonzero(counters[:, HALT_FLAG] != HALTED).tolist()

    def _staging_for(self, version: Version, name: str, queue: Queue) -> np.ndarray:
        """Only from pinned memory does a copy overlap with kernels."""
        column = version.table.table_columns[name]
        return queue.pinned((self.key.batch, self.layout.capacity[version.size], *column.shape), column.dtype)

    def _note_times(self, block: np.ndarray, marks: Sequence[float], note: Note) -> None:
        """The kernels' time stamps are by the GPU's clock. The last one is taken to be the end of the graph."""
        began, uploaded, computed, downloaded = marks
        steps = self.layout.steps
        nanoseconds = block[self.layout.stamps_offset :][: WORD * (len(steps) + 1)].view(np.int64)
        times = (computed + 1e-9 * (nanoseconds - nanoseconds[-1])).tolist()
        note("upload", "input", self.gpu.name, began, uploaded)
        for step in steps:
            note("kernel", step.name, self.gpu.name, times[step.index], times[step.index + 1])
        note("download", "results", self.gpu.name, computed, downloaded)
