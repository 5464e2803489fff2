"""Run the Kalman filter over a list of hits, in either direction.

A track's hits are the rows `first` to `last` of a column, `listed`. They are always listed from the inside out.
"""

from numpy import float32

from reco import kernels as rk
from reco.tracking.hits import Hits
from reco.tracking.kalman import COT, INWARDS, OUTWARDS, PHI, Z, cross_material, update_with_hit
from reco.tracking.physics import PION_MASS
from reco.tracking.propagation import Medium, Point, field_at, path_through, point_of, propagate
from reco.tracking.seed_state import seed_filter

FAILED = -1.0  # in place of a chi-square


class LoneHitCuts(rk.Settings):
    lone_hit_ratio = rk.setting(
        3.0, "A first hit is left out if the next lies at this many times its radius. Often it is another's.", limits=(1, 1e9)
    )


class Tracker(rk.Group):
    """All that the filter reads: the hits, and what lies between them."""

    hits: Hits
    medium: Medium


def first_trusted(hits: Hits, listed: rk.Column, first: int, last: int, cuts: LoneHitCuts) -> int:
    """The track finder looks for hits all the way to the beam. After a long gap its window is wide, and may hold any."""
    inner, following = listed[first], listed[first + 1]
    is_lone = rk.hypot(hits.x[following], hits.y[following]) > cuts.lone_hit_ratio * rk.hypot(hits.x[inner], hits.y[inner])
    return first + 1 if is_lone and last - first > 2 else first


def material_after(hits: Hits, listed: rk.Column, k: int, last: int) -> float:
    """The material of hit k's sensor, and of the layer's support if the track leaves the layer here."""
    hit = listed[k]
    leaves_layer = k == last or hits.layer[listed[k + 1]] != hits.layer[hit]
    return hits.material[hit] + (hits.support[hit] if leaves_layer else 0.0)


def path_after(hits: Hits, listed: rk.Column, k: int, last: int, state: rk.Array[float32]) -> float:
    """The track's path through that material, in radiation lengths."""
    return path_through(hits, listed[k], material_after(hits, listed, k, last), state[PHI], state[COT])


def predict(
    tracker: Tracker,
    listed: rk.Column,
    k: int,
    last: int,
    direction: int,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
    mass: float = PION_MASS,
) -> None:
    """Take the state from the previous hit to hit k.

    The material lies at the inner hit of the two. So a track that goes OUTWARDS scatters and is then propagated, and one
    that goes INWARDS is propagated and then scatters.
    """
    hits = tracker.hits
    previous = k - direction
    if direction == OUTWARDS:
        cross_material(path_after(hits, listed, previous, last, state), 0.0, OUTWARDS, state, covariance, mass)
    propagate(point_of(hits, listed[previous]), point_of(hits, listed[k]), direction, tracker.medium, state, covariance, mass)
    if direction == INWARDS:
        cross_material(path_after(hits, listed, k, last, state), 0.0, INWARDS, state, covariance, mass)


def filter_hits(
    tracker: Tracker,
    listed: rk.Column,
    first: int,
    last: int,
    direction: int,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
    mass: float = PION_MASS,
) -> float:
    """Seed, and then predict and update at each hit. It returns the chi-square, or FAILED. The pivot ends on the final hit."""
    if last - first < 2:  # a helix needs three hits
        return FAILED
    if not seed_filter(tracker.hits, listed, first, last, direction, state, covariance):
        return FAILED
    chi2 = 0.0
    for step in range(1, last - first + 1):
        k = first + step if direction == OUTWARDS else last - step
        predict(tracker, listed, k, last, direction, state, covariance, mass)
        chi2 += update_with_hit(tracker.hits, listed[k], state, covariance)
        if not rk.is_finite(chi2):  # at once, since a GPU divides such numbers slowly
            return FAILED
    return chi2 if is_valid(chi2, state, covariance) else FAILED


def is_valid(chi2: float, state: rk.Array[float32], covariance: rk.Array[float32]) -> bool:
    """Whether all numbers are finite, the chi-square is not negative, and the variances are positive."""
    valid = rk.is_finite(chi2) and chi2 >= 0.0
    for row in range(5):
        valid = valid and rk.is_finite(rk.square(state[row])) and covariance[row, row] > 0.0
        for column in range(5):
            valid = valid and rk.is_finite(covariance[row, column])
    return valid


def propagate_to_axis(
    tracker: Tracker, hit: int, state: rk.Array[float32], covariance: rk.Array[float32], mass: float = PION_MASS
) -> None:
    """From a track's innermost hit to its closest approach to the z axis. Afterwards Z is counted from the origin."""
    start = point_of(tracker.hits, hit)
    z = start.z - state[COT] * rk.hypot(start.x, start.y)  # where a straight track would meet the axis
    end = Point(0.0, 0.0, z, field_at(z, tracker.medium.field))
    propagate(start, end, INWARDS, tracker.medium, state, covariance, mass)
    state[Z] += z


def fit_helix(
    tracker: Tracker,
    listed: rk.Column,
    first: int,
    count: int,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
    mass: float = PION_MASS,
) -> float:
    """Filter from the outside in, so that all is known on arrival at the z axis. It returns the chi-square, or FAILED."""
    chi2 = filter_hits(tracker, listed, first, first + count - 1, INWARDS, state, covariance, mass)
    if chi2 == FAILED:
        return FAILED
    propagate_to_axis(tracker, listed[first], state, covariance, mass)
    return chi2 if is_valid(chi2, state, covariance) else FAILED
