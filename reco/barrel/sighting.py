"""How a track that has left the TPC looks for a hit further out. Each hit names a time, and so a z, for the track."""

from numpy import float32

from reco import kernels as rk
from reco.barrel.detector import Readouts, slice_length
from reco.barrel.flight import Entries, Flight, Flights, fly_to
from reco.barrel.tracks import Tracks
from reco.engine.primitives import sqrt
from reco.engine.table import InOut, setting
from reco.parallel.maths import square
from reco.silicon.binning import BinnedHits, PhiBins
from reco.silicon.layers import PHI_BINS, Layers
from reco.silicon.windows import WindowCuts, hit_chi2
from reco.tracking.hits import Hits
from reco.tracking.kalman import Q_OVER_PT
from reco.tracking.propagation import NEVER, FieldMap, Helix, Tubes, arc_to_radius, helix_at, point_after


class SightCuts(WindowCuts):
    min_pt = setting(0.25, "A softer track is not followed.", "GeV", limits=(0, 1e4))
    min_time_error = setting(10.0, "A track's time counts as no more precise than this.", "ns", limits=(1e-3, 1e9))


def is_followed(i: int, flights: Flights, cuts: SightCuts) -> bool:
    return flights.ok[i] and abs(flights.state[i, Q_OVER_PT]) * cuts.min_pt <= 1.0


def reach_layer(
    layer: int,
    flight: Flight,
    layers: Layers,
    field: FieldMap,
    tubes: Tubes,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
) -> tuple[Flight, bool]:
    """False if the track turns back before."""
    helix = helix_at(flight.pivot, state)
    arc = arc_to_radius(layers.across[layer], helix)
    if not arc < NEVER:
        return flight, False
    return fly_to(point_after(arc, helix, field), flight, field, tubes, state, covariance), True


def time_error(flight: Flight, cuts: SightCuts) -> float:
    return max(flight.t0_error, cuts.min_time_error)


def first_sheets(flight: Flight, bins: PhiBins, layers: Layers, readouts: Readouts, cuts: SightCuts) -> range:
    """Of the time slices in which the track's hits may have been read out."""
    reach = sqrt(cuts.max_hit_chi2) * time_error(flight, cuts) + 2.0 * readouts.bunch_spacing[0]
    first, last = int((flight.t0 - reach) / slice_length(readouts)), int((flight.t0 + reach) / slice_length(readouts))
    return range(max(first, 0) * len(layers), min((last + 1) * len(layers), len(bins) // PHI_BINS), len(layers))


def misfit_at(
    t0: float,
    row: int,
    flight: Flight,
    helix: Helix,
    covariance: rk.Array[float32],
    hits: Hits,
    binned: BinnedHits,
    cuts: SightCuts,
) -> float:
    """The chi-square in position and time, of a hit that says the collision was at t0."""
    in_time = square((t0 - flight.t0) / time_error(flight, cuts))
    if not in_time <= cuts.max_hit_chi2:
        return in_time
    z = helix.z + flight.drift * (t0 - flight.t0)
    moved = Helix(helix.x, helix.y, z, helix.phi, helix.sin, helix.cos, helix.cot, helix.curvature)
    chi2, determinant = hit_chi2(row, moved, covariance, hits, binned)
    return chi2 + in_time if determinant > 0.0 else NEVER


def name_bunch(i: int, t0: float, entries: Entries, tracks: InOut[Tracks]) -> None:
    """A track without a partner in the ITS only now learns its z."""
    if tracks.its_track[i] < 0:
        tracks.z0[i] += entries.drift[i] * (t0 - tracks.t0[i])
    tracks.t0[i], tracks.t0_error[i] = t0, 0.0
