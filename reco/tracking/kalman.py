"""The steps of a Kalman filter for a helix: move the pivot, update with a hit, and cross material.

The state describes the helix where it passes closest, in x and y, to a reference point: the pivot. With the pivot on a
hit, that hit measures just the first two parameters: both are zero, within its errors. With the pivot on the origin, the
state is a track's usual five parameters. No surfaces or frames are needed.
"""

from numpy import float32

from reco import kernels as rk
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
# After those five comes the q/pT that sets the scattering. A filter's first estimates are too uncertain for that.
TRUSTED_Q_OVER_PT = 5
STATE_SIZE = 6
TRUSTED_ERROR = 0.2  # the share of q/pT to which the filter must know it, before it replaces the seed's value
INWARDS = -1
OUTWARDS = 1
SMALL_ANGLE = 1e-4  # rad. Below it, a sine equals its angle in float32.
LARGEST_LOSS = 0.5  # the share of its momentum that a track may lose in one piece of material

Errors = tuple[float, float, float]  # the variance of D, its covariance with Z, and the variance of Z


def inverse_sin2_theta(state: rk.Array[float32]) -> float:
    """1/sin²(theta). It is (p/pT)², and the square of the path in space per arc in x and y."""
    return 1.0 + rk.square(state[COT])


def inverse_p_squared(state: rk.Array[float32]) -> float:
    return rk.square(state[TRUSTED_Q_OVER_PT]) / inverse_sin2_theta(state)


def clear_covariance(covariance: rk.Array[float32]) -> None:
    for row in range(5):
        for column in range(5):
            covariance[row, column] = 0.0


def hit_covariance(hits: Hits, hit: int, sin: float, cos: float, cot: float) -> Errors:
    """A hit's errors in D and Z, for a track with this sin(phi), cos(phi) and cot(theta).

    The covariance is first rotated to the axes across and along the track. An error along it then moves Z by -cot(theta).
    """
    c = hits.covariance
    var_across = sin * sin * c[hit, XX] - 2.0 * sin * cos * c[hit, XY] + cos * cos * c[hit, YY]
    var_along = cos * cos * c[hit, XX] + 2.0 * sin * cos * c[hit, XY] + sin * sin * c[hit, YY]
    cov_across_along = sin * cos * (c[hit, YY] - c[hit, XX]) + (cos * cos - sin * sin) * c[hit, XY]
    cov_across_z = cos * c[hit, YZ] - sin * c[hit, XZ]
    cov_along_z = cos * c[hit, XZ] + sin * c[hit, YZ]
    cov_dz = cov_across_z - cot * cov_across_along
    var_z = c[hit, ZZ] - 2.0 * cot * cov_along_z + cot * cot * var_along
    return var_across, cov_dz, var_z


def residual_covariance(errors: Errors, covariance: rk.Array[float32]) -> Errors:
    """The errors of the prediction and of the hit together."""
    var_d, cov_dz, var_z = errors
    return covariance[D, D] + var_d, covariance[D, Z] + cov_dz, covariance[Z, Z] + var_z


def residual_chi2(residual_d: float, residual_z: float, errors: Errors) -> float:
    """The chi-square of two residuals, whose own errors are given."""
    var_d, cov_dz, var_z = errors
    determinant = var_d * var_z - rk.square(cov_dz)
    return (var_z * rk.square(residual_d) - 2.0 * cov_dz * residual_d * residual_z + var_d * rk.square(residual_z)) / determinant


def transpose(covariance: rk.Array[float32]) -> None:
    for row in range(5):
        for column in range(row):
            covariance[column, row], covariance[row, column] = covariance[row, column], covariance[column, row]


def move_pivot(dx: float, dy: float, dz: float, field: float, state: rk.Array[float32], covariance: rk.Array[float32]) -> float:
    """Describe the same helix from a pivot that lies (dx, dy, dz) away, and return the arc to there.

    No formula divides by the curvature, so they hold for a straight track too.
    """
    sin, cos = rk.sin_cos(state[PHI])
    curvature = curvature_of(state[Q_OVER_PT], field)
    cot = state[COT]

    # Where the new pivot lies, seen from the track, and the angle by which the track turns until it passes there.
    ahead = dx * cos + dy * sin
    left = dy * cos - dx * sin - state[D]
    to_centre = rk.hypot(curvature * ahead, 1.0 - curvature * left)  # from the new pivot to the circle's centre, in radii
    sin_turn = curvature * ahead / to_centre
    cos_turn = (1.0 - curvature * left) / to_centre
    turn = rk.atan2(sin_turn, cos_turn)
    forward = ahead / to_centre  # sin(turn) / curvature
    arc = forward * turn / sin_turn if abs(sin_turn) > SMALL_ANGLE else forward

    old_d = state[D]
    new_d = (curvature * (rk.square(ahead) + rk.square(left)) - 2.0 * left) / (1.0 + to_centre)
    state[D] = new_d
    state[Z] += cot * arc - dz
    state[PHI] = rk.wrap_angle(state[PHI] + turn)

    # The factors of the Jacobian J. The rows of cot(theta) and q/pT are those of the unit matrix.
    sagitta = rk.square(forward) / (1.0 + cos_turn)  # (1 - cos(turn)) / curvature²
    lag = turn * rk.square(arc) * (1 / 6 - rk.square(turn) * (1 / 120))  # (turn - sin(turn)) / curvature²
    curvature_per_q = curvature_of(1.0, field)
    per_centre = 1.0 / to_centre
    old_to_centre = 1.0 + curvature * old_d
    arc_per_phi = (old_d * cos_turn - new_d - curvature * sagitta) * per_centre
    arc_per_curvature = -lag - new_d * forward * per_centre

    # The covariance C becomes J C Jᵀ, by multiplying with J and transposing, twice.
    for _ in range(2):
        for k in range(5):
            cov_d = covariance[D, k]
            cov_phi = covariance[PHI, k]
            cov_curvature = curvature_per_q * covariance[Q_OVER_PT, k]
            cov_arc = arc_per_phi * cov_phi + arc_per_curvature * cov_curvature - sin_turn * per_centre * cov_d
            covariance[D, k] = cos_turn * cov_d + old_to_centre * forward * cov_phi + sagitta * cov_curvature
            covariance[Z, k] += arc * covariance[COT, k] + cot * cov_arc
            cov_turn = old_to_centre * cos_turn * cov_phi - curvature * sin_turn * cov_d + forward * cov_curvature
            covariance[PHI, k] = cov_turn * per_centre
        transpose(covariance)
    return arc


