"""Fit each pair to a common vertex, once for each particle that it may have come from, and test those fits."""

from typing import NamedTuple

from numpy import float32, int16, int32

from reco import kernels as rk
from reco.tracking.kalman import INWARDS, PHI, STATE_SIZE, D, Filter, Z, dot, move_pivot
from reco.tracking.propagation import Medium, Point, field_at, propagate
from reco.tracking.states import load_state, pivot_of
from reco.tracking.v0s.daughters import DAUGHTER_MASSES, FITS, Origins, TimedDaughters, rise_at
from reco.tracking.v0s.meetings import MOTHERS, NEGATIVE_AS, POSITIVE_AS, DaughterPairs, MassWindows, mass_of, mass_offset
from reco.tracking.vertex_fit import (
    EQUATIONS,
    MOST_ITERATIONS,
    Vector,
    add_track,
    length_of,
    pass_through_vertex,
    solve_step,
    start_equations,
)

FAR = 3e38
LATER_ITERATIONS = 2  # at most, for a fit that starts where the first one ended


class V0Cuts(rk.Settings):
    max_chi2 = rk.setting(12.0, "The largest chi-square of the vertex, with one degree of freedom.", limits=(0, 1e9))
    min_flight = rk.setting(1.0, "How far ahead of the primary vertex it must lie.", "sigma", limits=(-1e9, 1e9))
    unresolved_flight = rk.setting(
        3.0, "That cut is waived if soft tracks leave a larger error than this.", "mm", limits=(0, 1e9)
    )
    min_cos_pointing = rk.setting(-1.0, "For the angle between the V0's momentum and its flight.", limits=(-1, 1))
    max_pointing_chi2 = rk.setting(16.0, "By how much its line may miss the primary vertex.", limits=(0, 1e9))
    pointing_tolerance = rk.setting(0.005, "An angle that is added to the errors of that line.", "rad", limits=(0, 10))


class V0Columns(rk.Table):
    x = rk.column(float32, "Where it decayed.", "mm")
    y = rk.column(float32, "Where it decayed.", "mm")
    z = rk.column(float32, "Where it decayed.", "mm")
    covariance = rk.column(float32, "Of x, y and z.", "mm²", shape=(3, 3))
    chi2 = rk.column(float32, "Of the vertex, with one degree of freedom.")
    distance = rk.column(float32, "How far apart the daughters passed there before the fit.", "mm")
    daughters = rk.column(int32, "The positive and the negative one, as rows of the tracks.", shape=(2,))
    momenta = rk.column(float32, "Their px, py and pz at the vertex.", "GeV", shape=(2, 3))
    mass_k0s = rk.column(float32, "The mass if both are pions.", "GeV")
    mass_lambda = rk.column(float32, "The mass if the positive one is a proton.", "GeV")
    mass_antilambda = rk.column(float32, "The mass if the negative one is an antiproton.", "GeV")
    hypothesis = rk.column(int16, "The fit that the other columns are from: 310 as a K-short, 3122 a lambda, -3122 its anti.")
    vertex = rk.column(int32, "The row of the vertices to which it points.")
    decay_length = rk.column(float32, "The distance from there.", "mm")
    decay_length_error = rk.column(float32, "Its error.", "mm")
    cos_pointing = rk.column(float32, "Of the angle between its momentum and its flight from there.")
    pointing_chi2 = rk.column(float32, "By how much its line misses that vertex, with two degrees of freedom.")


class V0Candidates(V0Columns, rows=DaughterPairs):
    """Each pair's fit. If no hypothesis passed the cuts, that column is 0."""


class Decay(NamedTuple):
    """The result of a vertex fit."""

    position: Vector
    positive: Vector  # the daughters' momenta
    negative: Vector
    chi2: float
    distance: float


class Pointing(NamedTuple):
    """A V0 as seen from a primary vertex."""

    vertex: int
    flight: Vector
    cos: float
    chi2: float


class Pairs(rk.Group):
    pairs: DaughterPairs
    timed: TimedDaughters


def rows_for(i: int, hypothesis: int, pairs: DaughterPairs) -> tuple[int, int]:
    """The rows of the daughters that have the masses of a hypothesis."""
    positive, negative = pairs.positive[i] // FITS, pairs.negative[i] // FITS
    return FITS * positive + POSITIVE_AS[hypothesis], FITS * negative + NEGATIVE_AS[hypothesis]


