"""The `cpu` and `emulated` places."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import llvmlite
import numba
import numpy as np

from reco.engine.compile import cache, cpu_compiler, to_llvm
from reco.engine.compile.diagnose import failure_at
from reco.engine.compile.programs import Programs
from reco.engine.cores import usable_cores
from reco.engine.errors import ThreadFailure
from reco.engine.kernel import Kernel
from reco.engine.memory import EMULATED, Buffer
from reco.engine.places.base import Place, buffer_words
from reco.engine.primitives import POISON_BYTE

CHUNKS_PER_CORE = 8  # several, since some rows take far longer than others
SHORTEST_CHUNK = 5e-4  # s; less is not worth waking a thread for
LONGEST_CHUNK = 0.02  # s; Python sees Ctrl-C only between chunks
BRIEF_LAUNCH = 1.0  # s
FIRST_GUESS = 5e-7  # s for a row, until a kernel has been timed
GENERATOR_FILES = ("to_llvm.py", "llvm_module.py", "llvm_function.py", "llvm_builder.py", "words.py", "cpu_compiler.py")

_thread = threading.local()  # `lanes` is how many share the cores, if this thread is one of several


def _results(futures: Sequence[Future]) -> list[Any]:
    while wait(futures, LONGEST_CHUNK).not_done:  # on Windows only a wait that ends lets Ctrl-C through
        pass
    return [future.result() for future in futures]


class CpuPrograms(Programs):
    """contracts: fast maths fuses a product with a sum, as a GPU does."""

    def __init__(self, name: str, checked: bool, contracts: bool) -> None:
        super().__init__(name)
        self.checked = checked
        self.contracts = contracts

    def toolchain(self) -> object:
        generator = cache.hash_of_generator(*GENERATOR_FILES)
        return self.checked, self.contracts, cpu_compiler.machine(), numba.__version__, llvmlite.__version__, generator

    def build(self, kernel: Kernel, math: str, key: str) -> bytes:
        text = to_llvm.module_text(kernel, math, f"reco_{key}", self.checked, self.contracts and math == "fast")
        return cpu_compiler.object_code(text, f"reco_{key}")

    def load(self, content: bytes, kernel: Kernel, math: str) -> Any:
        return cpu_compiler.load(content)


CPU_PROGRAMS = {
    "cpu": CpuPrograms("cpu", checked=False, contracts=False),
    "checked": CpuPrograms("cpu", checked=True, contracts=False),
    "emulated": CpuPrograms("emulated", checked=True, contracts=True),
}


class Cpu(Place):
    def __init__(self, name: str, cores: int | None) -> None:
        self.name = name
        self.cores = cores or usable_cores()
        self.usual_lanes = self.cores
        threads = "1 thread" if self.cores == 1 else f"{self.cores} threads"
        self.hardware = f"{threads} of {cpu_compiler.machine()[1]} ({platform.machine()})"
        self._pools: dict[int, ThreadPoolExecutor] = {}
        self._row_seconds: dict[str, float] = {}
        self._most_threads: dict[str, int] = {}

    @functools.cached_property
    def guarded(self) -> Place:
        return GuardedCpu(self.name, self.cores)

    @contextlib.contextmanager
    def in_lane(self, options: Any) -> Iterator[None]:
        before = getattr(_thread, "lanes", 1)
        _thread.lanes = options.lanes
        try:
            yield
        finally:
            _thread.lanes = before

    @property
    def _own_cores(self) -> int:
        return max(self.cores // getattr(_thread, "lanes", 1), 1)

    def prepare(self, kernels: Iterable[Kernel], math: str) -> None:
        self._programs(math).prepare(kernels, math)

    def _programs(self, math: str) -> Programs:
        return CPU_PROGRAMS["cpu"]

    def launch(self, kernel: Kernel, math: str, threads: int, buffers: Sequence[Buffer]) -> None:
        program = self._programs(math).get(kernel, math)
        control = np.array([0, threads], np.int64)
        words = np.array(buffer_words(self.memory, control, buffers), np.int64)
        order = self._order(kernel, threads)
        chunk = self._chunk(kernel, threads)
        addresses = (words.ctypes.data, order.ctypes.data)
        begins = range(0, threads, chunk)
        workers = min(self._own_cores, len(begins))
        waiting = iter(begins)
        failures = []

        # The buffers are an argument so that they outlive an interrupted launch.
        def work(alive: Any = (buffers, control, words, order)) -> float:
            began = time.perf_counter()
            for begin in waiting:  # whoever is free takes the next chunk
                failed = program(*addresses, begin, min(begin + chunk, threads), workers == 1)
                if failed is not None:
                    failures.append((begin, *failed))
            return time.perf_counter() - began

        try:
            joins_in = threading.current_thread() is not threading.main_thread() or self._is_brief(kernel, threads)
            seconds = self._share(work, workers, joins_in)
        except KeyboardInterrupt:
            control[0] = 1  # the halt flag: no further row starts
            self._pools = {}  # nor need the next launch wait for a row that loops for ever
            raise
        self._row_seconds[kernel.name] = seconds / max(threads, 1)
        self._most_threads[kernel.name] = max(threads, self._most_threads.get(kernel.name, 0))
        if failures:
            _, failed, site = min(failures)
            reason = failure_at(kernel.typed(kernel.math_in(math)), site)
            raise ThreadFailure(kernel.name, failed, reason, order[: np.argmax(order == failed)])

    def _share(self, work: Callable[[], float], workers: int, joins_in: bool) -> float:
        """Ctrl-C cannot reach a thread inside compiled code, so the main thread joins in only if the work is brief."""
        others = [self._pool().submit(work) for _ in range(workers - 1 if joins_in else workers)]
        if joins_in:
            return work() + sum(other.result() for other in others if not other.cancel())
        return sum(_results(others))

    def _expected_seconds(self, kernel: Kernel, threads: int) -> float:
        return threads * self._row_seconds.get(kernel.name, FIRST_GUESS)

    def _is_brief(self, kernel: Kernel, threads: int) -> bool:
        familiar = threads <= 2 * self._most_threads.get(kernel.name, 0)  # else its rows may take far longer than before
        return familiar and self._expected_seconds(kernel, threads) < BRIEF_LAUNCH

    def launch_shape(self, kernel: Kernel, threads: int) -> str:
        cores = min(-(-threads // self._chunk(kernel, threads)), self.cores)
        return f"{threads:,} threads " + (f"shared among {cores} cores" if cores > 1 else "in turn on one core")

    def _order(self, kernel: Kernel, threads: int) -> np.ndarray:
        return np.empty(0, np.int64)  # compiled for `cpu`, a kernel takes its rows in turn

    def _chunk(self, kernel: Kernel, threads: int) -> int:
        """How many rows a core takes at a time."""
        seconds = self._expected_seconds(kernel, threads)
        shared = 1 if self._own_cores == 1 else min(int(seconds / SHORTEST_CHUNK), self._own_cores * CHUNKS_PER_CORE)
        chunks = max(shared, int(seconds / LONGEST_CHUNK), 1)
        return max(-(-threads // chunks), 1)

    def _pool(self) -> ThreadPoolExecutor:
        if os.getpid() not in self._pools:  # a forked process inherits the pool, but not its threads
            self._pools = {os.getpid(): ThreadPoolExecutor(self.cores, "reco")}
        return self._pools[os.getpid()]


class GuardedCpu(Cpu):
    """The same cores, with bounds checks, so that a slip in a kernel of your own cannot end the Python session."""

    poison: int | None = POISON_BYTE

    @functools.cached_property
    def guarded(self) -> Place:
        return self

    def _programs(self, math: str) -> Programs:
        return CPU_PROGRAMS["emulated" if math == "exact" else "checked"]  # in exact maths the two would be the same code

    def _is_brief(self, kernel: Kernel, threads: int) -> bool:
        return False  # it may loop for ever

    def _order(self, kernel: Kernel, threads: int) -> np.ndarray:
        return np.arange(threads)


class Emulated(GuardedCpu):
    """A stand-in for a device: its own memory, bounds checks, and threads in a shuffled order."""

    memory = EMULATED

    def __init__(self, seed: int | None) -> None:
        super().__init__("emulated" if seed is None else f"emulated:{seed}", 1)
        self.seed = seed or 0
        self.hardware = "an emulated device on the CPU, not a GPU"

    def _programs(self, math: str) -> Programs:
        return CPU_PROGRAMS["emulated"]

    def launch_shape(self, kernel: Kernel, threads: int) -> str:
        return f"{threads:,} threads in shuffled order {self.seed}"

    def _order(self, kernel: Kernel, threads: int) -> np.ndarray:
        return np.random.default_rng([self.seed, zlib.crc32(kernel.name.encode())]).permutation(threads)
