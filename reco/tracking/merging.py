"""Gather the tracks of several passes into one list. They are numbered in the order of their first hits."""

from reco.engine.kernel import Kernel, Scan, kernel
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out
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


@kernel(over=Candidates)
def take_hits(
    i: int, candidates: Candidates, listed: CandidateHits, standings: Standings, owners: Owners, taken: InOut[Taken]
) -> None:
    """Link each new track's hits, which takes them out of the later passes."""
    first, previous = -1, -1
    for k in rows_of(i, candidates):
        hit = listed.hit[k]
        if standings.status[i] == ACCEPTED and owners.candidate[hit] == i and taken.first[hit] < 0:  # twice would be a loop
            if previous >= 0:
                taken.next[previous] = hit
            first, previous = hit if first < 0 else first, hit
            taken.first[hit] = first


@kernel(over=Hits)
def count_first_hits(i: int, taken: Taken, numbers: Out[TrackNumbers]) -> None:
    """Each track has one first hit."""
    numbers.count[i] = taken.first[i] == i


@kernel(over=Hits)
def count_linked_hits(i: int, taken: Taken, numbers: TrackNumbers, lists: Out[TrackLists]) -> None:
    """Walk along a track's links, and count."""
    if numbers.count[i]:
        track, hit = numbers.start[i], i
        lists.candidate[track] = i
        while hit >= 0:
            lists.count[track], hit = lists.count[track] + 1, taken.next[hit]


@kernel(over=TrackLists)
def list_linked_hits(i: int, lists: TrackLists, taken: Taken, track_hits: Out[TrackHits], assignments: Out[Assignments]) -> None:
    """List each track's hits, and note each hit's track."""
    hit = lists.candidate[i]
    for row in range(lists.start[i], lists.start[i] + lists.count[i]):
        track_hits.hit[row], assignments.track[hit], hit = hit, i, taken.next[hit]


LISTING: list[Kernel] = [count_first_hits, Scan(TrackNumbers), count_linked_hits, Scan(TrackLists), list_linked_hits]
PASS_ASSOCIATION = Processor("association", [*bidding(ROUNDS), take_hits], about_association)
MERGING = Processor("merging", LISTING, __doc__)
