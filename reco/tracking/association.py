"""Give each hit to at most one track, and so remove duplicates and fakes.

Candidates bid for hits in rounds. The order of bids is total: the higher quality wins, and of two equal qualities the
candidate in the lower row. Rows follow from the hits' positions, never from arrival or from a file's identifiers.

A candidate that wins all the hits still free becomes a track, and owns them. The others bid again in the next round, at
a lower quality if they have lost hits, or give up. In the last round each keeps what it wins, if that is enough.
Every decision reads only what an earlier kernel has finished writing.
"""

from numpy import float32, int8, int32, int64

from reco.engine.kernel import Kernel, Scan, kernel
from reco.engine.primitives import atomic_max
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.maths import ordered_bits
from reco.tracking.hits import CandidateHits, Candidates, Hits

ROUNDS = 4
UNUSABLE = -3e38  # the quality of a candidate that may not bid
NO_BID = -(2**63)
BIDDING, ACCEPTED, REJECTED = 0, 1, 2


class AssociationRules(Settings):
    min_quality = setting(0.0, "A candidate of lower quality gives up.", limits=(-1e38, 1e38))
    min_layers = setting(3, "So does one that has hits on fewer layers left.", limits=(1, 1000))
    max_lost_share = setting(0.45, "So does one that has lost a larger share of its hits.", limits=(0, 1))
    lost_hit_cost = setting(
        4.0, "What a candidate's quality loses with each hit, beside that hit's share of it.", limits=(0, 1e9)
    )


class Qualities(Table, rows=Candidates, cleared=False):
    """What each candidate first bids with."""

    quality = column(float32, "The higher, the better.")


class Standings(Table, rows=Candidates):
    """Where each candidate stands in the contest."""

    status = column(int8, "0 while it bids, 1 once it is a track, 2 once it has given up.")
    quality = column(float32, "Its quality in the last round that it bid in.")
    bid = column(int64, "What it bid then.")


class Owners(Table, rows=Hits):
    """The hits that are given away."""

    candidate = column(int32, "The accepted candidate that owns the hit, or -1.", initial=-1)


class Claims(Table, rows=Hits):
    """This round's bids."""

    best_bid = column(int64, "The quality in the upper 32 bits, and the inverted candidate row in the lower.", initial=NO_BID)


class TrackNumbers(Ranges):
    """Counts 1 for each accepted candidate, or after several passes for each first hit. Its start is the track's number."""


class TrackLists(Ranges, rows=Total(TrackNumbers)):
    """Each track's stretch of the tracks' hits."""

    candidate = column(int32, "The candidate that became this track; after several passes, its first hit.")


class TrackHits(Table, rows=Total(TrackLists), cleared=False):
    """The tracks' hits, each track's from the inside out."""

    hit = column(int32, "A row of the hits, and of the clusters.")


class Assignments(Table, rows=Hits):
    """Each cluster's track."""

    track = column(int32, "A row of the tracks, or -1.", initial=-1)


def rank(quality: float, candidate: int) -> int:
    """The total order as one integer, so that a single atomic maximum decides."""
    return ordered_bits(quality) << 32 | 0xFFFFFFFF - candidate


def bidder(bid: int) -> int:
    return 0xFFFFFFFF - (bid & 0xFFFFFFFF)


def rows_of(i: int, candidates: Candidates) -> range:
    return range(candidates.first_hit[i], candidates.first_hit[i] + candidates.n_hits[i])


def free_hits(i: int, candidates: Candidates, listed: CandidateHits, owners: Owners) -> tuple[int, int]:
    """How many of a candidate's hits no track owns yet, and on how many layers they lie."""
    free, layers, last_layer = 0, 0, -1
    for k in rows_of(i, candidates):
        if owners.candidate[listed.hit[k]] < 0:
            free, layers, last_layer = free + 1, layers + (listed.layer[k] != last_layer), listed.layer[k]
    return free, layers


def remaining_quality(quality: float, hits: int, kept: int, layers: int, rules: AssociationRules) -> float:
    """A candidate's quality when it has only `kept` of its hits, on so many layers."""
    lost_share = float(hits - kept) / float(max(hits, 1))
    if layers < rules.min_layers or lost_share > rules.max_lost_share:
        return UNUSABLE
    quality -= abs(quality) * lost_share + rules.lost_hit_cost * float(hits - kept)
    return UNUSABLE if quality < rules.min_quality else quality


@kernel(over=Candidates)
def open_bidding(i: int, qualities: Qualities, standings: Out[Standings], owners: Out[Owners]) -> None:
    """All hits start free, and all candidates that the fit left usable take part."""
    standings.status[i] = REJECTED if qualities.quality[i] == UNUSABLE else BIDDING


