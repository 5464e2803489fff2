"""A TPC track's two ends, in the frame of the whole barrel and with its time, and the way on from its outer one.

A later collision means a shorter drift. So a track's z and its time are one unknown, and whatever fixes one fixes the other.
"""

from typing import NamedTuple

from numpy import float32, int8

from reco import kernels as rk
from reco.barrel.scopes import TpcChamber, TpcHits, TpcInwardFits, TpcMergedHits, TpcMergedTracks, TpcOutwardFits, TpcTracks
from reco.engine.kernel import kernel
from reco.engine.primitives import local, sqrt
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Settings, column, setting
from reco.parallel.maths import hypot, sin_cos, square, wrap_angle
from reco.tpc.detector import sector_angle, side_of
from reco.tpc.outward_fit import SHIFT_ERROR, pivot_at
from reco.tracking.filtering import is_valid
from reco.tracking.kalman import COT, OUTWARDS, PHI, Q_OVER_PT, STATE_SIZE, TRUSTED_Q_OVER_PT
from reco.tracking.physics import arc_length, curvature_of, half_turn_along
from reco.tracking.propagation import FieldMap, Medium, Point, Tubes, helix_at, propagate
from reco.tracking.states import States, load_state, store_state


class Beam(Settings):
    beam_length = setting(60.0, "The spread of the collisions along z, and so of a lone TPC track's time.", "mm", limits=(0, 1e4))


class PivotStates(States):
    ok = column(int8, "0 if the track has no state here.")
    pivot = column(float32, "The x, y and z from which the state is seen, and the field there.", shape=(4,))


class TimedStates(PivotStates):
    t0 = column(float32, "The time of the collision, for which the pivot's z holds.", "ns")
    t0_error = column(float32, "Its error.", "ns")
    drift = column(float32, "How far the pivot rises for a later collision.", "mm/ns")
    mass = column(float32, "For scattering and energy loss.", "GeV")
    length = column(float32, "The path from the beam; 0 on the TPC's first hit.", "mm")
    slowness = column(float32, "The sum of 1/p² along that path.", "mm/GeV²")


class Entries(TimedStates, rows=TpcTracks):
    """Each TPC track on its first hit."""


class Flights(TimedStates, rows=TpcTracks):
    """Each TPC track on its way out: at first on its last hit."""


class Flight(NamedTuple):
    """A row of those tables, but for the Kalman state."""

    pivot: Point
    t0: float
    t0_error: float
    drift: float
    mass: float
    length: float
    slowness: float


def load_pivot(i: int, states: PivotStates, state: rk.Array[float32], covariance: rk.Array[float32]) -> Point:
    load_state(i, states, state, covariance)
    return Point(states.pivot[i, 0], states.pivot[i, 1], states.pivot[i, 2], states.pivot[i, 3])


def store_pivot(
    pivot: Point, state: rk.Array[float32], covariance: rk.Array[float32], i: int, states: InOut[PivotStates]
) -> None:
    store_state(state, covariance, i, states)
    states.pivot[i, 0], states.pivot[i, 1], states.pivot[i, 2], states.pivot[i, 3] = pivot
    states.ok[i] = is_valid(0.0, state, covariance)


def load_flight(i: int, states: TimedStates, state: rk.Array[float32], covariance: rk.Array[float32]) -> Flight:
    pivot = load_pivot(i, states, state, covariance)
    return Flight(pivot, states.t0[i], states.t0_error[i], states.drift[i], states.mass[i], states.length[i], states.slowness[i])


def store_flight(
    flight: Flight, state: rk.Array[float32], covariance: rk.Array[float32], i: int, states: InOut[TimedStates]
) -> None:
    store_pivot(flight.pivot, state, covariance, i, states)
    states.t0[i], states.t0_error[i], states.drift[i], states.mass[i] = flight.t0, flight.t0_error, flight.drift, flight.mass
    states.length[i], states.slowness[i] = flight.length, flight.slowness


def at_time(t0: float, t0_error: float, flight: Flight) -> Flight:
    x, y, z, field = flight.pivot
    pivot = Point(x, y, z + flight.drift * (t0 - flight.t0), field)
    return Flight(pivot, t0, t0_error, flight.drift, flight.mass, flight.length, flight.slowness)


