"""Find each TPC track's possible partners in the ITS. Both are propagated to one cylinder, and compared there.

Four parameters are compared, and not z. The difference in z says when the collision was. That time must lie in the ITS track's
time slice, and must leave the TPC track's hits in the gas. Other matches must share it too: four parameters may agree by
chance, and such a match gives a time at which there was no collision.
"""

from typing import NamedTuple

from numpy import float32, int32

from reco import kernels as rk
from reco.barrel.detector import InnerTubes, Readouts, slice_length
from reco.barrel.scopes import ItsField, ItsGrid, ItsHits, ItsTrackHits, ItsTracks, ItsTrackSlices, TpcTracks
from reco.barrel.track_states import (
    InnerStates,
    OuterStates,
    load_trajectory,
    shift_to_time,
)
from reco.tracking.beam_tracks import Z_BINS
from reco.tracking.filtering import FAILED, Tracker, filter_hits, path_after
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
    inverse_sin2_theta,
    move_pivot,
)
from reco.tracking.pairing import SHORTLIST, Choices, Shortlists, add_to_shortlist, paired
from reco.tracking.physics import inverse_beta_squared
from reco.tracking.propagation import (
    NEVER,
    Medium,
    Point,
    arc_to_radius,
    helix_at,
    point_after,
    point_of,
    propagate,
)
from reco.tracking.states import PivotStates, load_state, pivot_of, store_with_pivot, weighted_square

BINS = 64  # in azimuth, and as many in cot(theta), for each time slice
LARGEST_COT = 2.4  # the bins at either end also take all that lies beyond
Z_LAST = (D, PHI, COT, Q_OVER_PT, Z)  # the order of the parameters in a comparison
OWN_BIN = 4  # the middle one of the 3 × 3 around a track
PRECISE_VOTES = 10  # of a match with a precise time. Such tracks have small errors, and so rarely agree by chance.
assert BINS * BINS == Z_BINS  # so that the ITS's grid for vertices has a row for each bin


class MatchCuts(rk.Settings):
    radius = rk.setting(700.0, "Of the cylinder where tracks are compared.", "mm", limits=(1, 1e4))
    max_chi2 = rk.setting(30.0, "The largest chi-square between two tracks' four parameters.", limits=(0, 1e9))
    max_overshoot = rk.setting(10.0, "How far z may lie beyond what the two detectors' times allow.", "mm", limits=(0, 1e4))
    error_scale = rk.setting(1.3, "Both tracks' errors are multiplied by this, to allow for their tails.", limits=(0.1, 100))


class TimeCuts(rk.Settings):
    min_time_share = rk.setting(0.003, "The share of a time slice's votes that must be for a match's time.", limits=(0, 1))
    time_tolerance = rk.setting(100.0, "How far their times may differ, beyond three times its error.", "ns", limits=(0, 1e9))
    precise_time = rk.setting(100.0, "A match whose time has a smaller error has ten votes, and not one.", "ns", limits=(0, 1e9))


class ItsExits(PivotStates, rows=ItsTracks):
    """Each ITS track on the cylinder."""


class TpcExits(PivotStates, rows=TpcTracks):
    """Each TPC track on the cylinder."""


class ExitBins(rk.Ranges, rows=ItsGrid):
    """The ITS tracks of one time slice, azimuth and slope."""


class ExitTickets(rk.Tickets, rows=ItsTracks, unordered=True):
    """Each ITS track's place in its bin, in order of arrival."""


class BinnedExits(rk.Table, rows=rk.Total(ExitBins), cleared=False, unordered=True):
    """The ITS tracks, bin by bin. Their order does not matter, since a shortlist has a total order."""

    track = rk.column(int32, "A row of the ITS's tracks.")


class MatchTimes(rk.Table, rows=Shortlists):
    """The time that each entry of a TPC track's shortlist implies."""

    t0 = rk.column(float32, "The time of the collision.", "ns", shape=(SHORTLIST,))
    t0_error = rk.column(float32, "Its error.", "ns", shape=(SHORTLIST,))


class TimeVotes(rk.Ranges, rows=ItsGrid):
    """Each time slice in 4096 bins. They count the votes of the TPC tracks whose best partner implies a time there."""


class Its(rk.Group):
    """The ITS's tracks, and all that it takes to filter them again."""

    tracks: ItsTracks
    listed: ItsTrackHits
    hits: ItsHits
    field: ItsField
    tubes: InnerTubes


class Exits(rk.Group):
    """The tracks of both detectors on the cylinder."""

    tpc: TpcExits
    its: ItsExits


class ExitGrid(rk.Group):
    bins: ExitBins
    binned: BinnedExits


