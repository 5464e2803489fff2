"""Where a track that has reached a layer looks for hits, and how well each fits it."""

from numpy import float32

from reco import kernels as rk
from reco.engine.primitives import sqrt
from reco.engine.table import Settings, setting
from reco.parallel.maths import atan2, hypot, square
from reco.silicon.binning import BinnedHits, PhiBins, phi_window
from reco.silicon.layers import Layers
from reco.tracking.hits import Hits
from reco.tracking.kalman import COT, PHI, D, Z, hit_covariance
from reco.tracking.propagation import Helix


class WindowCuts(Settings):
    max_hit_chi2 = setting(40.0, "How far from the prediction a hit may lie.", limits=(0, 1e4))
    max_window = setting(0.08, "The widest search in azimuth, since a GPU waits for its slowest thread.", "rad", limits=(0, 3))


def search_window(
    first_sheet: int,
    layer: int,
    helix: Helix,
    covariance: rk.Array[float32],
    margin: float,
    bins: PhiBins,
    layers: Layers,
    cuts: WindowCuts,
) -> tuple[range, range]:
    """The hits within the prediction's error and the hits' own `margin`, while the track crosses the layer's depth."""
    r = hypot(helix.x, helix.y)
    outwards, sideways = (helix.x * helix.cos + helix.y * helix.sin) / r, (helix.x * helix.sin - helix.y * helix.cos) / r
    run = 2.0 * layers.half_depth[layer] / max(abs(outwards if layers.barrel[layer] else helix.cot), 0.1)
    error = sqrt(cuts.max_hit_chi2 * covariance[D, D]) + margin
    reach = (error / max(abs(outwards), 0.2) + run * abs(sideways)) / r
    return phi_window(first_sheet + layer, atan2(helix.y, helix.x), min(reach, cuts.max_window), bins)


def residual_of(row: int, helix: Helix, covariance: rk.Array[float32], binned: BinnedHits) -> tuple[float, float, float, float]:
    """How far a hit lies ahead of the track, to its left and above it; and the track's variance in z there."""
    dx, dy = binned.x[row] - helix.x, binned.y[row] - helix.y
    ahead = dx * helix.cos + dy * helix.sin
    left, up = (
        dy * helix.cos - dx * helix.sin - 0.5 * helix.curvature * ahead * ahead,
        binned.z[row] - helix.z - helix.cot * ahead,
    )
    return ahead, left, up, covariance[Z, Z] + ahead * (2.0 * covariance[Z, COT] + ahead * covariance[COT, COT])


def hit_chi2(row: int, helix: Helix, covariance: rk.Array[float32], hits: Hits, binned: BinnedHits) -> tuple[float, float]:
    """A hit's chi-square, and the determinant of its residuals' covariance."""
    ahead, left, up, s_zz = residual_of(row, helix, covariance, binned)
    v_dd, v_dz, v_zz = hit_covariance(hits, binned.hit[row], helix.sin, helix.cos, helix.cot)
    s_dd = v_dd + covariance[D, D] + ahead * (2.0 * covariance[D, PHI] + ahead * covariance[PHI, PHI])
    s_dz, s_zz = v_dz + covariance[D, Z], v_zz + s_zz
    determinant = s_dd * s_zz - s_dz * s_dz
    return (s_zz * square(left) - 2.0 * s_dz * left * up + s_dd * square(up)) / determinant, determinant
