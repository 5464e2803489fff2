"""Find each TPC track's possible partners in the ITS. Both are carried to one cylinder between the two, and compared there.

Four parameters are compared, and not z. The gap in z says when the collision was. That time must lie in the ITS track's time
slice, and must leave the TPC track's hits in the gas.
"""

from typing import NamedTuple

from numpy import float32, int32

from reco.barrel.detector import InnerTubes, Readouts, slice_length
from reco.barrel.flight import Entries, Flights, PivotStates, load_flight, load_pivot, retime, store_pivot
from reco.barrel.scopes import ItsField, ItsGrid, ItsHits, ItsTrackHits, ItsTracks, ItsTrackSlices, TpcTracks
from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_add, local, sqrt
from reco.engine.table import InOut, Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.buckets import Tickets
from reco.parallel.maths import PI, TWO_PI, atan2, clamp, square, wrap_angle
from reco.tracking.beam_tracks import Z_BINS
from reco.tracking.filtering import FAILED, Tracker, filter_hits
from reco.tracking.kalman import COT, INWARDS, OUTWARDS, PHI, Q_OVER_PT, STATE_SIZE, D, Z, cross_material, move_pivot
from reco.tracking.pairing import Choices, Shortlists, add_to_shortlist, paired
from reco.tracking.physics import inverse_beta_squared
from reco.tracking.propagation import (
    NEVER,
    Medium,
    Point,
    arc_to_radius,
    helix_at,
    path_through,
    point_after,
    point_of,
    propagate,
)
from reco.tracking.states import weighted_square

SIDE = 64  # bins in azimuth, and as many in cot(theta), for each time slice
LARGEST_COT = 2.4  # the bins at either end also take all that lies beyond
Z_LAST = (D, PHI, COT, Q_OVER_PT, Z)
assert SIDE * SIDE == Z_BINS


class MatchCuts(Settings):
    radius = setting(700.0, "Of the cylinder where tracks are compared.", "mm", limits=(1, 1e4))
    max_chi2 = setting(30.0, "The largest chi-square between two tracks' four parameters.", limits=(0, 1e9))
    max_overshoot = setting(10.0, "How far z may lie beyond what the two detectors' times allow.", "mm", limits=(0, 1e4))
    error_scale = setting(1.3, "Both tracks' errors count as so much larger, for their tails.", limits=(0.1, 100))


class ItsExits(PivotStates, rows=ItsTracks):
    """Each ITS track on the cylinder."""


class TpcExits(PivotStates, rows=TpcTracks):
    """Each TPC track on the cylinder."""


class ExitBins(Ranges, rows=ItsGrid):
    """The ITS tracks of one time slice, azimuth and slope."""


class ExitTickets(Tickets, rows=ItsTracks, unordered=True):
    """Each ITS track's place in its bin, in order of arrival."""


class BinnedExits(Table, rows=Total(ExitBins), cleared=False, unordered=True):
    """The ITS tracks, bin by bin. Their order does not matter, since a shortlist has a total order."""

    track = column(int32, "A row of the ITS's tracks.")


class Comparison(NamedTuple):
    chi2: float
    t0: float
    t0_error: float


def bin_near(k: int, time_slice: int, pivot: Point, cot: float) -> int:
    """One of the 3 × 3 bins around a track, or -1. The middle one is k = 4."""
    around = (int((atan2(pivot.y, pivot.x) + PI) * (float(SIDE) / TWO_PI)) + k % 3 - 1) % SIDE
    along = int(clamp(0.5 + 0.5 * cot / LARGEST_COT, 0.0, 0.999) * float(SIDE)) + k // 3 - 1
    return (time_slice * SIDE + along) * SIDE + around if 0 <= along < SIDE else -1


@kernel(over=ItsTracks)
def leave_its(
    i: int,
    tracks: ItsTracks,
    listed: ItsTrackHits,
    hits: ItsHits,
    slices: ItsTrackSlices,
    field: ItsField,
    tubes: InnerTubes,
    cuts: MatchCuts,
    its_exits: Out[ItsExits],
    bins: Out[ExitBins],
    tickets: Out[ExitTickets],
) -> None:
    """Filter an ITS track outwards, carry it to the cylinder, and count it in its bin."""
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    first, last = tracks.first_hit[i], tracks.first_hit[i] + tracks.n_hits[i] - 1
    if filter_hits(Tracker(hits, Medium(field, tubes)), listed.hit, first, last, OUTWARDS, state, covariance) == FAILED:
        return
    hit = listed.hit[last]
    path = path_through(hits, hit, hits.material[hit] + hits.support[hit], state[PHI], state[COT])
    cross_material(path, 0.0, OUTWARDS, state, covariance)
    helix = helix_at(point_of(hits, hit), state)
    arc = arc_to_radius(cuts.radius, helix)
    if arc < NEVER:
        pivot = point_after(arc, helix, field)
        propagate(point_of(hits, hit), pivot, OUTWARDS, Medium(field, tubes), state, covariance)
        store_pivot(pivot, state, covariance, i, its_exits)
        if its_exits.ok[i]:
            tickets.bucket[i] = bin_near(4, slices.time_slice[i], pivot, state[COT])
            tickets.ticket[i] = atomic_add(bins.count, tickets.bucket[i], 1)


