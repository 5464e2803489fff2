"""The `gpu` place. CuPy owns memory and streams; nothing here is imported until a GPU is asked for."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from reco.engine.backends import cuda_compiler
from reco.engine.backends.place import Place, Programs, buffer_words
from reco.engine.errors import RecoError
from reco.engine.kernel import Kernel
from reco.engine.memory import Buffer, Memory

BLOCK_THREADS = 128
LARGEST_POOLED = 2**24  # bytes
SUPPORT_THREADS = 256  # as in support.cu
SUPPORT_BLOCKS = 512  # at most


class GpuMemory(Memory):
    xp = cupy

    def __init__(self, device: int) -> None:
        super().__init__("gpu" if device == 0 else f"gpu:{device}")
        self.device = device

    def current(self) -> Any:
        return cupy.cuda.Device(self.device)

    def wait(self) -> None:
        cupy.cuda.Device(self.device).synchronize()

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
        target.set(values) if isinstance(values, np.ndarray) else cupy.copyto(target, values)

    def address(self, values: Any) -> int:
        return values.data.ptr

    def to_host(self, values: Any) -> np.ndarray:
        return values.get()


class GpuPrograms(Programs):
    def __init__(self, capability: cuda_compiler.Capability) -> None:
        super().__init__("cuda")
        self.capability = capability

    def hardware(self) -> object:
        return self.capability, cuda_compiler.versions()

    def build(self, kernel: Kernel, math: str, key: str) -> bytes:
        return cuda_compiler.cubin(kernel, math, self.capability)

    def load(self, path: Path) -> Any:
        return cupy.RawModule(path=str(path)).get_function(cuda_compiler.entry_name(path.read_bytes()))


class Gpu(Place):
    def __init__(self, device: int) -> None:
        self.memory = GpuMemory(device)
        self.name = self.memory.name
        properties = cupy.cuda.runtime.getDeviceProperties(device)
        self.hardware = properties["name"].decode()
        self.capability = properties["major"], properties["minor"]
        self.programs = GpuPrograms(self.capability)

    def prepare(self, kernels: Iterable[Kernel], math: str) -> None:
        with self.memory.current():
            self.programs.prepare(kernels, math)

    def launch(self, kernel: Kernel, math: str, threads: int, buffers: Sequence[Buffer]) -> None:
        with self.memory.current():
            control = cupy.array([0, threads], np.int64)
            self.enqueue(kernel, math, threads, buffer_words(self.memory, control, buffers))
            wait(f"The kernel {kernel.name}")

    def scan(self, ranges: Buffer) -> int:
        with self.memory.current():
            scratch = cupy.zeros(2 + SUPPORT_BLOCKS, np.int64)
            halt, total, sums = (scratch.data.ptr + 8 * slot for slot in range(3))
            count, start = (ranges.columns[name].data.ptr for name in ("count", "start"))
            self.enqueue_scan(ranges.rows, halt, ranges.count.data.ptr, count, sums, start, total)
            return int(scratch[1])

    def registers(self, kernel: Kernel, math: str) -> int | None:
        with self.memory.current():
            return self.programs.get(kernel, math).num_regs

    def launch_shape(self, kernel: Kernel, threads: int) -> str:
        return "{:,} blocks of {} threads".format(*_grid(kernel, threads))

    def enqueue(self, kernel: Kernel, math: str, threads: int, words: list[int]) -> None:
        blocks, block_threads = _grid(kernel, threads)
        self.programs.get(kernel, math)((max(blocks, 1),), (block_threads,), tuple(map(np.int64, words)))

    def enqueue_scan(self, capacity: int, halt: int, rows: int, count: int, sums: int, start: int, total: int) -> None:
        self.enqueue_support("sum_stretches", capacity, 1, halt, rows, count, sums)
        self.enqueue_support("scan_stretches", capacity, 1, halt, rows, count, sums, start, total)

    def enqueue_support(self, name: str, items: int, jobs: int, *addresses: int) -> None:
        blocks = min(SUPPORT_BLOCKS, items // SUPPORT_THREADS + 1)
        self.support[name]((blocks, jobs), (SUPPORT_THREADS,), tuple(map(np.int64, addresses)))

    @functools.cached_property
    def support(self) -> dict[str, Any]:
        module = cupy.RawModule(code=Path(__file__).with_name("support.cu").read_text(encoding="utf-8"))
        return {name: module.get_function(name) for name in ("sum_stretches", "scan_stretches", "clear_and_guard")}


def _grid(kernel: Kernel, rows: int) -> tuple[int, int]:
    return (rows, kernel.block_threads) if kernel.block_threads else (-(-rows // BLOCK_THREADS), BLOCK_THREADS)


def wait(what: str) -> None:
    try:
        cupy.cuda.get_current_stream().synchronize()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RecoError(
            f"{what} failed on the GPU: {error}. CUDA needs Python restarted after that. "
            "Run it on 'emulated' to see the thread and the line."
        ) from error
