"""Give each hit to the best tracklet that wants it, and cut what is left of each tracklet into segments.

Bids are those of silicon's association: the higher quality wins, and of equal ones the tracklet that comes first in its table.
A tracklet may borrow a few hits that it lost, since two tracks that cross do share clusters. Where it lost many, one after
the other, it is cut.
"""

from numpy import int32, int64, uint8

from reco import kernels as rk
from reco.tpc.detector import MOST_ROWS
from reco.tpc.hits import Hits
from reco.tpc.seeds import Tracklets
from reco.tracking import association
from reco.tracking.association import rank
from reco.tracking.first_comer import Arrivals

SOFT_Q_OVER_PT = 5.0  # 1/GeV
SOFTEST_Q_OVER_PT = 10.0  # 1/GeV


class SelectionRules(rk.Settings):
    min_hits = rk.setting(29, "The fewest hits in a tracklet or segment.", limits=(5, MOST_ROWS))
    min_hits_soft = rk.setting(15, "The same below 0.2 GeV, where tracks soon run along the rows.", limits=(5, MOST_ROWS))
    min_hits_softest = rk.setting(10, "The same below 0.1 GeV.", limits=(5, MOST_ROWS))
    max_borrowed = rk.setting(0.1, "How many hits a segment may borrow, for each that it has kept so far.", limits=(0, 1))
    max_lost = rk.setting(4, "After more lost hits than this, one after the other, a segment ends.", limits=(0, MOST_ROWS))


class Claims(association.Claims, rows=Hits):
    """The best bid for each hit."""


class Bids(rk.Table, rows=Tracklets):
    """What each tracklet bids."""

    bid = rk.column(int64, "Its quality and row as one number; the lowest if it is too short.", initial=association.NO_BID)


class Pieces(rk.Ranges, rows=Tracklets):
    """Each tracklet's segments."""

    piece = rk.column(uint8, "For each row, the segment that keeps the hit, counted from 1; or 0.", shape=(MOST_ROWS,))
    borrowed = rk.column(int32, "How many of the kept hits another tracklet won.")


def fewest_hits(q_over_pt: float, rules: SelectionRules) -> int:
    if abs(q_over_pt) > SOFTEST_Q_OVER_PT:
        return rules.min_hits_softest
    if abs(q_over_pt) > SOFT_Q_OVER_PT:
        return rules.min_hits_soft
    return rules.min_hits


def place_bid(i: int, bid: int, tracklets: Tracklets, bids: Bids, claims: Claims) -> None:
    bids.bid[i] = bid
    for row in range(MOST_ROWS):
        if tracklets.hit[i, row] >= 0:
            rk.atomic_max(claims.best_bid, tracklets.hit[i, row], bid)


@rk.kernel(over=Tracklets)
def claim_hits(i: int, tracklets: Tracklets, rules: SelectionRules, bids: rk.Out[Bids], claims: rk.Out[Claims]) -> None:
    """Each tracklet bids for its hits. The best bid wins, whoever came first."""
    if tracklets.n_hits[i] >= fewest_hits(tracklets.q_over_pt[i], rules):
        place_bid(i, rank(tracklets.quality[i], i), tracklets, bids, claims)


@rk.kernel(over=Tracklets)
def claim_hits_first_comer(
    i: int, tracklets: Tracklets, rules: SelectionRules, bids: rk.Out[Bids], claims: rk.Out[Claims], arrivals: rk.Out[Arrivals]
) -> None:
    """TEACHING RULE, wrong on purpose: a tracklet bids its length, and of equals the thread that came first wins."""
    if tracklets.n_hits[i] >= fewest_hits(tracklets.q_over_pt[i], rules):
        ticket = rk.atomic_add(arrivals.tickets, 0, 1)  # the bug: this number is the order of arrival
        bid = (tracklets.n_hits[i] << 32) | (0xFFFFFFFF - ticket)
        place_bid(i, bid, tracklets, bids, claims)


@rk.kernel(over=Tracklets)
def select_hits(i: int, tracklets: Tracklets, bids: Bids, claims: Claims, rules: SelectionRules, pieces: rk.Out[Pieces]) -> None:
    """Walk along a tracklet from the outside, where it is least crowded, and keep the hits that it won or may borrow."""
    if bids.bid[i] == association.NO_BID:
        return
    kept = 0  # hits in the present segment
    borrowed = 0  # of those
    lost = 0  # hits since the last one that it won
    last_cut = MOST_ROWS  # the row in which the segment before ended
    for row in range(MOST_ROWS - 1, -1, -1):
        hit = tracklets.hit[i, row]
        if hit >= 0:
            is_won = claims.best_bid[hit] == bids.bid[i]
            lost = 0 if is_won else lost + 1
            if is_won or float(borrowed + 1) <= rules.max_borrowed * float(kept):
                pieces.piece[i, row] = pieces.count[i] + 1
                kept += 1
                borrowed += 0 if is_won else 1
        segment_ends = kept > 0 and (lost > rules.max_lost or row == 0)
        if segment_ends:
            if kept >= fewest_hits(tracklets.q_over_pt[i], rules):
                pieces.count[i] += 1
                pieces.borrowed[i] += borrowed
            else:
                for dropped_row in range(row, last_cut):
                    pieces.piece[i, dropped_row] = 0
            kept = 0
            borrowed = 0
            last_cut = row


SELECTION = rk.Processor("association", [claim_hits, select_hits, rk.Scan(Pieces)], __doc__)
