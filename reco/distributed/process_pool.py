"""Processes that call functions for this one's threads, so that those do not wait for Python's lock. It needs Linux.

One new Python imports the libraries, takes the state that all calls share, and then forks. So nothing of CUDA is inherited,
the user's script is not imported again, and the imports are paid for once. Arrays cross in a file that lives in memory and has
no name. The pools of `concurrent.futures` and loky would copy them while holding the lock.
"""

from __future__ import annotations

import contextlib
import copyreg
import functools
import gc
import importlib
import io
import itertools
import logging
import mmap
import multiprocessing
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Protocol

import numpy as np

from reco.distributed.packing import unpacked
from reco.engine.errors import RecoError

IS_POSSIBLE = hasattr(os, "memfd_create") and bool(sys.executable)
LARGEST_MESSAGE = 128 * 2**20  # bytes of arrays; each process keeps room for its largest
ALIGNMENT = 64  # bytes, of each array in a message
NICENESS = 10  # while they fill the cores, the threads that feed them must not wait for one
ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",  # Arrow's threads too; the processes fill the cores already
    "OPENBLAS_NUM_THREADS": "1",
    # Without these, glibc gives each large array back to the system, and must have its pages cleared again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(LARGEST_MESSAGE),
    "MALLOC_TRIM_THRESHOLD_": str(2 * LARGEST_MESSAGE),
}

log = logging.getLogger(__name__)


class Shared(Protocol):
    """What both sides hold. An object to which `key_of` gives a key travels as that key."""

    def packed(self) -> bytes: ...
    def key_of(self, thing: Any) -> int | None: ...
    def with_key(self, key: int) -> Any: ...


class Reply(NamedTuple):
    result: Any = None
    warnings: Sequence[tuple[str, type[Warning], str, int]] = ()  # with the file and the line of each
    failure: str | None = None
    may_recur: bool = False  # whether the failure is of the function, and not of this call's input


class Channel:
    """One end of the link to a process. The two ends share one file for the arrays: the calls' first, and then the replies'."""

    def __init__(self, connection: Connection, memory: int, replies: bool) -> None:
        self.connection = connection
        self.memory = memory
        self._replies = replies

    def send(self, message: Any, shared: Shared) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickled = io.BytesIO()
        pickler: Any = _Pickler(pickled, protocol=5, buffer_callback=buffers.append)
        pickler.persistent_id = shared.key_of
        pickler.dump(message)
        arrays = [buffer.raw() for buffer in buffers]
        sizes = [array.nbytes for array in arrays]
        padded = [part for array in arrays for part in (array, bytes(-array.nbytes % ALIGNMENT))]
        total = sum(map(len, padded))
        if total > LARGEST_MESSAGE or os.pwritev(self.memory, padded, LARGEST_MESSAGE if self._replies else 0) != total:
            raise ValueError(f"{total:,} bytes are too many")
        self.connection.send((pickled.getvalue(), sizes))

    def receive(self, shared: Shared) -> Any:
        """A call's arrays are not copied, so they last only until the next call."""
        pickled, sizes = self.connection.recv()
        *starts, end = itertools.accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
        if self._replies:
            room = self._calls_room
        else:
            room = np.empty(end, np.uint8).data
            os.preadv(self.memory, [room], LARGEST_MESSAGE)
        arrays = [room[start : start + size] for start, size in zip(starts, sizes, strict=True)]
        unpickler: Any = _Unpickler(io.BytesIO(pickled), buffers=arrays)
        unpickler.persistent_load = shared.with_key
        return unpickler.load()

    @functools.cached_property
    def _calls_room(self) -> memoryview:
        os.ftruncate(self.memory, LARGEST_MESSAGE)  # which takes no memory until it is written
        return memoryview(mmap.mmap(self.memory, LARGEST_MESSAGE, prot=mmap.PROT_READ))

    def close(self) -> None:
        self.connection.close()
        os.close(self.memory)


class _Pickler(pickle.Pickler):
    """Only a subclass can be given a `persistent_id` in every version of Python."""

    dispatch_table = copyreg.dispatch_table | {memoryview: lambda view: (memoryview, (pickle.PickleBuffer(view),))}


class _Unpickler(pickle.Unpickler):
    """The same holds for `persistent_load`."""


