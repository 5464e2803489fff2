"""Binary search in a sorted column."""

from reco.engine.primitives import Array
from reco.engine.table import Column


def lower_bound(values: Column | Array, wanted: float, begin: int, end: int) -> int:
    """The first row from `begin` on whose value is not below `wanted`, or `end` if there is none before it."""
    while begin < end:
        middle = (begin + end) // 2
        if values[middle] < wanted:
            begin = middle + 1
        else:
            end = middle
    return begin
