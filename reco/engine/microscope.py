"""Run threads of a kernel in plain Python on a run's real data, and watch each read and write."""

from __future__ import annotations

import functools
import linecache
import numbers
import pdb
import sys
from collections.abc import Callable, Iterable, Mapping
from html import escape
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reco.engine import places, primitives
from reco.engine.backends.diagnose import is_engine_code
from reco.engine.backends.python import TableView, in_python, run_threads
from reco.engine.errors import RecoError
from reco.engine.launch import buffers_for
from reco.engine.steps import Step, Version
from reco.engine.store import Store

APPEND_ROOM = 1 << 16  # rows


class Touch(NamedTuple):
    thread: int
    action: str  # read, write, or an atomic's name
    column: str
    index: Any
    value: Any
    unwritten: bool  # a read of memory that nothing has written
    file: str
    line: int


class Watcher:
    """Runs threads on private copies of a step's tables. `unwritten` marks what earlier kernels left out."""

    def __init__(
        self,
        step: Step,
        store: Store,
        note: Callable[[Touch], None],
        unwritten: Mapping[tuple[Version, str], np.ndarray] | None = None,
    ) -> None:
        if step.kernel.only_on:
            raise RecoError(f"{step.name} works on whole arrays, so it has no threads to replay.")
        self.step, self.note, self.thread = step, note, -1
        room = {argument.version: APPEND_ROOM for argument in step.arguments if argument.appends}
        buffers = buffers_for(step, store.seen_from_host(step.reads), places.place("python"), room)
        self.tables = []
        for parameter, argument, buffer in zip(step.kernel.parameters, step.arguments, buffers, strict=True):
            missing = {}
            for name, values in buffer.columns.items():
                if argument.before and (argument.before, name) in (unwritten or {}):
                    missing[f"{parameter.name}.{name}"] = (unwritten or {})[argument.before, name].copy()
                elif not argument.before and not parameter.table.table_cleared:
                    missing[f"{parameter.name}.{name}"] = np.ones(values.shape, bool)
            self.tables.append(TableView(parameter, buffer, functools.partial(WatchedArray, watcher=self, missing=missing)))

    def local(self, shape: Any, dtype: Any) -> WatchedArray:
        values = primitives.local(shape, dtype).values
        return WatchedArray("local", values, True, self, {"local": np.ones(values.shape, bool)})

    def run(self, threads: Iterable[int]) -> None:
        def noted() -> Iterable[int]:
            for self.thread in threads:  # noqa: B020
                yield self.thread

        run_threads(self.step.kernel, noted(), self.tables, {primitives.local: self.local})


class WatchedArray(primitives.Array):
    def __init__(self, name: str, values: np.ndarray, writable: bool, watcher: Watcher, missing: dict[str, np.ndarray]) -> None:
        super().__init__(name, values, writable)
        self.watcher, self.missing = watcher, missing.get(name)

    def __getitem__(self, index: Any) -> Any:
        value = super().__getitem__(index)
        self._note("read", index, value, self.missing is not None and bool(self.missing[index]))
        return value

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)
        if self.missing is not None:
            self.missing[index] = False
        self._note("write", index, super().__getitem__(index), False)

    def _note(self, action: str, index: Any, value: Any, unwritten: bool) -> None:
        frame: Any = sys._getframe(2)
        if is_engine_code(frame.f_code.co_filename) and frame.f_code.co_name.startswith("atomic_"):
            action, frame = frame.f_code.co_name + " (old value)" * (action == "read"), frame.f_back
        if self.watcher.thread >= 0:
            self.watcher.note(
                Touch(self.watcher.thread, action, self.name, index, value, unwritten, frame.f_code.co_filename, frame.f_lineno)
            )


class Trace(NamedTuple):
    """What one thread did. A thread that failed has its `error` after the touches that led there."""

    kernel: str
    thread: int
    touches: pd.DataFrame
    error: str | None

    def __repr__(self) -> str:
        table = self.touches.to_string(max_rows=40, max_colwidth=70) if len(self.touches) else "It touched no table."
        return f"Thread {self.thread} of {self.kernel}\n{table}" + f"\n{self.error}" * bool(self.error)

    def _repr_html_(self) -> str:
        return f"<b>Thread {self.thread} of {escape(self.kernel)}</b>{self.touches._repr_html_()}{escape(self.error or '')}"


def touches_table(touches: list[Touch]) -> pd.DataFrame:
    rows = [(t.action, t.column, t.index, t.value, t.line, linecache.getline(t.file, t.line).strip()) for t in touches]
    return pd.DataFrame(rows, columns=["action", "column", "row", "value", "line", "source"], dtype=object)


def replay_thread(step: Step, store: Store, thread: int, debug: bool) -> Trace:
    """The thread runs as if it were the first: it sees nothing that the launch's other threads write."""
    if not isinstance(thread, numbers.Integral) or not 0 <= thread < store.rows(step.threads):
        raise RecoError(f"{step.name} has {store.rows(step.threads):,} threads, numbered from 0, so there is no thread {thread}.")
    touches: list[Touch] = []
    watcher, error = Watcher(step, store, lambda t: touches.append(t) if t.column != "local" or t.unwritten else None), None
    if debug:
        watcher.thread = int(thread)
        with np.errstate(all="ignore"):
            pdb.Pdb(skip=["reco.engine.*"]).runcall(in_python(step.kernel.function), int(thread), *watcher.tables)
    else:
        try:
            watcher.run([int(thread)])
        except RecoError as failure:
            error = str(failure)
    return Trace(step.name, int(thread), touches_table(touches), error)
