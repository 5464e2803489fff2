"""Copy events into pinned memory. One core copies far slower than the bus, so several share a large input."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

Key = TypeVar("Key")
Copies = list[tuple[np.ndarray, np.ndarray]]  # targets and sources
THREADS = 8
SHARE = 2**22  # bytes that are worth one more thread
FEW_COPIES = 4
DIRECT_SHARE = 0.4  # the least share of a single event's bytes that goes straight to the driver

_memmove = ctypes.memmove
_threads = ThreadPoolExecutor(THREADS, "reco-staging")


def _bytes(columns: Mapping[int, np.ndarray]) -> int:
    return sum(values.nbytes for values in columns.values())


def worth_staging(columns: Mapping[Key, Mapping[int, np.ndarray]], exclusive: bool) -> list[Key]:
    """The columns to stage. The others go straight to the driver.

    Threads are slow to wake. So if an event has the GPU to itself and is not huge, its first columns travel meanwhile.
    """
    sizes = {key: _bytes(own) for key, own in columns.items()}
    total = sum(sizes.values())
    if not exclusive or total > THREADS * SHARE:
        return list(columns)
    before = itertools.accumulate(sizes.values(), initial=0)
    return [key for key, earlier in zip(sizes, before, strict=False) if total > SHARE and earlier > DIRECT_SHARE * total]


def _move_all(moves: np.ndarray) -> None:
    for target, source, size in moves:
        _memmove(target, source, size)


@functools.cache
def _compiled_move_all() -> Callable[[np.ndarray], None]:
    import numba

    return numba.njit(_move_all, nogil=True)


def _copy(copies: Copies) -> None:
    """Each NumPy call must win Python's lock back from the other lanes, so many small copies go as one."""
    if len(copies) > FEW_COPIES:
        assert all(source.flags.c_contiguous and source.nbytes == target.nbytes for target, source in copies)
        moves = [(target.ctypes.data, source.ctypes.data, target.nbytes) for target, source in copies]
        _compiled_move_all()(np.array(moves, np.int64))
    else:
        for target, source in copies:
            np.copyto(target, source)


def _shares(staged: np.ndarray, columns: Mapping[int, np.ndarray]) -> list[Copies]:
    """Split the copying of one column of all events between threads."""
    count = min(_bytes(columns) // SHARE + 1, THREADS)
    pieces = -(-count // max(len(columns), 1))  # of each event's column
    copies: Copies = []
    for row, values in columns.items():
        length = len(values) // pieces + 1
        target = staged[row, : len(values)]
        copies += [(target[first : first + length], values[first : first + length]) for first in range(0, len(values), length)]
    return [copies[k::count] for k in range(count)]


def stage(
    staging: Mapping[Key, np.ndarray], columns: Mapping[Key, Mapping[int, np.ndarray]], exclusive: bool
) -> dict[Key, Iterator[None]]:
    """Each event's column goes into its row. A column is complete once its iterator has been gone through."""
    shares = {key: _shares(staging[key], columns[key]) for key in staging}
    in_threads = exclusive or any(len(own) > 1 for own in shares.values())
    return {key: _threads.map(_copy, own) if in_threads else map(_copy, own) for key, own in shares.items()}
