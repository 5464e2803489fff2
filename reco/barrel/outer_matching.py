"""What the TRD and the TOF share: propagate a TPC track to a layer further out, and compare it with the hits there.

Each hit implies a time for the collision, and so a z for the track. The track is shifted to that z before they are compared.
"""

from numpy import float32

from reco import kernels as rk
from reco.barrel.detector import Readouts, slice_length
from reco.barrel.track_states import InnerStates, OuterStates, Trajectory, propagate_trajectory
from reco.barrel.tracks import Tracks
from reco.silicon.binning import BinnedHits, PhiBins
from reco.silicon.layers import PHI_BINS, Layers
from reco.silicon.windows import WindowCuts, hit_chi2
from reco.tracking.hits import Hits
from reco.tracking.kalman import Q_OVER_PT
from reco.tracking.propagation import NEVER, Helix, Medium, arc_to_radius, helix_at, point_after


class OuterCuts(WindowCuts):
    min_pt = rk.setting(0.25, "A softer track is not followed.", "GeV", limits=(0, 1e4))
    min_time_error = rk.setting(10.0, "A track's time counts as no more precise than this.", "ns", limits=(1e-3, 1e9))


class OuterDetector(rk.Group):
    """The TRD or the TOF, with its hits."""

    hits: Hits
    layers: Layers
    readouts: Readouts
    medium: Medium


class HitGrid(rk.Group):
    """Its hits by time slice, layer and azimuth."""

    binned: BinnedHits
    bins: PhiBins


class ExtendedTracks(rk.Group):
    """The global tracks, and the states of those from the TPC, for a kernel that adds an outer detector's hits."""

    inner: InnerStates
    outer: rk.InOut[OuterStates]
    tracks: rk.InOut[Tracks]


def is_followed(i: int, outer: OuterStates, cuts: OuterCuts) -> bool:
    return outer.ok[i] and abs(outer.state[i, Q_OVER_PT]) * cuts.min_pt <= 1.0


def propagate_to_layer(
    layer: int, track: Trajectory, detector: OuterDetector, state: rk.Array[float32], covariance: rk.Array[float32]
) -> tuple[Trajectory, bool]:
    """The track on that layer, and True. If it turns back before, it stays where it is, and False."""
    helix = helix_at(track.pivot, state)
    arc = arc_to_radius(detector.layers.across[layer], helix)
    if not arc < NEVER:
        return track, False
    target = point_after(arc, helix, detector.medium.field)
    return propagate_trajectory(target, track, detector.medium, state, covariance), True


def time_error(track: Trajectory, cuts: OuterCuts) -> float:
    return max(track.t0_error, cuts.min_time_error)


def slices_to_search(track: Trajectory, detector: OuterDetector, grid: HitGrid, cuts: OuterCuts) -> range:
    """The first layer slice of each time slice in which the track's hits may have been read out."""
    reach = rk.sqrt(cuts.max_hit_chi2) * time_error(track, cuts) + 2.0 * detector.readouts.bunch_spacing[0]
    earliest = int((track.t0 - reach) / slice_length(detector.readouts))
    latest = int((track.t0 + reach) / slice_length(detector.readouts))
    n_layers = len(detector.layers)
    n_layer_slices = len(grid.bins) // PHI_BINS
    return range(max(earliest, 0) * n_layers, min((latest + 1) * n_layers, n_layer_slices), n_layers)


def chi2_at_time(
    t0: float,
    row: int,
    track: Trajectory,
    helix: Helix,
    covariance: rk.Array[float32],
    hits: Hits,
    binned: BinnedHits,
    cuts: OuterCuts,
) -> float:
    """The chi-square in position and time of a binned hit, which implies a collision at t0."""
    time_chi2 = rk.square((t0 - track.t0) / time_error(track, cuts))
    if not time_chi2 <= cuts.max_hit_chi2:
        return time_chi2
    z = helix.z + track.drift * (t0 - track.t0)
    shifted = Helix(helix.x, helix.y, z, helix.phi, helix.sin, helix.cos, helix.cot, helix.curvature)
    position_chi2, determinant = hit_chi2(row, shifted, covariance, hits, binned)
    return position_chi2 + time_chi2 if determinant > 0.0 else NEVER


def set_collision_time(i: int, t0: float, extended: ExtendedTracks) -> None:
    """The bunch crossing is now known. That also fixes the z of a track without a partner in the ITS."""
    tracks = extended.tracks
    if tracks.its_track[i] < 0:
        tracks.z0[i] += extended.inner.drift[i] * (t0 - tracks.t0[i])
    tracks.t0[i] = t0
    tracks.t0_error[i] = 0.0
