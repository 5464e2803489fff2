"""What every place can do, and the bookkeeping of compiled kernels that they share."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reco.engine import primitives
from reco.engine.compile import cache
from reco.engine.compile.diagnose import explained_compile_errors
from reco.engine.errors import RecoError
from reco.engine.kernel import Kernel
from reco.engine.memory import HOST, Buffer, Memory
from reco.engine.progress import progress_bar
from reco.engine.table import layout
from reco.engine.translate import Target, Translation


class Place:
    name: str
    hardware: str
    memory: Memory = HOST
    capability: tuple[int, int] | None = None  # a GPU's
    poison: int | None = None  # the byte that it fills memory with, if a kernel promises to write it all
    has_graphs = False
    usual_lanes = 1  # that keep it busy

    @property
    def kind(self) -> str:
        """Such as "gpu" for gpu:1."""
        return self.name.partition(":")[0]

    def in_lane(self, switches: Any) -> Any:
        """A context in which this thread works as one of several lanes."""
        return contextlib.nullcontext()

    @functools.cached_property
    def guarded(self) -> Place:
        """This place with bounds checks, if it can have them."""
        return self

    def prepare(self, kernels: Iterable[Kernel], math: str) -> None:
        """Compile what is not compiled yet."""

    def delegate(self, step: Any, store: Any, math: str, program: Kernel) -> Any:
        """A place on another machine takes the whole step, and gives its outcome."""

    def launch(self, kernel: Kernel, math: str, threads: int, buffers: Sequence[Buffer]) -> None:
        raise NotImplementedError

    def scan(self, ranges: Buffer) -> int:
        """Fill in the starts, and give the total."""
        columns = ranges.live()
        if ranges.rows:
            columns["start"][0] = 0
            np.cumsum(columns["count"][:-1], dtype=np.int32, out=columns["start"][1:])  # a total that overflows it is refused
        return int(columns["count"].sum(dtype=np.int64))

    def registers(self, kernel: Kernel, math: str) -> int | None:
        return None

    def launch_shape(self, kernel: Kernel, threads: int) -> str:
        return f"{threads:,} threads, one after the other"

    def __repr__(self) -> str:
        return f"<place {self.name}: {self.hardware}>"


def launch_words(halt_flag: int, thread_count: int, tables: Iterable[tuple[int, int, Iterable[int]]]) -> list[int]:
    """A launch's arguments, as `lowering` reads them. Each table is its count's address, capacity and columns' addresses."""
    return [halt_flag, thread_count, *(word for count, capacity, columns in tables for word in (count, capacity, *columns))]


def buffer_words(memory: Memory, control: Any, buffers: Sequence[Buffer]) -> list[int]:
    """`control` holds the halt flag and the thread count."""
    for buffer in buffers:
        buffer.addresses = buffer.addresses or tuple(map(memory.address, (buffer.count, *buffer.columns.values())))
    halt_flag = memory.address(control)
    return launch_words(halt_flag, halt_flag + 8, [(b.addresses[0], b.capacity, b.addresses[1:]) for b in buffers])


_compiling = threading.RLock()  # lanes that need the same kernels wait for the first


class Programs:
    """Kernels compiled for one kind of hardware: in memory, else from the disk cache, else afresh."""

    def __init__(self, compiler: str) -> None:
        self.compiler = compiler
        self._loaded: dict[str, Any] = {}
        self._known: weakref.WeakKeyDictionary[Kernel, dict[str, tuple[Translation, str]]] = weakref.WeakKeyDictionary()

    def hardware(self) -> object:
        raise NotImplementedError

    def build(self, kernel: Kernel, math: str, key: str) -> bytes:
        raise NotImplementedError

    def load(self, path: Path) -> Any:
        raise NotImplementedError

    def key(self, kernel: Kernel, math: str) -> str:
        known, math = self._known.setdefault(kernel, {}), kernel.math_in(math)
        if math not in known or not known[math][0].is_current():
            target = Target(self.compiler, math)
            translation = Translation(kernel.function, target)
            if not kernel.block_threads and translation.uses & {primitives.shared, primitives.checked_shared, primitives.barrier}:
                raise RecoError(f"{kernel.name} uses shared memory or a barrier, so it must be a @block_kernel.")
            tables = [(layout(parameter.table), parameter.access.name) for parameter in kernel.parameters]
            form = kernel.block_threads, kernel.frozen, kernel.per_event, kernel.grouping
            known[math] = translation, cache.key(translation.fingerprint, tables, form, target, self.hardware())
        return known[math][1]

    def watcher(self, kernels: Iterable[Kernel], math: str) -> Callable[[], bool]:
        """A quick test that none of these prepared kernels' helpers and constants has been redefined."""
        translations = (self._known[kernel][kernel.math_in(math)][0] for kernel in kernels if kernel.compiled)
        watched = {(id(scope), name): (scope, name, value) for one in translations for scope, name, value in one.looked_up}
        return lambda: all([scope.get(name) is value for scope, name, value in watched.values()])

    def prepare(self, kernels: Iterable[Kernel], math: str) -> None:
        wanted = {self.key(kernel, math): kernel for kernel in kernels if kernel.compiled}
        if not all(key in self._loaded for key in wanted):
            with _compiling:
                self._load_all(wanted, math)

    def _load_all(self, wanted: dict[str, Kernel], math: str) -> None:
        files = {key: cache.find(key) for key in wanted if key not in self._loaded}
        missing = [key for key, file in files.items() if not file]
        if missing:
            # Processes that start together, such as workers, share the work by each taking it in another order.
            missing.sort(key=lambda key: hash((os.getpid(), key)) if wanted[key].built_in else -np.inf)
            title = "Compiling for " + self.compiler.replace("checked", "cpu")
            with progress_bar(missing, desc=title, unit="kernel", delay=0.5, mininterval=1) as bar:
                for key in bar:
                    with explained_compile_errors(kernel := wanted[key]):
                        files[key] = cache.find(key) or cache.store(key, self.build(kernel, kernel.math_in(math), key))
        self._loaded |= {key: self.load(file) for key, file in files.items() if file}

    def get(self, kernel: Kernel, math: str) -> Any:
        if (key := self.key(kernel, math)) not in self._loaded:
            self.prepare([kernel], math)
        return self._loaded[key]