@kernel(over=Candidates)
def claim_hits(
    i: int,
    candidates: Candidates,
    listed: CandidateHits,
    qualities: Qualities,
    owners: Owners,
    rules: AssociationRules,
    standings: InOut[Standings],
    claims: Out[Claims],
) -> None:
    """Each candidate bids for those of its hits that are still free. The best bid wins, whoever came first."""
    if standings.status[i] != BIDDING:
        return
    free, layers = free_hits(i, candidates, listed, owners)
    quality = remaining_quality(qualities.quality[i], candidates.n_hits[i], free, layers, rules)
    if quality == UNUSABLE:
        standings.status[i] = REJECTED
        return
    standings.quality[i], standings.bid[i] = quality, rank(quality, i)
    for k in rows_of(i, candidates):
        if owners.candidate[listed.hit[k]] < 0:
            atomic_max(claims.best_bid, listed.hit[k], standings.bid[i])


def take_won_hits(
    i: int, candidates: Candidates, listed: CandidateHits, claims: Claims, standings: Standings, owners: Owners
) -> None:
    standings.status[i] = ACCEPTED
    for k in rows_of(i, candidates):
        if claims.best_bid[listed.hit[k]] == standings.bid[i]:  # no two bids are equal, so one thread writes
            owners.candidate[listed.hit[k]] = i


@kernel(over=Candidates)
def award_hits(
    i: int, candidates: Candidates, listed: CandidateHits, claims: Claims, standings: InOut[Standings], owners: InOut[Owners]
) -> None:
    """A candidate that nobody outbid becomes a track. The others wait: whoever outbid them may yet give up."""
    if standings.status[i] != BIDDING:
        return
    for k in rows_of(i, candidates):
        if claims.best_bid[listed.hit[k]] > standings.bid[i]:
            return
    take_won_hits(i, candidates, listed, claims, standings, owners)


@kernel(over=Candidates)
def settle_hits(
    i: int,
    candidates: Candidates,
    listed: CandidateHits,
    qualities: Qualities,
    claims: Claims,
    rules: AssociationRules,
    standings: InOut[Standings],
    owners: InOut[Owners],
) -> None:
    """The last round: a candidate keeps the hits that it won, if they are enough for a track."""
    if standings.status[i] != BIDDING:
        return
    won, layers, last_layer = 0, 0, -1
    for k in rows_of(i, candidates):
        if claims.best_bid[listed.hit[k]] == standings.bid[i]:
            won, layers, last_layer = won + 1, layers + (listed.layer[k] != last_layer), listed.layer[k]
    if remaining_quality(qualities.quality[i], candidates.n_hits[i], won, layers, rules) == UNUSABLE:
        standings.status[i] = REJECTED
    else:
        take_won_hits(i, candidates, listed, claims, standings, owners)


@kernel(over=Candidates)
def count_tracks(i: int, standings: Standings, numbers: Out[TrackNumbers]) -> None:
    """Count the accepted candidates."""
    numbers.count[i] = standings.status[i] == ACCEPTED


@kernel(over=Candidates)
def count_track_hits(
    i: int, candidates: Candidates, listed: CandidateHits, owners: Owners, numbers: TrackNumbers, lists: Out[TrackLists]
) -> None:
    """Count the hits that each track owns."""
    if numbers.count[i]:
        lists.candidate[numbers.start[i]] = i
        for k in rows_of(i, candidates):
            lists.count[numbers.start[i]] += owners.candidate[listed.hit[k]] == i


@kernel(over=TrackLists)
def list_track_hits(
    i: int,
    lists: TrackLists,
    candidates: Candidates,
    listed: CandidateHits,
    owners: Owners,
    track_hits: Out[TrackHits],
    assignments: Out[Assignments],
) -> None:
    """List each track's hits, and note each hit's track."""
    row = lists.start[i]
    for k in rows_of(lists.candidate[i], candidates):
        if owners.candidate[listed.hit[k]] == lists.candidate[i]:
            track_hits.hit[row], assignments.track[listed.hit[k]] = listed.hit[k], i
            row += 1


def bidding(rounds: int) -> list[Kernel]:
    return [open_bidding, *[claim_hits, award_hits] * (rounds - 1), claim_hits, settle_hits]


def association(rounds: int = ROUNDS) -> Processor:
    listing = [count_tracks, Scan(TrackNumbers), count_track_hits, Scan(TrackLists), list_track_hits]
    return Processor("association", bidding(rounds) + listing, __doc__)
