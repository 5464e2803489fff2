"""Fit each track's first leg outwards. That gives a prediction for each hit from those further in, and the path in each row."""

from numpy import float32

from reco.engine.kernel import kernel
from reco.engine.primitives import local, sqrt
from reco.engine.steps import Processor
from reco.engine.table import Out, Settings, Table, column, setting
from reco.parallel.maths import sin_cos, square
from reco.tpc.collecting import MergedHits, MergedTracks
from reco.tpc.detector import Chamber, PadRows, side_of
from reco.tpc.filtering import Pivot, advance, chi_square, errors_of, loosen
from reco.tpc.hits import Hits
from reco.tpc.segments import SegmentFits
from reco.tracking.kalman import COT, OUTWARDS, PHI, STATE_SIZE, D, Local, Z, add_measurement
from reco.tracking.physics import PION_MASS
from reco.tracking.states import States, load_state, store_state

SHIFT_ERROR = 3.0  # mm, by which the halves on either side of the central electrode may miss each other


class OutwardCuts(Settings):
    max_chi2 = setting(16.0, "A hit that fits worse is left out.", limits=(0, 1e30))


class OutwardFits(States, rows=MergedTracks):
    """The Kalman state on each track's last hit."""


class Forecasts(Table, rows=MergedHits):
    """Where the hits further in expect each hit."""

    offset = column(float32, "From the hit, sideways and in z.", "mm", shape=(2,))
    variance = column(float32, "Of those two.", "mm²", shape=(2,))
    path = column(float32, "The track's length in the hit's row; 0 if the hit is left out.", "mm")


def pivot_at(hit: int, shift: float, hits: Hits, chamber: Chamber) -> Pivot:
    """On a hit, at its true z."""
    z = hits.z[hit] + side_of(hits.pad_row[hit], chamber) * shift
    return Pivot(hits.pad_row[hit], hits.local_x[hit], hits.local_y[hit], z, 0.0)


def step_to(
    target: Pivot, pivot: Pivot, way: int, chamber: Chamber, state: Local, covariance: Local, mass: float = PION_MASS
) -> Pivot:
    if side_of(target.pad_row, chamber) != side_of(pivot.pad_row, chamber):
        covariance[Z, Z] += square(SHIFT_ERROR)
    return advance(pivot, target, way, chamber, state, covariance, mass)


@kernel(over=MergedTracks)
def fit_outwards(
    i: int,
    merged: MergedTracks,
    listed: MergedHits,
    segments: SegmentFits,
    hits: Hits,
    chamber: Chamber,
    pad_rows: PadRows,
    cuts: OutwardCuts,
    fits: Out[OutwardFits],
    forecasts: Out[Forecasts],
) -> None:
    """Start from the first segment's helix, and note each prediction before the hit is added."""
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    load_state(merged.segment[i], segments, state, covariance)
    loosen(state, covariance)
    pivot = pivot_at(listed.hit[merged.start[i]], merged.shift[i], hits, chamber)
    for k in range(merged.start[i], merged.start[i] + merged.first_leg[i]):
        pivot = step_to(pivot_at(listed.hit[k], merged.shift[i], hits, chamber), pivot, OUTWARDS, chamber, state, covariance)
        for axis in (D, Z):
            forecasts.offset[k, axis], forecasts.variance[k, axis] = state[axis], covariance[axis, axis]
        errors = errors_of(listed.hit[k], pivot.z, hits, chamber, pad_rows, state)
        if chi_square(state[D], state[Z], errors, covariance) <= cuts.max_chi2:
            add_measurement(errors, state, covariance)
            forecasts.path[k] = pad_rows.height[pivot.pad_row] * sqrt(1.0 + square(state[COT])) / abs(sin_cos(state[PHI])[1])
    store_state(state, covariance, i, fits)


OUTWARD_FIT = Processor("outward_fit", [fit_outwards], __doc__)
