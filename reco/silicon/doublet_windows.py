"""Where the partners of a hit may lie: for each layer that it can reach, a window of the hits that are near it in azimuth.

The windows' hits grow as the square of all hits. So in a very crowded event the fullest windows are narrowed, which bounds
the memory and the time of all that follows.
"""

from numpy import int8, int32

from reco import kernels as rk
from reco.silicon.binning import BinnedHits, PhiBins, count_time_slices, layer_slice_beside, phi_window
from reco.silicon.layers import EDGE_MARGIN, LayerPairs, Layers
from reco.tracking.beam import Beam
from reco.tracking.physics import curvature_of

MASK_BITS = 48  # how many tests' results are gathered in one integer, a bit each
LEAST_SLOPE = 1e-6  # of |dz/dr|, so that one can divide by it


class DoubletCuts(rk.Settings):
    min_pt = rk.setting(0.16, "The least pT of a circle through the beam and both hits.", "GeV", limits=(0.01, 1e4))
    min_skipping_pt = rk.setting(0.5, "The same for a doublet that skips a layer.", "GeV", limits=(0.01, 1e4))
    use_strips = rk.setting(0, "1 if doublets may lie in the short strips too, 2 for the long ones as well.", limits=(0, 2))
    max_turn = rk.setting(0.6, "The widest window in azimuth, whatever the pT.", "rad", limits=(0, 3))
    max_z0 = rk.setting(250.0, "How far from the middle the line through both hits may meet the beam.", "mm", limits=(0, 1e4))
    max_tests = rk.setting(4e8, "A window with more than its equal share of this many hits is narrowed.", limits=(1, 1e18))
    min_dr = rk.setting(1.0, "How much further from the beam the outer hit must be.", "mm", limits=(0.01, 1e4))
    max_slope_mismatch = rk.setting(0.15, "How far |dz/dr| may lie outside what the clusters' lengths allow.", limits=(0, 1e6))


class HitWindows(rk.Ranges):
    """The windows of each binned hit."""


class Windows(rk.Ranges, rows=rk.Total(HitWindows), cleared=False):
    """Where a hit's partners in one layer may lie, and the window's range of the masks."""

    inner = rk.column(int32, "The hit: a row of the binned hits.")
    skips = rk.column(int8, "1 if its doublets skip a layer.")
    first = rk.column(int32, "Its first binned hit. A window that passes ±pi has a second part.", shape=(2,))
    end = rk.column(int32, "The row after its last.", shape=(2,))


class MaskWindows(rk.Table, rows=rk.Total(Windows), cleared=False):
    """A mask has a bit for each hit in a stretch of a window. A long window has several masks."""

    window = rk.column(int32, "The mask's window.")


class DoubletSearch(rk.Group):
    hits: BinnedHits
    bins: PhiBins
    layers: Layers
    pairs: LayerPairs
    beam: Beam
    cuts: DoubletCuts


def from_beam(hit: int, hits: BinnedHits, beam: Beam) -> tuple[float, float]:
    """A hit's x and y, counted from the beam. Seeds leave out the beam's tilt, which is small against their windows."""
    return hits.x[hit] - beam.x[0], hits.y[hit] - beam.y[0]


def beam_distance(hit: int, hits: BinnedHits, beam: Beam) -> float:
    x, y = from_beam(hit, hits, beam)
    return rk.hypot(x, y)


def least_pt(skips: int, cuts: DoubletCuts) -> float:
    return cuts.min_skipping_pt if skips else cuts.min_pt


def azimuth_shift(i: int, radius: float, hits: BinnedHits, beam: Beam) -> float:
    """How much the azimuth changes along the straight line from the beam through a hit, from there to a radius.

    A line that passes the z axis at a distance p has the azimuth asin(p / r) at radius r, counted from its direction.
    Two terms of the series for asin are enough.
    """
    x, y = from_beam(i, hits, beam)
    p = (beam.y[0] * x - beam.x[0] * y) * (1.0 / rk.hypot(x, y))  # it is often 0, which a GPU divides slowly
    here = p * (1.0 / hits.r[i])
    there = p * (1.0 / radius)
    return (there - here) + (there * there * there - here * here * here) * (1 / 6)


def slopes_towards(side: float, i: int, search: DoubletSearch) -> tuple[float, float]:
    """The least and the greatest |dz/dr| of a doublet that leaves a hit towards +z or -z, for a side of 1 or -1."""
    hits = search.hits
    cuts = search.cuts
    per_r = 1.0 / beam_distance(i, hits, search.beam)
    least = max(hits.min_slope[i] - cuts.max_slope_mismatch, (side * hits.z[i] - cuts.max_z0) * per_r)
    greatest = min(hits.max_slope[i] + cuts.max_slope_mismatch, (side * hits.z[i] + cuts.max_z0) * per_r)
    return max(least, LEAST_SLOPE), greatest


def can_reach_barrel(i: int, layer: int, search: DoubletSearch) -> bool:
    """Whether the flattest doublet on either side meets the barrel before it ends."""
    layers = search.layers
    z = search.hits.z[i]
    least_dr = layers.across[layer] - layers.half_depth[layer] - EDGE_MARGIN - search.hits.r[i]
    for side in (-1.0, 1.0):
        least, greatest = slopes_towards(side, i, search)
        to_end = layers.high[layer] - z if side > 0.0 else z - layers.low[layer]
        if least <= greatest + LEAST_SLOPE and least * least_dr <= to_end + EDGE_MARGIN:
            return True
    return False


