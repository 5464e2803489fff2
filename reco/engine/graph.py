"""A whole chain as one CUDA graph, for one event or a batch of them.

Row counts stay on the device. If one passes its capacity, or a thread fails a bounds check, the halt flag turns that
event's remaining kernels off. The event then runs kernel by kernel.
When a processor that repeats has converged, the same flag turns kernels off until the end of its last round.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from reco.engine.event import Event
from reco.engine.graph_input import GraphInput
from reco.engine.graph_layout import HALT_FLAG, WORD, GraphLayout
from reco.engine.graph_results import BatchResults, GraphResult
from reco.engine.memory import check_need
from reco.engine.placement import needs_bounds_checks
from reco.engine.timeline import Note

if TYPE_CHECKING:  # they import CuPy
    from reco.engine.places.gpu import Gpu
    from reco.engine.places.gpu_queue import Queue

LONG_GRAPH = 30e6  # bytes of tables. Such a graph runs for far longer than a thread takes to wake.
LARGE_GRAPH = 200e6  # bytes of tables. Many smaller graphs must run at once to fill a GPU.


class GraphKey(NamedTuple):
    """What a graph is captured for. It serves only lanes that ask for the same."""

    batch: int  # the most events in a launch
    timed: bool  # it notes the time after each kernel
    exclusive: bool  # no other event is on the GPU


class Graph:
    """batch: how many events it has slabs for. That is less than the key allows, until a fuller batch comes."""

    def __init__(self, layout: GraphLayout, gpu: Gpu, queue: Queue, key: GraphKey, batch: int) -> None:
        self.layout = layout
        self.gpu = gpu
        self.key = key
        self.batch = batch
        self.bytes = batch * layout.slab_bytes
        check_need("The graph", self.bytes, gpu.memory)
        self.slabs = gpu.memory.empty((self.bytes,), np.uint8)
        self.address = gpu.memory.address(self.slabs)
        self.input = GraphInput(layout, self.address, batch, key.exclusive, queue)
        self.places: list[Any] = [gpu.guarded if needs else gpu for needs in needs_bounds_checks(layout.steps)]
        for place in set(self.places):  # nothing may be loaded during a capture
            own = [program for program, its_place in zip(layout.programs, self.places, strict=True) if its_place is place]
            place.prepare(own, layout.math, self.batch)
        self._is_current = gpu.programs.watcher(layout.programs, layout.math)
        shared = layout.shared_on(gpu)
        self.captured = queue.capture(lambda: self._enqueue(shared))

    def _enqueue(self, shared: int) -> None:
        layout = self.layout
        slab = self.address
        batch = (self.batch, layout.slab_bytes)
        self._stamp(0)
        for step, program, place in zip(layout.steps, layout.programs, self.places, strict=True):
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
                words = layout.words(step, slab, shared)
                in_common = [k for k, argument in enumerate(step.arguments) if argument.version in layout.constants]
                place.enqueue(program, layout.math, threads, words, batch, self.key.exclusive, in_common)
            if step.index in layout.round_ends:
                self.gpu.enqueue_round_end(slab, layout.round_ends[step.index], batch)
            self._stamp(step.index + 1)

    def _stamp(self, position: int) -> None:
        if self.key.timed:
            self.gpu.enqueue_stamp(self.address + self.layout.stamps_offset + WORD * position)

    def run(self, events: Sequence[Event], queue: Queue, results: BatchResults, note: Note) -> list[GraphResult | None]:
        """Upload, launch, and collect the results. An event that does not fit gives None.

        All give None if a helper or a constant of the kernels has been redefined since the capture.
        """
        layout = self.layout
        marks = []

        def mark() -> None:
            if self.key.timed:
                marks.append(queue.mark())

        mark()
        with self.gpu.labelled("upload"):
            self.input.upload(events, queue)
        mark()
        with self.gpu.labelled("graph"):
            queue.launch(self.captured, fills_gpu=self.bytes > LARGE_GRAPH)
        mark()
        with self.gpu.labelled("download"):
            heads = results.collect(queue, self.address, len(events), self.batch)
        mark()
        is_current = self._is_current()  # while the GPU works
        queue.wait("The chain", asleep=not self.key.exclusive and self.bytes > LONG_GRAPH)
        if self.key.timed:
            self._note_times(heads[0], [queue.time_of(one) for one in marks], note)
        counters = heads[:, : layout.counter_limits.nbytes].view(np.int64)
        fits: Any = (counters <= layout.counter_limits).all(axis=1) & is_current
        return [GraphResult(results, k, counters) if has_fitted else None for k, has_fitted in enumerate(fits.tolist())]

    def _note_times(self, head: np.ndarray, marks: Sequence[float], note: Note) -> None:
        """The kernels' time stamps are by the GPU's clock. The last one is taken to be the end of the graph."""
        began, uploaded, computed, downloaded = marks
        steps = self.layout.steps
        nanoseconds = head[self.layout.stamps_offset :][: WORD * (len(steps) + 1)].view(np.int64)
        times = (computed + 1e-9 * (nanoseconds - nanoseconds[-1])).tolist()
        note("upload", "input", self.gpu.name, began, uploaded)
        for step in steps:
            note("kernel", step.name, self.gpu.name, times[step.index], times[step.index + 1])
        note("download", "results", self.gpu.name, computed, downloaded)
