"""The hits in a layer that continue a track. Of two equal scores, the hit in the lower row comes first.

The layer is searched once, for a shortlist. The track takes the best of those hits. Where modules overlap it has left
more than one, so after each update the rest of the shortlist is scored again.
"""

from typing import NamedTuple

from numpy import float32, int32

from reco import kernels as rk
from reco.silicon.binning import BinnedHits, PhiBins, packed_hit
from reco.silicon.doublet_windows import MASK_BITS
from reco.silicon.following.cuts import FollowingCuts
from reco.silicon.layers import Layers
from reco.silicon.windows import hit_chi2, residual_of, search_window
from reco.tracking.hits import Hits
from reco.tracking.physics import MOST_GRAZING
from reco.tracking.propagation import NEVER, Helix, along_normal
from reco.tracking.quick_maths import quick_log

NO_HIT = -1
SHORTLIST = 8  # hits
DEGREES_OF_FREEDOM = 5.0  # of the Student's t distribution that residuals follow, as in the triplets' scores
WINDOW_MARGIN = 0.5  # mm


class HitSearch(rk.Group):
    hits: Hits
    binned: BinnedHits
    bins: PhiBins
    layers: Layers
    cuts: FollowingCuts


class Shortlist(NamedTuple):
    """Local arrays for a layer's hits. Those that the track has taken come first, in the order that it took them."""

    rows: rk.Array[int32]  # of the binned hits
    scores: rk.Array[float32]


def passes_z_cut(row: int, helix: Helix, covariance: rk.Array[float32], binned: BinnedHits, cuts: FollowingCuts) -> bool:
    """A quick test that spares most hits the score."""
    residual = residual_of(row, helix, covariance, binned)
    variance = rk.fma(rk.square(packed_hit(row, binned).error_along), 1.0 + rk.square(helix.cot), residual.track_z_variance)
    return rk.square(residual.up) <= cuts.max_hit_chi2 * variance


def hit_score(
    row: int, helix: Helix, covariance: rk.Array[float32], hits: Hits, binned: BinnedHits, cuts: FollowingCuts
) -> float:
    """The logarithm of how much likelier a hit just there is to come from the track than from the background."""
    chi2, determinant = hit_chi2(row, helix, covariance, hits, binned)
    if not (determinant > 0.0 and chi2 <= cuts.max_hit_chi2):
        return -NEVER
    incidence = abs(along_normal(hits, binned.hit[row], (helix.cos, helix.sin, helix.cot)))
    # The error ellipse's area on the sensor.
    area_squared = rk.square(rk.TWO_PI) * determinant / rk.square(max(incidence, MOST_GRAZING))
    log_tail = quick_log(1.0 + chi2 * (1.0 / DEGREES_OF_FREEDOM))
    log_signal = -(0.5 * DEGREES_OF_FREEDOM + 1.0) * log_tail - 0.5 * quick_log(area_squared)
    return log_signal - binned.log_density[row]


def beats(row: int, score: float, k: int, shortlist: Shortlist) -> bool:
    """Whether a hit comes before entry k."""
    return score > shortlist.scores[k] or (score == shortlist.scores[k] and row < shortlist.rows[k])


def add_to_shortlist(row: int, score: float, first: int, end: int, shortlist: Shortlist) -> int:
    """Keep the entries from `first` to `end` in order, with one more hit. A full list loses its worst. It gives the new end."""
    k = end
    while k > first and beats(row, score, k - 1, shortlist):
        if k < SHORTLIST:
            shortlist.rows[k] = shortlist.rows[k - 1]
            shortlist.scores[k] = shortlist.scores[k - 1]
        k -= 1
    if k < SHORTLIST:
        shortlist.rows[k] = row
        shortlist.scores[k] = score
    return min(end + 1, SHORTLIST)


def search_layer(
    first_layer_slice: int, layer: int, helix: Helix, covariance: rk.Array[float32], shortlist: Shortlist, search: HitSearch
) -> int:
    """List the best hits that pass the cut on chi-square, and give their number."""
    hits, binned, bins, layers, cuts = search
    n_listed = 0
    for rows in search_window(first_layer_slice, layer, helix, covariance, WINDOW_MARGIN, bins, layers, cuts):
        for first in range(rows.start, rows.stop, MASK_BITS):
            # A bit for each hit that passes, so that a warp's threads first test together, and then score together.
            mask = 0
            for k in range(min(MASK_BITS, rows.stop - first)):
                mask |= int(passes_z_cut(first + k, helix, covariance, binned, cuts)) << k
            while mask:
                row = first + rk.lowest_bit(mask)
                mask &= mask - 1  # clears the lowest bit
                score = hit_score(row, helix, covariance, hits, binned, cuts)
                if score > -NEVER:
                    n_listed = add_to_shortlist(row, score, 0, n_listed, shortlist)
    return n_listed


def score_again(
    n_taken: int, n_listed: int, helix: Helix, covariance: rk.Array[float32], shortlist: Shortlist, search: HitSearch
) -> int:
    """After an update, score the hits that are left, and give the list's new length. A module gives only one hit."""
    hits, binned, _, _, cuts = search
    last_module = binned.module[shortlist.rows[n_taken - 1]]
    end = n_taken
    for k in range(n_taken, n_listed):
        row = shortlist.rows[k]
        if binned.module[row] != last_module:
            score = hit_score(row, helix, covariance, hits, binned, cuts)
            if score > -NEVER:
                end = add_to_shortlist(row, score, n_taken, end, shortlist)
    return end


def takes_next_hit(n_taken: int, n_listed: int, shortlist: Shortlist, cuts: FollowingCuts) -> bool:
    least_score = cuts.min_hit_score if n_taken == 0 else cuts.min_overlap_score
    return n_taken < n_listed and shortlist.scores[n_taken] > least_score