def start_at(seed: Point, t0: float, daughter: int, timed: TimedDaughters, medium: Medium, track: Filter) -> None:
    """Propagate a row of the daughters from its first hit back to the seed, through only the material between them."""
    load_state(daughter, timed.daughters, track.state, track.covariance)
    x, y, z, field = pivot_of(daughter, timed.daughters)
    first_hit = Point(x, y, z + rise_at(t0, daughter, timed.times), field)
    propagate(first_hit, seed, INWARDS, medium, track.state, track.covariance, DAUGHTER_MASSES[daughter % FITS])


def point_of_track(track: Filter) -> Vector:
    sin, cos = rk.sin_cos(track.state[PHI])
    return -track.state[D] * sin, track.state[D] * cos, track.state[Z]


def fit_decay(i: int, hypothesis: int, seed: Vector, found: Pairs, medium: Medium, equations: rk.Array[float32]) -> Decay:
    """The first three columns of the equations end as the vertex's covariance."""
    pairs = found.pairs
    x, y, z = seed
    field = field_at(z, medium.field)
    positive = Filter(rk.local(STATE_SIZE, float32), rk.local((5, 5), float32))
    negative = Filter(rk.local(STATE_SIZE, float32), rk.local((5, 5), float32))
    positive_row, negative_row = rows_for(i, hypothesis, pairs)
    start_at(Point(x, y, z, field), pairs.t0[i], positive_row, found.timed, medium, positive)
    start_at(Point(x, y, z, field), pairs.t0[i], negative_row, found.timed, medium, negative)
    for _ in range(MOST_ITERATIONS if hypothesis == 0 else LATER_ITERATIONS):
        start_equations(equations)
        add_track(field, positive.state, positive.covariance, equations)
        add_track(field, negative.state, negative.covariance, equations)
        (dx, dy, dz), is_last = solve_step(equations)
        move_pivot(dx, dy, dz, field, positive.state, positive.covariance)
        move_pivot(dx, dy, dz, field, negative.state, negative.covariance)
        x, y, z = x + dx, y + dy, z + dz
        if is_last:
            break
    a, b = point_of_track(positive), point_of_track(negative)
    distance = length_of((a[0] - b[0], a[1] - b[1], a[2] - b[2]))
    positive_momentum, positive_chi2 = pass_through_vertex(positive.state, positive.covariance)
    negative_momentum, negative_chi2 = pass_through_vertex(negative.state, negative.covariance)
    return Decay((x, y, z), positive_momentum, negative_momentum, positive_chi2 + negative_chi2, distance)


def momentum_of(decay: Decay) -> Vector:
    return decay.positive[0] + decay.negative[0], decay.positive[1] + decay.negative[1], decay.positive[2] + decay.negative[2]


def flight_from(vertex: int, decay: Decay, origins: Origins) -> Vector:
    x, y, z = decay.position
    return x - origins.position[vertex, 0], y - origins.position[vertex, 1], z - origins.position[vertex, 2]


def nearest_origin(decay: Decay, t0: float, origins: Origins) -> int:
    """The primary vertex of this time that the V0's line passes closest in z. Of equals, the first."""
    px, py, pz = momentum_of(decay)
    x_slope, y_slope = pz * px / (px * px + py * py), pz * py / (px * px + py * py)
    best = 0
    least = FAR
    for vertex in range(len(origins)):
        miss = abs(dot(flight_from(vertex, decay, origins), (-x_slope, -y_slope, 1.0)))
        if origins.t0[vertex] == t0 and miss < least:
            best = vertex
            least = miss
    return best


def pointing_of(i: int, hypothesis: int, vertex: int, decay: Decay, found: Pairs, origins: Origins, cuts: V0Cuts) -> Pointing:
    """At the beam, the V0's line is about the mean of its daughters', weighted by their pT. That gives its errors."""
    pairs, daughters = found.pairs, found.timed.daughters
    positive, negative = rows_for(i, hypothesis, pairs)
    flight = flight_from(vertex, decay, origins)
    px, py, pz = momentum_of(decay)
    pt = rk.hypot(px, py)
    p = rk.hypot(pt, pz)
    miss_d = (flight[1] * px - flight[0] * py) / pt
    miss_z = flight[2] - pz * (flight[0] * px + flight[1] * py) / rk.square(pt)

    tolerance = cuts.pointing_tolerance * length_of(flight)
    error_d = rk.hypot(daughters.moment_error[positive], daughters.moment_error[negative]) / pt
    from_positive = rk.hypot(decay.positive[0], decay.positive[1]) * daughters.z_error[positive]
    from_negative = rk.hypot(decay.negative[0], decay.negative[1]) * daughters.z_error[negative]
    error_z = rk.hypot(rk.hypot(from_positive, from_negative) / pt, origins.z_error[vertex])
    chi2 = rk.square(miss_d / rk.hypot(error_d, tolerance)) + rk.square(miss_z / rk.hypot(error_z, tolerance * p / pt))
    return Pointing(vertex, flight, dot(flight, (px, py, pz)) / (length_of(flight) * p), chi2)


