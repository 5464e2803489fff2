"""Pair each hit with those in the next layers that a track from the beam could reach.

Each hit first lists its windows: for each layer that it can reach, the hits there that lie near it in azimuth. A
thread then tests a stretch of one window, and notes a bit for each hit in a mask. A scan turns the counts into rows, and the
next kernel writes the doublets there. That is more work than appending, but every doublet's row is the same on any machine.

Each hit's doublets are then sorted by their slope, and those of equal slope keep their order.
"""

from numpy import float32, int32, int64

from reco import kernels as rk
from reco.silicon.binning import BinnedHits
from reco.silicon.doublet_windows import (
    WINDOWS,
    DoubletCuts,
    DoubletSearch,
    HitWindows,
    MaskWindows,
    Windows,
    from_beam,
    hits_of_mask,
    least_pt,
)
from reco.tracking.beam import Beam
from reco.tracking.physics import curvature_of


class PartnerMasks(rk.Table, rows=MaskWindows, cleared=False):
    """Which hits of the windows are partners."""

    bits = rk.column(int64, "Bit k is set if hit k of the mask's stretch makes a doublet.")


class HitDoublets(rk.Ranges, rows=BinnedHits):
    """The doublets that start at each binned hit."""

    most_pairs = 1e11


class Doublets(rk.Table, rows=rk.Total(HitDoublets), cleared=False):
    """Pairs of hits, by their inner hit and then by rising slope: the cells of the automaton."""

    inner = rk.column(int32, "A row of the binned hits.")
    outer = rk.column(int32, "A row of the binned hits.")
    cot = rk.column(float32, "The rise in z over the distance in x and y.")


def chord_between(inner: int, outer: int, hits: BinnedHits) -> float:
    """The distance of two hits in x and y."""
    return rk.hypot(hits.x[outer] - hits.x[inner], hits.y[outer] - hits.y[inner])


def beam_q_over_pt(inner: int, outer: int, hits: BinnedHits, beam: Beam) -> float:
    """The q/pT of the circle through the beam and both hits."""
    x1, y1 = from_beam(inner, hits, beam)
    x2, y2 = from_beam(outer, hits, beam)
    cross = x1 * y2 - y1 * x2
    chord_squared = rk.square(x2 - x1) + rk.square(y2 - y1)
    sides = rk.sqrt((x1 * x1 + y1 * y1) * (x2 * x2 + y2 * y2) * chord_squared)  # the curvature is 2 cross / sides
    return 2.0 * cross / (sides * curvature_of(1.0, hits.field[inner]))


def suits_cluster_lengths(inner: int, outer: int, max_mismatch: float, hits: BinnedHits) -> bool:
    """Whether a track through both hits would leave clusters as long as theirs. Slopes are multiplied by dr."""
    dr, dz = hits.r[outer] - hits.r[inner], hits.z[outer] - hits.z[inner]
    too_flat = max(hits.min_slope[inner], hits.min_slope[outer]) * dr - abs(dz)
    too_steep = abs(dz) - min(hits.max_slope[inner], hits.max_slope[outer]) * dr
    return max(too_flat, too_steep) <= max_mismatch * dr


def is_doublet(inner: int, outer: int, skips: int, hits: BinnedHits, beam: Beam, cuts: DoubletCuts) -> bool:
    """Whether a track from the beam could join two hits.

    This is the chain's busiest test. For the outer hit it has no division, root or branch, so a CPU can vectorise it.
    That is why the cuts are multiplied out, and joined by & in place of `and`.
    """
    x1, y1 = from_beam(inner, hits, beam)
    x2, y2 = from_beam(outer, hits, beam)
    r1 = rk.hypot(x1, y1)
    r2 = hits.r[outer] + (r1 - hits.r[inner])  # at nearly one azimuth, the beam's offset changes both radii alike
    dr, dz = hits.r[outer] - hits.r[inner], hits.z[outer] - hits.z[inner]
    goes_outwards = dr >= cuts.min_dr
    suits_clusters = suits_cluster_lengths(inner, outer, cuts.max_slope_mismatch, hits)

    # The line through both hits meets the beam at z0 = z1 - r1 dz / dr.
    meets_beam = abs(hits.z[inner] * dr - r1 * dz) <= cuts.max_z0 * dr

    # The circle through the beam and both hits has pT = scale * chord / cross.
    scale = r1 * r2 * curvature_of(0.5, hits.field[inner])
    chord_squared = rk.square(hits.x[outer] - hits.x[inner]) + rk.square(hits.y[outer] - hits.y[inner])
    cross = x1 * y2 - y1 * x2
    has_enough_pt = rk.square(least_pt(skips, cuts) * cross) <= rk.square(scale) * chord_squared

    return goes_outwards & suits_clusters & meets_beam & has_enough_pt


class SplitWindows(rk.Group):
    of_hits: HitWindows
    windows: Windows
    masks: MaskWindows


@rk.kernel(over=MaskWindows)
def count_doublets(
    i: int, split: SplitWindows, search: DoubletSearch, partners: rk.Out[PartnerMasks], ranges: rk.Out[HitDoublets]
) -> None:
    """Test each hit of a mask, and add the number of doublets to that of the window's own hit."""
    window = split.masks.window[i]
    inner = split.windows.inner[window]
    skips = split.windows.skips[window]
    outers = hits_of_mask(i, window, split.windows)
    bits = 0  # setting bits needs no branch, as writing rows would
    for k in range(len(outers)):
        bits |= int(is_doublet(inner, outers.start + k, skips, search.hits, search.beam, search.cuts)) << k
    partners.bits[i] = bits
    if bits:
        rk.atomic_add(ranges.count, inner, rk.count_bits(bits))


@rk.kernel(over=MaskWindows)
def find_doublets(
    i: int, split: SplitWindows, partners: PartnerMasks, hits: BinnedHits, ranges: HitDoublets, doublets: rk.Out[Doublets]
) -> None:
    """Write a doublet for each bit that is set. Those of the hit's earlier masks come first."""
    bits = partners.bits[i]
    if not bits:
        return
    window = split.masks.window[i]
    inner = split.windows.inner[window]
    row = ranges.start[inner]
    for earlier in range(split.windows.start[split.of_hits.start[inner]], i):
        row += rk.count_bits(partners.bits[earlier])

    first = hits_of_mask(i, window, split.windows).start
    while bits:
        outer = first + rk.lowest_bit(bits)
        bits &= bits - 1  # clears the lowest bit
        doublets.inner[row] = inner
        doublets.outer[row] = outer
        doublets.cot[row] = (hits.z[outer] - hits.z[inner]) / chord_between(inner, outer, hits)
        row += 1


@rk.kernel(over=Doublets)
def sort_doublets(i: int, ranges: HitDoublets, old: Doublets, new: rk.Out[Doublets]) -> None:
    """Each doublet counts those of its hit that have a lower slope, and so knows its row."""
    inner = old.inner[i]
    cot = old.cot[i]
    row = ranges.start[inner]
    for earlier in range(ranges.start[inner], i):
        row += old.cot[earlier] <= cot
    for later in range(i + 1, ranges.start[inner] + ranges.count[inner]):
        row += old.cot[later] < cot
    new.inner[row] = inner
    new.outer[row] = old.outer[i]
    new.cot[row] = cot


DOUBLETS = rk.Processor("doublets", [*WINDOWS, count_doublets, rk.Scan(HitDoublets), find_doublets, sort_doublets], __doc__)
