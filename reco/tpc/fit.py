"""Fit each track's first leg inwards, drop its outliers, and propagate it through the material to the beam.

Each hit is tested against what the hits on both sides of it predict together. A neighbouring track may still push many
hits the same way, each within its error. Sums of residuals show that, and the track's errors are scaled up to match.

The chamber alone cannot tell a
late collision from one further along the beam. So a track gets the time t0 that puts it at z0 = 0, as far as its hits
then stay in the gas. Its covariance is that for this time. Only a track that crosses the central electrode measures both.
"""

from numpy import float32, int8, int32, uint8

from reco import kernels as rk
from reco.tpc.collecting import Merged, MergedHits, MergedTracks
from reco.tpc.dedx import Ionisation
from reco.tpc.detector import Chamber, Geometry, sector_angle, side_of
from reco.tpc.filtering import errors_of, propagate_in_gas, reset_covariance
from reco.tpc.hits import Errors, Hits, side_of_hit
from reco.tpc.outward_fit import OutwardPredictions, OutwardResults, allow_for_electrode, first_leg_of, pivot_at
from reco.tpc.selection import Claims
from reco.tracking import association, fit
from reco.tracking.association import NO_BID, bidder, rank
from reco.tracking.filtering import FAILED, is_valid
from reco.tracking.kalman import INWARDS, PHI, Q_OVER_PT, STATE_SIZE, TRUSTED_Q_OVER_PT, D, Z, update
from reco.tracking.propagation import FieldMap, Medium, Point, Tubes, propagate
from reco.tracking.states import States, load_state, store_state

FEWEST_FITTED = 5  # hits
STRAY_HITS = 2  # at either end of a track, that may be another's


class OutlierCuts(rk.Settings):
    max_chi2 = rk.setting(9.0, "A hit that fits worse, in either coordinate, is dropped.", limits=(0, 1e30))
    min_kept_share = rk.setting(0.5, "A fit that keeps less of its hits has failed.", limits=(0, 1))
    stretch = rk.setting(32, "Sideways residuals are added up over this many hits, to see common errors.", limits=(1, 1000))


class Outliers(rk.Table, rows=MergedHits):
    """The hits that the fit drops."""

    dropped = rk.column(int8, "1 if it is an outlier.")


class InwardFits(States, rk.Ranges, rows=MergedTracks):
    """The Kalman state on each track's first hit, and its range of the tracks' hits."""

    chi2 = rk.column(float32, "The chi-square, or -1 if the fit failed.")
    fitted = rk.column(int32, "How many hits it has used.")


class TrackHits(association.TrackHits, rows=rk.Total(InwardFits), cleared=False):
    """The tracks' hits, leg by leg, and each leg's from the inside out. Two tracks may share a few."""

    leg = rk.column(uint8, "A looper's half turn, counted from 0. Only leg 0 is fitted.")


class Tracks(fit.Tracks, Ionisation, rows=MergedTracks):
    """Helices, described where they pass closest to the z axis. A failed fit leaves zeros, and ok = 0."""

    side = rk.column(int8, "The sign of z at its first hit. A collision later by dt puts z0 higher by side * velocity * dt.")
    t0 = rk.column(float32, "The time of its collision.", "ns")
    t0_min = rk.column(float32, "The earliest that leaves its hits in the gas, but for two at either end.", "ns")
    t0_max = rk.column(float32, "The latest.", "ns")
    hits = rk.ListOf(TrackHits.hit, fit.Tracks.first_hit, fit.Tracks.n_hits)
    legs = rk.ListOf(TrackHits.leg, fit.Tracks.first_hit, fit.Tracks.n_hits)


class Assignments(association.Assignments, rows=Hits):
    """Each cluster's track. Of two that share it, that with more fitted hits, or else the lower row."""


