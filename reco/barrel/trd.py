"""Follow each track through the TRD with the Kalman filter. In each layer it takes the tracklet of the lowest chi-square.

That chi-square counts position, slope and time, and of equals the lower row wins. The first tracklet fixes the bunch
crossing, and the others must agree. Tracks then bid for their tracklets as silicon's candidates do for hits, and are
filtered again on those that they keep.
"""

from typing import NamedTuple

from numpy import float32

from reco import kernels as rk
from reco.barrel.detector import TRD_LAYERS
from reco.barrel.outer_matching import (
    ExtendedTracks,
    HitGrid,
    OuterCuts,
    OuterDetector,
    chi2_at_time,
    is_followed,
    propagate_to_layer,
    set_collision_time,
    slices_to_search,
)
from reco.barrel.readings import Tracklets
from reco.barrel.scopes import IN_TRD
from reco.barrel.track_states import OuterStates, Trajectory, at_time, load_trajectory, propagate_trajectory, store_trajectory
from reco.silicon.windows import residual_of, search_window
from reco.tracking.association import ACCEPTED, ROUNDS, UNUSABLE, Owners, Qualities, Standings, bidding, rows_of
from reco.tracking.hits import CandidateHits, CandidateRoom, Candidates
from reco.tracking.kalman import (
    COT,
    OUTWARDS,
    PHI,
    Q_OVER_PT,
    STATE_SIZE,
    cross_material,
    hit_covariance,
    inverse_sin2_theta,
    update,
)
from reco.tracking.physics import MOST_GRAZING
from reco.tracking.propagation import Helix, helix_at, point_of

NONE = -1


class TrackletCuts(OuterCuts):
    tracklet_score = rk.setting(20.0, "What a track's quality gains with each tracklet, less its chi-square.", limits=(0, 1e4))


class Trd(rk.Group):
    """Tracklet i is the detector's hit i."""

    detector: OuterDetector
    tracklets: Tracklets


class TrackletCandidates(rk.Group):
    """One candidate for each TPC track, whose hits are tracklets."""

    candidates: Candidates
    listed: CandidateHits


class HitMatch(NamedTuple):
    hit: int  # or NONE
    chi2: float


def trigger_time(hit: int, trd: Trd) -> float:
    return float(trd.tracklets.bunch[hit]) * trd.detector.readouts.bunch_spacing[0]


def slope_chi2(row: int, helix: Helix, covariance: rk.Array[float32], trd: Trd, grid: HitGrid) -> float:
    """Compare a binned tracklet's slope with the track's, in the frame of the tracklet's chamber."""
    hit = grid.binned.hit[row]
    ahead, _, _, _ = residual_of(row, helix, covariance, grid.binned)
    turn = helix.curvature * ahead  # small, so the direction is rotated to first order
    sin, cos = helix.sin + turn * helix.cos, helix.cos - turn * helix.sin
    normal_x, normal_y = trd.detector.hits.normal[hit, 0], trd.detector.hits.normal[hit, 1]
    slope = (sin * normal_x - cos * normal_y) / (cos * normal_x + sin * normal_y)
    variance = rk.square(trd.detector.readouts.slope_error[0]) + covariance[PHI, PHI] * rk.square(1.0 + rk.square(slope))
    return rk.square(trd.tracklets.slope[hit] - slope) / variance


def best_tracklet(
    layer: int, track: Trajectory, helix: Helix, covariance: rk.Array[float32], trd: Trd, grid: HitGrid, cuts: TrackletCuts
) -> HitMatch:
    detector = trd.detector
    margin = detector.readouts.trd_pitch[0]
    best = NONE
    lowest = cuts.max_hit_chi2
    for first_layer_slice in slices_to_search(track, detector, grid, cuts):
        for rows in search_window(first_layer_slice, layer, helix, covariance, margin, grid.bins, detector.layers, cuts):
            for row in rows:
                hit = grid.binned.hit[row]
                chi2 = chi2_at_time(trigger_time(hit, trd), row, track, helix, covariance, detector.hits, grid.binned, cuts)
                if chi2 <= lowest:  # or else the slope cannot save it
                    chi2 += slope_chi2(row, helix, covariance, trd, grid)
                    if chi2 < lowest or (chi2 == lowest and hit < best):
                        best = hit
                        lowest = chi2
    return HitMatch(best, lowest)


