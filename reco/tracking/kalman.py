"""A Kalman filter for a helix, with multiple scattering and energy loss.

The state describes the helix where it passes closest, in x and y, to a pivot. The filter moves the pivot from hit to
hit, from the outside in, and last to the origin, where the state is the track's usual five parameters. With the pivot
on a hit, that hit measures just the first two: both are zero, within its errors. No surfaces or frames are needed.
"""

from typing import Any

from numpy import float32

from reco.engine.primitives import local, sqrt
from reco.engine.table import Column, Table, column
from reco.parallel.maths import atan2, clamp, hypot, is_finite, sin_cos, square, wrap_angle
from reco.tracking.hits import XX, XY, XZ, YY, YZ, ZZ, Hits
from reco.tracking.physics import (
    LOSS_PER_RADIATION_LENGTH,
    MOST_GRAZING,
    arc_length,
    circle_curvature,
    curvature,
    inverse_beta_squared,
    scattering_strength,
    scattering_variance,
)

# The state. D is the distance to the left of the pivot, looking along the track, and Z the height above it.
D, Z, PHI, COT, Q_OVER_PT = range(5)
FAILED = -1.0  # in place of a chi-square
PRIOR_WIDTH = 20.0  # the first guess counts as this many times less precise than the hits will make it
SHORTEST_CHORD = 1e-3  # mm
Local = Any


class BeamPipe(Table):
    """One row: the material that a track crosses before its first hit."""

    radius = column(float32, "The pipe's radius.", "mm")
    material = column(float32, "Its thickness.", "radiation lengths")


def inverse_p_squared(state: Local) -> float:
    return square(state[Q_OVER_PT]) / (1.0 + square(state[COT]))


def hit_covariance(hits: Hits, hit: int, state: Local) -> tuple[float, float, float]:
    """A hit's errors as seen along the track: the variance of D, its covariance with Z, and the variance of Z."""
    sin, cos = sin_cos(state[PHI])
    c, cot = hits.covariance, state[COT]
    across = sin * sin * c[hit, XX] - 2.0 * sin * cos * c[hit, XY] + cos * cos * c[hit, YY]
    along = cos * cos * c[hit, XX] + 2.0 * sin * cos * c[hit, XY] + sin * sin * c[hit, YY]
    across_along = sin * cos * (c[hit, YY] - c[hit, XX]) + (cos * cos - sin * sin) * c[hit, XY]
    across_z, along_z = cos * c[hit, YZ] - sin * c[hit, XZ], cos * c[hit, XZ] + sin * c[hit, YZ]
    return across, across_z - cot * across_along, c[hit, ZZ] - 2.0 * cot * along_z + cot * cot * along


def first_guess(hits: Hits, inner: int, middle: int, outer: int, state: Local, covariance: Local) -> bool:
    """The helix through three hits, with the pivot on the outer one. False if they do not define one."""
    x1, y1 = hits.x[middle] - hits.x[inner], hits.y[middle] - hits.y[inner]
    x2, y2 = hits.x[outer] - hits.x[middle], hits.y[outer] - hits.y[middle]
    chord, shorter = hypot(x1 + x2, y1 + y2), min(hypot(x1, y1), hypot(x2, y2))
    if min(chord, shorter) < SHORTEST_CHORD:
        return False
    bend = circle_curvature(x1, y1, x2, y2)
    sin_half_turn = clamp(0.5 * bend * chord, -1.0, 1.0)
    half_turn = atan2(sin_half_turn, sqrt(1.0 - square(sin_half_turn)))
    arc = arc_length(chord, bend) if abs(half_turn) < 0.1 else 2.0 * half_turn / bend
    per_curvature = 1.0 / curvature(1.0, hits.field[middle])
    state[D], state[Z] = 0.0, 0.0
    state[PHI] = wrap_angle(atan2(y1 + y2, x1 + x2) + half_turn)
    state[COT] = (hits.z[outer] - hits.z[inner]) / arc
    state[Q_OVER_PT] = bend * per_curvature

    # A prior far wider than this would drown the hits' errors in float32 rounding.
    across, mixed, height = hit_covariance(hits, outer, state)
    slope = 1.0 + square(state[COT])
    kink = scattering_variance(scattering_strength(hits.material[middle] * sqrt(slope)), inverse_p_squared(state)) * slope
    for row in range(5):
        for other in range(5):
            covariance[row, other] = 0.0
    covariance[D, D], covariance[D, Z], covariance[Z, D], covariance[Z, Z] = across, mixed, mixed, height
    covariance[PHI, PHI] = square(PRIOR_WIDTH) * (kink + 4.0 * across / square(shorter))
    covariance[COT, COT] = square(PRIOR_WIDTH) * (kink * slope + 4.0 * height / square(shorter))
    covariance[Q_OVER_PT, Q_OVER_PT] = covariance[PHI, PHI] * square(2.0 * per_curvature / chord)
    return True


