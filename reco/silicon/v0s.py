"""A silicon tracker's part of the search for V0s: choose the daughters, and fit them again."""

from numpy import float32

from reco import kernels as rk
from reco.tracking.association import TrackHits
from reco.tracking.beam import Beam
from reco.tracking.filtering import FAILED, Tracker, filter_hits, first_trusted
from reco.tracking.fit import Tracks
from reco.tracking.kalman import INWARDS, STATE_SIZE
from reco.tracking.physics import PION_MASS
from reco.tracking.propagation import point_of
from reco.tracking.v0s import v0_finder
from reco.tracking.v0s.daughters import (
    DAUGHTER_MASSES,
    FITS,
    DaughterCuts,
    DaughterRows,
    Daughters,
    TimedDaughters,
    count_rows,
    impact_chi2,
    start_daughter,
    store_daughter,
)
from reco.tracking.v0s.lists import TimedOrigins, note_origin
from reco.tracking.vertices import Vertices


@rk.kernel(over=Tracks)
def choose_daughters(
    i: int, tracks: Tracks, vertices: Vertices, beam: Beam, cuts: DaughterCuts, rows: rk.Out[DaughterRows]
) -> None:
    """Count two rows for each track that misses the primary vertices."""
    count_rows(i, impact_chi2(i, True, tracks, vertices, beam), tracks, cuts, rows)


class ListedTracks(rk.Group):
    tracks: Tracks
    listed: TrackHits


@rk.kernel(over=Daughters)
def fit_daughters(
    i: int,
    rows: DaughterRows,
    found: ListedTracks,
    tracker: Tracker,
    beam: Beam,
    cuts: DaughterCuts,
    timed: rk.Out[TimedDaughters],
) -> None:
    """Filter a track inwards to its first hit, as a pion or as a proton."""
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    tracks, listed = found
    start_daughter(i, PION_MASS, rows, tracks, timed.daughters)
    track = timed.daughters.track[i]
    last = tracks.first_hit[track] + tracks.n_hits[track] - 1
    first = first_trusted(tracker.hits, listed.hit, tracks.first_hit[track], last, cuts)
    if filter_hits(tracker, listed.hit, first, last, INWARDS, state, covariance, DAUGHTER_MASSES[i % FITS]) != FAILED:
        store_daughter(i, point_of(tracker.hits, listed.hit[first]), beam, tracker.medium, state, covariance, timed.daughters)


@rk.kernel(over=Vertices)
def list_origins(i: int, vertices: Vertices, origins: rk.Out[TimedOrigins]) -> None:
    """All of an event's collisions have one time."""
    note_origin(i, 0.0, i == 0, vertices, origins)


V0_FINDER = v0_finder(choose_daughters, [fit_daughters, list_origins])
