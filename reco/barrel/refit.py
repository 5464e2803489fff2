"""Make the global tracks: first one for each TPC track, and then one for each ITS track that found no partner.

A Kalman filter takes hits one after another. So the combined fit need not start again: it goes on from where the TPC's inward
filter ended, now at the right time, through the chamber's wall and the ITS's hits to the beam.
"""

from numpy import float32

from reco.barrel.detector import InnerTubes, Readouts, slice_length
from reco.barrel.flight import Entries, load_flight
from reco.barrel.scopes import (
    IN_ITS,
    IN_TPC,
    ItsField,
    ItsHits,
    ItsTrackHits,
    ItsTracks,
    ItsTrackSlices,
    MatchChoices,
    MatchPartnerOf,
    TpcTracks,
)
from reco.barrel.tracks import TrackRows, Tracks
from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import local
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out
from reco.parallel.maths import square
from reco.pixels.hits import UNIFORM_ERROR
from reco.tpc.outward_fit import SHIFT_ERROR
from reco.tracking.filtering import Tracker, is_valid, material_after, predict, propagate_to_axis
from reco.tracking.fit import Helices, write_helix
from reco.tracking.kalman import COT, INWARDS, PHI, STATE_SIZE, Z, cross_material, update_with_hit
from reco.tracking.physics import PION_MASS
from reco.tracking.propagation import Medium, path_through, point_of, propagate


@kernel(over=TrackRows)
def count_global_tracks(i: int, choices: MatchChoices, sought: MatchPartnerOf, rows: Out[TrackRows]) -> None:
    """An ITS track with a partner needs no row of its own."""
    rows.count[i] = i < len(choices) or sought.left_row[i - len(choices)] < 0


def copy_helix(source: Helices, j: int, i: int, tracks: InOut[Tracks]) -> None:
    tracks.pt[i], tracks.eta[i], tracks.phi[i], tracks.q[i] = source.pt[j], source.eta[j], source.phi[j], source.q[j]
    tracks.d0[i], tracks.z0[i], tracks.chi2[i], tracks.ndf[i] = source.d0[j], source.z0[j], source.chi2[j], source.ndf[j]
    tracks.ok[i], tracks.vertex[i] = source.ok[j], source.vertex[j]
    for row in range(5):
        for other in range(5):
            tracks.covariance[i, row, other] = source.covariance[j, row, other]


@kernel(over=TrackRows)
def list_global_tracks(
    i: int,
    rows: TrackRows,
    choices: MatchChoices,
    its: ItsTracks,
    slices: ItsTrackSlices,
    tpc: TpcTracks,
    entries: Entries,
    readouts: Readouts,
    tracks: Out[Tracks],
) -> None:
    """Each begins with what its innermost detector knows."""
    if not rows.count[i]:
        return
    row, partner = rows.start[i], choices.partner[i] if i < len(tpc) else i - len(tpc)
    if i < len(tpc):
        copy_helix(tpc, i, row, tracks)
        tracks.detectors[row], tracks.tpc_track[row], tracks.match_chi2[row] = IN_TPC, i, choices.chi2[i]
        tracks.t0[row], tracks.t0_error[row] = entries.t0[i], entries.t0_error[i]
        tracks.dedx[row], tracks.n_dedx[row], tracks.fit_mass[row] = tpc.dedx[i], tpc.n_dedx[i], tpc.fit_mass[i]
    else:
        tracks.t0[row] = (float(slices.time_slice[partner]) + 0.5) * slice_length(readouts)
        tracks.t0_error[row], tracks.fit_mass[row] = UNIFORM_ERROR * slice_length(readouts), PION_MASS
    if partner >= 0:
        copy_helix(its, partner, row, tracks)
        tracks.detectors[row], tracks.its_track[row] = tracks.detectors[row] | IN_ITS, partner


@kernel(over=TpcTracks)
def fit_both(
    i: int,
    tpc: TpcTracks,
    entries: Entries,
    its: ItsTracks,
    listed: ItsTrackHits,
    hits: ItsHits,
    field: ItsField,
    tubes: InnerTubes,
    tracks: InOut[Tracks],
) -> None:
    """Add the ITS's hits to the TPC's state, with the mass that dE/dx suggests. If that fails, the ITS's helix stays."""
    partner = tracks.its_track[i]
    if partner < 0:
        return
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    entry = load_flight(i, entries, state, covariance)
    covariance[Z, Z] += square(SHIFT_ERROR)  # the ITS gave the time, so the TPC's z is no measurement of its own
    first, last = its.first_hit[partner], its.first_hit[partner] + its.n_hits[partner] - 1
    propagate(entry.pivot, point_of(hits, listed.hit[last]), INWARDS, Medium(field, tubes), state, covariance, entry.mass)
    path = path_through(hits, listed.hit[last], material_after(hits, listed.hit, last, last), state[PHI], state[COT])
    cross_material(path, 0.0, INWARDS, state, covariance, entry.mass)
    chi2 = tpc.chi2[i]
    for k in range(last, first - 1, -1):
        if k < last:
            predict(Tracker(hits, Medium(field, tubes)), listed.hit, k, last, INWARDS, state, covariance, entry.mass)
        chi2 += update_with_hit(hits, listed.hit[k], state, covariance)
    propagate_to_axis(Tracker(hits, Medium(field, tubes)), listed.hit[first], state, covariance, entry.mass)
    if is_valid(chi2, state, covariance):
        write_helix(i, chi2, tpc.ndf[i] + 2 * its.n_hits[partner] - 1, state, covariance, tracks)


REFIT = Processor("refit", [count_global_tracks, Scan(TrackRows), list_global_tracks, fit_both], __doc__)