def smoothed_chi2(
    k: int,
    axis: int,
    hit_variance: float,
    predictions: OutwardPredictions,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
) -> float:
    """The chi-square of hit k in D or Z, against the weighted mean of the predictions from inside and outside."""
    weight = covariance[axis, axis] / (covariance[axis, axis] + predictions.variance[k, axis])
    residual = state[axis] + weight * (predictions.offset[k, axis] - state[axis])
    return rk.square(residual) / (hit_variance + weight * predictions.variance[k, axis])


def is_compatible(
    k: int,
    errors: Errors,
    predictions: OutwardPredictions,
    cuts: OutlierCuts,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
) -> bool:
    var_d, _, var_z = errors
    return (
        smoothed_chi2(k, D, var_d, predictions, state, covariance) <= cuts.max_chi2
        and smoothed_chi2(k, Z, var_z, predictions, state, covariance) <= cuts.max_chi2
    )


def widen_sideways(chi2_per_hit: float, covariance: rk.Array[float32]) -> None:
    """Scale the errors in the bending plane, if the sums of residuals scatter more than those of independent hits."""
    scale = rk.sqrt(max(chi2_per_hit, 1.0))
    for sideways in (D, PHI, Q_OVER_PT):
        for k in range(5):
            covariance[sideways, k] *= scale
            covariance[k, sideways] *= scale


@rk.kernel(over=MergedTracks)
def fit_inwards(
    i: int,
    merged: Merged,
    outward: OutwardResults,
    ionisation: Ionisation,
    geometry: Geometry,
    cuts: OutlierCuts,
    fits: rk.Out[InwardFits],
    outliers: rk.Out[Outliers],
) -> None:
    """The final fit. It ends on the first hit, with all that is known of the track."""
    tracks, listed, hits = merged
    chamber = geometry.chamber
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    load_state(i, outward.fits, state, covariance)
    reset_covariance(state, covariance)
    first, last = first_leg_of(i, tracks)
    pivot = pivot_at(listed.hit[last], tracks.shift[i], hits, chamber)
    chi2 = 0.0
    fitted = 0
    stretch_sum = 0.0
    stretch_chi2 = 0.0
    for k in range(last, first - 1, -1):
        target = pivot_at(listed.hit[k], tracks.shift[i], hits, chamber)
        allow_for_electrode(pivot, target, chamber, covariance)
        pivot = propagate_in_gas(pivot, target, INWARDS, chamber, state, covariance, ionisation.fit_mass[i])
        errors = errors_of(listed.hit[k], pivot.z, hits, geometry, state)
        if is_compatible(k, errors, outward.predictions, cuts, state, covariance):
            stretch_sum += state[D] / rk.sqrt(covariance[D, D] + errors[0])
            chi2 += update(errors, state, covariance)
            fitted += 1
            if fitted % cuts.stretch == 0:
                stretch_chi2 += rk.square(stretch_sum)
                stretch_sum = 0.0
        else:
            outliers.dropped[k] = 1

    hits_on_later_legs = tracks.count[i] - tracks.first_leg[i]
    fits.count[i] = fitted + hits_on_later_legs
    fits.fitted[i] = fitted
    has_kept_enough = fitted >= FEWEST_FITTED and float(fitted) >= cuts.min_kept_share * float(tracks.first_leg[i])
    if has_kept_enough and is_valid(chi2, state, covariance):
        widen_sideways((stretch_chi2 + rk.square(stretch_sum)) / float(fitted), covariance)
        fits.chi2[i] = chi2
        store_state(state, covariance, i, fits)
    else:
        fits.chi2[i] = FAILED


