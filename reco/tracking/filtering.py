"""Run the Kalman filter over a list of hits, in either direction. Hits are always listed from the inside out."""

from numpy import float32

from reco import kernels as rk
from reco.engine.primitives import sqrt
from reco.engine.table import Column
from reco.parallel.maths import atan2, clamp, hypot, is_finite, sin_cos, square, wrap_angle
from reco.tracking.hits import Hits
from reco.tracking.kalman import (
    COT,
    INWARDS,
    OUTWARDS,
    PHI,
    Q_OVER_PT,
    TRUSTED_Q_OVER_PT,
    D,
    Z,
    cross_material,
    hit_covariance,
    inverse_p_squared,
    update_with_hit,
)
from reco.tracking.physics import PION_MASS, arc_length, circle_curvature, curvature_of, scattering_strength, scattering_variance
from reco.tracking.propagation import SHORTEST_CHORD, Medium, Point, field_at, path_through, point_of, propagate

FAILED = -1.0  # in place of a chi-square
TYPICAL_Q_OVER_PT = 3.0  # 1/GeV
PRIOR_WIDTH = 20.0  # the first guess counts as this many times less precise than the hits will make it
# Two overlap hits could swing so loose a direction to where the filter's derivatives no longer hold. That narrows its prior.
LARGEST_SWING, LEAST_PRIOR_WIDTH = 0.05, 4.0  # rad; as PRIOR_WIDTH


class Tracker(rk.Group):
    """All that the filter reads: the hits, and what lies between them."""

    hits: Hits
    medium: Medium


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


def half_turn_along(chord: float, curvature: float) -> float:
    sin = clamp(0.5 * curvature * chord, -1.0, 1.0)
    return atan2(sin, sqrt(1.0 - square(sin)))


def first_guess(
    hits: Hits, listed: Column, first: int, last: int, direction: int, state: rk.Array[float32], covariance: rk.Array[float32]
) -> bool:
    """The helix through three hits, with the pivot on the hit where the filter starts. False if they define none."""
    inner, middle, outer = listed[first], middle_hit(hits, listed, first, last), listed[last]
    x1, y1 = hits.x[middle] - hits.x[inner], hits.y[middle] - hits.y[inner]
    x2, y2 = hits.x[outer] - hits.x[middle], hits.y[outer] - hits.y[middle]
    chord, shorter = hypot(x1 + x2, y1 + y2), min(hypot(x1, y1), hypot(x2, y2))
    if min(chord, shorter) < SHORTEST_CHORD:
        return False
    curvature = circle_curvature(x1, y1, x2, y2)
    dx, dy, dz = (x1, y1, hits.z[middle] - hits.z[inner]) if direction == OUTWARDS else (x2, y2, hits.z[outer] - hits.z[middle])
    half_turn = half_turn_along(hypot(dx, dy), curvature)
    per_curvature = 1.0 / curvature_of(1.0, hits.field[inner if direction == OUTWARDS else middle])
    state[D], state[Z] = 0.0, 0.0
    state[PHI] = wrap_angle(atan2(dy, dx) - float(direction) * half_turn)
    state[COT] = dz / (arc_length(hypot(dx, dy), curvature) if abs(half_turn) < 0.1 else 2.0 * half_turn / curvature)
    state[Q_OVER_PT] = curvature * per_curvature

    # A prior far wider than this would drown the hits' errors in float32 rounding.
    sin, cos = sin_cos(state[PHI])
    across, mixed, height = hit_covariance(hits, inner if direction == OUTWARDS else outer, sin, cos, state[COT])
    far_across, _, far_height = hit_covariance(hits, middle, sin, cos, state[COT])
    slope, blur = 1.0 + square(state[COT]), 2.0 * (across + far_across) / square(shorter)
    q_per_kink = 2.0 * per_curvature / chord
    strength = scattering_strength((hits.material[middle] + hits.support[middle]) * sqrt(slope))
    doubt = min(strength * square(q_per_kink), 1.0) * square(TYPICAL_Q_OVER_PT) + blur * square(q_per_kink)
    state[TRUSTED_Q_OVER_PT] = sqrt(square(state[Q_OVER_PT]) + doubt)  # a track may look straight by chance
    kink = scattering_variance(strength, inverse_p_squared(state)) * slope
    uneven = square(half_turn * (hits.field[outer] - hits.field[inner]) / hits.field[inner])  # no helix fits in such a field
    for row in range(5):
        for other in range(5):
            covariance[row, other] = 0.0
    covariance[D, D], covariance[D, Z], covariance[Z, D], covariance[Z, Z] = across, mixed, mixed, height
    swing = clamp(square(LARGEST_SWING), square(LEAST_PRIOR_WIDTH) * (kink + blur), square(PRIOR_WIDTH) * (kink + blur))
    covariance[PHI, PHI] = swing + 4.0 * uneven
    covariance[COT, COT] = square(PRIOR_WIDTH) * (kink * slope + 2.0 * (height + far_height) / square(shorter)) + uneven * slope
    covariance[Q_OVER_PT, Q_OVER_PT] = covariance[PHI, PHI] * square(q_per_kink)
    return True


