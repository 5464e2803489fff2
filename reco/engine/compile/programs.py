"""Keep track of compiled kernels: find each in memory or in the disk cache, or else have it compiled."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from reco.engine import primitives
from reco.engine.compile import cache
from reco.engine.compile.diagnose import explained_compile_errors
from reco.engine.errors import RecoError
from reco.engine.kernel import Kernel
from reco.engine.progress import progress_bar
from reco.engine.table import layout
from reco.engine.translate import Target, Translation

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
        """The name of its entry in the cache."""
        known = self._known.setdefault(kernel, {})
        math = kernel.math_in(math)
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
                    kernel = wanted[key]
                    with explained_compile_errors(kernel):
                        files[key] = cache.find(key) or cache.store(key, self.build(kernel, kernel.math_in(math), key))
        self._loaded |= {key: self.load(file) for key, file in files.items() if file}

    def get(self, kernel: Kernel, math: str) -> Any:
        key = self.key(kernel, math)
        if key not in self._loaded:
            self.prepare([kernel], math)
        return self._loaded[key]
