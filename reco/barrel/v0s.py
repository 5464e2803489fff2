"""The barrel's part of the search for V0s: choose the daughters, fit them again, and say when each may have been made.

Many daughters start too far out for the ITS. Their time is unknown, and with it their z. So each is tried for every collision
that leaves its hits in the TPC's gas.
"""

import numpy as np
import pandas as pd
from numpy import float32

from reco import kernels as rk
from reco.barrel.collisions import Beam, Vertices
from reco.barrel.detector import Barrel, InnerTubes, Readouts, slice_length
from reco.barrel.matching import Its, its_tracker
from reco.barrel.refit import FittedHits, filter_its_hits
from reco.barrel.scopes import IN_TRD, ItsField, ItsTrackSlices, TpcTracks
from reco.barrel.track_states import InnerStates, load_trajectory
from reco.barrel.tracks import Tracks
from reco.tracking.filtering import FAILED, filter_hits, first_trusted
from reco.tracking.kalman import INWARDS, STATE_SIZE
from reco.tracking.propagation import FieldMap, Medium, Point, Tubes, point_of
from reco.tracking.v0s import v0_finder
from reco.tracking.v0s.daughters import (
    DAUGHTER_MASSES,
    FITS,
    DaughterCuts,
    DaughterRows,
    Daughters,
    DaughterTimes,
    count_rows,
    impact_chi2,
    start_daughter,
    store_daughter,
)
from reco.tracking.v0s.lists import TimedOrigins, note_origin

SOFTEST_IN_ITS = 0.2  # GeV. Nearly every primary above it has a track in the ITS.
NO_TIME = -1e30  # ns, for a vertex that no track has timed


class TimeCuts(rk.Settings):
    time_margin = rk.setting(200.0, "How far a collision may lie beyond the times that a track allows.", "ns", limits=(0, 1e9))


class FoundTracks(rk.Group):
    tracks: Tracks
    inner: InnerStates
    its: Its
    fitted: FittedHits


class TrackTimes(rk.Group):
    """What each detector knows of a track's time."""

    slices: ItsTrackSlices
    readouts: Readouts
    tpc: TpcTracks
    inner: InnerStates


def medium_of(barrel: Barrel) -> dict[type[rk.Table], rk.Columns]:
    """What a daughter crosses before its first hit. The ITS's layers count as tubes, each just outside its own hits."""
    its = barrel.its
    radii = np.hypot(*its.outline()[..., :2].T).max(axis=0)
    layers = pd.DataFrame({"radius": radii, "material": its.modules["material"] + its.modules["support"]})
    layers = layers.groupby(its.layer_groups).agg({"radius": "max", "material": "mean"})
    tubes = {name: np.append(values, layers[name]) for name, values in barrel.tables[InnerTubes].items()}
    order = np.argsort(tubes["radius"], kind="stable")
    return {FieldMap: barrel.tables[ItsField], Tubes: {name: values[order] for name, values in tubes.items()}}


@rk.kernel(over=Tracks)
def choose_global_daughters(
    i: int, tracks: Tracks, vertices: Vertices, beam: Beam, cuts: DaughterCuts, rows: rk.Out[DaughterRows]
) -> None:
    """Count two rows for each track that misses the primary vertices."""
    needs_vertex = tracks.its_track[i] >= 0 or tracks.pt[i] > SOFTEST_IN_ITS
    count_rows(i, impact_chi2(i, needs_vertex, tracks, vertices, beam), tracks, cuts, rows)


@rk.kernel(over=Daughters)
def fit_global_daughters(
    i: int, rows: DaughterRows, found: FoundTracks, beam: Beam, medium: Medium, cuts: DaughterCuts, daughters: rk.Out[Daughters]
) -> None:
    """Filter a track inwards to its first hit, as a pion or as a proton. In the TPC's gas it keeps the mass from dE/dx."""
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    tracks, inner, its, fitted = found
    track = rk.range_of(i, rows)
    start_daughter(i, tracks.fit_mass[track], rows, tracks, daughters)
    mass = DAUGHTER_MASSES[i % FITS]
    in_its, in_tpc = tracks.its_track[track], tracks.tpc_track[track]
    chi2 = 0.0
    pivot = Point(0.0, 0.0, 0.0, 0.0)
    if in_tpc >= 0:
        pivot = load_trajectory(in_tpc, inner, state, covariance).pivot
    if in_its >= 0:
        last = its.tracks.first_hit[in_its] + its.tracks.n_hits[in_its] - 1
        if in_tpc >= 0:
            first = fitted.first[in_tpc]
            chi2 = filter_its_hits(pivot, first, last, mass, its, state, covariance)
        else:
            first = first_trusted(its.hits, its.listed.hit, its.tracks.first_hit[in_its], last, cuts)
            chi2 = filter_hits(its_tracker(its), its.listed.hit, first, last, INWARDS, state, covariance, mass)
        pivot = point_of(its.hits, its.listed.hit[first])
    if chi2 != FAILED:
        store_daughter(i, pivot, beam, medium, state, covariance, daughters)


@rk.kernel(over=Daughters)
def time_daughters(
    i: int, daughters: Daughters, tracks: Tracks, known: TrackTimes, cuts: TimeCuts, times: rk.Out[DaughterTimes]
) -> None:
    """A track in the ITS has that one's time slice and z. Any other has the TRD's time, or the span that the TPC allows."""
    track = daughters.track[i]
    in_its, in_tpc = tracks.its_track[track], tracks.tpc_track[track]
    if in_its >= 0:
        earliest = float(known.slices.time_slice[in_its]) * slice_length(known.readouts)
        latest = earliest + slice_length(known.readouts)
    else:
        has_trd = tracks.detectors[track] & IN_TRD
        earliest = tracks.t0[track] if has_trd else known.tpc.t0_min[in_tpc]
        latest = tracks.t0[track] if has_trd else known.tpc.t0_max[in_tpc]
        times.t0[i] = known.inner.t0[in_tpc]
        times.drift[i] = known.inner.drift[in_tpc]
    times.t0_min[i] = earliest - cuts.time_margin
    times.t0_max[i] = latest + cuts.time_margin


def first_at_time_of(vertex: int, vertices: Vertices, cuts: TimeCuts) -> int:
    """The first vertex whose time lies within the margin of this one's."""
    for other in range(vertex):
        if vertices.t0_error[other] >= 0.0 and abs(vertices.t0[other] - vertices.t0[vertex]) <= cuts.time_margin:
            return other
    return vertex


@rk.kernel(over=Vertices)
def list_timed_origins(i: int, vertices: Vertices, cuts: TimeCuts, origins: rk.Out[TimedOrigins]) -> None:
    """A vertex takes the time of the first that lies within the margin of its own. That saves searching twice."""
    if vertices.t0_error[i] < 0.0:
        note_origin(i, NO_TIME, False, vertices, origins)
        return
    first = i
    while first_at_time_of(first, vertices, cuts) != first:  # that one may have taken another's time in turn
        first = first_at_time_of(first, vertices, cuts)
    note_origin(i, vertices.t0[first], first == i, vertices, origins)


# The ITS resolves shorter flights than most trackers, and a lead collision has far more pairs to reject.
V0_FINDER = v0_finder(
    choose_global_daughters,
    [fit_global_daughters, time_daughters, list_timed_origins],
    min_pair_chi2=5.0,
    max_overshoot=40.0,
    min_advance=0.7,
    max_setback=1.5,
)
