"""Give each hit to at most one track, and so remove duplicates and fakes.

Candidates bid for hits in rounds. The order of bids is total: the higher quality wins, and of two equal qualities the
candidate in the lower row. Rows follow from the hits' positions, never from arrival or from a file's identifiers.

A candidate that wins all the hits still free becomes a track, and owns them. The others bid again in the next round, at
a lower quality if they have lost hits, or give up. In the last round each keeps what it wins, if that is enough.
Every decision reads only what an earlier kernel has finished writing.
"""

from numpy import float32, int8, int32, int64

from reco import kernels as rk
from reco.tracking.hits import CandidateHits, Candidates, Hits

ROUNDS = 4
UNUSABLE = -3e38  # the quality of a candidate that may not bid
NO_BID = -(2**63)
BIDDING, ACCEPTED, REJECTED = range(3)


class AssociationRules(rk.Settings):
    min_quality = rk.setting(0.0, "A candidate of lower quality gives up.", limits=(-1e38, 1e38))
    min_layers = rk.setting(3, "So does one that has hits on fewer layers left.", limits=(1, 1000))
    max_lost_share = rk.setting(0.45, "So does one that has lost a larger share of its hits.", limits=(0, 1))
    lost_hit_cost = rk.setting(
        4.0, "What a candidate's quality loses with each hit, beside that hit's share of it.", limits=(0, 1e9)
    )


class Qualities(rk.Table, rows=Candidates, cleared=False):
    """What each candidate first bids with."""

    quality = rk.column(float32, "The higher, the better.")


class Standings(rk.Table, rows=Candidates):
    """Where each candidate stands in the contest."""

    status = rk.column(int8, "0 while it bids, 1 once it is a track, 2 once it has given up.")
    quality = rk.column(float32, "Its quality in the last round that it bid in.")
    bid = rk.column(int64, "What it bid then.")


class Owners(rk.Table, rows=Hits):
    """The hits that are given away."""

    candidate = rk.column(int32, "The accepted candidate that owns the hit, or -1.", initial=-1)


class Claims(rk.Table, rows=Hits):
    """This round's bids."""

    best_bid = rk.column(int64, "The quality in the upper 32 bits, and the inverted candidate row in the lower.", initial=NO_BID)


class TrackNumbers(rk.Ranges):
    """Counts 1 for each accepted candidate, or after several passes for each first hit. Its start is the track's number."""


class TrackLists(rk.Ranges, rows=rk.Total(TrackNumbers)):
    """Each track's stretch of the tracks' hits."""

    candidate = rk.column(int32, "The candidate that became this track; after several passes, its first hit.")


class TrackHits(rk.Table, rows=rk.Total(TrackLists), cleared=False):
    """The tracks' hits, each track's from the inside out."""

    hit = rk.column(int32, "A row of the hits, and of the clusters.")


class Assignments(rk.Table, rows=Hits):
    """Each cluster's track."""

    track = rk.column(int32, "A row of the tracks, or -1.", initial=-1)


def rank(quality: float, candidate: int) -> int:
    """The total order as one integer, so that a single atomic maximum decides."""
    return rk.ordered_bits(quality) << 32 | 0xFFFFFFFF - candidate


def bidder(bid: int) -> int:
    """The candidate that made a bid."""
    return 0xFFFFFFFF - (bid & 0xFFFFFFFF)


def rows_of(i: int, candidates: Candidates) -> range:
    """Candidate i's rows of the candidates' hits."""
    return range(candidates.first_hit[i], candidates.first_hit[i] + candidates.n_hits[i])


def free_hits(i: int, candidates: Candidates, listed: CandidateHits, owners: Owners) -> tuple[int, int]:
    """How many of a candidate's hits no track owns yet, and on how many layers they lie."""
    free = 0
    layers = 0
    last_layer = -1
    for k in rows_of(i, candidates):
        if owners.candidate[listed.hit[k]] < 0:
            free += 1
            layers += listed.layer[k] != last_layer
            last_layer = listed.layer[k]
    return free, layers


def remaining_quality(quality: float, hits: int, kept: int, layers: int, rules: AssociationRules) -> float:
    """A candidate's quality when it has only `kept` of its hits, which lie on `layers` layers."""
    lost_share = float(hits - kept) / float(max(hits, 1))
    if layers < rules.min_layers or lost_share > rules.max_lost_share:
        return UNUSABLE
    quality -= abs(quality) * lost_share + rules.lost_hit_cost * float(hits - kept)
    return UNUSABLE if quality < rules.min_quality else quality


@rk.kernel(over=Candidates)
def open_bidding(i: int, qualities: Qualities, standings: rk.Out[Standings], owners: rk.Out[Owners]) -> None:
    """All hits start free, and all candidates that the fit left usable take part."""
    standings.status[i] = REJECTED if qualities.quality[i] == UNUSABLE else BIDDING


