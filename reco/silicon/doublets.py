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
from reco.tracking.beam import Beam
from reco.tracking.physics import curvature_of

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


def from_beam(hit: int, hits: BinnedHits, beam: Beam) -> tuple[float, float]:
    """A hit's x and y, counted from the beam. Seeds leave out the beam's tilt, which is small against their windows."""
    return hits.x[hit] - beam.x[0], hits.y[hit] - beam.y[0]


def beam_distance(hit: int, hits: BinnedHits, beam: Beam) -> float:
    x, y = from_beam(hit, hits, beam)
    return hypot(x, y)


def beam_q_over_pt(inner: int, outer: int, hits: BinnedHits, beam: Beam) -> float:
    """Of the circle through the beam and both hits."""
    x1, y1 = from_beam(inner, hits, beam)
    x2, y2 = from_beam(outer, hits, beam)
    chord = hypot(hits.x[outer] - hits.x[inner], hits.y[outer] - hits.y[inner])
    return 2.0 * (x1 * y2 - y1 * x2) / (hypot(x1, y1) * hypot(x2, y2) * chord * curvature_of(1.0, hits.field[inner]))


def least_pt(skips: int, cuts: DoubletCuts) -> float:
    return cuts.min_skipping_pt if skips else cuts.min_pt


def suits_cluster_lengths(inner: int, outer: int, max_mismatch: float, hits: BinnedHits) -> bool:
    """Whether a track through both hits would leave clusters as long as theirs."""
    dr, dz = hits.r[outer] - hits.r[inner], hits.z[outer] - hits.z[inner]
    too_flat = max(hits.min_slope[inner], hits.min_slope[outer]) * dr - abs(dz)
    too_steep = abs(dz) - min(hits.max_slope[inner], hits.max_slope[outer]) * dr
    return max(too_flat, too_steep) <= max_mismatch * dr


def is_doublet(inner: int, outer: int, skips: int, hits: BinnedHits, beam: Beam, cuts: DoubletCuts) -> bool:
    """The chain's busiest test. For the outer hit it has no division, root or branch, so a CPU can vectorise it."""
    dr, dz = hits.r[outer] - hits.r[inner], hits.z[outer] - hits.z[inner]
    x1, y1 = from_beam(inner, hits, beam)
    x2, y2 = from_beam(outer, hits, beam)
    r1 = hypot(x1, y1)
    r2 = hits.r[outer] + (r1 - hits.r[inner])  # at nearly one azimuth, the beam's offset changes both radii alike
    meets_beam = abs(hits.z[inner] * dr - r1 * dz) <= cuts.max_z0 * dr
    chord2 = square(hits.x[outer] - hits.x[inner]) + square(hits.y[outer] - hits.y[inner])
    cross = x1 * y2 - y1 * x2
    reach = r1 * r2 * curvature_of(0.5, hits.field[inner])  # so pT = reach * chord / cross
    has_enough_pt = square(least_pt(skips, cuts) * cross) <= square(reach) * chord2
    return (dr >= cuts.min_dr) & suits_cluster_lengths(inner, outer, cuts.max_slope_mismatch, hits) & meets_beam & has_enough_pt


def azimuth_shift(i: int, radius: float, hits: BinnedHits, beam: Beam) -> float:
    """How much the azimuth changes along the straight line from the beam through a hit, from there to a radius.

    A line that passes the z axis at a distance p has the azimuth asin(p / r) at radius r, counted from its direction.
    """
    x, y = from_beam(i, hits, beam)
    p = (beam.y[0] * x - beam.x[0] * y) / hypot(x, y)
    here, there = p / hits.r[i], p / radius
    return (there - here) + (there * there * there - here * here * here) * (1 / 6)


