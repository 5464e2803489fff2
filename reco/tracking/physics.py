"""How a charged particle bends, scatters and slows. Every particle is taken for a pion."""

from reco.engine.primitives import sqrt
from reco.parallel.maths import log

CURVATURE_PER_TESLA = 0.299792458e-3  # 1/mm, at a transverse momentum of 1 GeV
PION_MASS = 0.13957  # GeV
HIGHLAND = 0.0136  # GeV
LOSS_PER_RADIATION_LENGTH = 0.036  # GeV: the mean for a fast particle in silicon
MOST_GRAZING = 0.02  # the cosine of incidence below which a path through a sensor no longer grows


def curvature(q_over_pt: float, field: float) -> float:
    """In 1/mm, positive if the track turns anticlockwise."""
    return -CURVATURE_PER_TESLA * field * q_over_pt


def inverse_beta_squared(inverse_p_squared: float) -> float:
    return 1.0 + PION_MASS * PION_MASS * inverse_p_squared


def scattering_strength(thickness: float) -> float:
    """The part of Highland's formula that depends on the path, in radiation lengths."""
    angle = HIGHLAND * max(1.0 + 0.038 * log(max(thickness, 1e-9)), 0.0)
    return angle * angle * thickness


def scattering_variance(strength: float, inverse_p_squared: float) -> float:
    """Of the deflection in one plane."""
    return strength * inverse_p_squared * inverse_beta_squared(inverse_p_squared)


def arc_length(chord: float, bend: float) -> float:
    """Along a circle of curvature `bend`. The series is good to 0.1% for a turn of up to one radian."""
    x2 = 0.25 * chord * chord * bend * bend
    return chord * (1.0 + x2 * (1 / 6 + x2 * (3 / 40)))


def circle_curvature(x1: float, y1: float, x2: float, y2: float) -> float:
    """Of the circle through three points, from the step to the second point and the step on to the third."""
    x3, y3 = x1 + x2, y1 + y2
    lengths = sqrt((x1 * x1 + y1 * y1) * (x2 * x2 + y2 * y2) * (x3 * x3 + y3 * y3))
    return 2.0 * (x1 * y2 - y1 * x2) / lengths if lengths > 0.0 else 0.0