def flight_error(decay: Decay, covariance: rk.Array[float32]) -> float:
    """The vertex's error along the V0's momentum."""
    momentum = momentum_of(decay)
    spread = 0.0
    for row in range(3):
        spread += momentum[row] * dot((covariance[row, 0], covariance[row, 1], covariance[row, 2]), momentum)
    return rk.sqrt(spread / dot(momentum, momentum))


def passes_cuts(decay: Decay, pointing: Pointing, error: float, cuts: V0Cuts) -> bool:
    has_flown = pointing.cos * length_of(pointing.flight) >= cuts.min_flight * error or error > cuts.unresolved_flight
    points_back = pointing.cos >= cuts.min_cos_pointing and pointing.chi2 <= cuts.max_pointing_chi2
    return decay.chi2 <= cuts.max_chi2 and has_flown and points_back


def write_decay(i: int, decay: Decay, pointing: Pointing, covariance: rk.Array[float32], v0s: rk.InOut[V0Columns]) -> None:
    v0s.x[i], v0s.y[i], v0s.z[i] = decay.position
    v0s.chi2[i] = decay.chi2
    v0s.distance[i] = decay.distance
    v0s.vertex[i] = pointing.vertex
    v0s.decay_length[i] = length_of(pointing.flight)
    v0s.decay_length_error[i] = flight_error(decay, covariance)
    v0s.cos_pointing[i] = pointing.cos
    v0s.pointing_chi2[i] = pointing.chi2
    for row in range(3):
        v0s.momenta[i, 0, row] = decay.positive[row]
        v0s.momenta[i, 1, row] = decay.negative[row]
        for column in range(3):
            v0s.covariance[i, row, column] = covariance[max(row, column), min(row, column)]


@rk.kernel(over=DaughterPairs)
def fit_pairs(
    i: int, found: Pairs, origins: Origins, medium: Medium, cuts: V0Cuts, windows: MassWindows, candidates: rk.Out[V0Candidates]
) -> None:
    """Fit a pair for each hypothesis. Of those that pass, it keeps the one whose mass lies most central in its window."""
    pairs, daughters = found.pairs, found.timed.daughters
    equations = rk.local(EQUATIONS, float32)
    masses = rk.local(len(MOTHERS), float32)
    least_offset = 1.0  # in windows
    seed = pairs.seed[i, 0], pairs.seed[i, 1], pairs.seed[i, 2]
    vertex = 0
    for hypothesis in range(len(MOTHERS)):
        decay = fit_decay(i, hypothesis, seed, found, medium, equations)
        if hypothesis == 0:  # the other fits differ little, so they start where this one ends, and share its primary vertex
            seed = decay.position
            vertex = nearest_origin(decay, pairs.t0[i], origins)
        mass = mass_of(decay.positive, decay.negative, hypothesis)
        masses[hypothesis] = mass if rk.is_finite(mass) else 0.0
        offset = mass_offset(mass, hypothesis, windows)
        if offset < least_offset:
            pointing = pointing_of(i, hypothesis, vertex, decay, found, origins, cuts)
            if passes_cuts(decay, pointing, flight_error(decay, equations), cuts):
                write_decay(i, decay, pointing, equations, candidates)
                candidates.hypothesis[i] = MOTHERS[hypothesis]
                least_offset = offset
    candidates.mass_k0s[i], candidates.mass_lambda[i], candidates.mass_antilambda[i] = masses[0], masses[1], masses[2]
    candidates.daughters[i, 0] = daughters.track[pairs.positive[i]]
    candidates.daughters[i, 1] = daughters.track[pairs.negative[i]]
