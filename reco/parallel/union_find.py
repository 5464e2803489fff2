"""Union-find without locks (after Jaiganesh and Burtscher's ECL-CC).

A column `parent` holds each row's parent, or ROOT. A parent always has a lower row than its child. So the trees' shapes
depend on thread order, but each tree's root does not: it is the lowest row of its set.
"""

import numpy as np

from reco.engine.primitives import atomic_cas
from reco.engine.table import Column

ROOT = -1


def find_root(parent: Column, row: int) -> int:
    while parent[row] != ROOT:
        row = parent[row]
    return row


def find_and_shorten(parent: Column, row: int) -> int:
    """Points rows at their grandparents on the way. That races with other threads, harmlessly: any ancestor will do."""
    above = parent[row]
    while above != ROOT:
        further = parent[above]
        if further != ROOT:
            parent[row] = further
        row, above = above, further
    return row


def unite(parent: Column, one: int, other: int) -> None:
    one, other = find_and_shorten(parent, one), find_and_shorten(parent, other)
    while one != other:
        low, high = min(one, other), max(one, other)
        found = atomic_cas(parent, high, ROOT, low)
        # If another thread gave `high` a parent first, that parent's set is the one to join.
        one, other = low, low if found == ROOT else find_and_shorten(parent, found)


def roots(parent: np.ndarray) -> np.ndarray:
    """Each row's root: the form of the forest that does not depend on thread order."""
    rows = np.arange(len(parent), dtype=parent.dtype)
    ancestor = np.where((parent >= 0) & (parent < rows), parent, rows)
    while not np.array_equal(further := ancestor[ancestor], ancestor):
        ancestor = further
    return ancestor
