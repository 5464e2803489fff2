"""Collect the hits of each track's segments and legs into one list, and give the track a first time.

A track is taken to come from z = 0, unless it crosses the central electrode and so knows better.
"""

from numpy import float32, int8, int32, uint8

from reco.engine.kernel import Scan, kernel
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Ranges, Table, Total, column
from reco.tpc.detector import Chamber, side_of
from reco.tpc.hits import Hits
from reco.tpc.loopers import LegJoins
from reco.tpc.merging import Joins, Offers, row_of
from reco.tpc.seeds import Tracklets
from reco.tpc.segments import SegmentFits, Segments, hit_in_row
from reco.tpc.selection import Pieces


class FirstSegments(Ranges, rows=Segments):
    """Counts 1 for each segment that begins a track. Its start is the track's number."""


class MergedTracks(Ranges, rows=Total(FirstSegments)):
    """Each track's stretch of the merged hits."""

    segment = column(int32, "Its first segment.")
    first_leg = column(int32, "How many of its hits are on its first leg.")
    shift = column(float32, "How far electrons drift between time 0 and its collision.", "mm")
    crosses = column(int8, "1 if it crosses the central electrode.")


class MergedHits(Table, rows=Total(MergedTracks), cleared=False):
    """The tracks' hits, leg by leg, and each leg's from the inside out."""

    hit = column(int32, "A row of the hits.")
    leg = column(uint8, "A looper's half turn, counted from 0; at most 255.")


@kernel(over=Segments)
def find_first_segments(i: int, fits: SegmentFits, joins: Joins, legs: LegJoins, firsts: Out[FirstSegments]) -> None:
    """A segment that continues no other begins a track."""
    firsts.count[i] = fits.n_hits[i] > 0 and joins.previous[i] < 0 and legs.previous[i] < 0


def own_rows(segment: int, fits: SegmentFits, joins: Joins, hits: Hits, chamber: Chamber) -> range:
    """Where two segments overlap, the inner one's hits count."""
    before = joins.previous[segment]
    first = row_of(fits.outer[before], hits, chamber) + 1 if before >= 0 else 0
    return range(first, row_of(fits.outer[segment], hits, chamber) + 1)


@kernel(over=Segments)
def count_merged_hits(
    i: int,
    firsts: FirstSegments,
    segments: Segments,
    fits: SegmentFits,
    joins: Joins,
    legs: LegJoins,
    tracklets: Tracklets,
    pieces: Pieces,
    hits: Hits,
    chamber: Chamber,
    merged: Out[MergedTracks],
) -> None:
    """Walk along a track's legs and segments, and count."""
    if not firsts.count[i]:
        return
    track, leg, count = firsts.start[i], i, 0
    while leg >= 0:
        segment = leg
        while segment >= 0:
            for row in own_rows(segment, fits, joins, hits, chamber):
                count += hit_in_row(segment, row, segments, tracklets, pieces) >= 0
            segment = joins.next[segment]
        if leg == i:
            merged.first_leg[track] = count
        leg = legs.next[leg]
    merged.segment[track], merged.count[track] = i, count


@kernel(over=MergedTracks)
def list_merged_hits(
    i: int,
    segments: Segments,
    fits: SegmentFits,
    offers: Offers,
    joins: Joins,
    legs: LegJoins,
    tracklets: Tracklets,
    pieces: Pieces,
    hits: Hits,
    chamber: Chamber,
    merged: InOut[MergedTracks],
    listed: Out[MergedHits],
) -> None:
    """Walk along them again, and list the hits."""
    leg, number, k = merged.segment[i], 0, merged.start[i]
    side = side_of(hits.pad_row[fits.inner[leg]], chamber)
    merged.shift[i] = -fits.height[leg] if chamber.continuous[0] else 0.0
    while leg >= 0:
        segment = leg
        while segment >= 0:
            for row in own_rows(segment, fits, joins, hits, chamber):
                hit = hit_in_row(segment, row, segments, tracklets, pieces)
                if hit >= 0:
                    listed.hit[k], listed.leg[k], k = hit, min(number, 255), k + 1
            if number == 0 and not merged.crosses[i] and side_of(hits.pad_row[fits.inner[segment]], chamber) != side:
                merged.crosses[i], merged.shift[i] = 1, offers.shift[joins.previous[segment]]
            segment = joins.next[segment]
        leg, number = legs.next[leg], number + 1


COLLECTING = Processor(
    "collecting", [find_first_segments, Scan(FirstSegments), count_merged_hits, Scan(MergedTracks), list_merged_hits], __doc__
)
