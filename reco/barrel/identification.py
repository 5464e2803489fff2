"""Weigh four masses for each track, by its ionisation in the TPC and its time of flight. Then flag what the frame lacks.

Each measurement counts with long tails, since a wrong hit in the TOF must not overrule everything else.
"""

from reco.barrel.detector import Readouts
from reco.barrel.flight import Entries, Flights
from reco.barrel.scopes import IN_ITS, IN_TOF, IN_TPC, IN_TRD, ItsHits, TofHits, TpcHits, TrdHits
from reco.barrel.tracks import SPECIES, Tracks
from reco.engine.kernel import kernel
from reco.engine.primitives import sqrt
from reco.engine.steps import Processor
from reco.engine.table import InOut, Settings, setting
from reco.parallel.maths import hypot, log, square
from reco.tracking.kalman import COT, Q_OVER_PT
from reco.tracking.physics import (
    MASSES,
    SPEED_OF_LIGHT,
    bethe_bloch,
    log_likelihood,
)

FULL_TRACK = 130.0  # clusters


class Hypotheses(Settings):
    dedx_resolution = setting(0.065, "As a share, for a track through the whole TPC.", limits=(1e-4, 10))
    min_clusters = setting(30, "A dE/dx from fewer does not count.", limits=(1, 1000))
    momentum_resolution = setting(0.015, "As a share, of the mean momentum on the way to the TOF.", limits=(0, 10))
    electron_share = setting(0.02, "How common electrons are, as against pions.", limits=(1e-9, 1e9))
    kaon_share = setting(0.15, "The same for kaons.", limits=(1e-9, 1e9))
    proton_share = setting(0.07, "The same for protons.", limits=(1e-9, 1e9))


def dedx_pull(i: int, mass: float, tracks: Tracks, entries: Entries, guess: Hypotheses) -> float:
    momentum = sqrt(1.0 + square(entries.state[i, COT])) / abs(entries.state[i, Q_OVER_PT])
    return log(tracks.dedx[i] / bethe_bloch(momentum / mass)) / (
        guess.dedx_resolution * sqrt(FULL_TRACK / float(tracks.n_dedx[i]))
    )


def time_pull(i: int, mass: float, tracks: Tracks, flights: Flights, readouts: Readouts, guess: Hypotheses) -> float:
    lag = square(mass) * flights.slowness[i] / tracks.length[i]  # 1/beta² - 1
    expected = tracks.length[i] / SPEED_OF_LIGHT * sqrt(1.0 + lag)
    return (tracks.flight_time[i] - expected) / hypot(
        readouts.time_error[0], expected * guess.momentum_resolution * lag / (1.0 + lag)
    )


@kernel(over=Flights)
def weigh_species(
    i: int, entries: Entries, flights: Flights, readouts: Readouts, guess: Hypotheses, tracks: InOut[Tracks]
) -> None:
    """Of two equally likely ones, the lighter is taken."""
    has_dedx, has_time = tracks.dedx[i] > 0.0 and tracks.n_dedx[i] >= guess.min_clusters, tracks.tof_hit[i] >= 0
    shares, highest = (guess.electron_share, 1.0, guess.kaon_share, guess.proton_share), -3e38
    for k in range(len(SPECIES) if has_dedx or has_time else 0):
        if has_dedx:
            tracks.n_sigma_dedx[i, k] = dedx_pull(i, MASSES[k], tracks, entries, guess)
        if has_time:
            tracks.n_sigma_tof[i, k] = time_pull(i, MASSES[k], tracks, flights, readouts, guess)
        odds = log(shares[k]) + log_likelihood(tracks.n_sigma_dedx[i, k], 1.0) + log_likelihood(tracks.n_sigma_tof[i, k], 1.0)
        if odds > highest:
            tracks.species[i], highest = SPECIES[k], odds


@kernel(over=Tracks)
def flag_missing(i: int, its: ItsHits, tpc: TpcHits, trd: TrdHits, tof: TofHits, tracks: InOut[Tracks]) -> None:
    """That a track has nothing from such a detector says nothing about the track."""
    inner = IN_ITS * (len(its) == 0) + IN_TPC * (len(tpc) == 0)
    tracks.missing[i] = inner + IN_TRD * (len(trd) == 0) + IN_TOF * (len(tof) == 0)


IDENTIFICATION = Processor("identification", [weigh_species, flag_missing], __doc__)
