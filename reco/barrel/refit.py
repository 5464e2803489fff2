"""Make the global tracks: first one for each TPC track, and then one for each ITS track that found no partner.

A Kalman filter takes hits one after another. So the combined fit need not start again: it goes on from where the TPC's inward
filter ended, now at the right time, through the chamber's wall and the ITS's hits to the z axis.

The ITS's inner layers lie far inside the others. Across that gap its track finder may pick up another particle's hits, above
all for a soft track, or one that started further out. The fit leaves them out if they are too few, or fit badly.
"""

from numpy import float32, int32

from reco import kernels as rk
from reco.barrel.detector import Readouts, slice_length
from reco.barrel.matching import Its, its_tracker
from reco.barrel.scopes import IN_ITS, IN_TPC, ItsTracks, ItsTrackSlices, MatchChoices, MatchPartnerOf, TpcTracks, TpcTubes
from reco.barrel.track_states import InnerStates, at_time, load_trajectory
from reco.barrel.tracks import SPECIES, TrackRows, Tracks
from reco.pixels.hits import UNIFORM_ERROR
from reco.tpc.outward_fit import SHIFT_ERROR
from reco.tracking.filtering import LoneHitCuts, is_valid, path_after, predict, propagate_to_axis
from reco.tracking.fit import Helices, write_helix
from reco.tracking.kalman import INWARDS, STATE_SIZE, Z, cross_material, update_with_hit
from reco.tracking.physics import MASSES, PION_MASS
from reco.tracking.propagation import Medium, Point, point_of, propagate

FEWEST_NDF = 7  # as with four hits. With fewer, a chi-square per degree of freedom scatters too widely for one cut.


class RefitCuts(LoneHitCuts):
    max_chi2 = rk.setting(3.0, "The largest chi-square that the ITS's hits may add, per degree of freedom.", limits=(0, 1e9))
    soft_pt = rk.setting(0.3, "A softer track needs three layers inside the gap, and any other two.", "GeV", limits=(0, 1e4))


class FittedHits(rk.Table, rows=TpcTracks):
    """The ITS's hits that a matched track's fit has tried last."""

    first = rk.column(int32, "The innermost, as a row of the ITS's tracks' hits.")


class Refitting(rk.Group):
    tpc: TpcTracks
    inner: InnerStates
    its: Its
    cuts: RefitCuts


class TimedTpcTracks(rk.Group):
    """The TPC's tracks after matching. Their times are those of the inner states."""

    tracks: TpcTracks
    inner: InnerStates
    choices: MatchChoices


class TimedItsTracks(rk.Group):
    """The ITS's tracks. Their times are those of their time slices."""

    tracks: ItsTracks
    slices: ItsTrackSlices
    readouts: Readouts


def is_global_track(i: int, choices: MatchChoices, partner_of: MatchPartnerOf) -> bool:
    """i counts the TPC's tracks, and then the ITS's. An ITS track with a partner needs no row of its own."""
    return i < len(choices) or partner_of.left_row[i - len(choices)] < 0


def copy_helix(source: Helices, j: int, row: int, tracks: rk.InOut[Tracks]) -> None:
    tracks.pt[row] = source.pt[j]
    tracks.eta[row] = source.eta[j]
    tracks.phi[row] = source.phi[j]
    tracks.q[row] = source.q[j]
    tracks.d0[row] = source.d0[j]
    tracks.z0[row] = source.z0[j]
    tracks.chi2[row] = source.chi2[j]
    tracks.ndf[row] = source.ndf[j]
    tracks.ok[row] = source.ok[j]
    tracks.vertex[row] = source.vertex[j]
    for k in range(5):
        for column in range(5):
            tracks.covariance[row, k, column] = source.covariance[j, k, column]


def write_global_track(i: int, row: int, tpc: TimedTpcTracks, its: TimedItsTracks, tracks: rk.Out[Tracks]) -> None:
    """Each track begins with the helix of its innermost detector."""
    if i < len(tpc.tracks):
        its_track = tpc.choices.partner[i]
        copy_helix(tpc.tracks, i, row, tracks)
        tracks.detectors[row] = IN_TPC
        tracks.tpc_track[row] = i
        tracks.match_chi2[row] = tpc.choices.chi2[i]
        tracks.t0[row] = tpc.inner.t0[i]
        tracks.t0_error[row] = tpc.inner.t0_error[i]
        tracks.dedx[row] = tpc.tracks.dedx[i]
        tracks.n_dedx[row] = tpc.tracks.n_dedx[i]
        tracks.fit_mass[row] = tpc.tracks.fit_mass[i]
    else:
        its_track = i - len(tpc.tracks)
        tracks.t0[row] = (float(its.slices.time_slice[its_track]) + 0.5) * slice_length(its.readouts)
        tracks.t0_error[row] = UNIFORM_ERROR * slice_length(its.readouts)
    if its_track >= 0:
        copy_helix(its.tracks, its_track, row, tracks)
        tracks.detectors[row] |= IN_ITS
        tracks.its_track[row] = its_track
        tracks.fit_mass[row] = PION_MASS


