"""Match tracks to the TOF's hits by the chi-square in position and time, and measure their velocities.

A hit's time is known to a fraction of a nanosecond, and collisions happen only at bunch crossings. The collision is the last one
from which light could have reached the hit along the track. So the match assumes no mass, and biases none.
"""

from numpy import float32

from reco.barrel.detector import Readouts
from reco.barrel.flight import Entries, Flight, Flights, at_time, fly_to, load_flight, store_flight
from reco.barrel.readings import TofTimes
from reco.barrel.scopes import IN_TOF
from reco.barrel.sighting import SightCuts, first_sheets, is_followed, misfit_at, name_bunch, reach_layer
from reco.barrel.tracks import Tracks
from reco.engine.kernel import kernel
from reco.engine.primitives import local
from reco.engine.table import InOut, Out
from reco.silicon.binning import BinnedHits, PhiBins
from reco.silicon.layers import Layers
from reco.silicon.windows import search_window
from reco.tracking.hits import Hits
from reco.tracking.kalman import STATE_SIZE
from reco.tracking.pairing import Choices, Shortlists, add_to_shortlist, paired
from reco.tracking.physics import SPEED_OF_LIGHT
from reco.tracking.propagation import FieldMap, Tubes, helix_at, point_of

EARLIEST = 1.0  # ns before light, by which a hit may seem to come through its errors


def bunches_back(hit: int, flight: Flight, times: TofTimes, readouts: Readouts) -> int:
    """From the hit's own bunch crossing to that of the collision."""
    ahead = flight.length / SPEED_OF_LIGHT - EARLIEST - times.time[hit]
    return int(ahead / readouts.bunch_spacing[0]) + 1 if ahead > 0.0 else 0


def collision_time(hit: int, flight: Flight, times: TofTimes, readouts: Readouts) -> float:
    return float(times.bunch[hit] - bunches_back(hit, flight, times, readouts)) * readouts.bunch_spacing[0]


@kernel(over=Flights)
def shortlist_tof_hits(
    i: int,
    hits: Hits,
    binned: BinnedHits,
    bins: PhiBins,
    layers: Layers,
    times: TofTimes,
    readouts: Readouts,
    field: FieldMap,
    tubes: Tubes,
    cuts: SightCuts,
    flights: InOut[Flights],
    lists: Out[Shortlists],
) -> None:
    """Carry a track to the TOF, and weigh the hits around it."""
    if not is_followed(i, flights, cuts):
        return
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    flight, is_there = reach_layer(0, load_flight(i, flights, state, covariance), layers, field, tubes, state, covariance)
    if not is_there:
        return
    store_flight(flight, state, covariance, i, flights)
    helix = helix_at(flight.pivot, state)
    for first_sheet in first_sheets(flight, bins, layers, readouts, cuts):
        for stretch in search_window(first_sheet, 0, helix, covariance, readouts.tof_pitch[0], bins, layers, cuts):
            for row in stretch:
                t0 = collision_time(binned.hit[row], flight, times, readouts)
                chi2 = misfit_at(t0, row, flight, helix, covariance, hits, binned, cuts)
                if chi2 <= cuts.max_hit_chi2:
                    add_to_shortlist(i, binned.hit[row], chi2, lists)


@kernel(over=Flights)
def measure_velocity(
    i: int,
    choices: Choices,
    hits: Hits,
    times: TofTimes,
    readouts: Readouts,
    field: FieldMap,
    tubes: Tubes,
    entries: Entries,
    flights: InOut[Flights],
    tracks: InOut[Tracks],
) -> None:
    """The path ends where the track passes the middle of the pad."""
    hit = choices.partner[i]
    if hit < 0:
        return
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    flight = load_flight(i, flights, state, covariance)
    t0, back = collision_time(hit, flight, times, readouts), bunches_back(hit, flight, times, readouts)
    flight = fly_to(point_of(hits, hit), at_time(t0, 0.0, flight), field, tubes, state, covariance)
    store_flight(flight, state, covariance, i, flights)
    name_bunch(i, t0, entries, tracks)
    tracks.detectors[i], tracks.tof_hit[i], tracks.length[i] = tracks.detectors[i] | IN_TOF, hit, flight.length
    tracks.flight_time[i] = times.time[hit] + float(back) * readouts.bunch_spacing[0]
    tracks.beta[i] = flight.length / (SPEED_OF_LIGHT * tracks.flight_time[i])


MATCHING = paired("matching", [shortlist_tof_hits], Hits, [measure_velocity], __doc__, max_hit_chi2=12.0)
