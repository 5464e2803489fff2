"""The steps of a Kalman filter for a helix: move, scatter, and add a hit.

The state describes the helix where it passes closest, in x and y, to a pivot. With the pivot on a hit, that hit
measures just the first two parameters: both are zero, within its errors. With the pivot on the origin, the state is a
track's usual five parameters. No surfaces or frames are needed.
"""

from numpy import float32

from reco import kernels as rk
from reco.engine.primitives import local, sqrt
from reco.parallel.maths import atan2, hypot, sin_cos, square, wrap_angle
from reco.tracking.hits import XX, XY, XZ, YY, YZ, ZZ, Hits
from reco.tracking.physics import (
    LOSS_PER_RADIATION_LENGTH,
    PION_MASS,
    curvature_of,
    inverse_beta_squared,
    scattering_strength,
    scattering_variance,
)

# The state. D is the distance to the left of the pivot, looking along the track, and Z the height above it.
D, Z, PHI, COT, Q_OVER_PT = range(5)
# After those five comes the q/pT that sets the scattering. A filter's first estimates are far too wild for that.
TRUSTED_Q_OVER_PT, STATE_SIZE = 5, 6
TRUSTED_ERROR = 0.2  # the share of q/pT to which the filter must know it, before it replaces the first guess
INWARDS, OUTWARDS = -1, 1


def inverse_p_squared(state: rk.Array[float32]) -> float:
    return square(state[TRUSTED_Q_OVER_PT]) / (1.0 + square(state[COT]))


def hit_covariance(hits: Hits, hit: int, sin: float, cos: float, cot: float) -> tuple[float, float, float]:
    """A hit's errors as seen along the track: the variance of D, its covariance with Z, and the variance of Z."""
    c = hits.covariance
    across = sin * sin * c[hit, XX] - 2.0 * sin * cos * c[hit, XY] + cos * cos * c[hit, YY]
    along = cos * cos * c[hit, XX] + 2.0 * sin * cos * c[hit, XY] + sin * sin * c[hit, YY]
    across_along = sin * cos * (c[hit, YY] - c[hit, XX]) + (cos * cos - sin * sin) * c[hit, XY]
    across_z, along_z = cos * c[hit, YZ] - sin * c[hit, XZ], cos * c[hit, XZ] + sin * c[hit, YZ]
    return across, across_z - cot * across_along, c[hit, ZZ] - 2.0 * cot * along_z + cot * cot * along


def move_pivot(dx: float, dy: float, dz: float, field: float, state: rk.Array[float32], covariance: rk.Array[float32]) -> float:
    """Describe the same helix from another pivot, and give the arc to there. The formulas hold for a straight track too."""
    sin, cos = sin_cos(state[PHI])
    curvature, cot = curvature_of(state[Q_OVER_PT], field), state[COT]
    ahead, left = dx * cos + dy * sin, dy * cos - dx * sin - state[D]
    to_centre = hypot(curvature * ahead, 1.0 - curvature * left)  # in radii
    sin_turn, cos_turn = curvature * ahead / to_centre, (1.0 - curvature * left) / to_centre
    turn = atan2(sin_turn, cos_turn)
    straight = ahead / to_centre  # sin(turn) / bend
    arc = straight * turn / sin_turn if abs(sin_turn) > 1e-4 else straight
    old_d, new_d = state[D], (curvature * (square(ahead) + square(left)) - 2.0 * left) / (1.0 + to_centre)
    state[D], state[Z], state[PHI] = new_d, state[Z] + (cot * arc - dz), wrap_angle(state[PHI] + turn)

    sagitta = square(straight) / (1.0 + cos_turn)  # (1 - cos(turn)) / bend²
    lag = turn * square(arc) * (1 / 6 - square(turn) * (1 / 120))  # (turn - sin(turn)) / bend²
    per_q, per_centre, lever = curvature_of(1.0, field), 1.0 / to_centre, 1.0 + curvature * old_d
    arc_per_phi, arc_per_bend = (
        (old_d * cos_turn - new_d - curvature * sagitta) * per_centre,
        -lag - new_d * straight * per_centre,
    )
    for _ in range(2):  # the Jacobian from the left, and after transposing from the right
        for k in range(5):
            d, phi, k_bend = covariance[D, k], covariance[PHI, k], per_q * covariance[Q_OVER_PT, k]
            k_arc = arc_per_phi * phi + arc_per_bend * k_bend - sin_turn * per_centre * d
            covariance[D, k] = cos_turn * d + lever * straight * phi + sagitta * k_bend
            covariance[Z, k] += arc * covariance[COT, k] + cot * k_arc
            covariance[PHI, k] = (lever * cos_turn * phi - curvature * sin_turn * d + straight * k_bend) * per_centre
        for row in range(5):
            for other in range(row):
                covariance[other, row], covariance[row, other] = covariance[row, other], covariance[other, row]
    return arc