def partners(
    i: int, pair: int, hits: BinnedHits, bins: PhiBins, layers: Layers, pairs: LayerPairs, beam: Beam, cuts: DoubletCuts
) -> tuple[range, range]:
    """The hits of the pair's outer layer that lie within the turn of the softest track."""
    layer = pairs.outer[pair]
    if layers.strips[layer] > cuts.use_strips:
        return range(i, i), range(i, i)
    nearest = layers.across[layer] - layers.half_depth[layer]
    furthest = layers.across[layer] + layers.half_depth[layer]
    if not layers.barrel[layer]:
        nearest = layers.low[layer]
        furthest = layers.high[layer]
        lever = abs(hits.z[i]) - cuts.max_z0
        if layers.across[layer] * hits.z[i] < 0.0 and lever > 0.0:
            return range(i, i), range(i, i)
        if lever > 0.0:  # the steepest line from the beam through this hit
            r = beam_distance(i, hits, beam)
            steepest = r * (abs(layers.across[layer]) + layers.half_depth[layer] - cuts.max_z0) / lever
            furthest = min(furthest, steepest + (hits.r[i] - r))
    half_bend = 0.5 * abs(curvature_of(1.0 / least_pt(pairs.skips[pair], cuts), hits.field[i]))
    turn = asin(half_bend * furthest) - asin(half_bend * hits.r[i]) if half_bend * furthest < 1.0 else cuts.max_turn
    near_shift = azimuth_shift(i, max(nearest, hits.r[i]), hits, beam)
    far_shift = azimuth_shift(i, max(furthest, hits.r[i]), hits, beam)
    middle = hits.phi[i] + 0.5 * (near_shift + far_shift)
    return phi_window(hits.first_sheet[i] + layer, middle, min(turn, cuts.max_turn) + 0.5 * abs(far_shift - near_shift), bins)


def pairs_from(layer: int, layers: Layers) -> range:
    return range(layers.first_pair[layer], layers.first_pair[layer] + layers.pairs[layer])


@kernel(over=BinnedHits)
def count_doublets(
    i: int,
    hits: BinnedHits,
    bins: PhiBins,
    layers: Layers,
    pairs: LayerPairs,
    beam: Beam,
    cuts: DoubletCuts,
    ranges: Out[HitDoublets],
) -> None:
    """Count the doublets that start at each hit."""
    count = 0
    for pair in pairs_from(hits.layer[i], layers):
        for stretch in partners(i, pair, hits, bins, layers, pairs, beam, cuts):
            for j in stretch:
                count += is_doublet(i, j, pairs.skips[pair], hits, beam, cuts)
    ranges.count[i] = count


@kernel(over=BinnedHits)
def find_doublets(
    i: int,
    hits: BinnedHits,
    bins: PhiBins,
    layers: Layers,
    pairs: LayerPairs,
    beam: Beam,
    cuts: DoubletCuts,
    ranges: HitDoublets,
    doublets: Out[Doublets],
) -> None:
    """Search again, and write each doublet into the place that the scan set aside."""
    row, end = ranges.start[i], ranges.start[i] + ranges.count[i]
    for pair in pairs_from(hits.layer[i], layers):
        if row == end:
            break
        for stretch in partners(i, pair, hits, bins, layers, pairs, beam, cuts):
            for first in range(stretch.start, stretch.stop, AT_ONCE):
                found = 0  # a bit for each partner, so that the search itself need not branch
                for k in range(min(AT_ONCE, stretch.stop - first)):
                    found |= int(is_doublet(i, first + k, pairs.skips[pair], hits, beam, cuts)) << k
                while found and row < end:
                    doublets.outer[row] = first + lowest_bit(found)
                    row, found = row + 1, found & (found - 1)
    for written in range(ranges.start[i], row):
        j = doublets.outer[written]
        doublets.inner[written] = i
        doublets.cot[written] = (hits.z[j] - hits.z[i]) / hypot(hits.x[j] - hits.x[i], hits.y[j] - hits.y[i])


DOUBLETS = Processor("doublets", [count_doublets, Scan(HitDoublets), find_doublets], __doc__)