def cross_layer(hit: int, track: Trajectory, trd: Trd, state: rk.Array[float32], covariance: rk.Array[float32]) -> Trajectory:
    """Update with the tracklet, unless it is NONE. The layer scatters the track in either case."""
    detector = trd.detector
    if hit != NONE:
        track = at_time(trigger_time(hit, trd), 0.0, track)
        track = propagate_trajectory(point_of(detector.hits, hit), track, detector.medium, state, covariance)
    sin, cos = rk.sin_cos(state[PHI])  # before the update, and also used after it
    if hit != NONE:
        var_d, cov_dz, var_z = hit_covariance(detector.hits, hit, sin, cos, state[COT])
        # A track of high pT may lie at the same end of its row of pads in every layer, so all layers count as one in z.
        update((var_d, cov_dz, var_z * float(TRD_LAYERS)), state, covariance)
    pivot = track.pivot
    cos_incidence = (pivot.x * cos + pivot.y * sin) / (rk.hypot(pivot.x, pivot.y) * rk.sqrt(inverse_sin2_theta(state)))
    path = detector.readouts.trd_material[0] / max(cos_incidence, MOST_GRAZING)
    cross_material(path, 0.0, OUTWARDS, state, covariance, track.mass)
    return track


@rk.kernel(over=OuterStates)
def make_room_for_tracklets(i: int, outer: OuterStates, cuts: TrackletCuts, room: rk.Out[CandidateRoom]) -> None:
    """Set aside a row for each layer, if the track is followed."""
    room.count[i] = TRD_LAYERS if is_followed(i, outer, cuts) else 0


@rk.kernel(over=OuterStates)
def follow_tracklets(
    i: int,
    outer: OuterStates,
    room: CandidateRoom,
    trd: Trd,
    grid: HitGrid,
    cuts: TrackletCuts,
    found: rk.Out[TrackletCandidates],
    qualities: rk.Out[Qualities],
) -> None:
    """Go from layer to layer. Each track becomes one candidate, whose hits are the tracklets that it met."""
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    track = load_trajectory(i, outer, state, covariance)
    n_layers = len(trd.detector.layers) if room.count[i] > 0 else 0
    n_hits = 0
    score = 0.0
    for layer in range(n_layers):
        track, has_arrived = propagate_to_layer(layer, track, trd.detector, state, covariance)
        if not has_arrived:
            break
        best = best_tracklet(layer, track, helix_at(track.pivot, state), covariance, trd, grid, cuts)
        track = cross_layer(best.hit, track, trd, state, covariance)
        if best.hit != NONE:
            found.listed.hit[room.start[i] + n_hits] = best.hit
            found.listed.layer[room.start[i] + n_hits] = layer
            n_hits += 1
            score = score + cuts.tracklet_score - best.chi2
    found.candidates.first_hit[i] = room.start[i]
    found.candidates.n_hits[i] = n_hits
    found.candidates.score[i] = score
    found.candidates.q_over_pt[i] = outer.state[i, Q_OVER_PT]
    qualities.quality[i] = score if n_hits > 0 else UNUSABLE


@rk.kernel(over=OuterStates)
def cross_trd(
    i: int,
    found: TrackletCandidates,
    standings: Standings,
    owners: Owners,
    room: CandidateRoom,
    trd: Trd,
    extended: ExtendedTracks,
) -> None:
    """Go through the layers again, with only the tracklets that the track has won. One without any passes through too."""
    tracks = extended.tracks
    for k in rows_of(i, found.candidates):
        hit = found.listed.hit[k]
        if standings.status[i] == ACCEPTED and owners.candidate[hit] == i:
            tracks.tracklets[i, found.listed.layer[k]] = hit
            tracks.detectors[i] |= IN_TRD
            set_collision_time(i, trigger_time(hit, trd), extended)

    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    track = load_trajectory(i, extended.outer, state, covariance)
    has_arrived = room.count[i] > 0
    n_layers = len(trd.detector.layers) if has_arrived else 0
    for layer in range(n_layers):
        track, has_arrived = propagate_to_layer(layer, track, trd.detector, state, covariance)
        if not has_arrived:
            break
        track = cross_layer(tracks.tracklets[i, layer], track, trd, state, covariance)
    store_trajectory(track, state, covariance, i, extended.outer)
    if not has_arrived:
        extended.outer.ok[i] = 0


FOLLOWING = rk.Processor(
    "following",
    [make_room_for_tracklets, rk.Scan(CandidateRoom), follow_tracklets, *bidding(ROUNDS), cross_trd],
    __doc__,
    {"max_hit_chi2": 16.0, "min_layers": 3, "max_lost_share": 0.5},
    rows={CandidateRoom: OuterStates},
)