def update_with_hit(hits: Hits, hit: int, state: rk.Array[float32], covariance: rk.Array[float32]) -> float:
    """The Kalman update, for a hit on the pivot. It gives the hit's chi-square."""
    sin, cos = sin_cos(state[PHI])
    return update(hit_covariance(hits, hit, sin, cos, state[COT]), state, covariance)


def update(errors: tuple[float, float, float], state: rk.Array[float32], covariance: rk.Array[float32]) -> float:
    """D and Z are measured to be zero, with errors as from `hit_covariance`. It gives the chi-square."""
    v_dd, v_dz, v_zz = errors
    s_dd, s_dz, s_zz = covariance[D, D] + v_dd, covariance[D, Z] + v_dz, covariance[Z, Z] + v_zz
    scale = 1.0 / (s_dd * s_zz - s_dz * s_dz)
    w_dd, w_dz, w_zz = s_zz * scale, -s_dz * scale, s_dd * scale
    residual_d, residual_z = -state[D], -state[Z]
    before = local((2, 5), float32)
    for k in range(5):
        before[D, k], before[Z, k] = covariance[D, k], covariance[Z, k]
    for row in range(5):
        gain_d = before[D, row] * w_dd + before[Z, row] * w_dz
        gain_z = before[D, row] * w_dz + before[Z, row] * w_zz
        state[row] += gain_d * residual_d + gain_z * residual_z
        for other in range(row + 1):
            if other == D:  # the measured columns have a form without a difference of large numbers
                value = gain_d * v_dd + gain_z * v_dz
            elif other == Z:
                value = gain_d * v_dz + gain_z * v_zz
            else:
                value = covariance[row, other] - gain_d * before[D, other] - gain_z * before[Z, other]
            covariance[row, other], covariance[other, row] = value, value
    if covariance[Q_OVER_PT, Q_OVER_PT] < square(TRUSTED_ERROR * state[TRUSTED_Q_OVER_PT]):
        state[TRUSTED_Q_OVER_PT] = state[Q_OVER_PT]
    return w_dd * square(residual_d) + 2.0 * w_dz * residual_d * residual_z + w_zz * square(residual_z)


def cross_material(
    thickness: float,
    distance: float,
    direction: int,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
    mass: float = PION_MASS,
) -> None:
    """Scatter in material that lies `distance` ahead of the pivot. Energy is lost going out, and given back going in."""
    slope, inverse_p2 = 1.0 + square(state[COT]), inverse_p_squared(state)
    variance = scattering_variance(scattering_strength(thickness), inverse_p2, mass)
    effect = local(5, float32)
    for plane in range(2):  # sideways, and then up or down
        phi, cot = (sqrt(slope), 0.0) if plane == 0 else (0.0, slope)
        effect[D], effect[Z], effect[PHI], effect[COT] = -distance * phi, -distance * cot, phi, cot
        effect[Q_OVER_PT] = state[Q_OVER_PT] * state[COT] * cot / slope  # pT changes, since p does not
        for row in range(5):
            for other in range(5):
                covariance[row, other] += variance * (effect[row] * effect[other])
    slowness = inverse_beta_squared(inverse_p2, mass)
    lost = LOSS_PER_RADIATION_LENGTH * thickness * slowness * sqrt(slowness * inverse_p2)  # as a share of p
    state[Q_OVER_PT] /= 1.0 - float(direction) * min(lost, 0.5)
