"""Gather the tracks of several passes into one list. They are numbered in the order of their first hits."""

from reco import kernels as rk
from reco.tracking.association import (
    ACCEPTED,
    ROUNDS,
    Assignments,
    Owners,
    Standings,
    TrackHits,
    TrackLists,
    TrackNumbers,
    bidding,
    rows_of,
)
from reco.tracking.association import __doc__ as about_association
from reco.tracking.hits import CandidateHits, Candidates, Hits, Taken


@rk.kernel(over=Candidates)
def take_hits(
    i: int, candidates: Candidates, listed: CandidateHits, standings: Standings, owners: Owners, taken: rk.InOut[Taken]
) -> None:
    """Link each new track's hits, which takes them out of the later passes."""
    if standings.status[i] != ACCEPTED:
        return
    first = -1
    previous = -1
    for k in rows_of(i, candidates):
        hit = listed.hit[k]
        if owners.candidate[hit] == i and taken.first[hit] < 0:  # a hit that is linked twice would close a loop
            if previous < 0:
                first = hit
            else:
                taken.next[previous] = hit
            taken.first[hit] = first
            previous = hit


def is_first_hit(i: int, taken: Taken) -> bool:
    return taken.first[i] == i


def count_links(i: int, track: int, taken: Taken, lists: rk.Out[TrackLists]) -> None:
    """Walk along a track's linked list from its first hit, i, and count."""
    lists.candidate[track] = i
    hit = i
    while hit >= 0:
        lists.count[track] += 1
        hit = taken.next[hit]


_NUMBERING = rk.select(
    is_first_hit, over=Hits, via=TrackNumbers, into=count_links, names=["count_first_hits", "count_linked_hits"]
)


@rk.kernel(over=TrackLists)
def list_linked_hits(
    i: int, lists: TrackLists, taken: Taken, track_hits: rk.Out[TrackHits], assignments: rk.Out[Assignments]
) -> None:
    """List each track's hits, and note each hit's track."""
    hit = lists.candidate[i]
    for row in range(lists.start[i], lists.start[i] + lists.count[i]):
        track_hits.hit[row] = hit
        assignments.track[hit] = i
        hit = taken.next[hit]


LISTING: list[rk.Kernel] = [*_NUMBERING, rk.Scan(TrackLists), list_linked_hits]
PASS_ASSOCIATION = rk.Processor("association", [*bidding(ROUNDS), take_hits], about_association)
MERGING = rk.Processor("merging", LISTING, __doc__)