@rk.kernel(over=Candidates)
def claim_hits(
    i: int,
    candidates: Candidates,
    listed: CandidateHits,
    qualities: Qualities,
    owners: Owners,
    rules: AssociationRules,
    standings: rk.InOut[Standings],
    claims: rk.Out[Claims],
) -> None:
    """Each candidate bids for those of its hits that are still free. The best bid wins, whoever came first."""
    if standings.status[i] != BIDDING:
        return
    free, layers = free_hits(i, candidates, listed, owners)
    quality = remaining_quality(qualities.quality[i], candidates.n_hits[i], free, layers, rules)
    if quality == UNUSABLE:
        standings.status[i] = REJECTED
        return
    standings.quality[i] = quality
    standings.bid[i] = rank(quality, i)
    for k in rows_of(i, candidates):
        if owners.candidate[listed.hit[k]] < 0:
            rk.atomic_max(claims.best_bid, listed.hit[k], standings.bid[i])


def take_won_hits(
    i: int, candidates: Candidates, listed: CandidateHits, claims: Claims, standings: Standings, owners: Owners
) -> None:
    standings.status[i] = ACCEPTED
    for k in rows_of(i, candidates):
        if claims.best_bid[listed.hit[k]] == standings.bid[i]:  # no two bids are equal, so one thread writes
            owners.candidate[listed.hit[k]] = i


@rk.kernel(over=Candidates)
def award_hits(
    i: int,
    candidates: Candidates,
    listed: CandidateHits,
    claims: Claims,
    standings: rk.InOut[Standings],
    owners: rk.InOut[Owners],
) -> None:
    """A candidate that nobody outbid becomes a track. The others wait: whoever outbid them may yet give up."""
    if standings.status[i] != BIDDING:
        return
    for k in rows_of(i, candidates):
        if claims.best_bid[listed.hit[k]] > standings.bid[i]:
            return
    take_won_hits(i, candidates, listed, claims, standings, owners)


@rk.kernel(over=Candidates)
def settle_hits(
    i: int,
    candidates: Candidates,
    listed: CandidateHits,
    qualities: Qualities,
    claims: Claims,
    rules: AssociationRules,
    standings: rk.InOut[Standings],
    owners: rk.InOut[Owners],
) -> None:
    """The last round: a candidate keeps the hits that it won, if they are enough for a track."""
    if standings.status[i] != BIDDING:
        return
    won = 0
    layers = 0
    last_layer = -1
    for k in rows_of(i, candidates):
        if claims.best_bid[listed.hit[k]] == standings.bid[i]:
            won += 1
            layers += listed.layer[k] != last_layer
            last_layer = listed.layer[k]
    if remaining_quality(qualities.quality[i], candidates.n_hits[i], won, layers, rules) == UNUSABLE:
        standings.status[i] = REJECTED
    else:
        take_won_hits(i, candidates, listed, claims, standings, owners)


def is_accepted(i: int, standings: Standings) -> bool:
    return standings.status[i] == ACCEPTED


def count_owned_hits(
    i: int, track: int, candidates: Candidates, listed: CandidateHits, owners: Owners, lists: rk.Out[TrackLists]
) -> None:
    """Candidate i becomes a track, with the hits that it owns."""
    lists.candidate[track] = i
    for k in rows_of(i, candidates):
        lists.count[track] += owners.candidate[listed.hit[k]] == i


_NUMBERING = rk.select(
    is_accepted, over=Candidates, via=TrackNumbers, into=count_owned_hits, names=["count_tracks", "count_track_hits"]
)


@rk.kernel(over=TrackLists)
def list_track_hits(
    i: int,
    lists: TrackLists,
    candidates: Candidates,
    listed: CandidateHits,
    owners: Owners,
    track_hits: rk.Out[TrackHits],
    assignments: rk.Out[Assignments],
) -> None:
    """List each track's hits, and note each hit's track."""
    row = lists.start[i]
    for k in rows_of(lists.candidate[i], candidates):
        if owners.candidate[listed.hit[k]] == lists.candidate[i]:
            track_hits.hit[row] = listed.hit[k]
            assignments.track[listed.hit[k]] = i
            row += 1


def bidding(rounds: int) -> list[rk.Kernel]:
    return [open_bidding, *[claim_hits, award_hits] * (rounds - 1), claim_hits, settle_hits]


def association(rounds: int = ROUNDS) -> rk.Processor:
    listing = [*_NUMBERING, rk.Scan(TrackLists), list_track_hits]
    return rk.Processor("association", bidding(rounds) + listing, __doc__)
