"""Where a track that has reached a layer looks for hits, and how well each fits it."""

from typing import NamedTuple

from numpy import float32

from reco import kernels as rk
from reco.silicon.binning import BinnedHits, PhiBins, packed_hit, phi_window
from reco.silicon.layers import Layers
from reco.tracking.hits import Hits
from reco.tracking.kalman import COT, PHI, D, Z, hit_covariance
from reco.tracking.propagation import Helix

# For a track that grazes a layer, these keep the window finite.
LEAST_CROSSING = 0.1  # mm across the layer, for each mm of path in x and y
LEAST_OUTWARDS = 0.2  # the cosine of the angle between the track and the radius


class WindowCuts(rk.Settings):
    max_hit_chi2 = rk.setting(40.0, "How far from the prediction a hit may lie.", limits=(0, 1e4))
    max_window = rk.setting(0.08, "The widest search in azimuth, since a GPU waits for its slowest thread.", "rad", limits=(0, 3))
    full_window = rk.setting(160, "A window with more hits than this may be only half as wide.", limits=(0, 1e9))


class Residual(NamedTuple):
    """Where a hit lies, as seen from the track."""

    ahead: float  # along the track, in x and y
    left: float  # of the track, once that has come level with the hit
    up: float  # in z
    track_z_variance: float  # there


def search_window(
    first_layer_slice: int,
    layer: int,
    helix: Helix,
    covariance: rk.Array[float32],
    margin: float,
    bins: PhiBins,
    layers: Layers,
    cuts: WindowCuts,
) -> tuple[range, range]:
    """For a track in the middle of a layer's depth: the hits within its error and their own `margin`, at any depth."""
    per_r = 1.0 / rk.hypot(helix.x, helix.y)
    outwards = (helix.x * helix.cos + helix.y * helix.sin) * per_r  # the track's direction along the radius
    sideways = (helix.x * helix.sin - helix.y * helix.cos) * per_r  # and around the beam
    across = outwards if layers.barrel[layer] else helix.cot
    arc_to_surface = layers.half_depth[layer] / max(abs(across), LEAST_CROSSING)
    error = rk.sqrt(cuts.max_hit_chi2 * covariance[D, D]) + margin
    reach = (error / max(abs(outwards), LEAST_OUTWARDS) + arc_to_surface * abs(sideways)) * per_r
    phi = rk.atan2(helix.y, helix.x)
    rows, wrapped_rows = phi_window(first_layer_slice + layer, phi, min(reach, cuts.max_window), bins)
    if reach > 0.5 * cuts.max_window and len(rows) + len(wrapped_rows) > cuts.full_window:
        return phi_window(first_layer_slice + layer, phi, 0.5 * cuts.max_window, bins)
    return rows, wrapped_rows


def residual_of(row: int, helix: Helix, covariance: rk.Array[float32], binned: BinnedHits) -> Residual:
    """Over the short way to the hit, the helix is taken for a parabola."""
    hit = packed_hit(row, binned)
    dx, dy, dz = hit.x - helix.x, hit.y - helix.y, hit.z - helix.z
    ahead = rk.fma(dx, helix.cos, dy * helix.sin)
    left = dy * helix.cos - dx * helix.sin - 0.5 * helix.curvature * ahead * ahead
    up = rk.fma(-helix.cot, ahead, dz)
    track_z_variance = rk.fma(ahead, rk.fma(ahead, covariance[COT, COT], 2.0 * covariance[Z, COT]), covariance[Z, Z])
    return Residual(ahead, left, up, track_z_variance)


def hit_chi2(row: int, helix: Helix, covariance: rk.Array[float32], hits: Hits, binned: BinnedHits) -> tuple[float, float]:
    """A hit's chi-square, and the determinant of its residuals' covariance S: the hit's covariance V plus the track's."""
    ahead, left, up, track_z_variance = residual_of(row, helix, covariance, binned)
    v_dd, v_dz, v_zz = hit_covariance(hits, binned.hit[row], helix.sin, helix.cos, helix.cot)
    s_dd = v_dd + covariance[D, D] + ahead * (2.0 * covariance[D, PHI] + ahead * covariance[PHI, PHI])
    s_dz = v_dz + covariance[D, Z]
    s_zz = v_zz + track_z_variance
    determinant = s_dd * s_zz - s_dz * s_dz
    chi2 = (s_zz * rk.square(left) - 2.0 * s_dz * left * up + s_dd * rk.square(up)) / determinant
    return chi2, determinant
