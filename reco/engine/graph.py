"""A whole chain as one CUDA graph, with all its tables in one arena.

A graph freezes its arguments, so each table gets a fixed address and capacity, and row counts stay on the device.
If a count passes its capacity, a flag turns the remaining kernels off and the host makes a larger graph.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from reco.engine.arena import Layout, aligned, column_bytes, with_headroom
from reco.engine.backends.gpu import SUPPORT_BLOCKS, Gpu, wait
from reco.engine.backends.place import launch_words
from reco.engine.errors import RecoError
from reco.engine.memory import HOST, MAX_ROWS, Transfer, check_need
from reco.engine.steps import Size, Step, Version
from reco.engine.table import Columns, row_bytes

if TYPE_CHECKING:
    from reco.engine.chain import Chain


class Graph:
    def __init__(self, chain: Chain, gpu: Gpu, demands: dict[Size, int]) -> None:
        self.chain, self.gpu, self.demands = chain, gpu, demands
        plan = chain.plan
        self.keys = self._program_keys()
        self.inputs = [plan.given[table] for table in chain.inputs]
        self.resident = {version: columns for version, columns in chain.fixed_tables().items() if version in plan.last_use}
        exact = {version.size for version in chain.fixed_tables()}
        self.capacity = with_headroom(demands, exact)
        self.slots = {size: slot for slot, size in enumerate(demands, start=1)}  # slot 0 is the halt flag
        self.results = [version for version in chain.results() if version.writer >= 0]
        self._lay_out()
        with gpu.memory.current():
            self.stream = cupy.cuda.Stream(non_blocking=True)
            self._marks = [cupy.cuda.Event() for _ in range(4)]
            self.arena = gpu.memory.empty((self.bytes,), np.uint8)
            with self.stream:
                self._capture()

    def _program_keys(self) -> list[str]:
        return [self.gpu.programs.key(kernel, self.chain.math) for kernel in self.chain.kernels if kernel.compiled]

    def is_current(self) -> bool:
        return self.keys == self._program_keys()

    def _lay_out(self) -> None:
        """Counts and results come first and side by side, so that one copy brings them all to the host."""
        memory, self.sums = self.gpu.memory, aligned(8 * (len(self.slots) + 1))
        start = self.sums + aligned(8 * SUPPORT_BLOCKS)
        self.layout = Layout(
            self.chain.plan, self.capacity, kept=self.results, resident=self.resident, in_place=True, start=start
        )
        self.offsets, self.result_bytes, self.bytes = self.layout.offsets, self.layout.kept_bytes, self.layout.bytes
        if max(self.capacity.values()) >= MAX_ROWS:
            raise RecoError(f"With headroom a table would pass {MAX_ROWS:,} rows.")
        check_need("The graph", self.bytes, memory, self.chain.memory_limit)

    def _count(self, size: Size) -> int:
        return self.arena.data.ptr + 8 * self.slots[size]

    def _columns(self, version: Version) -> dict[str, int]:
        return {name: self.arena.data.ptr + offset for name, offset in self.offsets[version].items()}

    def _jobs(self, step: Step) -> Iterator[tuple[int, ...]]:
        """What `clear_and_guard` does before a step: check the counts that the last step made, and clear fresh tables."""
        if step.index:
            last = self.chain.steps[step.index - 1]
            for size in filter(None, [last.total, *(a.version.size for a in last.arguments if a.appends)]):
                yield 0, self._count(size), self.capacity[size], 0, 0
        for argument in step.arguments:
            version = argument.version
            if argument.before is None and version.table.table_cleared:
                capacity = self.capacity[version.size]
                rows = self._full[version.size].data.ptr if argument.appends else self._count(version.size)
                for column, address in zip(version.table.table_columns.values(), self._columns(version).values(), strict=True):
                    pattern = np.full(8, column.initial, column.dtype).view(np.int64)[0]
                    yield address, rows, capacity, column_bytes(column, 1), pattern

    def _capture(self) -> None:
        chain, gpu, halt = self.chain, self.gpu, self.arena.data.ptr
        for version, columns in self.resident.items():
            self._upload(version, columns)
        self._full: Any = {size: cupy.array([capacity], np.int64) for size, capacity in self.capacity.items()}
        jobs = [np.array(list(self._jobs(step)), np.int64).reshape(-1, 5) for step in chain.steps]
        self._device_jobs = [cupy.array(listed) for listed in jobs]
        self._start = np.zeros(len(self.slots) + 1, np.int64)
        for size, slot in self.slots.items():
            self._start[slot] = size.fixed or 0
        for version in chain.fixed_tables():
            if version.size in self.slots:
                self._start[self.slots[version.size]] = self.demands[version.size]
        gpu.prepare(chain.kernels, chain.math)
        assert gpu.support  # compiled now, since nothing may be loaded during a capture
        self.stream.synchronize()
        self.stream.begin_capture()
        for step, listed, on_device in zip(chain.steps, jobs, self._device_jobs, strict=True):
            if len(listed):
                words = int((listed[:, 2] * listed[:, 3]).max()) // 8
                gpu.enqueue_support("clear_and_guard", words, len(listed), halt, on_device.data.ptr)
            versions, threads = [argument.version for argument in step.arguments], self.capacity[step.threads]
            if step.total:
                ranges, sums = self._columns(versions[0]), self.arena.data.ptr + self.sums
                rows, total = self._count(step.threads), self._count(step.total)
                gpu.enqueue_scan(threads, halt, rows, ranges["count"], sums, ranges["start"], total)
            else:
                tables = [(self._count(v.size), self.capacity[v.size], self._columns(v).values()) for v in versions]
                gpu.enqueue(step.kernel, chain.math, threads, launch_words(halt, self._count(step.threads), tables))
        self.graph = self.stream.end_capture()

    def phases(self) -> dict[str, float]:
        """The seconds that the last replay's parts took, by the GPU's clock."""
        times = (1e-3 * cupy.cuda.get_elapsed_time(*pair) for pair in itertools.pairwise(self._marks))
        return dict(zip(("upload", "kernels", "download"), times, strict=True))

    def _upload(self, version: Version, columns: Columns) -> None:
        for name, address in self._columns(version).items():
            self._copy(address, columns[name].ctypes.data, columns[name].nbytes)

    def _copy(self, destination: int, source: int, size: int) -> None:
        if size:
            cupy.cuda.runtime.memcpyAsync(destination, source, size, cupy.cuda.runtime.memcpyDefault, self.stream.ptr)

    def replay(self, given: dict[Version, Columns]) -> tuple[dict[Version, Columns], dict[Size, int], dict[Any, Transfer]] | None:
        """The results on the host, all row counts and the transfers; or None if this event does not fit."""
        start, transfers = self._start.copy(), dict[Any, Transfer]()
        with self.gpu.memory.current(), self.stream:
            self._marks[0].record()
            for version in self.inputs:
                rows = start[self.slots[version.size]] = len(next(iter(given[version].values())))
                if rows > self.capacity[version.size]:
                    return None
                if version in self.offsets:
                    self._upload(version, given[version])
                    size = rows * row_bytes(version.table)
                    transfers[version, self.gpu.memory] = Transfer(version.name, "host", self.gpu.name, size, "input")
            self._copy(self.arena.data.ptr, start.ctypes.data, start.nbytes)
            self._marks[1].record()
            self.graph.launch(self.stream)
            self._marks[2].record()
            pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(self.result_bytes), np.uint8, self.result_bytes)
            self._copy(pinned.ctypes.data, self.arena.data.ptr, self.result_bytes)
            self._marks[3].record()
            wait("The chain")
        counts = pinned[: start.nbytes].view(np.int64).tolist()
        sizes = {size: counts[slot] for size, slot in self.slots.items()}
        if counts[0] or any(rows > self.capacity[size] for size, rows in sizes.items()):
            return None
        results: dict[Version, Columns] = defaultdict(dict)
        for version in self.results:
            for name, column in version.table.table_columns.items():
                shape = (sizes[version.size], *column.shape)
                results[version][name] = np.ndarray(shape, column.dtype, pinned, self.offsets[version][name])
            size = self.capacity[version.size] * row_bytes(version.table)
            transfers[version, HOST] = Transfer(version.name, self.gpu.name, "host", size, "result")
        return results, sizes, transfers
