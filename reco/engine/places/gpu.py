"""The `gpu` place. CuPy owns memory and streams, on CUDA or ROCm; nothing here is imported until a GPU is asked for."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from reco.engine.compile import gpu_compiler
from reco.engine.compile.c.entry import Argument, Form, Role
from reco.engine.compile.words import CAPACITY, FIRST_COLUMN, HALT_FLAG, ROW_COUNT, THREAD_COUNT, table_starts
from reco.engine.cores import usable_cores
from reco.engine.kernel import Kernel
from reco.engine.memory import Buffer, Memory
from reco.engine.places.base import SCAN_BLOCKS, buffer_words
from reco.engine.places.c_device import Device, DevicePrograms
from reco.engine.places.gpu_queue import GraphLimit, Queue, wait
from reco.engine.places.scan import scan_by_kernels

BLOCK_THREADS = 128
LARGEST_POOLED = 2**24  # bytes
SUPPORT_THREADS = 256  # as in support.cu
SCAN_TILE = 4 * SUPPORT_THREADS  # likewise
SHORT_SCAN = 20 * SCAN_TILE  # rows, up to which a scan is one launch
CLEARED_BY_A_BLOCK = 8192  # bytes, at least
EXCLUSIVE_BLOCKS = 16  # for each multiprocessor
SUPPORT_BLOCKS = 32  # for each multiprocessor, at most
Batch = tuple[int, int]  # how many events, and the bytes from one's slab to the next
SINGLE = 1, 0
WORD_OF = {Role.HALT: HALT_FLAG, Role.THREADS: THREAD_COUNT, Role.ROWS: ROW_COUNT, Role.COUNT: ROW_COUNT, Role.CAPACITY: CAPACITY}


class GpuMemory(Memory):
    xp = cupy

    def __init__(self, device: int) -> None:
        super().__init__("gpu" if device == 0 else f"gpu:{device}")
        self.device = device

    def current(self) -> Any:
        return cupy.cuda.Device(self.device)

    def wait(self) -> None:
        with self.current():
            cupy.cuda.get_current_stream().synchronize()

    def available(self) -> int:
        with self.current():
            return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        """CuPy's pool would keep a large block for ever once a small array had settled in a corner of it."""
        if (size := math.prod(shape) * np.dtype(dtype).itemsize) < LARGEST_POOLED:
            return cupy.empty(shape, dtype)
        try:
            return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0))
        except cupy.cuda.runtime.CUDARuntimeError:
            return cupy.empty(shape, dtype)  # the pool gives up what it has cached, or raises a MemoryError

    def fill(self, target: Any, values: Any) -> None:
        if isinstance(values, np.ndarray):
            target.set(values, cupy.cuda.get_current_stream())
        else:
            cupy.copyto(target, values)

    def address(self, values: Any) -> int:
        return values.data.ptr

    def to_host(self, values: Any) -> np.ndarray:
        return values.get()


class GpuPrograms(DevicePrograms):
    def __init__(self, device: int, architecture: str, checked: bool, form: Form) -> None:
        super().__init__("gpu", checked, form)
        self.device = device
        self.architecture = architecture
        self.threads = usable_cores()

    def toolchain(self) -> object:
        return super().toolchain(), self.architecture, gpu_compiler.version()

    def build(self, kernel: Kernel, math: str, key: str) -> bytes:
        return gpu_compiler.compiled_kernel(kernel, math, self.architecture, self.checked, self.form).binary

    def load(self, content: bytes, kernel: Kernel, math: str) -> Any:
        with cupy.cuda.Device(self.device):
            cupy.cuda.runtime.free(0)  # gives this thread the device's context
            module = cupy.cuda.Module()
            module.load(content)
            return module.get_function(gpu_compiler.entry_name(kernel))


