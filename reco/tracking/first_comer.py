"""A TEACHING RULE, wrong on purpose: the longest candidate wins a hit, and the first comer breaks ties.

Who comes first depends on how threads are scheduled. So CPU and device disagree, and so do two runs on one GPU.
"""

from numpy import int32

from reco import kernels as rk
from reco.tracking import association as rule
from reco.tracking.association import AssociationRules, Claims, Owners, Qualities, Standings
from reco.tracking.hits import CandidateHits, Candidates


class Arrivals(rk.Table, rows=1):
    """A counter that numbers the candidates as they arrive."""

    tickets = rk.column(int32, "How many candidates have come to bid.")


@rk.kernel(over=Candidates)
def claim_hits_first_comer(
    i: int,
    candidates: Candidates,
    listed: CandidateHits,
    qualities: Qualities,
    owners: Owners,
    rules: AssociationRules,
    standings: rk.InOut[Standings],
    claims: rk.Out[Claims],
    arrivals: rk.Out[Arrivals],
) -> None:
    """TEACHING RULE, wrong on purpose: a candidate bids its length, and of equals the thread that came first wins."""
    if standings.status[i] != rule.BIDDING:
        return
    length, layers = rule.free_hits(i, candidates, listed, owners)
    standings.quality[i] = rule.remaining_quality(qualities.quality[i], candidates.n_hits[i], length, layers, rules)
    if standings.quality[i] == rule.UNUSABLE:
        standings.status[i] = rule.REJECTED
        return
    ticket = rk.atomic_add(arrivals.tickets, 0, 1)  # the bug: this number is the order of arrival
    standings.bid[i] = length << 32 | 0xFFFFFFFF - ticket
    for k in rule.rows_of(i, candidates):
        if owners.candidate[listed.hit[k]] < 0:
            rk.atomic_max(claims.best_bid, listed.hit[k], standings.bid[i])