@kernel(over=ItsTracks)
def bin_exits(i: int, tickets: ExitTickets, bins: ExitBins, binned: Out[BinnedExits]) -> None:
    """Each takes the place on its ticket."""
    if tickets.bucket[i] >= 0:
        binned.track[bins.start[tickets.bucket[i]] + tickets.ticket[i]] = i


@kernel(over=TpcTracks)
def leave_tpc(i: int, entries: Entries, field: ItsField, tubes: InnerTubes, cuts: MatchCuts, tpc_exits: Out[TpcExits]) -> None:
    """Carry a TPC track inwards through the chamber's wall, to the cylinder."""
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    entry = load_flight(i, entries, state, covariance)
    helix = helix_at(entry.pivot, state)
    arc = arc_to_radius(cuts.radius, helix)
    if entries.ok[i] and arc < NEVER:
        pivot = point_after(arc, helix, field)
        propagate(entry.pivot, pivot, INWARDS, Medium(field, tubes), state, covariance, entry.mass)
        store_pivot(pivot, state, covariance, i, tpc_exits)


def compare(i: int, j: int, entries: Entries, tpc_exits: TpcExits, its_exits: ItsExits, cuts: MatchCuts) -> Comparison:
    """TPC track i with ITS track j. The ITS took it for a pion, and a heavier particle has scattered more than that."""
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    gap, summed = local(5, float32), local((5, 5), float32)
    pivot = load_pivot(i, tpc_exits, state, covariance)
    dx, dy, dz = its_exits.pivot[j, 0] - pivot.x, its_exits.pivot[j, 1] - pivot.y, its_exits.pivot[j, 2] - pivot.z
    move_pivot(dx, dy, dz, pivot.field, state, covariance)
    inverse_p2 = square(state[Q_OVER_PT]) / (1.0 + square(state[COT]))
    heavier = inverse_beta_squared(inverse_p2, entries.mass[i]) / inverse_beta_squared(inverse_p2)
    for k in range(5):
        row = Z_LAST[k]
        gap[k] = wrap_angle(its_exits.state[j, row] - state[row]) if row == PHI else its_exits.state[j, row] - state[row]
        for other in range(5):
            both = covariance[row, Z_LAST[other]] + heavier * its_exits.covariance[j, row, Z_LAST[other]]
            summed[k, other] = square(cuts.error_scale) * both
    chi2 = weighted_square(gap, summed, 4)
    return Comparison(chi2, entries.t0[i] + gap[4] / entries.drift[i], sqrt(abs(summed[4, 4])) / abs(entries.drift[i]))


@kernel(over=TpcTracks)
def shortlist_exits(
    i: int,
    tracks: TpcTracks,
    entries: Entries,
    tpc_exits: TpcExits,
    its_exits: ItsExits,
    bins: ExitBins,
    binned: BinnedExits,
    readouts: Readouts,
    cuts: MatchCuts,
    lists: Out[Shortlists],
) -> None:
    """Look through the time slices that the TPC allows, and in each through the bins around the track."""
    if not tpc_exits.ok[i]:
        return
    pivot = Point(tpc_exits.pivot[i, 0], tpc_exits.pivot[i, 1], 0.0, 0.0)
    margin, length = cuts.max_overshoot / readouts.drift_velocity[0], slice_length(readouts)
    earliest, latest = tracks.t0_min[i] - margin, tracks.t0_max[i] + margin
    for time_slice in range(max(int(earliest / length), 0), min(int(latest / length) + 1, len(bins) // Z_BINS)):
        begin, end = max(earliest, float(time_slice) * length - margin), min(latest, float(time_slice + 1) * length + margin)
        for k in range(9):
            near = bin_near(k, time_slice, pivot, tpc_exits.state[i, COT])
            for place in range(bins.start[near], bins.start[near] + bins.count[near]) if near >= 0 else range(near, near):
                found = compare(i, binned.track[place], entries, tpc_exits, its_exits, cuts)
                if found.chi2 <= cuts.max_chi2 and begin <= found.t0 <= end:
                    add_to_shortlist(i, binned.track[place], found.chi2, lists)


@kernel(over=TpcTracks)
def fix_times(
    i: int,
    choices: Choices,
    tpc_exits: TpcExits,
    its_exits: ItsExits,
    cuts: MatchCuts,
    entries: InOut[Entries],
    flights: InOut[Flights],
) -> None:
    """A matched track moves in time, and with that in z, until it meets its partner."""
    if choices.partner[i] >= 0:
        found = compare(i, choices.partner[i], entries, tpc_exits, its_exits, cuts)
        retime(i, found.t0, found.t0_error, entries)
        retime(i, found.t0, found.t0_error, flights)


MATCHING = paired("tracks", [leave_its, Scan(ExitBins), bin_exits, leave_tpc, shortlist_exits], ItsTracks, [fix_times], __doc__)
