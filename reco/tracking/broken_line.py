"""The broken-line fit (after Blobel): all hits at once, by least squares, in place of one after another.

The unknowns are the track's offset from a reference helix at each hit, and a correction to q/pT. Each hit asks for its
offset to be the measured one, and each layer for the kink between its neighbours to be small. Sideways and along z are
fitted apart. An equation holds at most three neighbouring offsets, so the system is solved as the equations come, by
Givens rotations. Unlike the normal equations, that is stable in float32. Energy loss between the hits is left out.
"""

from typing import NamedTuple

from numpy import float32

from reco import kernels as rk
from reco.engine.kernel import kernel
from reco.engine.primitives import local, sqrt
from reco.engine.steps import Processor
from reco.engine.table import Column, Out
from reco.parallel.maths import hypot, sin_cos, square
from reco.tracking.association import TrackHits, TrackLists
from reco.tracking.filtering import FAILED, Tracker, first_guess, is_valid, material_after, propagate_to_axis
from reco.tracking.fit import Tracks, write_track
from reco.tracking.hits import Hits
from reco.tracking.kalman import (
    COT,
    INWARDS,
    OUTWARDS,
    PHI,
    Q_OVER_PT,
    STATE_SIZE,
    D,
    Z,
    cross_material,
    hit_covariance,
    inverse_p_squared,
    move_pivot,
)
from reco.tracking.physics import curvature_of, scattering_strength, scattering_variance
from reco.tracking.propagation import FieldMap, Medium, Tubes, bending_between, path_through, point_of

SIDEWAYS, ALONG_Z = 0, 1
# An equation's terms: the offsets at three hits from the outside in, the correction to q/pT, and the right-hand side.
OUTER, MIDDLE, INNER, CORRECTION, RIGHT = range(5)
SHORTEST_STEP = 0.02  # mm
LEAST_KINK = 1e-5  # rad, so that a stiff track's equations keep a finite weight


class Node(NamedTuple):
    """A hit, as the reference helix sees it."""

    arc: float
    phi: float
    left: float
    up: float
    left_error: float
    up_error: float


