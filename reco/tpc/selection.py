"""Give each hit to the best tracklet that wants it, and cut what is left of each tracklet into segments.

Bids are those of silicon's association: the higher quality wins, and of equal ones the lower row. A tracklet may borrow
a few hits that it lost, since two tracks that cross do share clusters. Where it lost many in a row, it is cut.
"""

from numpy import int32, int64, uint8

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_add, atomic_max
from reco.engine.steps import Processor
from reco.engine.table import Out, Ranges, Settings, Table, column, setting
from reco.tpc.detector import MOST_ROWS
from reco.tpc.hits import Hits
from reco.tpc.seeds import Tracklets
from reco.tracking import association
from reco.tracking.association import rank
from reco.tracking.first_comer import Arrivals

SOFT_Q_OVER_PT, SOFTEST_Q_OVER_PT = 5.0, 10.0  # 1/GeV


class SelectionRules(Settings):
    min_hits = setting(29, "The fewest hits in a tracklet or segment.", limits=(5, MOST_ROWS))
    min_hits_soft = setting(15, "The same below 0.2 GeV, where tracks soon run along the rows.", limits=(5, MOST_ROWS))
    min_hits_softest = setting(10, "The same below 0.1 GeV.", limits=(5, MOST_ROWS))
    max_borrowed = setting(0.1, "How many hits a segment may borrow, for each that it has kept so far.", limits=(0, 1))
    max_lost = setting(4, "After more lost hits than this, one after the other, a segment ends.", limits=(0, MOST_ROWS))


class Claims(association.Claims, rows=Hits):
    """The best bid for each hit."""


class Bids(Table, rows=Tracklets):
    """What each tracklet bids."""

    bid = column(int64, "Its quality and row as one number, or the lowest of all if it is too short.", initial=association.NO_BID)


class Pieces(Ranges, rows=Tracklets):
    """Each tracklet's segments."""

    piece = column(uint8, "For each row, the segment that keeps the hit, counted from 1; or 0.", shape=(MOST_ROWS,))
    borrowed = column(int32, "How many of the kept hits another tracklet won.")


def fewest_hits(q_over_pt: float, rules: SelectionRules) -> int:
    if abs(q_over_pt) > SOFTEST_Q_OVER_PT:
        return rules.min_hits_softest
    return rules.min_hits_soft if abs(q_over_pt) > SOFT_Q_OVER_PT else rules.min_hits


def place_bid(i: int, bid: int, tracklets: Tracklets, bids: Bids, claims: Claims) -> None:
    bids.bid[i] = bid
    for row in range(MOST_ROWS):
        if tracklets.hit[i, row] >= 0:
            atomic_max(claims.best_bid, tracklets.hit[i, row], bid)


@kernel(over=Tracklets)
def claim_hits(i: int, tracklets: Tracklets, rules: SelectionRules, bids: Out[Bids], claims: Out[Claims]) -> None:
    """Each tracklet bids for its hits. The best bid wins, whoever came first."""
    if tracklets.n_hits[i] >= fewest_hits(tracklets.q_over_pt[i], rules):
        place_bid(i, rank(tracklets.quality[i], i), tracklets, bids, claims)


@kernel(over=Tracklets)
def claim_hits_first_comer(
    i: int, tracklets: Tracklets, rules: SelectionRules, bids: Out[Bids], claims: Out[Claims], arrivals: Out[Arrivals]
) -> None:
    """TEACHING RULE, wrong on purpose: a tracklet bids its length, and of equals the thread that came first wins."""
    if tracklets.n_hits[i] >= fewest_hits(tracklets.q_over_pt[i], rules):
        ticket = atomic_add(arrivals.tickets, 0, 1)  # the bug: this number is the order of arrival
        place_bid(i, tracklets.n_hits[i] << 32 | 0xFFFFFFFF - ticket, tracklets, bids, claims)


@kernel(over=Tracklets)
def select_hits(i: int, tracklets: Tracklets, bids: Bids, claims: Claims, rules: SelectionRules, pieces: Out[Pieces]) -> None:
    """Walk along a tracklet from the outside, where it is least crowded, and keep what it won or may borrow."""
    if bids.bid[i] == association.NO_BID:
        return
    kept, borrowed, lost, began = 0, 0, 0, MOST_ROWS
    for row in range(MOST_ROWS - 1, -1, -1):
        hit = tracklets.hit[i, row]
        if hit >= 0:
            won = claims.best_bid[hit] == bids.bid[i]
            lost = 0 if won else lost + 1
            if won or float(borrowed + 1) <= rules.max_borrowed * float(kept):
                pieces.piece[i, row], kept, borrowed = pieces.count[i] + 1, kept + 1, borrowed + (not won)
        if kept and (lost > rules.max_lost or row == 0):
            if kept >= fewest_hits(tracklets.q_over_pt[i], rules):
                pieces.count[i], pieces.borrowed[i] = pieces.count[i] + 1, pieces.borrowed[i] + borrowed
            else:
                for dropped in range(row, began):
                    pieces.piece[i, dropped] = 0
            kept, borrowed, began = 0, 0, row


SELECTION = Processor("association", [claim_hits, select_hits, Scan(Pieces)], __doc__)
