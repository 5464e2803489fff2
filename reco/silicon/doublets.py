"""Pair each hit with those in the next layers that a track from the beam could reach.

One kernel counts, a scan turns counts into places, and a second kernel repeats the search and writes. That is twice the
work of appending, but every doublet's row is the same on any machine.
"""

from numpy import float32, int32

from reco.engine.kernel import Scan, kernel
from reco.engine.steps import Processor
from reco.engine.table import Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.maths import asin, hypot, lowest_bit, square
from reco.silicon.binning import BinnedHits, PhiBins, phi_window
from reco.silicon.layers import LayerPairs, Layers
from reco.tracking.physics import curvature

AT_ONCE = 48  # partners whose results share one integer


class DoubletCuts(Settings):
    min_pt = setting(0.16, "The least pT of a circle through the beam and both hits.", "GeV", limits=(0.01, 1e4))
    min_skipping_pt = setting(0.5, "The same for a doublet that skips a layer.", "GeV", limits=(0.01, 1e4))
    use_strips = setting(0, "1 if doublets may lie in the short strips too, 2 for the long ones as well.", limits=(0, 2))
    max_turn = setting(0.6, "The widest window in azimuth, whatever the pT.", "rad", limits=(0, 3))
    max_z0 = setting(250.0, "How far from the middle the line through both hits may meet the beam.", "mm", limits=(0, 1e4))
    min_dr = setting(1.0, "How much further from the beam the outer hit must be.", "mm", limits=(0.01, 1e4))
    max_slope_mismatch = setting(0.15, "How far |dz/dr| may lie outside what the clusters' lengths allow.", limits=(0, 1e6))


class HitDoublets(Ranges):
    """The doublets that start at each binned hit."""

    most_pairs = 1e11


class Doublets(Table, rows=Total(HitDoublets), cleared=False):
    """Pairs of hits: the cells of the automaton."""

    inner = column(int32, "A row of the binned hits.")
    outer = column(int32, "A row of the binned hits.")
    cot = column(float32, "The rise in z over the distance in x and y.")


def beam_q_over_pt(inner: int, outer: int, hits: BinnedHits) -> float:
    """Of the circle through the beam and both hits."""
    chord = hypot(hits.x[outer] - hits.x[inner], hits.y[outer] - hits.y[inner])
    cross = hits.x[inner] * hits.y[outer] - hits.y[inner] * hits.x[outer]
    return 2.0 * cross / (hits.r[inner] * hits.r[outer] * chord * curvature(1.0, hits.field[inner]))


def least_pt(skips: int, cuts: DoubletCuts) -> float:
    return cuts.min_skipping_pt if skips else cuts.min_pt


def is_doublet(inner: int, outer: int, skips: int, hits: BinnedHits, cuts: DoubletCuts) -> bool:
    """The chain's busiest test. It has no division, root or branch, so a warp stays together and a CPU can vectorise it."""
    dr, dz = hits.r[outer] - hits.r[inner], hits.z[outer] - hits.z[inner]
    too_flat = max(hits.min_slope[inner], hits.min_slope[outer]) * dr - abs(dz)
    too_steep = abs(dz) - min(hits.max_slope[inner], hits.max_slope[outer]) * dr
    suits_lengths = max(too_flat, too_steep) <= cuts.max_slope_mismatch * dr
    meets_beam = abs(hits.z[inner] * dr - hits.r[inner] * dz) <= cuts.max_z0 * dr
    chord2 = square(hits.x[outer] - hits.x[inner]) + square(hits.y[outer] - hits.y[inner])
    cross = hits.x[inner] * hits.y[outer] - hits.y[inner] * hits.x[outer]
    reach = hits.r[inner] * hits.r[outer] * curvature(0.5, hits.field[inner])  # so pT = reach * chord / cross
    is_stiff = square(least_pt(skips, cuts) * cross) <= square(reach) * chord2
    return (dr >= cuts.min_dr) & suits_lengths & meets_beam & is_stiff


def partners(
    i: int, pair: int, hits: BinnedHits, bins: PhiBins, layers: Layers, pairs: LayerPairs, cuts: DoubletCuts
) -> tuple[range, range]:
    """The hits of the pair's outer layer that lie within the turn of the softest track."""
    layer = pairs.outer[pair]
    if layers.strips[layer] > cuts.use_strips:
        return range(i, i), range(i, i)
    furthest = layers.across[layer] + layers.half_depth[layer]
    if not layers.barrel[layer]:
        furthest, lever = layers.high[layer], abs(hits.z[i]) - cuts.max_z0
        if layers.across[layer] * hits.z[i] < 0.0 and lever > 0.0:
            return range(i, i), range(i, i)
        if lever > 0.0:  # the steepest line from the beam through this hit
            furthest = min(furthest, hits.r[i] * (abs(layers.across[layer]) + layers.half_depth[layer] - cuts.max_z0) / lever)
    half_bend = 0.5 * abs(curvature(1.0 / least_pt(pairs.skips[pair], cuts), hits.field[i]))
    turn = asin(half_bend * furthest) - asin(half_bend * hits.r[i]) if half_bend * furthest < 1.0 else cuts.max_turn
    return phi_window(hits.first_sheet[i] + layer, hits.phi[i], min(turn, cuts.max_turn), bins)


def pairs_from(layer: int, layers: Layers) -> range:
    return range(layers.first_pair[layer], layers.first_pair[layer] + layers.pairs[layer])


@kernel(over=BinnedHits)
def count_doublets(
    i: int, hits: BinnedHits, bins: PhiBins, layers: Layers, pairs: LayerPairs, cuts: DoubletCuts, ranges: Out[HitDoublets]
) -> None:
    """Count the doublets that start at each hit."""
    count = 0
    for pair in pairs_from(hits.layer[i], layers):
        for stretch in partners(i, pair, hits, bins, layers, pairs, cuts):
            for j in stretch:
                count += is_doublet(i, j, pairs.skips[pair], hits, cuts)
    ranges.count[i] = count


@kernel(over=BinnedHits)
def find_doublets(
    i: int,
    hits: BinnedHits,
    bins: PhiBins,
    layers: Layers,
    pairs: LayerPairs,
    cuts: DoubletCuts,
    ranges: HitDoublets,
    doublets: Out[Doublets],
) -> None:
    """Search again, and write each doublet into the place that the scan set aside."""
    row, end = ranges.start[i], ranges.start[i] + ranges.count[i]
    for pair in pairs_from(hits.layer[i], layers):
        if row == end:
            break
        for stretch in partners(i, pair, hits, bins, layers, pairs, cuts):
            for first in range(stretch.start, stretch.stop, AT_ONCE):
                found = 0  # a bit for each partner, so that the search itself need not branch
                for k in range(min(AT_ONCE, stretch.stop - first)):
                    found |= int(is_doublet(i, first + k, pairs.skips[pair], hits, cuts)) << k
                while found and row < end:
                    doublets.outer[row] = first + lowest_bit(found)
                    row, found = row + 1, found & (found - 1)
    for written in range(ranges.start[i], row):
        j = doublets.outer[written]
        doublets.inner[written] = i
        doublets.cot[written] = (hits.z[j] - hits.z[i]) / hypot(hits.x[j] - hits.x[i], hits.y[j] - hits.y[i])


DOUBLETS = Processor("doublets", [count_doublets, Scan(HitDoublets), find_doublets], __doc__)