class Ballot(rk.Group):
    times: MatchTimes
    votes: TimeVotes


class Comparison(NamedTuple):
    """How well two tracks agree, and the time of the collision for which they meet in z."""

    chi2: float
    t0: float
    t0_error: float


def its_tracker(its: Its) -> Tracker:
    return Tracker(its.hits, Medium(its.field, its.tubes))


def bin_near(k: int, time_slice: int, pivot: Point, cot: float) -> int:
    """Bin k of the 3 × 3 around a track, or -1 if there is none."""
    phi_bin = int((rk.atan2(pivot.y, pivot.x) + rk.PI) * (float(BINS) / rk.TWO_PI))
    cot_bin = int(rk.clamp(0.5 + 0.5 * cot / LARGEST_COT, 0.0, 0.999) * float(BINS))
    phi_bin = (phi_bin + k % 3 - 1) % BINS
    cot_bin += k // 3 - 1
    return (time_slice * BINS + cot_bin) * BINS + phi_bin if 0 <= cot_bin < BINS else -1


def propagate_its_track(i: int, its: Its, slices: ItsTrackSlices, cuts: MatchCuts, its_exits: rk.Out[ItsExits]) -> int:
    """Filter an ITS track outwards, and propagate it to the cylinder. It returns its bin there, or -1 if it does not arrive."""
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    tracker = its_tracker(its)
    first = its.tracks.first_hit[i]
    last = first + its.tracks.n_hits[i] - 1
    if filter_hits(tracker, its.listed.hit, first, last, OUTWARDS, state, covariance) == FAILED:
        return -1
    cross_material(path_after(its.hits, its.listed.hit, last, last, state), 0.0, OUTWARDS, state, covariance)

    start = point_of(its.hits, its.listed.hit[last])
    helix = helix_at(start, state)
    arc = arc_to_radius(cuts.radius, helix)
    if not arc < NEVER:
        return -1
    pivot = point_after(arc, helix, its.field)
    propagate(start, pivot, OUTWARDS, tracker.medium, state, covariance)
    store_with_pivot(pivot, state, covariance, i, its_exits)
    return bin_near(OWN_BIN, slices.time_slice[i], pivot, state[COT]) if its_exits.ok[i] else -1


_BINNING = rk.group_by(
    propagate_its_track, over=ItsTracks, buckets=ExitBins, via=ExitTickets, into=BinnedExits, names=["leave_its", "bin_exits"]
)


@rk.kernel(over=TpcTracks)
def leave_tpc(
    i: int, inner: InnerStates, field: ItsField, tubes: InnerTubes, cuts: MatchCuts, tpc_exits: rk.Out[TpcExits]
) -> None:
    """Propagate a TPC track inwards through the chamber's wall, to the cylinder."""
    if not inner.ok[i]:
        return
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    track = load_trajectory(i, inner, state, covariance)
    helix = helix_at(track.pivot, state)
    arc = arc_to_radius(cuts.radius, helix)
    if arc < NEVER:
        pivot = point_after(arc, helix, field)
        propagate(track.pivot, pivot, INWARDS, Medium(field, tubes), state, covariance, track.mass)
        store_with_pivot(pivot, state, covariance, i, tpc_exits)


def compare(i: int, j: int, inner: InnerStates, exits: Exits, cuts: MatchCuts) -> Comparison:
    """Compare TPC track i with ITS track j, on the ITS track's pivot."""
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    load_state(i, exits.tpc, state, covariance)
    start = pivot_of(i, exits.tpc)
    end = pivot_of(j, exits.its)
    move_pivot(end.x - start.x, end.y - start.y, end.z - start.z, start.field, state, covariance)

    # The ITS took the track for a pion. A heavier particle is slower, and has scattered more.
    inverse_p2 = rk.square(state[Q_OVER_PT]) / inverse_sin2_theta(state)
    its_scale = inverse_beta_squared(inverse_p2, inner.mass[i]) / inverse_beta_squared(inverse_p2)

    difference = rk.local(5, float32)
    summed = rk.local((5, 5), float32)
    for k in range(5):
        row = Z_LAST[k]
        difference[k] = exits.its.state[j, row] - state[row]
        if row == PHI:
            difference[k] = rk.wrap_angle(difference[k])
        for other in range(5):
            column = Z_LAST[other]
            both = covariance[row, column] + its_scale * exits.its.covariance[j, row, column]
            summed[k, other] = rk.square(cuts.error_scale) * both

    chi2 = weighted_square(difference, summed, 4)  # it leaves the difference in z, given the other four
    t0 = inner.t0[i] + difference[4] / inner.drift[i]
    t0_error = rk.sqrt(abs(summed[4, 4])) / abs(inner.drift[i])
    return Comparison(chi2, t0, t0_error)


