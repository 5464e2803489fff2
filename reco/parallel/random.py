"""Counter-based random numbers: Philox2x32-10 (Salmon, Moraes, Dror and Shaw, 2011).

A draw is a function of a key and two counters, such as a particle and its step. There is no state to share or to advance,
so any thread on any place gets the same numbers.
"""

from reco.engine.primitives import sqrt
from reco.parallel.maths import TWO_PI, log, sin_cos

LOW_32 = 0xFFFFFFFF
MULTIPLIER, KEY_STEP = 0xD256D193, 0x9E3779B9


def philox(key: int, one: int, other: int) -> tuple[int, int]:
    """Two random 32-bit words from three."""
    one, other = one & LOW_32, other & LOW_32
    for _ in range(10):
        product = MULTIPLIER * one
        one, other, key = (product >> 32 ^ key ^ other) & LOW_32, product & LOW_32, key + KEY_STEP
    return one, other


def uniforms(key: int, subject: int, draw: int) -> tuple[float, float]:
    """Two numbers between 0 and 1, and never either."""
    one, other = philox(key, subject, draw)
    return (float(one >> 9) + 0.5) * (1 / 2**23), (float(other >> 9) + 0.5) * (1 / 2**23)


def normals(key: int, subject: int, draw: int) -> tuple[float, float]:
    """Two Gaussian numbers, by Box and Muller's method."""
    u, v = uniforms(key, subject, draw)
    radius, (sin, cos) = sqrt(-2.0 * log(u)), sin_cos(TWO_PI * v)
    return radius * cos, radius * sin
