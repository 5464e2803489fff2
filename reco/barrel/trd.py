"""Follow each track through the TRD with the Kalman filter. In each layer it takes the tracklet of the lowest chi-square.

That counts position, slope and time, and of equals the lower row wins. The first tracklet names the bunch crossing, and the
others must agree. Tracks then bid for their tracklets as silicon's candidates do for hits, and are filtered again on those that
they keep.
"""

from numpy import float32

from reco import kernels as rk
from reco.barrel.detector import TRD_LAYERS, Readouts
from reco.barrel.flight import Entries, Flight, Flights, at_time, fly_to, load_flight, store_flight
from reco.barrel.readings import Tracklets
from reco.barrel.scopes import IN_TRD
from reco.barrel.sighting import SightCuts, first_sheets, is_followed, misfit_at, name_bunch, reach_layer
from reco.barrel.tracks import Tracks
from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import local, sqrt
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, setting
from reco.parallel.maths import hypot, sin_cos, square
from reco.silicon.binning import BinnedHits, PhiBins
from reco.silicon.layers import Layers
from reco.silicon.windows import residual_of, search_window
from reco.tracking.association import ACCEPTED, ROUNDS, UNUSABLE, Owners, Qualities, Standings, bidding, rows_of
from reco.tracking.hits import CandidateHits, CandidateRoom, Candidates, Hits
from reco.tracking.kalman import COT, OUTWARDS, PHI, Q_OVER_PT, STATE_SIZE, cross_material, hit_covariance, update
from reco.tracking.physics import MOST_GRAZING
from reco.tracking.propagation import FieldMap, Helix, Tubes, helix_at, point_of

NONE = -1


class TrackletCuts(SightCuts):
    tracklet_score = setting(20.0, "What a track's quality gains with each tracklet, less its chi-square.", limits=(0, 1e4))


def slope_misfit(
    row: int,
    helix: Helix,
    covariance: rk.Array[float32],
    hits: Hits,
    binned: BinnedHits,
    tracklets: Tracklets,
    readouts: Readouts,
) -> float:
    hit, turn = binned.hit[row], helix.curvature * residual_of(row, helix, covariance, binned)[0]
    sin, cos = helix.sin + turn * helix.cos, helix.cos - turn * helix.sin
    slope = (sin * hits.normal[hit, 0] - cos * hits.normal[hit, 1]) / (cos * hits.normal[hit, 0] + sin * hits.normal[hit, 1])
    variance = square(readouts.slope_error[0]) + covariance[PHI, PHI] * square(1.0 + square(slope))
    return square(tracklets.slope[hit] - slope) / variance


def trigger_time(hit: int, tracklets: Tracklets, readouts: Readouts) -> float:
    return float(tracklets.bunch[hit]) * readouts.bunch_spacing[0]


def best_tracklet(
    layer: int,
    flight: Flight,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
    hits: Hits,
    binned: BinnedHits,
    bins: PhiBins,
    layers: Layers,
    tracklets: Tracklets,
    readouts: Readouts,
    cuts: TrackletCuts,
) -> tuple[int, float]:
    helix, best, lowest = helix_at(flight.pivot, state), NONE, cuts.max_hit_chi2
    for first_sheet in first_sheets(flight, bins, layers, readouts, cuts):
        for stretch in search_window(first_sheet, layer, helix, covariance, readouts.trd_pitch[0], bins, layers, cuts):
            for row in stretch:
                hit = binned.hit[row]
                chi2 = misfit_at(trigger_time(hit, tracklets, readouts), row, flight, helix, covariance, hits, binned, cuts)
                if chi2 <= lowest:
                    chi2 += slope_misfit(row, helix, covariance, hits, binned, tracklets, readouts)
                    if chi2 < lowest or (chi2 == lowest and hit < best):
                        best, lowest = hit, chi2
    return best, lowest


