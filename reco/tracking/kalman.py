"""The steps of a Kalman filter for a helix: move the pivot, update with a hit, and cross material.

The state describes the helix where it passes closest, in x and y, to a reference point: the pivot. With the pivot on a
hit, that hit measures just the first two parameters: both are zero, within its errors. With the pivot on the origin, the
state is a track's usual five parameters. No surfaces or frames are needed.

These steps take half of the tracker's time. So they divide seldom, add products with `rk.fma`, and leave the covariance
exactly symmetric, which lets the compiler keep only one triangle.
"""

from typing import NamedTuple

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
from reco.tracking.quick_maths import cubic, quick_sin_cos

# The state. D is the distance to the left of the pivot, looking along the track, and Z the height above it.
D, Z, PHI, COT, Q_OVER_PT = range(5)
# After those five comes the q/pT that sets the scattering. A filter's first estimates are too uncertain for that.
TRUSTED_Q_OVER_PT = 5
STATE_SIZE = 6
TRUSTED_ERROR = 0.2  # the share of q/pT to which the filter must know it, before it replaces the seed's value
INWARDS = -1
OUTWARDS = 1
SMALL_ANGLE = 1e-4  # rad. Below it, a sine equals its angle in float32.
SMALL_TURN = 0.25  # the sine of a turn, below which five terms of the series for asin are exact in float32
STRAGGLING = 0.35  # the spread of an energy loss, as a share of its mean
LARGEST_LOSS = 0.5  # the share of its momentum that a track may lose in one piece of material

Errors = tuple[float, float, float]  # the variance of D, its covariance with Z, and the variance of Z
Triple = tuple[float, float, float]


class Filter(NamedTuple):
    """The Kalman filter's local arrays."""

    state: rk.Array[float32]
    covariance: rk.Array[float32]


class Jacobian(NamedTuple):
    """How a step's new D, Z and phi change with the old D, phi and q/pT. Z also keeps its old value, and adds arc × cot."""

    d: Triple
    z: Triple
    phi: Triple
    arc: float


def inverse_sin2_theta(state: rk.Array[float32]) -> float:
    """1/sin²(theta). It is (p/pT)², and the square of the path in space per arc in x and y."""
    return rk.fma(state[COT], state[COT], 1.0)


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
    in_plane = c[hit, XX], c[hit, XY], c[hit, YY]
    sin2 = sin * sin
    cos2 = cos * cos
    sin_cos = sin * cos
    var_across = dot((sin2, -2.0 * sin_cos, cos2), in_plane)
    var_along = dot((cos2, 2.0 * sin_cos, sin2), in_plane)
    cov_across_along = dot((-sin_cos, cos2 - sin2, sin_cos), in_plane)
    cov_dz = dot((cos, -sin, -cot), (c[hit, YZ], c[hit, XZ], cov_across_along))
    cov_along_z = rk.fma(cos, c[hit, XZ], sin * c[hit, YZ])
    var_z = rk.fma(cot, rk.fma(cot, var_along, -2.0 * cov_along_z), c[hit, ZZ])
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


def mirror(covariance: rk.Array[float32]) -> None:
    """Copy the lower triangle into the upper."""
    for row in range(5):
        for column in range(row):
            covariance[column, row] = covariance[row, column]


def dot(one: Triple, other: Triple) -> float:
    return rk.fma(one[0], other[0], rk.fma(one[1], other[1], one[2] * other[2]))


def add_two_products(total: float, a1: float, b1: float, a2: float, b2: float) -> float:
    """total + a1 b1 + a2 b2."""
    return rk.fma(a1, b1, rk.fma(a2, b2, total))


def multiply(jacobian: Jacobian, covariance: rk.Array[float32]) -> None:
    """The matrix C becomes J C. The rows of cot(theta) and q/pT in J are those of the unit matrix."""
    for k in range(5):
        old = covariance[D, k], covariance[PHI, k], covariance[Q_OVER_PT, k]
        covariance[D, k] = dot(jacobian.d, old)
        covariance[Z, k] += rk.fma(jacobian.arc, covariance[COT, k], dot(jacobian.z, old))
        covariance[PHI, k] = dot(jacobian.phi, old)


