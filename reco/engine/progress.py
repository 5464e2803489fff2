"""Progress bars, for a person who watches. A log gets none."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(items: Iterable[Any] | None = None, *, shown: bool = True, **options: Any) -> tqdm:
    """A bar in a terminal or a notebook, which goes when it is full. The options are tqdm's."""
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    in_terminal = sys.stderr is not None and sys.stderr.isatty()
    return tqdm(items, leave=False, disable=not (shown and (in_notebook or in_terminal)), **options)


def event_bar(total: int | None, shown: bool) -> tqdm:
    return progress_bar(shown=shown, total=total, unit=" events", delay=1, mininterval=0.5)
