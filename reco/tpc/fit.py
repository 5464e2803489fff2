"""Fit each track's first leg inwards, drop its outliers, and carry it through the material to the beam.

Each hit is tested against what the hits on both sides of it predict together. The chamber alone cannot tell a
late collision from one further along the beam. So a track gets the time t0 that puts it at z0 = 0, as far as its hits
then stay in the gas. Its covariance is that for this time. Only a track that crosses the central electrode measures both.
"""

from numpy import float32, int8, int32, uint8

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_max, local
from reco.engine.steps import Processor
from reco.engine.table import ListOf, Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.maths import clamp, square
from reco.tpc.collecting import MergedHits, MergedTracks
from reco.tpc.dedx import Ionisation
from reco.tpc.detector import Chamber, PadRows, sector_angle, side_of
from reco.tpc.filtering import errors_of, loosen
from reco.tpc.hits import Hits
from reco.tpc.outward_fit import Forecasts, OutwardFits, pivot_at, step_to
from reco.tpc.selection import Claims
from reco.tracking import association, fit
from reco.tracking.association import NO_BID, bidder, rank
from reco.tracking.filtering import FAILED, is_sound
from reco.tracking.kalman import INWARDS, PHI, Q_OVER_PT, STATE_SIZE, TRUSTED_Q_OVER_PT, D, Local, Z, add_measurement
from reco.tracking.propagation import FieldMap, Point, Tubes, travel
from reco.tracking.states import States, load_state, store_state

FEWEST_FITTED = 5


class OutlierCuts(Settings):
    max_chi2 = setting(9.0, "A hit that fits worse, in either coordinate, is dropped.", limits=(0, 1e30))


class Outliers(Table, rows=MergedHits):
    """The hits that the fit drops."""

    dropped = column(int8, "1 if it is an outlier.")


class InwardFits(States, Ranges, rows=MergedTracks):
    """The Kalman state on each track's first hit, and its stretch of the tracks' hits."""

    chi2 = column(float32, "The chi-square, or -1 if the fit failed.")
    fitted = column(int32, "How many hits it has used.")


class TrackHits(association.TrackHits, rows=Total(InwardFits), cleared=False):
    """The tracks' hits, leg by leg, and each leg's from the inside out. Two tracks may share a few."""

    leg = column(uint8, "A looper's half turn, counted from 0. Only leg 0 is fitted.")


class Tracks(fit.Tracks, Ionisation, rows=MergedTracks):
    """Helices, described where they pass closest to the z axis. A failed fit leaves zeros, and ok = 0."""

    side = column(int8, "The sign of z at its first hit. A collision later by dt puts z0 higher by side * velocity * dt.")
    t0 = column(float32, "The time of its collision.", "ns")
    t0_min = column(float32, "The earliest that leaves all its hits in the gas.", "ns")
    t0_max = column(float32, "The latest.", "ns")
    hits = ListOf(TrackHits.hit, fit.Tracks.first_hit, fit.Tracks.n_hits)
    legs = ListOf(TrackHits.leg, fit.Tracks.first_hit, fit.Tracks.n_hits)


class Assignments(association.Assignments, rows=Hits):
    """Each cluster's track. Of two that share it, that with more fitted hits, or else the lower row."""


def combined_chi2(k: int, axis: int, error: float, forecasts: Forecasts, state: Local, covariance: Local) -> float:
    """Of hit k in one coordinate, against the weighted mean of both predictions."""
    weight = covariance[axis, axis] / (covariance[axis, axis] + forecasts.variance[k, axis])
    offset = state[axis] + weight * (forecasts.offset[k, axis] - state[axis])
    return square(offset) / (error + weight * forecasts.variance[k, axis])


@kernel(over=MergedTracks)
def fit_inwards(
    i: int,
    merged: MergedTracks,
    listed: MergedHits,
    outward: OutwardFits,
    forecasts: Forecasts,
    ionisation: Ionisation,
    hits: Hits,
    chamber: Chamber,
    pad_rows: PadRows,
    cuts: OutlierCuts,
    fits: Out[InwardFits],
    outliers: Out[Outliers],
) -> None:
    """The fit that counts. It ends on the first hit, with all that is known of the track."""
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    load_state(i, outward, state, covariance)
    loosen(state, covariance)
    last, chi2, fitted = merged.start[i] + merged.first_leg[i] - 1, 0.0, 0
    pivot = pivot_at(listed.hit[last], merged.shift[i], hits, chamber)
    for k in range(last, merged.start[i] - 1, -1):
        target = pivot_at(listed.hit[k], merged.shift[i], hits, chamber)
        pivot = step_to(target, pivot, INWARDS, chamber, state, covariance, ionisation.fit_mass[i])
        errors = errors_of(listed.hit[k], pivot.z, hits, chamber, pad_rows, state)
        sideways = combined_chi2(k, D, errors[0], forecasts, state, covariance)
        if sideways <= cuts.max_chi2 and combined_chi2(k, Z, errors[2], forecasts, state, covariance) <= cuts.max_chi2:
            chi2, fitted = chi2 + add_measurement(errors, state, covariance), fitted + 1
        else:
            outliers.dropped[k] = 1
    fits.count[i], fits.fitted[i], fits.chi2[i] = merged.count[i] - merged.first_leg[i] + fitted, fitted, FAILED
    if fitted >= FEWEST_FITTED and is_sound(chi2, state, covariance):
        fits.chi2[i] = chi2
        store_state(state, covariance, i, fits)