def arc_of_turn(forward: float, sin_turn: float, cos_turn: float, curvature: float) -> float:
    """The arc along which a track turns by this angle. `forward` is sin(turn) / curvature."""
    if abs(sin_turn) > SMALL_TURN or cos_turn < 0.0:
        return rk.atan2(sin_turn, cos_turn) / curvature
    sin2 = rk.square(sin_turn)
    return rk.fma(forward * sin2, cubic(sin2, 1 / 6, 3 / 40, 5 / 112, 35 / 1152), forward)


def move_pivot(dx: float, dy: float, dz: float, field: float, state: rk.Array[float32], covariance: rk.Array[float32]) -> float:
    """Describe the same helix from a pivot that lies (dx, dy, dz) away, and return the arc to there.

    Only a large turn is divided by the curvature, so the formulas hold for a straight track too.
    """
    sin, cos = quick_sin_cos(state[PHI])
    curvature_per_q = curvature_of(1.0, field)
    curvature = curvature_per_q * state[Q_OVER_PT]
    cot = state[COT]

    # Where the new pivot lies, seen from the track, and the angle by which the track turns until it passes there.
    old_d = state[D]
    ahead = rk.fma(dx, cos, dy * sin)
    left = add_two_products(-old_d, dy, cos, -dx, sin)
    # The way from the new pivot to the circle's centre, in radii.
    centre_behind = curvature * ahead
    centre_left = rk.fma(-curvature, left, 1.0)
    to_centre = rk.sqrt(rk.fma(centre_behind, centre_behind, centre_left * centre_left))
    per_both = 1.0 / rk.fma(to_centre, to_centre, to_centre)  # one division serves for to_centre and for 1 + to_centre
    per_centre = rk.fma(to_centre, per_both, per_both)
    forward = ahead * per_centre
    sin_turn = curvature * forward
    cos_turn = centre_left * per_centre
    arc = arc_of_turn(forward, sin_turn, cos_turn, curvature)
    turn = curvature * arc

    new_d = rk.fma(curvature, rk.fma(ahead, ahead, left * left), -2.0 * left) * (to_centre * per_both)
    state[D] = new_d
    state[Z] += rk.fma(cot, arc, -dz)
    state[PHI] = rk.wrap_angle(state[PHI] + turn)

    # The derivatives. The series are those of (1 - cos(turn)) / curvature² and of (turn - sin(turn)) / curvature².
    turn2 = rk.square(turn)
    sagitta = rk.square(arc) * cubic(turn2, 1 / 2, -1 / 24, 1 / 720, -1 / 40320)
    lag = turn * rk.square(arc) * rk.fma(turn2, -1 / 120, 1 / 6)
    old_to_centre = 1.0 + curvature * old_d
    arc_per_d = -sin_turn * per_centre
    arc_per_phi = (old_d * cos_turn - new_d - curvature * sagitta) * per_centre
    arc_per_q = -(lag + new_d * forward * per_centre) * curvature_per_q
    d_row = cos_turn, old_to_centre * forward, sagitta * curvature_per_q
    z_row = cot * arc_per_d, cot * arc_per_phi, cot * arc_per_q
    phi_row = curvature * arc_per_d, old_to_centre * cos_turn * per_centre, forward * per_centre * curvature_per_q
    jacobian = Jacobian(d_row, z_row, phi_row, arc)

    # The covariance C becomes J C Jᵀ, which is J (J C)ᵀ.
    multiply(jacobian, covariance)
    transpose(covariance)
    multiply(jacobian, covariance)
    mirror(covariance)
    return arc


