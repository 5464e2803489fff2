"""Maths that gives the same bits everywhere.

Every library has its own `log`, `sin` and `atan2`, and they differ in the last bit. These use only + - * / and sqrt,
which IEEE 754 fixes. Each reduces its argument to a small range and sums a Taylor series there, to within 4 ULPs.
"""

import math

from reco.engine.primitives import bits_to_float, count_bits, float_to_bits, in_fast_math, sqrt

PI = math.pi
TWO_PI = 2 * math.pi
LOG_2 = math.log(2)
TAN_EIGHTH_TURN = math.tan(math.pi / 8)
SQRT_HALF_BITS = float_to_bits(math.sqrt(0.5))
# Half of pi as a sum of three terms. The first two are short, so that their products with a small whole number are exact.
HALF_PI_PARTS = (1.5703125, 2029 / 2**22, math.pi / 2 - 1.5703125 - 2029 / 2**22)
LOG_2_PARTS = (355 / 512, math.log(2) - 355 / 512)


def lowest_bit(bits: int) -> int:
    """The place of the lowest bit that is set. `bits & (bits - 1)` clears it."""
    return count_bits(~bits & (bits - 1))


def square(x: float) -> float:
    return x * x


def hypot(x: float, y: float) -> float:
    return sqrt(x * x + y * y)


def clamp(x: float, low: float, high: float) -> float:
    """The nearest value from `low` to `high`. NaN gives `low`."""
    return min(max(low, x), high)


def is_finite(x: float) -> bool:
    return float_to_bits(x) & 0x7F800000 != 0x7F800000


def ordered_bits(x: float) -> int:
    """A 32-bit integer that sorts as the floats do, so that an integer atomic can compare them."""
    bits = float_to_bits(x + 0.0)  # -0 becomes 0
    return bits if bits >= 0 else bits ^ 0x7FFFFFFF


def wrap_angle(angle: float) -> float:
    """Into [-pi, pi], from at most one turn outside."""
    if angle > PI:
        return angle - TWO_PI
    return angle + TWO_PI if angle < -PI else angle


@in_fast_math(math.log)
def log(x: float) -> float:
    """The natural logarithm of a positive, normal number."""
    exponent = (float_to_bits(x) - SQRT_HALF_BITS) >> 23
    mantissa = bits_to_float(float_to_bits(x) - (exponent << 23))  # from 0.71 to 1.41
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    return float(exponent) * LOG_2 + 2.0 * (s + s * s2 * (1 / 3 + s2 * (1 / 5 + s2 * (1 / 7 + s2 * (1 / 9)))))


@in_fast_math(math.exp)
def exp(x: float) -> float:
    """For arguments within ±87, where the result is a normal number. Beyond, it stays as it is there."""
    x = clamp(x, -87.0, 87.0)
    doublings = int(x * (1.0 / LOG_2) + (0.5 if x > 0.0 else -0.5))
    x = x - float(doublings) * LOG_2_PARTS[0] - float(doublings) * LOG_2_PARTS[1]
    series = 1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040)))))))
    return series * bits_to_float((doublings + 127) << 23)


@in_fast_math(math.atan2)
def atan2(y: float, x: float) -> float:
    small, large = min(abs(x), abs(y)), max(abs(x), abs(y))
    if large == 0.0:
        return 0.0
    past_eighth = small > TAN_EIGHTH_TURN * large
    t = (small - large if past_eighth else small) / (small + large if past_eighth else large)
    t2 = t * t
    series = 1 / 3 - t2 * (1 / 5 - t2 * (1 / 7 - t2 * (1 / 9 - t2 * (1 / 11 - t2 * (1 / 13 - t2 * (1 / 15))))))
    angle = t - t * t2 * series + (0.25 * PI if past_eighth else 0.0)
    angle = 0.5 * PI - angle if abs(y) > abs(x) else angle
    angle = PI - angle if x < 0.0 else angle
    return -angle if y < 0.0 else angle


def _library_sin_cos(angle: float) -> tuple[float, float]:
    return math.sin(angle), math.cos(angle)


@in_fast_math(_library_sin_cos)
def sin_cos(angle: float) -> tuple[float, float]:
    """For angles of up to a few hundred turns."""
    quarters = int(angle * (2.0 / PI) + (0.5 if angle > 0.0 else -0.5))
    whole = float(quarters)
    x = angle - whole * HALF_PI_PARTS[0] - whole * HALF_PI_PARTS[1] - whole * HALF_PI_PARTS[2]
    x2 = x * x
    sin = x - x * x2 * (1 / 6 - x2 * (1 / 120 - x2 * (1 / 5040 - x2 * (1 / 362880))))
    cos = 1.0 - x2 * (1 / 2 - x2 * (1 / 24 - x2 * (1 / 720 - x2 * (1 / 40320 - x2 * (1 / 3628800)))))
    if quarters & 1:
        sin, cos = cos, -sin
    return (-sin, -cos) if quarters & 2 else (sin, cos)


def asin(x: float) -> float:
    """A right angle for arguments beyond ±1."""
    return atan2(x, sqrt(max(0.0, (1.0 - x) * (1.0 + x))))


def sinh(x: float) -> float:
    """Near zero it has an absolute error, since both exponentials are then near 1."""
    return 0.5 * (exp(x) - exp(-x))


def asinh(x: float) -> float:
    """To within 3e-7 near zero, and a few ULPs elsewhere."""
    magnitude = log(abs(x) + sqrt(x * x + 1.0))
    return -magnitude if x < 0.0 else magnitude