def material_after(hits: Hits, listed: Column, k: int, last: int) -> float:
    """A hit's sensor, and the layer's support if the track leaves the layer here."""
    hit = listed[k]
    return hits.material[hit] + (hits.support[hit] if k == last or hits.layer[listed[k + 1]] != hits.layer[hit] else 0.0)


def predict(
    tracker: Tracker,
    listed: Column,
    k: int,
    last: int,
    direction: int,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
    mass: float = PION_MASS,
) -> None:
    """From the hit before to hit k. The inner one of the two scatters the track."""
    hits = tracker.hits
    scatterer = min(k, k - direction)
    for part in range(2):
        if (part == 0) == (direction == OUTWARDS):
            path = path_through(hits, listed[scatterer], material_after(hits, listed, scatterer, last), state[PHI], state[COT])
            cross_material(path, 0.0, direction, state, covariance, mass)
        else:
            propagate(
                point_of(hits, listed[k - direction]),
                point_of(hits, listed[k]),
                direction,
                tracker.medium,
                state,
                covariance,
                mass,
            )


def filter_hits(
    tracker: Tracker,
    listed: Column,
    first: int,
    last: int,
    direction: int,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
) -> float:
    """It leaves the pivot on the hit that it takes last, and gives the chi-square, or FAILED."""
    hits = tracker.hits
    if last - first < 2 or not first_guess(hits, listed, first, last, direction, state, covariance):
        return FAILED
    chi2 = 0.0
    for step in range(1, last - first + 1):
        k = first + step if direction == OUTWARDS else last - step
        predict(tracker, listed, k, last, direction, state, covariance)
        chi2 += update_with_hit(hits, listed[k], state, covariance)
    return chi2 if is_valid(chi2, state, covariance) else FAILED


def is_valid(chi2: float, state: rk.Array[float32], covariance: rk.Array[float32]) -> bool:
    sound = is_finite(chi2) and chi2 >= 0.0
    for row in range(5):
        sound = sound and is_finite(square(state[row])) and covariance[row, row] > 0.0
        for other in range(5):
            sound = sound and is_finite(covariance[row, other])
    return sound


def propagate_to_axis(
    tracker: Tracker, hit: int, state: rk.Array[float32], covariance: rk.Array[float32], mass: float = PION_MASS
) -> None:
    """From a track's first hit to its closest approach, with z counted from the origin."""
    hits = tracker.hits
    start = point_of(hits, hit)
    z = start.z - state[COT] * hypot(start.x, start.y)
    propagate(start, Point(0.0, 0.0, z, field_at(z, tracker.medium.field)), INWARDS, tracker.medium, state, covariance, mass)
    state[Z] += z


def fit_helix(
    tracker: Tracker, listed: Column, first: int, count: int, state: rk.Array[float32], covariance: rk.Array[float32]
) -> float:
    """Filter from the outside in, so that all is known on arrival at the beam. It gives the chi-square, or FAILED."""
    chi2 = filter_hits(tracker, listed, first, first + count - 1, INWARDS, state, covariance)
    if chi2 == FAILED:
        return FAILED
    propagate_to_axis(tracker, listed[first], state, covariance)
    return chi2 if is_valid(chi2, state, covariance) else FAILED
