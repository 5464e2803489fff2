"""Run threads of a kernel in plain Python on a run's real data, and watch each read and write."""

from __future__ import annotations

import functools
import itertools
import linecache
import numbers
import pdb
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from html import escape
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reco.engine import places, primitives
from reco.engine.compile.diagnose import is_engine_code
from reco.engine.errors import RecoError
from reco.engine.launch import buffers_for
from reco.engine.places.block import Block
from reco.engine.places.python import TableView, in_python, run_threads
from reco.engine.run import Run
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
    lane: int  # in a block kernel, `thread` is the block and this the thread in it
    phase: int  # how many barriers that block has passed


class Watcher(Block):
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
        super().__init__()
        self.step, self.note = step, note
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

    def scratch(self, name: str, shape: Any, dtype: Any) -> Any:
        values = primitives.local(shape, dtype).values
        return WatchedArray(name, values, True, self, {name: np.ones(values.shape, bool)})

    def run_rows(self, rows: Iterable[int]) -> None:
        run_threads(self.step.kernel, rows, self.tables, self)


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
        if (watcher := self.watcher).row >= 0:
            where = frame.f_code.co_filename, frame.f_lineno
            watcher.note(Touch(watcher.row, action, self.name, index, value, unwritten, *where, watcher.thread, watcher.phase))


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


def touches_table(touches: list[Touch], block: bool) -> pd.DataFrame:
    rows = [
        (t.lane, t.phase, t.action, t.column, t.index, t.value, t.line, linecache.getline(t.file, t.line).strip())
        for t in touches
    ]
    table = pd.DataFrame(rows, columns=["thread", "barriers", "action", "column", "row", "value", "line", "source"], dtype=object)
    return table if block else table.drop(columns=["thread", "barriers"])


def writer_of(step: Step, store: Store, table: str, row: int, seconds: float = 3.0) -> int | None:
    """A thread that writes a row of a table, if one is found in time. The thread of the same number is tried first."""
    arguments = [p.name for p, a in zip(step.kernel.parameters, step.arguments, strict=True) if a.version.name == table]
    writers, deadline, threads = list[int](), time.perf_counter() + seconds, store.rows(step.threads)

    def note(touch: Touch) -> None:
        if touch.action != "read" and touch.column.rpartition(".")[0] in arguments and np.ravel(touch.index)[0] == row:
            writers.append(touch.thread)

    tried = itertools.chain([row] * (row < threads), range(threads))
    Watcher(step, store, note).run_rows(itertools.takewhile(lambda _: not writers and time.perf_counter() < deadline, tried))
    return writers[0] if writers else None


def replay_thread(run: Run, step: Step, thread: int, debug: bool) -> Trace:
    """The thread runs as if it were the first: it sees nothing that the launch's other threads write."""
    store = run.store
    if not isinstance(thread, numbers.Integral) or not 0 <= thread < store.rows(step.threads):
        raise RecoError(f"{step.name} has {store.rows(step.threads):,} threads, numbered from 0, so there is no thread {thread}.")
    touches: list[Touch] = []
    watcher, error = Watcher(step, store, lambda t: touches.append(t) if t.column != "local" or t.unwritten else None), None
    if debug:
        watcher.row, leading = int(thread), (int(thread), 0, 1)[: step.kernel.leading_arguments]  # pdb gets a block of one thread
        function = in_python(step.kernel.function, {primitives.shared: primitives.local, primitives.barrier: primitives.ignore})
        with np.errstate(all="ignore"):
            debugger = pdb.Pdb(skip=["reco.engine.*", "reco.debug.*"], nosigint=True)  # or it would keep Ctrl-C after "continue"
            debugger.runcall(function, *leading, *step.kernel.arguments(watcher.tables))
    else:
        try:
            watcher.run_rows([int(thread)])
        except RecoError as failure:
            error = str(failure)
    return Trace(step.name, int(thread), touches_table(touches, bool(step.kernel.block_threads)), error)


Run.replay_thread = replay_thread