def radii_on_disk(i: int, layer: int, search: DoubletSearch) -> tuple[float, float]:
    """The radii at which the steepest and the flattest doublet meet a disk's plane."""
    layers = search.layers
    dz = layers.across[layer] - search.hits.z[i]
    least, greatest = slopes_towards(1.0 if dz > 0.0 else -1.0, i, search)
    nearest = search.hits.r[i] + (abs(dz) - layers.half_depth[layer]) / max(greatest, LEAST_SLOPE)
    furthest = search.hits.r[i] + (abs(dz) + layers.half_depth[layer]) / least
    return nearest, furthest


def can_reach(i: int, layer: int, search: DoubletSearch) -> bool:
    """A hit's z and its cluster's length rule out most layers."""
    layers = search.layers
    if layers.strips[layer] > search.cuts.use_strips:
        return False
    if layers.barrel[layer]:
        return can_reach_barrel(i, layer, search)
    nearest, furthest = radii_on_disk(i, layer, search)
    return max(nearest, layers.low[layer]) <= min(furthest, layers.high[layer]) + EDGE_MARGIN


def partner_radii(i: int, layer: int, search: DoubletSearch) -> tuple[float, float]:
    """The least and the greatest radius at which a hit's partners in a layer can lie."""
    layers = search.layers
    if layers.barrel[layer]:
        return layers.across[layer] - layers.half_depth[layer], layers.across[layer] + layers.half_depth[layer]
    _, furthest = radii_on_disk(i, layer, search)
    return layers.low[layer], min(furthest, layers.high[layer])


def partners(i: int, pair: int, most_hits: float, search: DoubletSearch) -> tuple[range, range]:
    """The window in the pair's outer layer: the hits that lie within the turn of the softest track."""
    hits = search.hits
    cuts = search.cuts
    layer = search.pairs.outer[pair]
    nearest, furthest = partner_radii(i, layer, search)

    # A circle from the origin has turned by asin(r × curvature / 2) in azimuth when it reaches radius r.
    half_curvature = 0.5 * abs(curvature_of(1.0 / least_pt(search.pairs.skips[pair], cuts), hits.field[i]))
    turn = cuts.max_turn
    if half_curvature * furthest < 1.0:
        turn = min(rk.asin(half_curvature * furthest) - rk.asin(half_curvature * hits.r[i]), cuts.max_turn)

    # A beam that is off the z axis shifts the window, and widens it a little.
    near_shift = azimuth_shift(i, max(nearest, hits.r[i]), hits, search.beam)
    far_shift = azimuth_shift(i, max(furthest, hits.r[i]), hits, search.beam)
    middle = hits.phi[i] + 0.5 * (near_shift + far_shift)
    reach = turn + 0.5 * abs(far_shift - near_shift)
    layer_slice = layer_slice_beside(i, layer, hits)
    rows, wrapped_rows = phi_window(layer_slice, middle, reach, search.bins)
    n_hits = float(len(rows) + len(wrapped_rows))
    if n_hits > most_hits:  # the softest tracks are given up
        return phi_window(layer_slice, middle, reach * most_hits / n_hits, search.bins)
    return rows, wrapped_rows


def pairs_from(layer: int, layers: Layers) -> range:
    """The rows of the layer pairs whose inner layer this is."""
    return range(layers.first_pair[layer], layers.first_pair[layer] + layers.pairs[layer])


@rk.kernel(over=BinnedHits)
def count_windows(i: int, search: DoubletSearch, ranges: rk.Out[HitWindows]) -> None:
    """Count the layers in which each hit may have partners."""
    count = 0
    for pair in pairs_from(search.hits.layer[i], search.layers):
        count += can_reach(i, search.pairs.outer[pair], search)
    ranges.count[i] = count


def masks_for(rows: range) -> int:
    return (len(rows) + MASK_BITS - 1) // MASK_BITS


@rk.kernel(over=BinnedHits)
def list_windows(i: int, search: DoubletSearch, ranges: HitWindows, windows: rk.Out[Windows]) -> None:
    """Write a hit's window in each of those layers."""
    row = ranges.start[i]
    end = row + ranges.count[i]
    if row == end:
        return
    most_hits = search.cuts.max_tests * count_time_slices(search.bins, search.layers) / len(windows)
    for pair in pairs_from(search.hits.layer[i], search.layers):
        if row < end and can_reach(i, search.pairs.outer[pair], search):
            rows, wrapped_rows = partners(i, pair, most_hits, search)
            windows.inner[row] = i
            windows.skips[row] = search.pairs.skips[pair]
            windows.first[row, 0] = rows.start
            windows.end[row, 0] = rows.stop
            windows.first[row, 1] = wrapped_rows.start
            windows.end[row, 1] = wrapped_rows.stop
            windows.count[row] = masks_for(rows) + masks_for(wrapped_rows)
            windows.start[row] = 0  # until the scan
            row += 1


@rk.kernel(over=Windows)
def split_windows(i: int, windows: Windows, masks: rk.Out[MaskWindows]) -> None:
    """Tell each mask its window. With a thread for each mask, none has to go through a long window alone."""
    for mask in range(windows.start[i], windows.start[i] + windows.count[i]):
        masks.window[mask] = i


def hits_of_mask(mask: int, window: int, windows: Windows) -> range:
    """Its rows of the binned hits. The masks of a window's second part follow those of the first."""
    number = mask - windows.start[window]
    in_first_part = masks_for(range(windows.first[window, 0], windows.end[window, 0]))
    part = 0 if number < in_first_part else 1
    first = windows.first[window, part] + MASK_BITS * (number - part * in_first_part)
    return range(first, min(first + MASK_BITS, windows.end[window, part]))


WINDOWS: list[rk.Kernel] = [count_windows, rk.Scan(HitWindows), list_windows, rk.Scan(Windows), split_windows]