def cross_layer(
    hit: int,
    flight: Flight,
    hits: Hits,
    tracklets: Tracklets,
    readouts: Readouts,
    field: FieldMap,
    tubes: Tubes,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
) -> Flight:
    """Add the tracklet, if there is one. The layer scatters the track either way."""
    if hit != NONE:
        flight = at_time(trigger_time(hit, tracklets, readouts), 0.0, flight)
        flight = fly_to(point_of(hits, hit), flight, field, tubes, state, covariance)
    (sin, cos), pivot = sin_cos(state[PHI]), flight.pivot
    if hit != NONE:
        across, mixed, along_z = hit_covariance(hits, hit, sin, cos, state[COT])
        # A stiff track may lie at the same end of its row of pads in every layer, so all layers together count as one in z.
        update((across, mixed, along_z * float(TRD_LAYERS)), state, covariance)
    incidence = (pivot.x * cos + pivot.y * sin) / (hypot(pivot.x, pivot.y) * sqrt(1.0 + square(state[COT])))
    cross_material(readouts.trd_material[0] / max(incidence, MOST_GRAZING), 0.0, OUTWARDS, state, covariance, flight.mass)
    return flight


@kernel(over=Flights)
def make_room_for_tracklets(i: int, flights: Flights, cuts: TrackletCuts, room: Out[CandidateRoom]) -> None:
    """Set aside a row for each layer."""
    room.count[i] = TRD_LAYERS if is_followed(i, flights, cuts) else 0


@kernel(over=Flights)
def follow_tracklets(
    i: int,
    flights: Flights,
    room: CandidateRoom,
    hits: Hits,
    binned: BinnedHits,
    bins: PhiBins,
    layers: Layers,
    tracklets: Tracklets,
    readouts: Readouts,
    field: FieldMap,
    tubes: Tubes,
    cuts: TrackletCuts,
    candidates: Out[Candidates],
    listed: Out[CandidateHits],
    qualities: Out[Qualities],
) -> None:
    """Go from layer to layer. Each track becomes one candidate, whose hits are the tracklets that it met."""
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    flight, count, score = load_flight(i, flights, state, covariance), 0, 0.0
    for layer in range(len(layers) if room.count[i] else 0):
        flight, is_there = reach_layer(layer, flight, layers, field, tubes, state, covariance)
        if not is_there:
            break
        hit, chi2 = best_tracklet(layer, flight, state, covariance, hits, binned, bins, layers, tracklets, readouts, cuts)
        flight = cross_layer(hit, flight, hits, tracklets, readouts, field, tubes, state, covariance)
        if hit != NONE:
            listed.hit[room.start[i] + count], listed.layer[room.start[i] + count] = hit, layer
            count, score = count + 1, score + cuts.tracklet_score - chi2
    candidates.first_hit[i], candidates.n_hits[i], candidates.score[i] = room.start[i], count, score
    candidates.q_over_pt[i], qualities.quality[i] = flights.state[i, Q_OVER_PT], score if count else UNUSABLE


@kernel(over=Flights)
def cross_trd(
    i: int,
    candidates: Candidates,
    listed: CandidateHits,
    standings: Standings,
    owners: Owners,
    room: CandidateRoom,
    hits: Hits,
    layers: Layers,
    tracklets: Tracklets,
    readouts: Readouts,
    field: FieldMap,
    tubes: Tubes,
    entries: Entries,
    flights: InOut[Flights],
    tracks: InOut[Tracks],
) -> None:
    """Go through the layers again, with only the tracklets that the track has won. One without any passes through too."""
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    flight, is_there = load_flight(i, flights, state, covariance), room.count[i] > 0
    for k in rows_of(i, candidates):
        if standings.status[i] == ACCEPTED and owners.candidate[listed.hit[k]] == i:
            tracks.tracklets[i, listed.layer[k]], tracks.detectors[i] = listed.hit[k], tracks.detectors[i] | IN_TRD
            name_bunch(i, trigger_time(listed.hit[k], tracklets, readouts), entries, tracks)
    for layer in range(len(layers)):
        if is_there:
            flight, is_there = reach_layer(layer, flight, layers, field, tubes, state, covariance)
        if is_there:
            flight = cross_layer(tracks.tracklets[i, layer], flight, hits, tracklets, readouts, field, tubes, state, covariance)
    store_flight(flight, state, covariance, i, flights)
    flights.ok[i] = flights.ok[i] and is_there


FOLLOWING = Processor(
    "following",
    [make_room_for_tracklets, Scan(CandidateRoom), follow_tracklets, *bidding(ROUNDS), cross_trd],
    __doc__,
    {"max_hit_chi2": 16.0, "min_layers": 3, "max_lost_share": 0.5},
    rows={CandidateRoom: Flights},
)