def node_at(hit: int, origin: int, reference: rk.Array[float32], bz: float, hits: Hits) -> Node:
    state, unused = local(STATE_SIZE, float32), local((5, 5), float32)
    for k in range(25):
        state[k % 5], unused[k // 5, k % 5] = reference[k % 5], 0.0
    dx, dy, dz = hits.x[hit] - hits.x[origin], hits.y[hit] - hits.y[origin], hits.z[hit] - hits.z[origin]
    arc = move_pivot(dx, dy, dz, bz, state, unused)
    sin, cos = sin_cos(state[PHI])
    v_dd, _, v_zz = hit_covariance(hits, hit, sin, cos, state[COT])
    return Node(arc, state[PHI], -state[D], -state[Z], sqrt(v_dd), sqrt(v_zz))


def add_equation(system: rk.Array[float32], plane: int, terms: tuple[float, float, float, float, float], error: float) -> float:
    """Rotate an equation into the triangular system. What is left of it is its share of the chi-square."""
    equation = local(5, float32)
    for k in range(5):
        equation[k] = terms[k] / error
    for row in range(RIGHT):
        length = hypot(system[plane, row, row], equation[row])
        if length > 0.0:
            cos, sin = system[plane, row, row] / length, equation[row] / length
            for k in range(row, 5):
                known = system[plane, row, k]
                system[plane, row, k], equation[k] = cos * known + sin * equation[k], cos * equation[k] - sin * known
    return square(equation[RIGHT])


def move_inwards(system: rk.Array[float32]) -> None:
    """No further equation holds the outer offset. Its row would only give its value, which nobody needs."""
    for plane in range(2):
        for row in range(CORRECTION):
            for k in range(5):
                source = k + 1 if k < INNER else k
                system[plane, row, k] = 0.0 if row == INNER or k == INNER else system[plane, row + 1, source]


def step_between(inner: Node, outer: Node) -> float:
    return outer.arc - inner.arc if abs(outer.arc - inner.arc) > SHORTEST_STEP else SHORTEST_STEP


def kink_error(k: int, last: int, phi: float, reference: rk.Array[float32], listed: Column, hits: Hits, tubes: Tubes) -> float:
    """Of the scattering after hit k. A tube on the way to the next hit counts as if it lay here."""
    hit, following = listed[k], listed[k + 1]
    path = path_through(hits, hit, material_after(hits, listed, k, last), phi, reference[COT])
    for tube in range(len(tubes)):
        if hypot(hits.x[hit], hits.y[hit]) < tubes.radius[tube] <= hypot(hits.x[following], hits.y[following]):
            path += tubes.material[tube] * sqrt(1.0 + square(reference[COT]))
    return max(sqrt(scattering_variance(scattering_strength(path), inverse_p_squared(reference))), LEAST_KINK)


def solve(
    system: rk.Array[float32],
    plane: int,
    step: float,
    per_q: float,
    curvature: float,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
) -> None:
    """For the direction, the offset and q/pT at the first hit. The second hit's offset is written in terms of those."""
    sag, rows = 0.5 * step * step, (PHI, D, Q_OVER_PT) if plane == SIDEWAYS else (COT, Z, Q_OVER_PT)
    second = system[plane, MIDDLE, MIDDLE]
    system[plane, MIDDLE, MIDDLE] = second * step
    system[plane, MIDDLE, INNER] += second
    system[plane, MIDDLE, CORRECTION] += second * sag * per_q
    system[plane, MIDDLE, RIGHT] -= second * sag * curvature
    inverse, unknowns = local((3, 3), float32), 3 if plane == SIDEWAYS else 2
    for row in range(unknowns - 1, -1, -1):
        for k in range(unknowns):
            inverse[row, k] = 1.0 if k == row else 0.0
            for later in range(row + 1, unknowns):
                inverse[row, k] -= system[plane, MIDDLE + row, MIDDLE + later] * inverse[later, k]
            inverse[row, k] /= system[plane, MIDDLE + row, MIDDLE + row]
    for row in range(unknowns):
        for k in range(unknowns):
            state[rows[row]] += inverse[row, k] * system[plane, MIDDLE + k, RIGHT]
            for other in range(unknowns):
                covariance[rows[row], rows[other]] += inverse[row, k] * inverse[other, k]


def fit_line(
    listed: Column,
    first: int,
    last: int,
    hits: Hits,
    field: FieldMap,
    tubes: Tubes,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
) -> float:
    """`state` comes as the reference, and leaves as the track just after its first hit. It gives the chi-square."""
    system, bz = local((2, 4, 5), float32), hits.field[listed[first]]
    for k in range(40):
        system[k // 20, k // 5 % 4, k % 5] = 0.0
    reference_bend, slope = curvature_of(state[Q_OVER_PT], bz), 1.0 + square(state[COT])
    outer = middle = node_at(listed[last], listed[first], state, bz, hits)
    chi2, per_q, outer_per_q = 0.0, 0.0, 0.0
    for k in range(last, first - 1, -1):
        inner = node_at(listed[k], listed[first], state, bz, hits)
        move_inwards(system)
        chi2 += add_equation(system, SIDEWAYS, (0.0, 0.0, 1.0, 0.0, inner.left), inner.left_error)
        chi2 += add_equation(system, ALONG_Z, (0.0, 0.0, 1.0, 0.0, inner.up), inner.up_error)
        if k < last:
            bending, _ = bending_between(point_of(hits, listed[k]), point_of(hits, listed[k + 1]), field)
            outer_per_q, per_q = per_q, curvature_of(1.0, bending)
        if k < last - 1:
            before, after = step_between(inner, middle), step_between(middle, outer)
            turn_per_q, turn = 0.5 * (per_q * before + outer_per_q * after), 0.5 * reference_bend * (before + after)
            error, both = kink_error(k + 1, last, middle.phi, state, listed, hits, tubes), -1.0 / before - 1.0 / after
            kink = 1.0 / after, both + reference_bend * turn, 1.0 / before, -turn_per_q, turn_per_q * state[Q_OVER_PT] - turn
            chi2 += add_equation(system, SIDEWAYS, kink, error * sqrt(slope))
            chi2 += add_equation(system, ALONG_Z, (1.0 / after, both, 1.0 / before, 0.0, 0.0), error * slope)
        outer, middle = middle, inner
    for k in range(25):
        covariance[k // 5, k % 5] = 0.0
    solve(system, SIDEWAYS, step_between(middle, outer), per_q, per_q * state[Q_OVER_PT] - reference_bend, state, covariance)
    solve(system, ALONG_Z, step_between(middle, outer), 0.0, 0.0, state, covariance)
    return chi2


@kernel(over=TrackLists)
def fit_broken_lines(
    i: int, lists: TrackLists, listed: TrackHits, hits: Hits, field: FieldMap, tubes: Tubes, tracks: Out[Tracks]
) -> None:
    """Fit a broken line along the helix through three of the track's hits, and carry it to the beam."""
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    first, last, chi2 = lists.start[i], lists.start[i] + lists.count[i] - 1, FAILED
    if last - first >= 2 and first_guess(hits, listed.hit, first, last, OUTWARDS, state, covariance):
        chi2 = fit_line(listed.hit, first, last, hits, field, tubes, state, covariance)
        path = path_through(hits, listed.hit[first], material_after(hits, listed.hit, first, last), state[PHI], state[COT])
        cross_material(path, 0.0, INWARDS, state, covariance)
        propagate_to_axis(Tracker(hits, Medium(field, tubes)), listed.hit[first], state, covariance)
        chi2 = chi2 if is_valid(chi2, state, covariance) else FAILED
    write_track(i, lists, chi2, state, covariance, tracks)


BROKEN_LINE = Processor("refit", [fit_broken_lines], __doc__)
