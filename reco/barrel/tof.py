"""Match tracks to the TOF's hits by the chi-square in position and time, and measure their velocities.

A hit's time is known to a fraction of a nanosecond, and collisions happen only at bunch crossings. The collision is taken to
be the last crossing that leaves time enough to reach the hit at the speed of light. So the match assumes no mass.
"""

from numpy import float32

from reco import kernels as rk
from reco.barrel.detector import Readouts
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
from reco.barrel.readings import TofTimes
from reco.barrel.scopes import IN_TOF
from reco.barrel.track_states import OuterStates, Trajectory, at_time, load_trajectory, propagate_trajectory, store_trajectory
from reco.silicon.windows import search_window
from reco.tracking.hits import Hits
from reco.tracking.kalman import STATE_SIZE
from reco.tracking.pairing import Choices, Shortlists, add_to_shortlist, paired
from reco.tracking.physics import SPEED_OF_LIGHT
from reco.tracking.propagation import helix_at, point_of

ONLY_LAYER = 0
TIME_TOLERANCE = 1.0  # ns, by which a hit's errors may make it seem earlier than light


def bunches_back(hit: int, track: Trajectory, times: TofTimes, readouts: Readouts) -> int:
    """How many bunch crossings the collision lies before the hit's own."""
    missing_time = track.length / SPEED_OF_LIGHT - TIME_TOLERANCE - times.time[hit]
    return int(missing_time / readouts.bunch_spacing[0]) + 1 if missing_time > 0.0 else 0


def collision_time(hit: int, track: Trajectory, times: TofTimes, readouts: Readouts) -> float:
    return float(times.bunch[hit] - bunches_back(hit, track, times, readouts)) * readouts.bunch_spacing[0]


@rk.kernel(over=OuterStates)
def shortlist_tof_hits(
    i: int,
    tof: OuterDetector,
    grid: HitGrid,
    times: TofTimes,
    cuts: OuterCuts,
    outer: rk.InOut[OuterStates],
    lists: rk.Out[Shortlists],
) -> None:
    """Propagate a track to the TOF, and list the best of the hits around it."""
    if not is_followed(i, outer, cuts):
        return
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    track = load_trajectory(i, outer, state, covariance)
    track, has_arrived = propagate_to_layer(ONLY_LAYER, track, tof, state, covariance)
    if not has_arrived:
        return
    store_trajectory(track, state, covariance, i, outer)

    helix = helix_at(track.pivot, state)
    margin = tof.readouts.tof_pitch[0]
    for first_layer_slice in slices_to_search(track, tof, grid, cuts):
        for rows in search_window(first_layer_slice, ONLY_LAYER, helix, covariance, margin, grid.bins, tof.layers, cuts):
            for row in rows:
                hit = grid.binned.hit[row]
                t0 = collision_time(hit, track, times, tof.readouts)
                chi2 = chi2_at_time(t0, row, track, helix, covariance, tof.hits, grid.binned, cuts)
                if chi2 <= cuts.max_hit_chi2:
                    add_to_shortlist(i, hit, chi2, lists)


@rk.kernel(over=OuterStates)
def measure_velocity(i: int, choices: Choices, tof: OuterDetector, times: TofTimes, extended: ExtendedTracks) -> None:
    """The velocity is the path over the time of flight. The path ends where the track passes the middle of the pad."""
    hit = choices.partner[i]
    if hit < 0:
        return
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    track = load_trajectory(i, extended.outer, state, covariance)
    t0 = collision_time(hit, track, times, tof.readouts)
    flight_time = times.time[hit] + float(bunches_back(hit, track, times, tof.readouts)) * tof.readouts.bunch_spacing[0]

    track = at_time(t0, 0.0, track)
    track = propagate_trajectory(point_of(tof.hits, hit), track, tof.medium, state, covariance)
    store_trajectory(track, state, covariance, i, extended.outer)

    set_collision_time(i, t0, extended)
    tracks = extended.tracks
    tracks.detectors[i] |= IN_TOF
    tracks.tof_hit[i] = hit
    tracks.length[i] = track.length
    tracks.flight_time[i] = flight_time
    tracks.beta[i] = track.length / (SPEED_OF_LIGHT * flight_time)


MATCHING = paired("matching", [shortlist_tof_hits], Hits, [measure_velocity], __doc__, max_hit_chi2=12.0)