class Gpu(Device):
    has_graphs = not cupy.cuda.runtime.is_hip
    usual_lanes = 6

    def __init__(self, device: int) -> None:
        self.device = device
        self.memory = GpuMemory(device)
        self.name = self.memory.name
        properties = cupy.cuda.runtime.getDeviceProperties(device)
        self.hardware = properties["name"].decode()
        if cupy.cuda.runtime.is_hip:
            self.architecture = properties["gcnArchName"].decode()
        else:
            self.capability = properties["major"], properties["minor"]
            self.architecture = "sm_{}{}".format(*self.capability)
        toolkit = "ROCm" if cupy.cuda.runtime.is_hip else "CUDA {}.{}".format(*gpu_compiler.version())
        self.software = f"{toolkit}, {self.architecture}"
        self.multiprocessors = properties["multiProcessorCount"]
        self.make_programs(checked=False)
        self._graph_limit = GraphLimit()
        self._queues: list[Queue] = []  # kept, since CuPy's pool sorts its memory by stream

    def make_programs(self, checked: bool) -> None:
        self.programs = GpuPrograms(self.device, self.architecture, checked, Form.GRAPH)
        self.batch_programs = GpuPrograms(self.device, self.architecture, checked, Form.BATCH)

    @contextlib.contextmanager
    def in_lane(self, options: Any) -> Iterator[Queue]:
        with self.memory.current(), contextlib.nullcontext() if options.pool else cupy.cuda.using_allocator(None):
            try:
                queue = self._queues.pop()
            except IndexError:
                queue = Queue(self.device, self._graph_limit)
            wait("Earlier work")  # for an event that the caller has made on the GPU
            with queue.stream:
                try:
                    yield queue
                finally:
                    with contextlib.suppress(RuntimeError):
                        self.memory.wait()  # after an error, no copy may still use memory that is about to be freed
                    self._queues.append(queue)

    @contextlib.contextmanager
    def labelled(self, name: str) -> Iterator[None]:
        """An NVTX range, which Nsight shows."""
        cupy.cuda.nvtx.RangePush(name)
        try:
            yield
        finally:
            cupy.cuda.nvtx.RangePop()

    def prepare(self, kernels: Iterable[Kernel], math: str, events: int = 1) -> None:
        """events: how many each launch will take."""
        with self.memory.current():
            (self.batch_programs if events > 1 else self.programs).prepare(kernels, math)
            assert not self.has_graphs or self.support

    def launch(self, kernel: Kernel, math: str, threads: int, buffers: Sequence[Buffer]) -> None:
        with self.memory.current(), self.labelled(kernel.name):
            control = cupy.array([0, threads], np.int64)
            self.enqueue(kernel, math, threads, buffer_words(self.memory, control, buffers))
            wait(f"The kernel {kernel.name}")
            if self.programs.checked:
                self.raise_if_failed(kernel, math, int(control[0]))

    def scan(self, ranges: Buffer) -> int:
        if cupy.cuda.runtime.is_hip:  # support.cu takes a warp to have 32 threads
            return scan_by_kernels(self.unguarded, ranges)
        with self.memory.current():
            scratch = cupy.zeros(2 + SCAN_BLOCKS, np.int64)
            halt, total, sums = (scratch.data.ptr + 8 * slot for slot in range(3))
            count, start = (ranges.columns[name].data.ptr for name in ("count", "start"))
            self.enqueue_scan(ranges.rows, [halt, ranges.count.data.ptr, count, sums, start, total])
            return int(scratch[1])

    def registers(self, kernel: Kernel, math: str) -> int | None:
        with self.memory.current():
            driver = cupy.cuda.driver
            return driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_NUM_REGS, self.programs.get(kernel, math).ptr)

    def launch_shape(self, kernel: Kernel, threads: int) -> str:
        return "{:,} blocks of {} threads".format(*self._grid(kernel, threads, exclusive=False))

    def _grid(self, kernel: Kernel, rows: int, exclusive: bool) -> tuple[int, int]:
        """A warp waits for its slowest thread. So if the GPU has nothing else to do, few rows go into small blocks."""
        if kernel.block_threads:
            return rows, kernel.block_threads
        threads = BLOCK_THREADS
        while exclusive and threads > 1 and 2 * rows <= threads * EXCLUSIVE_BLOCKS * self.multiprocessors:
            threads //= 2
        return -(-rows // threads), threads

    def enqueue(
        self,
        kernel: Kernel,
        math: str,
        rows: int,
        words: list[int],
        batch: Batch = SINGLE,
        exclusive: bool = False,
        in_common: Container[int] = (),
    ) -> None:
        """in_common: the positions of the kernel's tables that all events of the batch share."""
        blocks, threads = self._grid(kernel, rows, exclusive)
        events, stride = batch
        starts = table_starts(kernel)

        def value(argument: Argument) -> int:
            role, table, column = argument
            if role is Role.DISTANCE:
                return 0 if table in in_common else stride
            if role is Role.COLUMN:
                return words[starts[table] + FIRST_COLUMN + list(kernel.parameters[table].table.table_columns).index(column)]
            return words[WORD_OF[role] + (starts[table] if table >= 0 else 0)]

        programs = self.batch_programs if events > 1 else self.programs
        arguments = tuple(np.int64(value(argument)) for argument in programs.arguments(kernel, math))
        programs.get(kernel, math)((max(blocks, 1), events), (threads,), arguments)

    def _support_blocks(self, wanted: int, tasks: int) -> int:
        """For each of a launch's tasks. A block loops over its share, and more blocks than fill the GPU only cost their start."""
        return max(min(wanted, SCAN_BLOCKS, SUPPORT_BLOCKS * self.multiprocessors // tasks), 1)

    def enqueue_scan(self, capacity: int, addresses: Sequence[int], batch: Batch = SINGLE) -> None:
        """addresses: of the halt flag, the row count, the counts, the partial sums, the starts and the total."""
        grid = (self._support_blocks(capacity // SCAN_TILE + 1, batch[0]), 1, batch[0])
        has_sums = capacity > SHORT_SCAN
        if has_sums:
            self._enqueue_support("sum_stretches", grid, batch[1], *addresses[:4])
        self._enqueue_support("scan_stretches", grid, batch[1], *addresses, has_sums)

    def enqueue_clearing(self, most_bytes: int, clear_ops: int, slab: int, address: int, batch: Batch) -> None:
        blocks = self._support_blocks(most_bytes // CLEARED_BY_A_BLOCK + 1, clear_ops * batch[0])
        self._enqueue_support("clear_and_guard", (blocks, clear_ops, batch[0]), batch[1], slab, address)

    def enqueue_round_end(self, slab: int, round_end: Sequence[int], batch: Batch) -> None:
        self._enqueue_support("end_round", (1, 1, batch[0]), batch[1], slab, *round_end)

    def enqueue_stamp(self, address: int) -> None:
        self.support["stamp"]((1,), (1,), (np.int64(address),))

    def _enqueue_support(self, name: str, grid: tuple[int, int, int], *arguments: int) -> None:
        self.support[name](grid, (SUPPORT_THREADS,), tuple(map(np.int64, arguments)))

    @functools.cached_property
    def support(self) -> dict[str, Any]:
        module = cupy.RawModule(code=Path(__file__).with_name("support.cu").read_text(encoding="utf-8"))
        names = ("sum_stretches", "scan_stretches", "clear_and_guard", "end_round", "stamp")
        kernels = {name: module.get_function(name) for name in names}
        assert all(kernel.num_regs for kernel in kernels.values())  # which loads them
        return kernels
