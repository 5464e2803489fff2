"""Join the segments of one track: within a sector, across sectors, and across the central electrode.

Each segment chooses the one further out that continues it best, and bids for it. The best bid wins; of equal ones, the lower
row. Across the electrode, z cannot be compared before the collision's time is known. There the two halves tell that time: it
is the one that makes them meet.
"""

from typing import NamedTuple

from numpy import float32, int32, int64

from reco.engine.kernel import kernel
from reco.engine.primitives import atomic_max, local
from reco.engine.steps import Processor
from reco.engine.table import Out, Settings, Table, column, setting
from reco.parallel.maths import square, wrap_angle
from reco.tpc.detector import Chamber, side_of
from reco.tpc.filtering import advance, pivot_on
from reco.tpc.hits import Hits
from reco.tpc.segments import BinnedSegments, SegmentBins, SegmentFits, Segments, bin_near
from reco.tracking.association import NO_BID, bidder, rank
from reco.tracking.kalman import COT, OUTWARDS, PHI, Q_OVER_PT, STATE_SIZE, Z
from reco.tracking.states import load_state, weighted_square

NO_MATCH = 1e30
# Added to each parameter's error, for slow heavy particles and stray hits: mm, mm, rad, 1, and a share of q/pT.
TOLERANCES = (1.0, 1.0, 0.004, 0.004, 0.03)
UNKNOWN_Z = 1e4  # mm


class MergeCuts(Settings):
    max_chi2 = setting(50.0, "The largest chi-square between two segments' five parameters.", limits=(0, 1e9))
    row_cost = setting(0.3, "What each row between them adds when partners are compared.", limits=(0, 1e6))
    max_cot_gap = setting(0.08, "How far their cot(theta) may differ.", limits=(0, 1e3))
    max_overshoot = setting(10.0, "How far a segment may seem to reach beyond the central electrode.", "mm", limits=(0, 1e4))


class Offers(Table, rows=Segments):
    """Whom each segment wants to join, and who wants it."""

    wanted = column(int32, "The segment that it chose, or -1.", initial=-1)
    best_bid = column(int64, "The best bid for it: the cost, negated, and the bidder's row.", initial=NO_BID)
    shift = column(float32, "If the chosen one is across the central electrode: the drift before the collision.", "mm")


class Joins(Table, rows=Segments):
    """Each track's segments as a list, from the inside out."""

    next = column(int32, "The segment that follows, or -1.", initial=-1)
    previous = column(int32, "The one before, or -1.", initial=-1)


class Choice(NamedTuple):
    segment: int
    cost: float
    shift: float


def better(one: Choice, other: Choice) -> Choice:
    return one if one.cost < other.cost or (one.cost == other.cost and one.segment < other.segment) else other


def make_offer(i: int, choice: Choice, offers: Offers) -> None:
    if choice.cost < NO_MATCH:
        offers.wanted[i], offers.shift[i] = choice.segment, choice.shift
        atomic_max(offers.best_bid, choice.segment, rank(-choice.cost, i))


def accept_offer(i: int, offers: Offers, joins: Joins) -> None:
    if offers.best_bid[i] != NO_BID:
        joins.previous[i], joins.next[bidder(offers.best_bid[i])] = bidder(offers.best_bid[i]), i


def row_of(hit: int, hits: Hits, chamber: Chamber) -> int:
    return hits.pad_row[hit] % chamber.rows[0]


def are_alike(i: int, j: int, fits: SegmentFits, cuts: MergeCuts) -> bool:
    """A quick test, on the two parameters that stay the same along a helix."""
    if abs(fits.state[j, COT] - fits.state[i, COT]) > cuts.max_cot_gap:
        return False
    variance = fits.covariance[i, Q_OVER_PT, Q_OVER_PT] + fits.covariance[j, Q_OVER_PT, Q_OVER_PT]
    variance += square(TOLERANCES[Q_OVER_PT] * fits.state[i, Q_OVER_PT])
    return square(fits.state[j, Q_OVER_PT] - fits.state[i, Q_OVER_PT]) <= cuts.max_chi2 * variance


def continuation(i: int, j: int, fits: SegmentFits, hits: Hits, chamber: Chamber, cuts: MergeCuts) -> Choice:
    """How well segment j continues segment i."""
    end, target = pivot_on(fits.outer[i], hits), pivot_on(fits.inner[j], hits)
    state, covariance, gap = local(STATE_SIZE, float32), local((5, 5), float32), local(5, float32)
    load_state(i, fits, state, covariance)
    advance(pivot_on(fits.inner[i], hits), target, OUTWARDS, chamber, state, covariance)
    for row in range(5):
        gap[row] = fits.state[j, row] - state[row]
        for other in range(5):
            covariance[row, other] += fits.covariance[j, row, other]
        covariance[row, row] += square(TOLERANCES[row] * (state[row] if row == Q_OVER_PT else 1.0))
    gap[PHI], side, shift = wrap_angle(gap[PHI]), side_of(end.pad_row, chamber), 0.0
    if side != side_of(target.pad_row, chamber) and chamber.continuous[0]:
        shift, gap[Z], covariance[Z, Z] = 0.5 * side * gap[Z], 0.0, square(UNKNOWN_Z)
        if min(side * end.z, -side * target.z) + shift < -cuts.max_overshoot:
            return Choice(j, NO_MATCH, 0.0)
    chi2, skipped = weighted_square(gap, covariance), row_of(fits.inner[j], hits, chamber) - row_of(fits.outer[i], hits, chamber)
    return Choice(j, chi2 + cuts.row_cost * float(abs(skipped)) if chi2 <= cuts.max_chi2 else NO_MATCH, shift)


@kernel(over=Segments)
def match_segments(
    i: int,
    fits: SegmentFits,
    bins: SegmentBins,
    binned: BinnedSegments,
    hits: Hits,
    chamber: Chamber,
    cuts: MergeCuts,
    offers: Out[Offers],
) -> None:
    """Look among the segments with a like helix, and among those that mirror it in the central electrode."""
    if not fits.n_hits[i]:
        return
    first, last, best = row_of(fits.inner[i], hits, chamber), row_of(fits.outer[i], hits, chamber), Choice(-1, NO_MATCH, 0.0)
    mirrored = 2.0 * side_of(hits.pad_row[fits.outer[i]], chamber) * hits.z[fits.outer[i]] - fits.height[i]
    for k in range(18 if last < chamber.rows[0] - 1 else 0):
        near = bin_near(k % 9, fits.phi[i], fits.height[i] if k < 9 else mirrored, bins)
        for place in range(bins.start[near], bins.start[near] + bins.count[near]):
            j = binned.segment[place]
            if are_alike(i, j, fits, cuts):
                if row_of(fits.inner[j], hits, chamber) > first and row_of(fits.outer[j], hits, chamber) > last:
                    best = better(best, continuation(i, j, fits, hits, chamber, cuts))
    make_offer(i, best, offers)


@kernel(over=Segments)
def join_segments(i: int, offers: Offers, joins: Out[Joins]) -> None:
    """Each segment accepts the best bid for it."""
    accept_offer(i, offers, joins)


MERGING = Processor("merging", [match_segments, join_segments], __doc__)