def allowed_shifts(i: int, merged: Merged, chamber: Chamber) -> tuple[float, float]:
    """The least and the largest shift that leave a track's hits between the central electrode and the pads.

    The hits at its ends do not count. Where a track leaves through the pads, it may be followed on to a later collision's hit.
    """
    tracks, listed, hits = merged
    if tracks.crosses[i] or not chamber.continuous[0]:
        return tracks.shift[i], tracks.shift[i]
    first, last = first_leg_of(i, tracks)
    side = side_of_hit(listed.hit[first], hits, chamber)
    strays = min(STRAY_HITS, (last - first) // 2)
    inner_height = side * hits.z[listed.hit[first + strays]]
    outer_height = side * hits.z[listed.hit[last - strays]]
    least = -min(inner_height, outer_height)
    largest = chamber.drift_length[0] - max(inner_height, outer_height)
    return least, max(largest, least)


@rk.kernel(over=MergedTracks)
def reach_beam(
    i: int,
    merged: Merged,
    fits: InwardFits,
    ionisation: Ionisation,
    chamber: Chamber,
    field: FieldMap,
    tubes: Tubes,
    tracks: rk.Out[Tracks],
) -> None:
    """Propagate the state through the inner material to the beam, and choose the track's time."""
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    load_state(i, fits, state, covariance)
    state[TRUSTED_Q_OVER_PT] = state[Q_OVER_PT]
    fitted_shift = merged.tracks.shift[i]
    pivot = pivot_at(merged.listed.hit[merged.tracks.start[i]], fitted_shift, merged.hits, chamber)
    start = Point(pivot.x, pivot.y, 0.0, chamber.field[0])  # so the state's Z stays relative to the pivot's z
    beam = Point(0.0, 0.0, 0.0, chamber.field[0])
    propagate(start, beam, INWARDS, Medium(field, tubes), state, covariance, ionisation.fit_mass[i])

    side = side_of(pivot.pad_row, chamber)
    z0 = pivot.z + state[Z]
    least_shift, largest_shift = allowed_shifts(i, merged, chamber)
    shift = rk.clamp(fitted_shift - side * z0, least_shift, largest_shift)
    state[Z] += pivot.z + side * (shift - fitted_shift)
    state[PHI] += sector_angle(pivot.pad_row, chamber)

    chi2 = fits.chi2[i] if is_valid(fits.chi2[i], state, covariance) else FAILED
    fit.write_track(i, fits, chi2, state, covariance, tracks)
    if tracks.ok[i]:
        tracks.ndf[i] = 2 * fits.fitted[i] - 5
        tracks.side[i] = int(side)
        tracks.t0[i] = shift / chamber.drift_velocity[0]
        tracks.t0_min[i] = least_shift / chamber.drift_velocity[0]
        tracks.t0_max[i] = largest_shift / chamber.drift_velocity[0]
        tracks.dedx[i] = ionisation.dedx[i]
        tracks.n_dedx[i] = ionisation.n_dedx[i]
        tracks.fit_mass[i] = ionisation.fit_mass[i]


@rk.kernel(over=MergedTracks)
def list_kept_hits(
    i: int,
    merged: MergedTracks,
    listed: MergedHits,
    outliers: Outliers,
    fits: InwardFits,
    track_hits: rk.Out[TrackHits],
    claims: rk.Out[Claims],
) -> None:
    """List a track's hits without the outliers, and bid for them once more."""
    bid = rank(float(fits.fitted[i]), i)
    row = fits.start[i]
    for k in range(merged.start[i], merged.start[i] + merged.count[i]):
        if not outliers.dropped[k]:
            track_hits.hit[row] = listed.hit[k]
            track_hits.leg[row] = listed.leg[k]
            row += 1
            rk.atomic_max(claims.best_bid, listed.hit[k], bid)


@rk.kernel(over=Hits)
def assign_hits(i: int, claims: Claims, assignments: rk.Out[Assignments]) -> None:
    """Each hit belongs to the track with the best bid."""
    if claims.best_bid[i] != NO_BID:
        assignments.track[i] = bidder(claims.best_bid[i])


FIT = rk.Processor("fit", [fit_inwards, rk.Scan(InwardFits), reach_beam, list_kept_hits, assign_hits], __doc__)
