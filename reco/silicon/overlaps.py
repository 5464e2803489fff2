"""Where modules overlap, a track leaves several hits in one layer. Given one of them, find the others.

Each module gives at most one hit: that with the lowest chi-square, and of equal ones the first in the window.
"""

from typing import NamedTuple

from numpy import float32, int32

from reco import kernels as rk
from reco.silicon.binning import BinnedHits, PhiBins, layer_slice_beside, phi_window
from reco.silicon.doublet_windows import MASK_BITS
from reco.silicon.layers import Layers
from reco.silicon.triplet_fit import scattering_strength_at, slant
from reco.tracking.hits import CandidateHits
from reco.tracking.physics import arc_length, curvature_of, scattering_variance

HITS_PER_LAYER = 4  # as many as there are modules where four corners overlap
WINDOW_MARGIN = 0.2  # mm


class OverlapSearch(rk.Group):
    hits: BinnedHits
    bins: PhiBins
    layers: Layers


class LocalTrack(NamedTuple):
    """A track where it passes one of its hits."""

    cos: float
    sin: float
    cot: float
    curvature: float
    angle_variance: float
    incidence: float  # the cosine of the angle at which it meets the layer


class Overlap(NamedTuple):
    """How another hit in that layer suits the track."""

    distance: float  # along the track, times a factor that is the same for all hits
    chi2: float
    area: float  # of the error ellipse


def local_track(hit: int, neighbour: int, q_over_pt: float, hits: BinnedHits, layers: Layers) -> LocalTrack:
    """Its direction is that of the chord to a neighbour on the track, turned by half of the arc between them."""
    sign = 1.0 if hits.r[neighbour] > hits.r[hit] else -1.0  # so that the chord points outwards
    dx, dy = sign * (hits.x[neighbour] - hits.x[hit]), sign * (hits.y[neighbour] - hits.y[hit])
    chord = rk.hypot(dx, dy)
    curvature = curvature_of(q_over_pt, hits.field[hit])
    sin_turn = rk.clamp(-0.5 * sign * curvature * chord, -1.0, 1.0)
    cos_turn = rk.sqrt(1.0 - sin_turn * sin_turn)
    per_chord = 1.0 / chord
    cos = (dx * cos_turn - dy * sin_turn) * per_chord
    sin = (dy * cos_turn + dx * sin_turn) * per_chord
    cot = sign * (hits.z[neighbour] - hits.z[hit]) / arc_length(chord, curvature)

    strength = scattering_strength_at(hit, cot, hits, layers)
    angle_variance = 2.0 * scattering_variance(strength, rk.square(q_over_pt) / (1.0 + cot * cot))
    return LocalTrack(cos, sin, cot, curvature, angle_variance, 1.0 / slant(hit, cot, hits, layers))


def overlap_window(hit: int, track: LocalTrack, search: OverlapSearch) -> tuple[range, range]:
    """The hits that the track can reach while it crosses the layer's depth."""
    hits, bins, layers = search
    layer = hits.layer[hit]
    per_r = 1.0 / hits.r[hit]
    outwards = (track.cos * hits.x[hit] + track.sin * hits.y[hit]) * per_r  # the track's direction along the radius
    sideways = (track.sin * hits.x[hit] - track.cos * hits.y[hit]) * per_r  # and around the beam
    arc_in_layer = 2.0 * layers.half_depth[layer] / abs(outwards if layers.barrel[layer] else track.cot)
    reach = (arc_in_layer * abs(sideways) + WINDOW_MARGIN) * per_r
    return phi_window(layer_slice_beside(hit, layer, hits), hits.phi[hit], reach, bins)


def measure_overlap(hit: int, other: int, track: LocalTrack, hits: BinnedHits) -> Overlap:
    dx, dy, dz = hits.x[other] - hits.x[hit], hits.y[other] - hits.y[hit], hits.z[other] - hits.z[hit]
    ahead = dx * track.cos + dy * track.sin
    left = dy * track.cos - dx * track.sin - 0.5 * track.curvature * ahead * ahead
    up = dz - track.cot * ahead

    inverse_sin2 = 1.0 + rk.square(track.cot)  # 1 / sin² θ
    var_scattering = track.angle_variance * ahead * ahead * inverse_sin2
    var_around = rk.square(hits.error[hit]) + rk.square(hits.error[other])
    var_along = rk.square(hits.error_along[hit]) + rk.square(hits.error_along[other])
    var_left = var_around + var_scattering
    var_up = var_along * track.incidence * track.incidence + var_scattering
    chi2 = (left * left * inverse_sin2 * var_up + up * up * var_left) / (var_left * inverse_sin2 * var_up)
    return Overlap(ahead + track.cot * dz, chi2, rk.TWO_PI * rk.sqrt(var_left * var_up))


def slot_for(module: int, count: int, hits: BinnedHits, found: rk.Array[int32], chi2s: rk.Array[float32]) -> int:
    """The entry of `found` that a hit competes for: its module's, else a free one, else that of the worst hit."""
    worst = count - 1
    for k in range(1, count):
        if hits.module[found[k]] == module:
            return k
        if chi2s[k] > chi2s[worst]:
            worst = k
    return count if count < HITS_PER_LAYER else worst


def may_overlap(hit: int, other: int, reach: float, hits: BinnedHits) -> bool:
    """A quick test, without a branch."""
    is_near = abs(hits.z[other] - hits.z[hit]) + abs(hits.r[other] - hits.r[hit]) <= 2.0 * reach
    return is_near & (hits.module[other] != hits.module[hit])


def find_overlaps(hit: int, track: LocalTrack, max_chi2: float, search: OverlapSearch, found: rk.Array[int32]) -> int:
    """Fill `found` with the hit, and then the best one on each module that overlaps it. It gives their number."""
    hits = search.hits
    chi2s = rk.local(HITS_PER_LAYER, float32)
    found[0] = hit
    chi2s[0] = 0.0
    count = 1
    path_in_layer = 2.0 * search.layers.half_depth[hits.layer[hit]] / track.incidence
    reach = path_in_layer + WINDOW_MARGIN + 2.0 * hits.error_along[hit]
    for rows in overlap_window(hit, track, search):
        for first in range(rows.start, rows.stop, MASK_BITS):
            mask = 0
            for k in range(min(MASK_BITS, rows.stop - first)):
                mask |= int(may_overlap(hit, first + k, reach, hits)) << k
            while mask:
                other = first + rk.lowest_bit(mask)
                mask &= mask - 1  # clears the lowest bit
                chi2 = measure_overlap(hit, other, track, hits).chi2
                if chi2 <= max_chi2:
                    slot = slot_for(hits.module[other], count, hits, found, chi2s)
                    if slot == count or chi2 < chi2s[slot]:
                        found[slot] = other
                        chi2s[slot] = chi2
                        count = max(count, slot + 1)
    return count


def list_by_distance(
    found: rk.Array[int32],
    distances: rk.Array[float32],
    count: int,
    first_row: int,
    binned: BinnedHits,
    listed: rk.InOut[CandidateHits],
) -> None:
    """Write a layer's hits in the order of their distances along the track. At equal ones they keep their order."""
    for k in range(count):
        row = first_row
        for other in range(count):
            row += distances[other] < distances[k] or (distances[other] == distances[k] and other < k)
        listed.hit[row] = binned.hit[found[k]]
        listed.layer[row] = binned.layer[found[k]]
