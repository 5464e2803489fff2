"""A block of threads in plain Python. They take turns from barrier to barrier, so a missing barrier shows."""

from __future__ import annotations

import random
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reco.engine import primitives


class Block:
    """Knows which `thread` of the block for `row` is running, and how many `barriers` it has passed.

    An ordinary kernel is a block of one thread.
    """

    def __init__(self) -> None:
        self.row = -1
        self.thread = 0
        self.barriers = 0

    def scratch(self, name: str, shape: Any, dtype: Any) -> Any:
        return primitives.Array(name, primitives.local(shape, dtype).values)

    def local(self, shape: Any, dtype: Any) -> Any:
        return self.scratch("local", shape, dtype)

    def shared(self, shape: Any, dtype: Any) -> Any:
        caller = sys._getframe(1)
        site = (caller.f_code, caller.f_lasti)  # threads get the same array from the same call in the source
        if site not in self._shared:
            name = f"shared{len(self._shared) + 1}" if self._shared else "shared"
            self._shared[site] = self.scratch(name, shape, dtype)
        return self._shared[site]

    def barrier(self) -> None:
        own_turn = self._turns[self.thread]
        self._paused.release()
        own_turn.acquire()
        if self._errors:
            raise SystemExit  # ends this thread quietly

    def run(self, function: Callable[..., None], row: int, threads: int, tables: Sequence[Any]) -> None:
        self.row = row
        self.thread = 0
        self.barriers = 0
        if not threads:
            function(row, *tables)
            return
        self._shared: dict[Any, Any] = {}
        self._errors: list[tuple[int, Exception]] = []
        self._turns = [threading.Semaphore(0) for _ in range(threads)]
        self._paused = threading.Semaphore(0)
        running = list(range(threads))

        def work(thread: int) -> None:
            self._turns[thread].acquire()
            try:
                with np.errstate(all="ignore"):
                    function(row, thread, threads, *tables)
            except Exception as error:
                self._errors.append((thread, error))
            finally:
                running.remove(thread)
                self._paused.release()

        for thread in range(threads):
            threading.Thread(target=work, args=(thread,), daemon=True).start()
        while running:
            for self.thread in random.Random(self.barriers).sample(running, len(running)):  # noqa: B020
                self._turns[self.thread].release()
                self._paused.acquire()
            self.barriers += 1
        if self._errors:
            self.thread, error = self._errors[0]
            raise error