def move_pivot(dx: float, dy: float, dz: float, field: float, state: Local, covariance: Local) -> None:
    """Describe the same helix from another pivot. The formulas hold for a straight track too."""
    sin, cos = sin_cos(state[PHI])
    bend, cot = curvature(state[Q_OVER_PT], field), state[COT]
    ahead, left = dx * cos + dy * sin, dy * cos - dx * sin - state[D]
    to_centre = hypot(bend * ahead, 1.0 - bend * left)  # in radii
    sin_turn, cos_turn = bend * ahead / to_centre, (1.0 - bend * left) / to_centre
    turn = atan2(sin_turn, cos_turn)
    straight = ahead / to_centre  # sin(turn) / bend
    arc = straight * turn / sin_turn if abs(sin_turn) > 1e-4 else straight
    old_d, new_d = state[D], (bend * (square(ahead) + square(left)) - 2.0 * left) / (1.0 + to_centre)
    state[D], state[Z], state[PHI] = new_d, state[Z] + (cot * arc - dz), wrap_angle(state[PHI] + turn)

    sagitta = square(straight) / (1.0 + cos_turn)  # (1 - cos(turn)) / bend²
    lag = turn * square(arc) * (1 / 6 - square(turn) * (1 / 120))  # (turn - sin(turn)) / bend²
    per_q, per_centre, lever = curvature(1.0, field), 1.0 / to_centre, 1.0 + bend * old_d
    arc_per_phi, arc_per_bend = (old_d * cos_turn - new_d - bend * sagitta) * per_centre, -lag - new_d * straight * per_centre
    for _ in range(2):  # the Jacobian from the left, and after transposing from the right
        for k in range(5):
            d, phi, k_bend = covariance[D, k], covariance[PHI, k], per_q * covariance[Q_OVER_PT, k]
            k_arc = arc_per_phi * phi + arc_per_bend * k_bend - sin_turn * per_centre * d
            covariance[D, k] = cos_turn * d + lever * straight * phi + sagitta * k_bend
            covariance[Z, k] += arc * covariance[COT, k] + cot * k_arc
            covariance[PHI, k] = (lever * cos_turn * phi - bend * sin_turn * d + straight * k_bend) * per_centre
        for row in range(5):
            for other in range(row):
                covariance[other, row], covariance[row, other] = covariance[row, other], covariance[other, row]


def add_hit(hits: Hits, hit: int, state: Local, covariance: Local) -> float:
    """The Kalman update, for a hit on the pivot. It gives the hit's chi-square."""
    v_dd, v_dz, v_zz = hit_covariance(hits, hit, state)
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
    return w_dd * square(residual_d) + 2.0 * w_dz * residual_d * residual_z + w_zz * square(residual_z)


def cross_material(thickness: float, distance: float, state: Local, covariance: Local) -> None:
    """Scatter in material that lies `distance` ahead of the pivot, and give back the energy that was lost in it."""
    slope, inverse_p2 = 1.0 + square(state[COT]), inverse_p_squared(state)
    variance = scattering_variance(scattering_strength(thickness), inverse_p2)
    effect = local(5, float32)
    for direction in range(2):  # sideways, and then up or down
        phi, cot = (sqrt(slope), 0.0) if direction == 0 else (0.0, slope)
        effect[D], effect[Z], effect[PHI], effect[COT] = -distance * phi, -distance * cot, phi, cot
        effect[Q_OVER_PT] = state[Q_OVER_PT] * state[COT] * cot / slope  # pT changes, since p does not
        for row in range(5):
            for other in range(5):
                covariance[row, other] += variance * (effect[row] * effect[other])
    slowness = inverse_beta_squared(inverse_p2)
    gained = LOSS_PER_RADIATION_LENGTH * thickness * slowness * sqrt(slowness * inverse_p2)  # as a share of p
    state[Q_OVER_PT] /= 1.0 + min(gained, 0.5)


def path_through(hits: Hits, hit: int, state: Local) -> float:
    """In radiation lengths, which grow as the track meets the sensor at a slant."""
    sin, cos = sin_cos(state[PHI])
    incidence = hits.normal[hit, 0] * cos + hits.normal[hit, 1] * sin + hits.normal[hit, 2] * state[COT]
    return hits.material[hit] / max(abs(incidence) / sqrt(1.0 + square(state[COT])), MOST_GRAZING)


def middle_hit(hits: Hits, listed: Column, first: int, last: int) -> int:
    """The hit that is farthest from the nearer end of the track."""
    inner, outer = listed[first], listed[last]
    best, farthest = inner, 0.0
    for k in range(first + 1, last):
        x, y = hits.x[listed[k]], hits.y[listed[k]]
        distance = min(
            square(x - hits.x[inner]) + square(y - hits.y[inner]), square(x - hits.x[outer]) + square(y - hits.y[outer])
        )
        if distance > farthest:
            best, farthest = listed[k], distance
    return best


def fit_helix(hits: Hits, listed: Column, first: int, count: int, pipe: BeamPipe, state: Local, covariance: Local) -> float:
    """Fit `count` hits, listed from the inside out. It gives the chi-square, or FAILED."""
    last = first + count - 1
    if count < 3 or not first_guess(hits, listed[first], middle_hit(hits, listed, first, last), listed[last], state, covariance):
        return FAILED
    chi2, pivot = 0.0, listed[last]
    for k in range(last - 1, first - 1, -1):
        hit = listed[k]
        dx, dy, dz = hits.x[hit] - hits.x[pivot], hits.y[hit] - hits.y[pivot], hits.z[hit] - hits.z[pivot]
        move_pivot(dx, dy, dz, 0.5 * (hits.field[hit] + hits.field[pivot]), state, covariance)
        chi2 += add_hit(hits, hit, state, covariance)
        cross_material(path_through(hits, hit, state), 0.0, state, covariance)
        pivot = hit
    move_pivot(-hits.x[pivot], -hits.y[pivot], -hits.z[pivot], hits.field[pivot], state, covariance)
    cross_material(pipe.material[0] * sqrt(1.0 + square(state[COT])), pipe.radius[0], state, covariance)
    sound = is_finite(chi2) and chi2 >= 0.0
    for row in range(5):
        sound = sound and is_finite(square(state[row])) and covariance[row, row] > 0.0
        for other in range(5):
            sound = sound and is_finite(covariance[row, other])
    return chi2 if sound else FAILED
