"""A model of how a GPU would execute one warp, from the real reads and writes of its 32 threads.

Threads are taken to run in lockstep: the n-th time that each passes a given line's access is one request. Memory
serves a request in sectors of 32 bytes. Caches, and what the compiler keeps in registers, are not modelled.
"""

from __future__ import annotations

import linecache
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
    requests: pd.DataFrame  # in order: column, action, source, barriers, lanes, sectors, bytes
    sectors: np.ndarray  # (requests, lanes): each lane's sector, numbered within the request; -1 if idle

    @property
    def lane_use(self) -> float:
        """The share of lanes that take part in a request. Divergence lowers it."""
        return float(np.mean(self.sectors >= 0)) if len(self.requests) else 1.0

    @property
    def sector_use(self) -> float:
        """The share of the bytes fetched from global memory that a thread asked for. Coalescing raises it."""
        from_global = self.requests[~self.requests.column.str.startswith("shared")]
        return float(from_global.bytes.sum() / (SECTOR_BYTES * from_global.sectors.sum())) if len(from_global) else 1.0

    def __repr__(self) -> str:
        use = f"{self.lane_use:.0%} of lanes busy, {self.sector_use:.0%} of fetched bytes used"
        return f"One warp of {self.kernel}: {len(self.requests):,} requests, {use}"


def warp(run: Run, kernel: str, index: int = 0) -> Warp:
    """Threads 32 × index onwards; of a block kernel, the first warp of block `index`."""
    step = run.replayable(kernel)
    touches: list[MemoryAccess] = []
    rows = run.store.rows(step.threads)
    block = bool(step.kernel.block_threads)
    if not 0 <= index < (warps := rows if block else -(-rows // WARP)):
        raise RecoError(f"{step.name} has {warps:,} {'block' if block else 'warp'}s, numbered from 0, so there is no {index}.")
    watcher = Watcher(step, run.store, touches.append)
    watcher.run_rows([index] if block else range(index * WARP, min(rows, (index + 1) * WARP)))
    arrays = {array.name: array.values for table in watcher.tables for array in vars(table).values() if hasattr(array, "watcher")}

    passes = Counter[tuple]()
    times = Counter[int]()
    grouped: dict[tuple, dict[int, tuple[int, int]]] = {}
    for touch in touches:
        lane = touch.thread_in_block if block else touch.thread % WARP
        if touch.column != "local" and lane < WARP and not touch.action.endswith("(old value)"):
            site = (touch.barriers, touch.column, touch.action, touch.file, touch.line)
            values = arrays.get(touch.column)
            address = 0 if values is None else int(np.dot(np.ravel(touch.index), values.strides))
            passes[site, lane] += 1
            times[lane] += 1
            grouped.setdefault((*site, passes[site, lane]), {})[lane] = times[lane], address
    requests = []
    sectors = np.full((len(grouped), WARP), -1)
    in_order = sorted(grouped.items(), key=lambda item: (item[0][0], max(time for time, _ in item[1].values())))
    for row, ((phase, column, action, file, line, _), lanes) in enumerate(in_order):
        addresses = np.array([address for _, address in lanes.values()])
        sectors[row, list(lanes)] = np.unique(addresses // SECTOR_BYTES, return_inverse=True)[1]
        asked = len(set(addresses)) * (arrays[column].itemsize if column in arrays else 0)
        requests.append((column, action, linecache.getline(file, line).strip(), phase, len(lanes), sectors[row].max() + 1, asked))
    return Warp(
        step.name,
        pd.DataFrame(requests, columns=["column", "action", "source", "barriers", "lanes", "sectors", "bytes"]),
        sectors,
    )
