"""One client's seat on a Dask worker: a process of its own, so that its crash, or a fault on the GPU, ends nobody else's work.

A seat is a Dask actor. When its client leaves, Dask drops it, and the process ends with all its memory.
"""

from __future__ import annotations

import asyncio
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import Future, ThreadPoolExecutor

USUAL_CAP = "2GB"
LONGEST_WAIT = 1.0  # s; a call in progress keeps the seat alive, even if its client has left


def _exchange(process: subprocess.Popen, request: bytes) -> bytes | int:
    assert process.stdin and process.stdout
    try:
        pickle.dump(request, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)
    except (OSError, EOFError, pickle.UnpicklingError):
        return _end(process)


def _end(process: subprocess.Popen) -> int:
    process.kill()
    return process.wait()


class Seat:
    """Its methods are coroutines, since all the actors of a worker would otherwise share one thread."""

    def __init__(self, place: str) -> None:
        import dask

        cap = dask.utils.parse_bytes(dask.config.get("reco.memory-limit", USUAL_CAP))
        command = [sys.executable, "-m", "reco.engine.remote.service", place, str(cap)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._thread, self._reply = ThreadPoolExecutor(1), Future[bytes | int]()
        weakref.finalize(self, _end, self._process)

    async def ask(self, request: bytes | None) -> bytes | int | None:
        """The reply; or the exit status if the process has ended; or None if it still works. Then ask again, with None."""
        if request is not None:
            self._reply = self._thread.submit(_exchange, self._process, request)
        await asyncio.wait([asyncio.wrap_future(reply := self._reply)], timeout=LONGEST_WAIT)
        return reply.result() if reply.done() else None