@rk.kernel(over=TpcTracks)
def shortlist_exits(
    i: int,
    tracks: TpcTracks,
    inner: InnerStates,
    exits: Exits,
    grid: ExitGrid,
    readouts: Readouts,
    cuts: MatchCuts,
    lists: rk.Out[Shortlists],
) -> None:
    """Look through the time slices that the TPC allows, and in each through the bins around the track."""
    if not exits.tpc.ok[i]:
        return
    pivot = pivot_of(i, exits.tpc)
    margin = cuts.max_overshoot / readouts.drift_velocity[0]
    earliest = tracks.t0_min[i] - margin
    latest = tracks.t0_max[i] + margin
    length = slice_length(readouts)
    first_slice = max(int(earliest / length), 0)
    end_slice = min(int(latest / length) + 1, len(grid.bins) // Z_BINS)
    for time_slice in range(first_slice, end_slice):
        t0_min = max(earliest, float(time_slice) * length - margin)
        t0_max = min(latest, float(time_slice + 1) * length + margin)
        for k in range(9):
            near = bin_near(k, time_slice, pivot, exits.tpc.state[i, COT])
            if near < 0:
                continue
            for row in range(grid.bins.start[near], grid.bins.start[near] + grid.bins.count[near]):
                partner = grid.binned.track[row]
                found = compare(i, partner, inner, exits, cuts)
                if found.chi2 <= cuts.max_chi2 and t0_min <= found.t0 <= t0_max:
                    add_to_shortlist(i, partner, found.chi2, lists)


def time_bin(t0: float, readouts: Readouts, votes: TimeVotes) -> int:
    return int(rk.clamp(t0 / slice_length(readouts) * float(Z_BINS), 0.0, float(len(votes) - 1)))


def votes_between(first: int, last: int, votes: TimeVotes) -> int:
    return votes.start[last] + votes.count[last] - votes.start[first]


@rk.kernel(over=TpcTracks)
def vote_for_times(
    i: int,
    lists: Shortlists,
    inner: InnerStates,
    exits: Exits,
    readouts: Readouts,
    cuts: MatchCuts,
    time_cuts: TimeCuts,
    ballot: rk.Out[Ballot],
) -> None:
    """Note the time that each possible partner implies, and vote for that of the best."""
    times, votes = ballot
    for k in range(lists.count[i]):
        _, times.t0[i, k], times.t0_error[i, k] = compare(i, lists.partner[i, k], inner, exits, cuts)
    if lists.count[i]:
        weight = PRECISE_VOTES if times.t0_error[i, 0] < time_cuts.precise_time else 1
        rk.atomic_add(votes.count, time_bin(times.t0[i, 0], readouts, votes), weight)


@rk.kernel(over=TpcTracks)
def drop_lone_times(
    i: int, ballot: Ballot, slices: ItsTrackSlices, readouts: Readouts, cuts: TimeCuts, old: Shortlists, new: rk.Out[Shortlists]
) -> None:
    """Keep the partners whose times have enough votes. In a quiet time slice a track's own vote is enough."""
    times, votes = ballot
    for k in range(old.count[i]):
        t0 = times.t0[i, k]
        reach = cuts.time_tolerance + 3.0 * times.t0_error[i, k]
        near = votes_between(time_bin(t0 - reach, readouts, votes), time_bin(t0 + reach, readouts, votes), votes)
        slice_start = slices.time_slice[old.partner[i, k]] * Z_BINS  # the time itself may lie just outside that slice
        if float(near) >= cuts.min_time_share * float(votes_between(slice_start, slice_start + Z_BINS - 1, votes)):
            add_to_shortlist(i, old.partner[i, k], old.chi2[i, k], new)


@rk.kernel(over=TpcTracks)
def fix_times(
    i: int, choices: Choices, exits: Exits, cuts: MatchCuts, inner: rk.InOut[InnerStates], outer: rk.InOut[OuterStates]
) -> None:
    """A matched track moves in time, and with that in z, until it meets its partner."""
    if choices.partner[i] >= 0:
        found = compare(i, choices.partner[i], inner, exits, cuts)
        shift_to_time(i, found.t0, found.t0_error, inner)
        shift_to_time(i, found.t0, found.t0_error, outer)


_TIMING = [vote_for_times, rk.Scan(TimeVotes), drop_lone_times]
MATCHING = paired("tracks", [*_BINNING, leave_tpc, shortlist_exits, *_TIMING], ItsTracks, [fix_times], __doc__)
