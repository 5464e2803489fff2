"""A CUDA stream, and what a lane puts into it. Only `wait` blocks, and it lets other host threads run."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from reco.engine.errors import DeviceFault

GRAPHS_AT_ONCE = 3
CLOCK_LIFE = 60.0  # s; CUDA gives the time between two marks as a float32

_clocks: dict[int, tuple[Any, float]] = {}  # for each device, a mark and the host's time at it


class GraphLimit:
    """Lets only a few large graphs run on a GPU at once, in the order of their launches.

    If all lanes' graphs shared the GPU, they would end together. It would then be idle while all lanes copy.
    """

    def __init__(self) -> None:
        self._ends: deque[Any] = deque(maxlen=GRAPHS_AT_ONCE)
        self._lock = threading.Lock()

    def launch(self, graph: Any, stream: Any) -> None:
        with self._lock:
            if len(self._ends) == GRAPHS_AT_ONCE:
                stream.wait_event(self._ends[0])
            graph.launch(stream)
            self._ends.append(stream.record(cupy.cuda.Event(disable_timing=True)))


class Queue:
    def __init__(self, device: int, limit: GraphLimit) -> None:
        self.device = device
        self._limit = limit
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._sleepers_mark = cupy.cuda.Event(block=True, disable_timing=True)

    def pinned(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """An array in pinned host memory. It comes from CuPy's pool, to which it returns with its last view."""
        try:
            return np.ndarray(shape, dtype, cupy.cuda.alloc_pinned_memory(max(math.prod(shape) * np.dtype(dtype).itemsize, 1)))
        except runtime.CUDARuntimeError as error:
            raise MemoryError(str(error)) from error

    def upload(self, address: int, pitch: int, rows: np.ndarray) -> None:
        """Row k goes to address + k * pitch."""
        self.copy(address, pitch, rows.ctypes.data, rows.strides[0], rows.nbytes // len(rows), len(rows))

    def download(self, rows: np.ndarray, address: int, pitch: int) -> None:
        self.copy(rows.ctypes.data, rows.strides[0], address, pitch, rows.nbytes // len(rows), len(rows))

    def copy(self, to: int, to_pitch: int, source: int, source_pitch: int, width: int, height: int) -> None:
        """`height` rows of `width` bytes, between any two memories."""
        kind = runtime.memcpyDefault
        if width and 1 < height and max(to_pitch, source_pitch) < 2**31:
            runtime.memcpy2DAsync(to, to_pitch, source, source_pitch, width, height, kind, self.stream.ptr)
        elif width:
            for k in range(height):
                runtime.memcpyAsync(to + k * to_pitch, source + k * source_pitch, width, kind, self.stream.ptr)

    def capture(self, enqueue: Callable[[], None]) -> Any:
        self.stream.begin_capture()
        try:
            enqueue()
        finally:
            graph = self.stream.end_capture()
        return graph

    def launch(self, graph: Any, fills_gpu: bool) -> None:
        if fills_gpu:
            self._limit.launch(graph, self.stream)
        else:
            graph.launch(self.stream)

    def mark(self) -> Any:
        return self.stream.record()

    def time_of(self, mark: Any) -> float:
        """When the GPU passed it, by the host's `perf_counter`. The stream is idle."""
        if self.device not in _clocks or time.perf_counter() - _clocks[self.device][1] > CLOCK_LIFE:
            _clocks[self.device] = self.mark(), time.perf_counter()
        known, then = _clocks[self.device]
        known.synchronize()
        return then + 1e-3 * cupy.cuda.get_elapsed_time(known, mark)

    def wait(self, what: str, asleep: bool = False) -> None:
        """asleep: leave the core to other threads, and wake a little later. CUDA's usual wait keeps the core busy."""
        with _reporting_faults(what):
            (self.stream.record(self._sleepers_mark) if asleep else self.stream).synchronize()


def wait(what: str) -> None:
    """Wait for this thread's stream. `what` names its work, for an error."""
    with _reporting_faults(what):
        cupy.cuda.get_current_stream().synchronize()


@contextlib.contextmanager
def _reporting_faults(what: str) -> Iterator[None]:
    try:
        yield
    except runtime.CUDARuntimeError as error:
        raise DeviceFault(f"{what} failed on the GPU: {error}.") from error