_LISTING = rk.select(
    is_global_track, over=TrackRows, via=TrackRows, into=write_global_track, names=["count_global_tracks", "list_global_tracks"]
)


def filter_its_hits(
    pivot: Point, first: int, last: int, mass: float, its: Its, state: rk.Array[float32], covariance: rk.Array[float32]
) -> float:
    """Take a state from the TPC's first hit through these rows of the ITS's tracks' hits, and return their chi-square."""
    covariance[Z, Z] += rk.square(SHIFT_ERROR)  # the ITS gave the time, so the TPC's z is no measurement of its own
    tracker = its_tracker(its)
    listed = its.listed.hit
    propagate(pivot, point_of(its.hits, listed[last]), INWARDS, tracker.medium, state, covariance, mass)
    cross_material(path_after(its.hits, listed, last, last, state), 0.0, INWARDS, state, covariance, mass)
    chi2 = 0.0
    for k in range(last, first - 1, -1):
        if k < last:
            predict(tracker, listed, k, last, INWARDS, state, covariance, mass)
        chi2 += update_with_hit(its.hits, listed[k], state, covariance)
    return chi2


def first_beyond_gap(first: int, last: int, its: Its, cuts: RefitCuts) -> tuple[int, int]:
    """The first of these rows that lies outside the gap, and the number of layers inside it. Without a gap: `first` and 0."""
    hits = its.hits
    layers = 0
    for k in range(first, last):
        hit, following = its.listed.hit[k], its.listed.hit[k + 1]
        layers += hits.layer[hit] != hits.layer[following]
        if rk.hypot(hits.x[following], hits.y[following]) > cuts.lone_hit_ratio * rk.hypot(hits.x[hit], hits.y[hit]):
            return k + 1, layers
    return first, 0


def fit_global_track(i: int, mass: float, source: Refitting, fitted: rk.InOut[FittedHits], tracks: rk.InOut[Tracks]) -> None:
    """Update the TPC's state with the ITS's hits. If that fails, the track keeps the helix that it has."""
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    tpc, inner, its, cuts = source
    first = its.tracks.first_hit[tracks.its_track[i]]
    last = first + its.tracks.n_hits[tracks.its_track[i]] - 1
    beyond_gap, inner_layers = first_beyond_gap(first, last, its, cuts)
    if inner_layers < (3 if tpc.pt[i] < cuts.soft_pt else 2):
        first = beyond_gap
    while True:
        fitted.first[i] = first
        pivot = load_trajectory(i, inner, state, covariance).pivot
        chi2 = filter_its_hits(pivot, first, last, mass, its, state, covariance)
        ndf = 2 * (last - first + 1) - 1  # the time is one more unknown
        if chi2 <= cuts.max_chi2 * float(max(ndf, FEWEST_NDF)):
            break
        if first == beyond_gap:
            return
        first = beyond_gap
    propagate_to_axis(its_tracker(its), its.listed.hit[first], state, covariance, mass)
    if is_valid(chi2, state, covariance):
        write_helix(i, tpc.chi2[i] + chi2, tpc.ndf[i] + ndf, state, covariance, tracks)
        tracks.fit_mass[i] = mass


@rk.kernel(over=TpcTracks)
def fit_both(i: int, source: Refitting, fitted: rk.Out[FittedHits], tracks: rk.InOut[Tracks]) -> None:
    """Fit each matched track, for the mass that dE/dx suggests."""
    if tracks.its_track[i] >= 0:
        fit_global_track(i, source.inner.mass[i], source, fitted, tracks)


def fit_tpc_track(i: int, mass: float, inner: InnerStates, medium: Medium, tracks: rk.InOut[Tracks]) -> None:
    """Propagate the TPC's state to the z axis, at the track's time."""
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    pivot = at_time(tracks.t0[i], 0.0, load_trajectory(i, inner, state, covariance)).pivot
    propagate(pivot, Point(0.0, 0.0, 0.0, pivot.field), INWARDS, medium, state, covariance, mass)
    if is_valid(0.0, state, covariance):
        write_helix(i, tracks.chi2[i], tracks.ndf[i], state, covariance, tracks)
        tracks.fit_mass[i] = mass


@rk.kernel(over=TpcTracks)
def fit_as_species(i: int, source: Refitting, tubes: TpcTubes, fitted: rk.InOut[FittedHits], tracks: rk.InOut[Tracks]) -> None:
    """Fit a track again from the TPC's first hit, if its species has another mass. An electron still counts as a pion."""
    mass = tracks.fit_mass[i]
    for k in range(len(SPECIES)):
        if tracks.species[i] == SPECIES[k]:
            mass = max(MASSES[k], PION_MASS)
    if mass == tracks.fit_mass[i]:
        return
    if tracks.its_track[i] >= 0:
        fit_global_track(i, mass, source, fitted, tracks)
    else:
        fit_tpc_track(i, mass, source.inner, Medium(source.its.field, tubes), tracks)


REFIT = rk.Processor("refit", [*_LISTING, fit_both], __doc__)