def retime(i: int, t0: float, t0_error: float, states: InOut[TimedStates]) -> None:
    states.pivot[i, 2] += states.drift[i] * (t0 - states.t0[i])
    states.t0[i], states.t0_error[i] = t0, t0_error


def fly_to(
    target: Point, flight: Flight, field: FieldMap, tubes: Tubes, state: rk.Array[float32], covariance: rk.Array[float32]
) -> Flight:
    """Move the pivot, and add the step to the path. It may go back a little, to a hit within a layer."""
    start = helix_at(flight.pivot, state)
    propagate(flight.pivot, target, OUTWARDS, Medium(field, tubes), state, covariance, flight.mass)
    end = helix_at(target, state)
    dx, dy, slope = end.x - start.x, end.y - start.y, 1.0 + square(state[COT])
    path = arc_length(hypot(dx, dy), end.curvature) * sqrt(slope) * (1.0 if dx * end.cos + dy * end.sin > 0.0 else -1.0)
    slowness = flight.slowness + path * square(state[Q_OVER_PT]) / slope
    return Flight(target, flight.t0, flight.t0_error, flight.drift, flight.mass, flight.length + path, slowness)


def seen_from_outside(hit: int, t0: float, hits: TpcHits, chamber: TpcChamber, state: rk.Array[float32]) -> tuple[Point, float]:
    """Turn a state from its sector's frame into the barrel's. It gives the pivot, and its drift."""
    pivot = pivot_at(hit, t0 * chamber.drift_velocity[0], hits, chamber)
    sin, cos = sin_cos(sector_angle(pivot.pad_row, chamber))
    state[PHI], state[TRUSTED_Q_OVER_PT] = wrap_angle(state[PHI] + sector_angle(pivot.pad_row, chamber)), state[Q_OVER_PT]
    point = Point(pivot.x * cos - pivot.y * sin, pivot.x * sin + pivot.y * cos, pivot.z, chamber.field[0])
    return point, side_of(pivot.pad_row, chamber) * chamber.drift_velocity[0]


def path_from_beam(pivot: Point, q_over_pt: float, cot: float) -> float:
    chord, curvature = hypot(pivot.x, pivot.y), curvature_of(q_over_pt, pivot.field)
    half_turn = half_turn_along(chord, curvature)
    return (arc_length(chord, curvature) if abs(half_turn) < 0.1 else 2.0 * half_turn / curvature) * sqrt(1.0 + square(cot))


@kernel(over=TpcTracks)
def find_ends(
    i: int,
    tracks: TpcTracks,
    merged: TpcMergedTracks,
    listed: TpcMergedHits,
    inward: TpcInwardFits,
    outward: TpcOutwardFits,
    hits: TpcHits,
    chamber: TpcChamber,
    beam: Beam,
    entries: Out[Entries],
    flights: Out[Flights],
) -> None:
    """Take the states that the TPC's two filters ended with, at the time that the TPC gave the track."""
    if not tracks.ok[i]:
        return
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    t0, mass = tracks.t0[i], tracks.fit_mass[i]
    t0_error = (SHIFT_ERROR if merged.crosses[i] else beam.beam_length) / chamber.drift_velocity[0]

    load_state(i, inward, state, covariance)
    pivot, drift = seen_from_outside(listed.hit[merged.start[i]], t0, hits, chamber, state)
    store_flight(Flight(pivot, t0, t0_error, drift, mass, 0.0, 0.0), state, covariance, i, entries)
    q_over_pt = state[Q_OVER_PT]

    load_state(i, outward, state, covariance)
    pivot, drift = seen_from_outside(listed.hit[merged.start[i] + merged.first_leg[i] - 1], t0, hits, chamber, state)
    length = path_from_beam(pivot, q_over_pt, state[COT])
    slowness = length * square(q_over_pt) / (1.0 + square(state[COT]))
    store_flight(Flight(pivot, t0, t0_error, drift, mass, length, slowness), state, covariance, i, flights)


ENDS = Processor("ends", [find_ends], __doc__)
