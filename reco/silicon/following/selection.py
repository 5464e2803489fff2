"""Choose the candidates that are worth following, and give each room to grow at both ends.

With their overlap hits, many candidates have become copies of each other. So each bids for its hits, and is kept only
if it wins one. The higher score wins, and of two equal scores the candidate in the lower row.
"""

from numpy import int32

from reco import kernels as rk
from reco.silicon.candidates import ListedCandidates
from reco.silicon.following.cuts import FollowingCuts
from reco.tracking.association import Claims, rank, rows_of
from reco.tracking.hits import CandidateHits, CandidateNumbers, CandidateRoom, Candidates


class Starts(rk.Table, rows=rk.Total(CandidateNumbers), cleared=False):
    """The candidates that are followed."""

    candidate = rk.column(int32, "Its row before the others were dropped.")


@rk.kernel(over=Candidates)
def nominate_candidates(i: int, candidates: Candidates, listed: CandidateHits, claims: rk.Out[Claims]) -> None:
    """Each candidate bids for its hits."""
    bid = rank(candidates.score[i], i)
    for k in rows_of(i, candidates):
        rk.atomic_max(claims.best_bid, listed.hit[k], bid)


def wins_a_hit(i: int, candidates: Candidates, listed: CandidateHits, claims: Claims) -> bool:
    bid = rank(candidates.score[i], i)
    for k in rows_of(i, candidates):
        if claims.best_bid[listed.hit[k]] == bid:
            return True
    return False


def set_rows_aside(
    i: int, row: int, candidates: Candidates, cuts: FollowingCuts, starts: rk.Out[Starts], room: rk.Out[CandidateRoom]
) -> None:
    """For a candidate's hits, and for new ones before and after them."""
    starts.candidate[row] = i
    room.count[row] = candidates.n_hits[i] + 2 * cuts.max_new_hits


CHOOSING = rk.select(
    wins_a_hit, over=Candidates, via=CandidateNumbers, into=set_rows_aside, names=["choose_candidates", "make_room_to_follow"]
)


@rk.kernel(over=Starts)
def move_candidates(
    i: int, starts: Starts, room: CandidateRoom, cuts: FollowingCuts, old: ListedCandidates, new: rk.Out[ListedCandidates]
) -> None:
    """Copy each candidate into the middle of its room."""
    source = starts.candidate[i]
    row = room.start[i] + cuts.max_new_hits
    new.candidates.first_hit[i] = row
    new.candidates.n_hits[i] = old.candidates.n_hits[source]
    new.candidates.score[i] = old.candidates.score[source]
    new.candidates.q_over_pt[i] = old.candidates.q_over_pt[source]
    for k in rows_of(source, old.candidates):
        new.listed.hit[row] = old.listed.hit[k]
        new.listed.layer[row] = old.listed.layer[k]
        row += 1


SELECTION = [nominate_candidates, *CHOOSING, rk.Scan(CandidateRoom), move_candidates]
