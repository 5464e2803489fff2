"""A model of how a GPU would execute one warp, from the real reads and writes of its 32 threads.

Threads are taken to run in lockstep: the n-th time that each passes a given line's access is one request. Memory
serves a request in sectors of 32 bytes. Caches, and what the compiler keeps in registers, are not modelled.
"""

from __future__ import annotations

import linecache
import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from reco.debug.replay import MemoryAccess, Watcher
from reco.engine.errors import RecoError
from reco.engine.run import Run

WARP = 32
SECTOR_BYTES = 32


class Warp(NamedTuple):
    kernel: str
    requests: pd.DataFrame  # in order: column, action, source, barriers, threads, sectors, bytes
    sectors: np.ndarray  # (requests, threads): each thread's sector, numbered within the request; -1 if idle

    @property
    def thread_use(self) -> float:
        """The share of threads that take part in a request. Divergence lowers it."""
        return float(np.mean(self.sectors >= 0)) if len(self.requests) else 1.0

    @property
    def sector_use(self) -> float:
        """The share of the bytes fetched from global memory that a thread asked for. Coalescing raises it."""
        from_global = self.requests[~self.requests.column.str.startswith("shared")]
        return float(from_global.bytes.sum() / (SECTOR_BYTES * from_global.sectors.sum())) if len(from_global) else 1.0

    def __repr__(self) -> str:
        use = f"{self.thread_use:.0%} of threads busy, {self.sector_use:.0%} of fetched bytes used"
        return f"One warp of {self.kernel}: {len(self.requests):,} requests, {use}"


class Fetch(NamedTuple):
    """One thread's share of a request."""

    time: int  # how many accesses the thread has made, with this one
    address: int  # in bytes, from the start of the column


class Site(NamedTuple):
    """An access in the source code, after a number of barriers."""

    barriers: int
    column: str
    action: str
    file: str
    line: int


Request = tuple[Site, dict[int, Fetch]]  # by thread of the warp


def _requests(accesses: list[MemoryAccess], arrays: dict[str, np.ndarray], is_block: bool) -> list[Request]:
    """Group the threads' accesses into requests, in the order in which the warp makes them."""
    visits = Counter[tuple[Site, int]]()
    times = Counter[int]()
    grouped: dict[tuple[Site, int], dict[int, Fetch]] = {}
    for access in accesses:
        thread = access.thread_in_block if is_block else access.thread % WARP
        if access.column == "local" or thread >= WARP or access.action.endswith("(old value)"):
            continue
        site = Site(access.barriers, access.column, access.action, access.file, access.line)
        values = arrays.get(access.column)
        address = 0 if values is None else int(np.dot(np.ravel(access.index), values.strides))
        visits[site, thread] += 1
        times[thread] += 1
        grouped.setdefault((site, visits[site, thread]), {})[thread] = Fetch(times[thread], address)

    def when(request: Request) -> tuple[int, int]:
        site, fetches = request
        return site.barriers, max(fetch.time for fetch in fetches.values())

    return sorted(((site, fetches) for (site, _), fetches in grouped.items()), key=when)


def warp(run: Run, kernel: str, index: int = 0) -> Warp:
    """The warp of threads 32 × index onwards. For a block kernel, the first warp of block `index`."""
    step = run.replayable(kernel)
    rows = run.store.rows(step.threads)
    is_block = bool(step.kernel.block_threads)
    count = rows if is_block else math.ceil(rows / WARP)
    if not 0 <= index < count:
        raise RecoError(f"{step.name} has {count:,} {'block' if is_block else 'warp'}s, numbered from 0, so there is no {index}.")
    accesses: list[MemoryAccess] = []
    watcher = Watcher(step, run.store, accesses.append)
    watcher.run_rows([index] if is_block else range(index * WARP, min(rows, (index + 1) * WARP)))
    arrays = {array.name: array.values for table in watcher.tables for array in vars(table).values() if hasattr(array, "watcher")}

    requests = _requests(accesses, arrays, is_block)
    sectors = np.full((len(requests), WARP), -1)
    listed = []
    for row, (site, fetches) in enumerate(requests):
        addresses = np.array([fetch.address for fetch in fetches.values()])
        fetched, sectors[row, list(fetches)] = np.unique(addresses // SECTOR_BYTES, return_inverse=True)
        item_bytes = arrays[site.column].itemsize if site.column in arrays else 0
        source = linecache.getline(site.file, site.line).strip()
        listed.append(
            (site.column, site.action, source, site.barriers, len(fetches), len(fetched), len(set(addresses)) * item_bytes)
        )
    columns = ["column", "action", "source", "barriers", "threads", "sectors", "bytes"]
    return Warp(step.name, pd.DataFrame(listed, columns=columns), sectors)