class ProcessPool:
    """It begins to start at once, and takes calls some time after `share`. modules: those that it imports meanwhile."""

    def __init__(self, size: int, modules: Sequence[str]) -> None:
        self._shared: Any = None
        self._is_ready = False
        self._is_closed = False
        self._given_up: set[Callable] = set()
        self._warned: dict[Any, Any] = {}
        self._idle: queue.SimpleQueue[Channel | None] = queue.SimpleQueue()
        self._channels: list[Channel] = []
        self._starter: threading.Thread | None = None
        with contextlib.ExitStack() as far_ends, contextlib.ExitStack() as unless_started:
            descriptors = []
            for _ in range(size):
                near, far = multiprocessing.Pipe()
                far_ends.enter_context(far)
                channel = Channel(near, os.memfd_create("reco"), replies=False)
                unless_started.callback(channel.close)
                self._channels.append(channel)
                descriptors += [far.fileno(), channel.memory]
            self._first = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-c",
                    f"import {__name__} as pool; pool.start({descriptors}, {list(modules)}, {NICENESS})",
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                pass_fds=descriptors,
                process_group=0,  # Ctrl-C is for this process, which then ends the whole group
            )
            unless_started.pop_all()

    def share(self, shared: Shared) -> None:
        """Once, and before `close`."""
        self._shared = shared
        self._starter = threading.Thread(target=self._finish_starting, name="reco-pool", daemon=True)
        self._starter.start()

    def _finish_starting(self) -> None:
        first = self._channels[0].connection
        try:
            first.recv_bytes()  # the imports are done; a job that ends before that is spared the packing
            first.send_bytes(self._shared.packed())
            first.recv_bytes()
            self._is_ready = True
        except Exception as error:  # the user's objects may raise anything
            log.info("The processes did not start: %r", error)
        for channel in self._channels:
            self._idle.put(channel)

    def takes(self, function: Callable) -> bool:
        return self._is_ready and function not in self._given_up

    def call(self, function: Callable, *arguments: Any) -> Any:
        """function(shared, *arguments), with its warnings. None if it failed: the caller then does the work, and sees why.

        The function gets read-only arrays, which it must not keep.
        """
        if not self.takes(function):
            return None
        channel = self._idle.get()
        try:
            reply = Reply() if channel is None else self._ask(channel, function, arguments)
        finally:
            self._idle.put(channel)
        if self._is_closed:
            raise RecoError("The job has ended.")
        if reply.failure:
            log.info("%s failed in another process: %s", function.__name__, reply.failure)
        if reply.may_recur:
            self._given_up.add(function)
        for warning in reply.warnings:
            warnings.warn_explicit(*warning, registry=self._warned)
        return reply.result

    def _ask(self, channel: Channel, function: Callable, arguments: tuple) -> Reply:
        try:
            channel.send((function, arguments), self._shared)
            return channel.receive(self._shared)
        except Exception as error:  # the process has died, or something cannot be pickled
            return Reply(failure=repr(error), may_recur=True)

    def close(self) -> None:
        """End the processes, whatever they are doing."""
        self._is_closed = True
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._first.pid, signal.SIGTERM)
        for channel in self._channels:
            if self._starter:
                channel = self._idle.get() or channel  # once no thread uses it
            channel.close()
        self._idle.put(None)
        self._first.wait()


def _answer(channel: Channel, shared: Shared) -> None:
    """Once the pool's own process has ended, the reply raises OSError."""
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            function, arguments = channel.receive(shared)
            result = function(shared, *arguments)
        channel.send(Reply(result, [(str(one.message), one.category, one.filename, one.lineno) for one in caught]), shared)
    except Exception as error:
        channel.send(Reply(failure=repr(error), may_recur=not isinstance(error, RecoError)), shared)


def _serve(channel: Channel, others: list[Channel], shared: Shared) -> None:
    for other in others:
        other.close()  # else the pool would not notice that their processes die
    with contextlib.suppress(OSError):
        while True:
            _answer(channel, shared)


def start(descriptors: list[int], modules: list[str], niceness: int) -> None:
    """The first process. descriptors: for each channel in turn, those of its connection and of its memory."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    channels = [
        Channel(Connection(link), memory, replies=True) for link, memory in zip(descriptors[::2], descriptors[1::2], strict=True)
    ]
    for module in modules:
        importlib.import_module(module)
    first = channels[0].connection
    first.send_bytes(b"")
    shared = unpacked(first.recv_bytes())
    first.send_bytes(b"")
    os.nice(niceness)
    gc.freeze()  # else each process's garbage collector would write to all objects, and so copy their pages
    processes = []
    while channels:
        channel = channels.pop()
        processes.append(multiprocessing.get_context("fork").Process(target=_serve, args=(channel, channels, shared)))
        processes[-1].start()
        channel.close()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it stays to collect them
    for process in processes:
        process.join()
    os._exit(0)  # Python's own clearing up would keep the job waiting
