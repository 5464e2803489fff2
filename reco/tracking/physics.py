"""How a charged particle bends, scatters and slows. Unless its mass is given, it is taken for a pion."""

from reco.engine.primitives import sqrt
from reco.parallel.maths import exp, log, square

CURVATURE_PER_TESLA = 0.299792458e-3  # 1/mm, at a transverse momentum of 1 GeV
PION_MASS, KAON_MASS, PROTON_MASS, MUON_MASS, ELECTRON_MASS = 0.13957, 0.49368, 0.93827, 0.10566, 0.000511  # GeV
MASSES = (ELECTRON_MASS, PION_MASS, KAON_MASS, PROTON_MASS)  # those that a detector tells apart
SPEED_OF_LIGHT = 299.792458  # mm/ns
HIGHLAND = 0.0136  # GeV
LOSS_PER_RADIATION_LENGTH = 0.036  # GeV: the mean for a fast particle in silicon
MOST_GRAZING = 0.02  # the cosine of incidence below which a path through a sensor no longer grows
ALEPH = (0.0820172, 9.94795, 8.97292e-5, 2.05873, 1.65272)  # the Bethe-Bloch curve's parameters for ALICE's gas


def curvature_of(q_over_pt: float, field: float) -> float:
    """In 1/mm, positive if the track turns anticlockwise."""
    return -CURVATURE_PER_TESLA * field * q_over_pt


def inverse_beta_squared(inverse_p_squared: float, mass: float = PION_MASS) -> float:
    return 1.0 + mass * mass * inverse_p_squared


def scattering_strength(thickness: float) -> float:
    """The part of Highland's formula that depends on the path, in radiation lengths."""
    angle = HIGHLAND * max(1.0 + 0.038 * log(max(thickness, 1e-9)), 0.0)
    return angle * angle * thickness


def scattering_variance(strength: float, inverse_p_squared: float, mass: float = PION_MASS) -> float:
    """Of the deflection in one plane."""
    return strength * inverse_p_squared * inverse_beta_squared(inverse_p_squared, mass)


def log_likelihood(residual: float, variance: float) -> float:
    """Student's t with five degrees of freedom, since scattering has longer tails than a Gaussian."""
    tail = 1.0 + 0.2 * residual * residual / variance
    return -0.97 - 0.5 * log(variance * square(tail * tail * tail))


def bethe_bloch(beta_gamma: float) -> float:
    """The ionisation in a gas, relative to its minimum."""
    beta_power = exp(-0.5 * ALEPH[3] * log(1.0 + 1.0 / square(beta_gamma)))
    return ALEPH[0] / beta_power * (ALEPH[1] - beta_power - log(ALEPH[2] + exp(-ALEPH[4] * log(beta_gamma))))


def arc_length(chord: float, curvature: float) -> float:
    """Along a circle of curvature `bend`. The series is good to 0.1% for a turn of up to one radian."""
    x2 = 0.25 * chord * chord * curvature * curvature
    return chord * (1.0 + x2 * (1 / 6 + x2 * (3 / 40)))


def circle_curvature(x1: float, y1: float, x2: float, y2: float) -> float:
    """Of the circle through three points, from the step to the second point and the step on to the third."""
    x3, y3 = x1 + x2, y1 + y2
    lengths = sqrt((x1 * x1 + y1 * y1) * (x2 * x2 + y2 * y2) * (x3 * x3 + y3 * y3))
    return 2.0 * (x1 * y2 - y1 * x2) / lengths if lengths > 0.0 else 0.0