def allowed_shifts(i: int, merged: MergedTracks, listed: MergedHits, hits: Hits, chamber: Chamber) -> tuple[float, float]:
    """Those that leave a track's hits between the central electrode and the pads."""
    if merged.crosses[i] or not chamber.continuous[0]:
        return merged.shift[i], merged.shift[i]
    ends = listed.hit[merged.start[i]], listed.hit[merged.start[i] + merged.first_leg[i] - 1]
    side = side_of(hits.pad_row[ends[0]], chamber)
    low, high = min(side * hits.z[ends[0]], side * hits.z[ends[1]]), max(side * hits.z[ends[0]], side * hits.z[ends[1]])
    return -low, max(chamber.drift_length[0] - high, -low)


@kernel(over=MergedTracks)
def reach_beam(
    i: int,
    merged: MergedTracks,
    listed: MergedHits,
    fits: InwardFits,
    ionisation: Ionisation,
    hits: Hits,
    chamber: Chamber,
    field: FieldMap,
    tubes: Tubes,
    tracks: Out[Tracks],
) -> None:
    """Carry the state through the inner material, and settle the track's time."""
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    load_state(i, fits, state, covariance)
    pivot, bz = pivot_at(listed.hit[merged.start[i]], merged.shift[i], hits, chamber), chamber.field[0]
    state[TRUSTED_Q_OVER_PT] = state[Q_OVER_PT]
    travel(
        Point(pivot.x, pivot.y, 0.0, bz),
        Point(0.0, 0.0, 0.0, bz),
        INWARDS,
        field,
        tubes,
        state,
        covariance,
        ionisation.fit_mass[i],
    )
    side, (earliest, latest) = side_of(pivot.pad_row, chamber), allowed_shifts(i, merged, listed, hits, chamber)
    shift = clamp(merged.shift[i] - side * (pivot.z + state[Z]), earliest, latest)
    state[Z] += pivot.z + side * (shift - merged.shift[i])
    state[PHI] += sector_angle(pivot.pad_row, chamber)
    fit.write_track(i, fits, fits.chi2[i] if is_sound(fits.chi2[i], state, covariance) else FAILED, state, covariance, tracks)
    if tracks.ok[i]:
        velocity = chamber.drift_velocity[0]
        tracks.t0[i], tracks.t0_min[i], tracks.t0_max[i] = shift / velocity, earliest / velocity, latest / velocity
        tracks.side[i], tracks.ndf[i] = int(side), 2 * fits.fitted[i] - 5
        tracks.dedx[i], tracks.n_dedx[i], tracks.fit_mass[i] = ionisation.dedx[i], ionisation.n_dedx[i], ionisation.fit_mass[i]


@kernel(over=MergedTracks)
def list_kept_hits(
    i: int,
    merged: MergedTracks,
    listed: MergedHits,
    outliers: Outliers,
    fits: InwardFits,
    track_hits: Out[TrackHits],
    claims: Out[Claims],
) -> None:
    """List a track's hits without the outliers, and bid for them once more."""
    row = fits.start[i]
    for k in range(merged.start[i], merged.start[i] + merged.count[i]):
        if not outliers.dropped[k]:
            track_hits.hit[row], track_hits.leg[row], row = listed.hit[k], listed.leg[k], row + 1
            atomic_max(claims.best_bid, listed.hit[k], rank(float(fits.fitted[i]), i))


@kernel(over=Hits)
def assign_hits(i: int, claims: Claims, assignments: Out[Assignments]) -> None:
    """Each hit belongs to the track with the best bid."""
    if claims.best_bid[i] != NO_BID:
        assignments.track[i] = bidder(claims.best_bid[i])


FIT = Processor("fit", [fit_inwards, Scan(InwardFits), reach_beam, list_kept_hits, assign_hits], __doc__)
