"""Sums that many threads add to, with the same bits in any order.

An atomic sum of floats depends on the order of its terms. A sum of integers does not. So each term is rounded to a
whole number of small steps, and added to an int64 column. A sum must stay within ±1e14.
"""

STEPS_PER_UNIT = 65536.0


def to_fixed(value: float) -> int:
    """The nearest whole number of steps."""
    return int(value * STEPS_PER_UNIT + (0.5 if value > 0.0 else -0.5))


def from_fixed(steps: int) -> float:
    return float(steps) * (1.0 / STEPS_PER_UNIT)
