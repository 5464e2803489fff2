"""Union-find without locks (after Jaiganesh and Burtscher's ECL-CC).

A column `parent` holds each row's parent, or ROOT. A parent always has a lower row than its child. So the trees' shapes
depend on thread order, but each tree's root does not: it is the lowest row of its set.
"""

import numpy as np

from reco.engine.primitives import atomic_cas
from reco.engine.table import Column

ROOT = -1


def parent_or_self(parent: Column, row: int) -> int:
    """One step towards the root. It needs no branch, and most rows are a root or the child of one."""
    above = parent[row]
    return row if above == ROOT else above


def find_root(parent: Column, row: int) -> int:
    row = parent_or_self(parent, row)
    while parent[row] != ROOT:
        row = parent[row]
    return row


def find_and_shorten(parent: Column, row: int) -> int:
    """Points rows at their grandparents on the way. That races with other threads, harmlessly: any ancestor will do."""
    row = parent_or_self(parent, row)
    above = parent[row]
    while above != ROOT:
        further = parent[above]
        if further != ROOT:
            parent[row] = further
        row, above = above, further
    return row


def unite(parent: Column, one: int, other: int) -> None:
    while one != other:
        high = max(one, other)
        low = find_and_shorten(parent, min(one, other))
        found = atomic_cas(parent, high, ROOT, low)
        if found == ROOT:
            return
        # `high` has a parent already, perhaps from another thread. That parent's set is the one to join.
        one, other = low, find_and_shorten(parent, found)


def attach(parent: Column, row: int, earlier: int) -> None:
    """Like `unite`, but quicker for a row that probably has no parent yet. `earlier` may be the row itself."""
    above = parent_or_self(parent, earlier)
    if atomic_cas(parent, row, ROOT, above if above < row else ROOT) != ROOT:
        unite(parent, row, earlier)


def roots(parent: np.ndarray) -> np.ndarray:
    """Each row's root: the form of the forest that does not depend on thread order."""
    rows = np.arange(len(parent), dtype=parent.dtype)
    ancestor = np.where((parent >= 0) & (parent < rows), parent, rows)
    while not np.array_equal(further := ancestor[ancestor], ancestor):
        ancestor = further
    return ancestor
