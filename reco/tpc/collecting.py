"""Collect the hits of each track's segments and legs into one list, and give the track a first time.

A track is taken to come from z = 0. Only one that crosses the central electrode has measured its time already.
"""

from numpy import float32, int8, int32, uint8

from reco import kernels as rk
from reco.tpc.detector import Chamber
from reco.tpc.hits import Hits, row_of, side_of_hit
from reco.tpc.loopers import LegJoins
from reco.tpc.segment_merging import Joins, Offers
from reco.tpc.segments import SegmentFits, SegmentHits, Segments, hit_in_row
from reco.tpc.selection import Bids, Claims

LAST_LEG = 255  # the number that all later legs get too


class FirstSegments(rk.Ranges, rows=Segments):
    """Counts 1 for each segment that begins a track. Its start is the track's number."""


class MergedTracks(rk.Ranges, rows=rk.Total(FirstSegments)):
    """Each track's range of the merged hits."""

    segment = rk.column(int32, "Its first segment.")
    first_leg = rk.column(int32, "How many of its hits are on its first leg.")
    shift = rk.column(float32, "How far electrons drift between time 0 and its collision.", "mm")
    crosses = rk.column(int8, "1 if it crosses the central electrode.")


class MergedHits(rk.Table, rows=rk.Total(MergedTracks), cleared=False):
    """The tracks' hits, leg by leg, and each leg's from the inside out."""

    hit = rk.column(int32, "A row of the hits.")
    leg = rk.column(uint8, "A looper's half turn, counted from 0; at most 255.")


class Joined(rk.Group):
    """The segments, and how they are joined into legs and tracks."""

    fits: SegmentFits
    joins: Joins
    legs: LegJoins


class ContestedHits(rk.Group):
    """The segments' hits, and who won each."""

    segment_hits: SegmentHits
    bids: Bids
    claims: Claims


class Merged(rk.Group):
    """The tables that lead from a merged track to its hits."""

    tracks: MergedTracks
    listed: MergedHits
    hits: Hits


@rk.kernel(over=Segments)
def find_first_segments(i: int, joined: Joined, firsts: rk.Out[FirstSegments]) -> None:
    """A segment that continues no other begins a track."""
    firsts.count[i] = joined.fits.n_hits[i] > 0 and joined.joins.previous[i] < 0 and joined.legs.previous[i] < 0


def own_rows(segment: int, joined: Joined, hits: Hits, chamber: Chamber) -> range:
    """The rows in which a segment's hits count. Where two segments overlap, those of the inner one do."""
    previous = joined.joins.previous[segment]
    first = row_of(joined.fits.outer[previous], hits, chamber) + 1 if previous >= 0 else 0
    last = row_of(joined.fits.outer[segment], hits, chamber)
    return range(first, last + 1)


def own_hit(segment: int, row: int, leg: int, first_leg: int, joins: Joins, contested: ContestedHits) -> int:
    """The hit that a segment adds to its track in a row, or -1.

    Legs may share hits where they meet. So a later leg adds none that it has only borrowed, and none that the first leg has.
    """
    segment_hits, bids, claims = contested
    hit = hit_in_row(segment, row, segment_hits)
    if hit < 0 or leg == first_leg:
        return hit
    is_new = claims.best_bid[hit] == bids.bid[segment_hits.segments.tracklet[segment]]
    other = first_leg
    while is_new and other >= 0:
        is_new = hit_in_row(other, row, segment_hits) != hit
        other = joins.next[other]
    return hit if is_new else -1


@rk.kernel(over=Segments)
def count_merged_hits(
    i: int,
    firsts: FirstSegments,
    joined: Joined,
    contested: ContestedHits,
    hits: Hits,
    chamber: Chamber,
    merged: rk.Out[MergedTracks],
) -> None:
    """Walk along a track's legs and their segments, and count the hits. A leg is known by its first segment."""
    if not firsts.count[i]:
        return
    track = firsts.start[i]
    count = 0
    leg = i
    while leg >= 0:
        segment = leg
        while segment >= 0:
            for row in own_rows(segment, joined, hits, chamber):
                count += own_hit(segment, row, leg, i, joined.joins, contested) >= 0
            segment = joined.joins.next[segment]
        if leg == i:
            merged.first_leg[track] = count
        leg = joined.legs.next[leg]
    merged.segment[track] = i
    merged.count[track] = count


def first_across_electrode(leg: int, joined: Joined, hits: Hits, chamber: Chamber) -> int:
    """The first of a leg's segments that begins on the other side of the central electrode, or -1."""
    side = side_of_hit(joined.fits.inner[leg], hits, chamber)
    segment = joined.joins.next[leg]
    while segment >= 0 and side_of_hit(joined.fits.inner[segment], hits, chamber) == side:
        segment = joined.joins.next[segment]
    return segment


@rk.kernel(over=MergedTracks)
def list_merged_hits(
    i: int,
    joined: Joined,
    contested: ContestedHits,
    offers: Offers,
    hits: Hits,
    chamber: Chamber,
    merged: rk.InOut[MergedTracks],
    listed: rk.Out[MergedHits],
) -> None:
    """Give a track its first time. Then walk along its legs and segments again, and list the hits."""
    leg = merged.segment[i]
    across = first_across_electrode(leg, joined, hits, chamber)
    if across >= 0:
        merged.crosses[i] = 1
        merged.shift[i] = offers.shift[joined.joins.previous[across]]
    elif chamber.continuous[0]:
        merged.shift[i] = -joined.fits.height[leg]

    k = merged.start[i]
    leg_number = 0
    while leg >= 0:
        segment = leg
        while segment >= 0:
            for row in own_rows(segment, joined, hits, chamber):
                hit = own_hit(segment, row, leg, merged.segment[i], joined.joins, contested)
                if hit >= 0:
                    listed.hit[k] = hit
                    listed.leg[k] = min(leg_number, LAST_LEG)
                    k += 1
            segment = joined.joins.next[segment]
        leg = joined.legs.next[leg]
        leg_number += 1


COLLECTING = rk.Processor(
    "collecting",
    [find_first_segments, rk.Scan(FirstSegments), count_merged_hits, rk.Scan(MergedTracks), list_merged_hits],
    __doc__,
)
