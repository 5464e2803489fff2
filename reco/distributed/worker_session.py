"""One client's session on a Dask worker. It has a process of its own, so that a crash or a GPU fault ends nobody else's work.

A session is a Dask actor. When its client leaves, Dask drops it, and the process ends with all its memory.
"""

from __future__ import annotations

import asyncio
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

DEFAULT_MEMORY_CAP = "2GB"
LONGEST_WAIT = 1.0  # s; a call in progress keeps the session alive, even if its client has left


class Ended(NamedTuple):
    """In place of a reply, if the session's process has ended."""

    exit_status: int


def _exchange(process: subprocess.Popen, request: bytes) -> bytes | Ended:
    assert process.stdin and process.stdout
    try:
        pickle.dump(request, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)
    except (OSError, EOFError, pickle.UnpicklingError):
        return _end(process)


def _end(process: subprocess.Popen) -> Ended:
    process.kill()
    return Ended(process.wait())


class WorkerSession:
    """Its methods are coroutines, since all the actors of a worker would otherwise share one thread."""

    def __init__(self, place: str) -> None:
        import dask

        cap = dask.utils.parse_bytes(dask.config.get("reco.memory-limit", DEFAULT_MEMORY_CAP))
        command = [sys.executable, "-m", "reco.distributed.session_process", place, str(cap)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._thread = ThreadPoolExecutor(1)
        self._reply: Future[bytes | Ended] = Future()
        weakref.finalize(self, _end, self._process)

    async def ask(self, request: bytes | None) -> bytes | Ended | None:
        """The process's reply, or None if it is still working. Then ask again, with None for the request."""
        if request is not None:
            self._reply = self._thread.submit(_exchange, self._process, request)
        reply = self._reply
        await asyncio.wait([asyncio.wrap_future(reply)], timeout=LONGEST_WAIT)
        return reply.result() if reply.done() else None