def update_with_hit(hits: Hits, hit: int, state: rk.Array[float32], covariance: rk.Array[float32]) -> float:
    """The Kalman update with a hit that lies on the pivot. It returns the hit's chi-square."""
    sin, cos = quick_sin_cos(state[PHI])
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
        gain_d = rk.fma(before[D, row], weight_dd, before[Z, row] * weight_dz)
        gain_z = rk.fma(before[D, row], weight_dz, before[Z, row] * weight_zz)
        state[row] += rk.fma(gain_d, residual_d, gain_z * residual_z)
        for column in range(row + 1):
            if column == D:  # the measured columns have a form without a difference of large numbers
                value = rk.fma(gain_d, var_d, gain_z * cov_dz)
            elif column == Z:
                value = rk.fma(gain_d, cov_dz, gain_z * var_z)
            else:
                value = add_two_products(covariance[row, column], -gain_d, before[D, column], -gain_z, before[Z, column])
            covariance[row, column] = value
    mirror(covariance)

    if covariance[Q_OVER_PT, Q_OVER_PT] < rk.square(TRUSTED_ERROR * state[TRUSTED_Q_OVER_PT]):
        state[TRUSTED_Q_OVER_PT] = state[Q_OVER_PT]
    return weight_dd * rk.square(residual_d) + 2.0 * weight_dz * residual_d * residual_z + weight_zz * rk.square(residual_z)


def slow_heavy_particle(thickness: float, mass: float, state: rk.Array[float32], covariance: rk.Array[float32]) -> None:
    """Take off the energy that is lost in `thickness` radiation lengths, or give it back if that is negative.

    A slow kaon or proton loses so much that its loss grows on the way. With dE/dx ∝ 1/β², it is T²/E that falls evenly.
    """
    p2 = 1.0 / inverse_p_squared(state)
    energy = rk.sqrt(p2 + rk.square(mass))
    before = rk.square(p2 / (energy + mass)) / energy
    after = max(before - LOSS_PER_RADIATION_LENGTH * thickness, before * rk.square(rk.square(1.0 - LARGEST_LOSS)))
    kinetic = 0.5 * after + rk.sqrt(after * (0.25 * after + mass))
    ratio = rk.sqrt(p2 / (kinetic * (kinetic + 2.0 * mass)))  # of the old momentum to the new
    state[Q_OVER_PT] *= ratio
    state[TRUSTED_Q_OVER_PT] *= ratio

    # An error of the momentum grows as a particle slows, and the loss itself fluctuates.
    beta_ratio = ratio * (kinetic + mass) / energy
    stretch = rk.square(ratio * beta_ratio) * beta_ratio
    for k in range(5):
        covariance[Q_OVER_PT, k] *= stretch
    covariance[Q_OVER_PT, Q_OVER_PT] *= stretch
    covariance[Q_OVER_PT, Q_OVER_PT] += rk.square(STRAGGLING * state[Q_OVER_PT] * (1.0 - 1.0 / ratio))
    mirror(covariance)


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

    # There are two independent deflections. One is sideways. The other is up or down, and changes pT, since p stays.
    var_phi = var_angle * inverse_sin2
    var_cot = var_phi * inverse_sin2
    q_per_tilt = state[Q_OVER_PT] * state[COT]
    covariance[PHI, PHI] += var_phi
    covariance[COT, COT] += var_cot
    covariance[Q_OVER_PT, COT] += var_phi * q_per_tilt
    covariance[Q_OVER_PT, Q_OVER_PT] += var_angle * rk.square(q_per_tilt)
    if distance != 0.0:  # each also moves the track at the pivot
        covariance[D, D] += var_phi * rk.square(distance)
        covariance[PHI, D] -= var_phi * distance
        covariance[Z, Z] += var_cot * rk.square(distance)
        covariance[COT, Z] -= var_cot * distance
        covariance[Q_OVER_PT, Z] -= var_phi * q_per_tilt * distance
    mirror(covariance)

    if mass > PION_MASS:
        slow_heavy_particle(float(direction) * thickness, mass, state, covariance)
        return
    inverse_beta2 = inverse_beta_squared(inverse_p2, mass)
    lost_share = LOSS_PER_RADIATION_LENGTH * thickness * inverse_beta2 * rk.sqrt(inverse_beta2 * inverse_p2)  # of p
    state[Q_OVER_PT] /= 1.0 - float(direction) * min(lost_share, LARGEST_LOSS)
