"""Open a job's next inputs side by side. A plain table is read and checked as a whole, before it gives its first event."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import TypeVar

from reco.engine.memory import HOST
from reco.engine.stream import PATIENCE
from reco.io.paths import files_of

Item = TypeVar("Item")
MEMORY_PER_STORED_BYTE = 100  # what reading a compressed table may take
FREE_SHARE = 0.25  # of the memory, for the inputs that are opened ahead


def stored_bytes(origin: Path) -> int:
    try:
        return sum(file.stat().st_size for file in files_of(origin))
    except OSError:
        return 0


def _opened(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, of which the first two have been taken already. So an input of one event is closed again."""
    return itertools.chain(list(itertools.islice(items, 2)), items)


def opened_ahead(
    items_of: Callable[[Path, bool], Iterator[Item]], origins: Sequence[Path], threads: int
) -> Generator[Item, None, None]:
    """The items of each origin in turn. An origin that is too large for its share of the memory is opened only in its turn.

    items_of: takes an origin, and whether it is opened ahead.
    """
    largest = FREE_SHARE * HOST.available() / MEMORY_PER_STORED_BYTE / threads
    pool = ThreadPoolExecutor(threads, "reco-reading")
    ahead: deque[Future | Path] = deque()
    waiting = iter(origins)
    try:
        while True:
            for origin in itertools.islice(waiting, threads - len(ahead)):
                is_small = threads > 1 and stored_bytes(origin) <= largest
                ahead.append(pool.submit(_opened, items_of(origin, True)) if is_small else origin)
            if not ahead:
                return
            first = ahead.popleft()
            while isinstance(first, Future) and wait([first], PATIENCE).not_done:
                pass
            yield from first.result() if isinstance(first, Future) else items_of(first, False)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