def update_with_hit(hits: Hits, hit: int, state: rk.Array[float32], covariance: rk.Array[float32]) -> float:
    """The Kalman update with a hit that lies on the pivot. It returns the hit's chi-square."""
    sin, cos = rk.sin_cos(state[PHI])
    return update(hit_covariance(hits, hit, sin, cos, state[COT]), state, covariance)


def update(errors: Errors, state: rk.Array[float32], covariance: rk.Array[float32]) -> float:
    """The Kalman update: D and Z are measured to be zero, with these errors. It returns the chi-square."""
    var_d, cov_dz, var_z = errors
    residual_d = -state[D]
    residual_z = -state[Z]

    # The weight matrix is the inverse of the residuals' covariance.
    total_dd, total_dz, total_zz = residual_covariance(errors, covariance)
    per_determinant = 1.0 / (total_dd * total_zz - total_dz * total_dz)
    weight_dd = total_zz * per_determinant
    weight_dz = -total_dz * per_determinant
    weight_zz = total_dd * per_determinant

    before = rk.local((2, 5), float32)  # the covariance's two measured rows, which the loop overwrites
    for k in range(5):
        before[D, k] = covariance[D, k]
        before[Z, k] = covariance[Z, k]
    for row in range(5):
        gain_d = before[D, row] * weight_dd + before[Z, row] * weight_dz
        gain_z = before[D, row] * weight_dz + before[Z, row] * weight_zz
        state[row] += gain_d * residual_d + gain_z * residual_z
        for column in range(row + 1):
            if column == D:  # the measured columns have a form without a difference of large numbers
                value = gain_d * var_d + gain_z * cov_dz
            elif column == Z:
                value = gain_d * cov_dz + gain_z * var_z
            else:
                value = covariance[row, column] - gain_d * before[D, column] - gain_z * before[Z, column]
            covariance[row, column] = value
            covariance[column, row] = value

    if covariance[Q_OVER_PT, Q_OVER_PT] < rk.square(TRUSTED_ERROR * state[TRUSTED_Q_OVER_PT]):
        state[TRUSTED_Q_OVER_PT] = state[Q_OVER_PT]
    return weight_dd * rk.square(residual_d) + 2.0 * weight_dz * residual_d * residual_z + weight_zz * rk.square(residual_z)


def cross_material(
    thickness: float,
    distance: float,
    direction: int,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
    mass: float = PION_MASS,
) -> None:
    """Add the scattering in `thickness` radiation lengths, which lie `distance` ahead of the pivot.

    Energy is lost going OUTWARDS, and given back going INWARDS.
    """
    inverse_sin2 = inverse_sin2_theta(state)
    inverse_p2 = inverse_p_squared(state)
    var_angle = scattering_variance(scattering_strength(thickness), inverse_p2, mass)
    change = rk.local(5, float32)  # of each parameter, per radian of deflection
    for plane in range(2):  # two independent deflections: sideways, and up or down
        change[PHI] = rk.sqrt(inverse_sin2) if plane == 0 else 0.0
        change[COT] = 0.0 if plane == 0 else inverse_sin2
        change[D] = -distance * change[PHI]
        change[Z] = -distance * change[COT]
        change[Q_OVER_PT] = state[Q_OVER_PT] * state[COT] * change[COT] / inverse_sin2  # pT changes, since p does not
        for row in range(5):
            for column in range(5):
                covariance[row, column] += var_angle * (change[row] * change[column])

    inverse_beta2 = inverse_beta_squared(inverse_p2, mass)
    lost_share = LOSS_PER_RADIATION_LENGTH * thickness * inverse_beta2 * rk.sqrt(inverse_beta2 * inverse_p2)  # of p
    state[Q_OVER_PT] /= 1.0 - float(direction) * min(lost_share, LARGEST_LOSS)
