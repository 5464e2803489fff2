"""Fit each segment, and sort the segments by where their helices pass the beam, so that pieces of one track lie together."""

from numpy import float32, int32, uint8

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_add, local
from reco.engine.steps import Processor
from reco.engine.table import Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.buckets import Cursors
from reco.parallel.maths import PI, TWO_PI, wrap_angle
from reco.tpc.detector import MOST_ROWS, Chamber, PadRows, sector_angle, side_of
from reco.tpc.filtering import (
    advance,
    chi_square,
    errors_of,
    evidence,
    guess_helix,
    likely_z,
    loosen,
    pivot_on,
)
from reco.tpc.hits import Hits
from reco.tpc.seeds import Tracklets
from reco.tpc.selection import Pieces
from reco.tracking.filtering import is_sound
from reco.tracking.kalman import INWARDS, PHI, STATE_SIZE, D, Z, add_measurement, move_pivot
from reco.tracking.states import States, store_state

DIRECTIONS, SLICE = 18, 100.0  # the bins: so many in azimuth, and so many mm long


class SegmentCuts(Settings):
    min_evidence = setting(10.0, "A segment with lower odds against chance, as a logarithm, is dropped.", limits=(-1e30, 1e30))
    hole_cost = setting(0.5, "What each empty row within it takes off that.", limits=(0, 1e3))


class Segments(Table, rows=Total(Pieces)):
    """Pieces of tracks that own their hits, or nearly all."""

    tracklet = column(int32, "The tracklet that it was cut from.")
    piece = column(uint8, "Which of that tracklet's pieces it is.")


class SegmentFits(States, rows=Segments):
    """Each segment's helix on its first hit, as if it went outwards. One that is dropped has no hits here."""

    n_hits = column(int32, "How many hits it has.")
    evidence = column(float32, "The logarithm of the odds that it is a track, and not chance.")
    inner = column(int32, "Its first hit.")
    outer = column(int32, "Its last hit.")
    d0 = column(float32, "The distance at which it passes the beam.", "mm")
    phi = column(float32, "Its direction there.", "rad")
    height = column(float32, "Its distance from the central electrode there, if the collision was at time 0.", "mm")


class SegmentBins(Ranges, rows=Segments):
    """The segments of one direction and height. Heights wrap round, so that a frame of any length has enough bins."""


class SegmentCursors(Cursors, rows=SegmentBins):
    """How far each bin is filled."""


class BinnedSegments(Table, rows=Total(SegmentBins), cleared=False, unordered=True):
    """The segments, bin by bin. Within a bin they are in order of arrival."""

    segment = column(int32, "A row of the segments.")


def hit_in_row(i: int, row: int, segments: Segments, tracklets: Tracklets, pieces: Pieces) -> int:
    """Of segment i, or -1."""
    return tracklets.hit[segments.tracklet[i], row] if pieces.piece[segments.tracklet[i], row] == segments.piece[i] else -1


@kernel(over=Pieces)
def list_segments(i: int, pieces: Pieces, segments: Out[Segments]) -> None:
    """List each tracklet's pieces."""
    for k in range(pieces.count[i]):
        segments.tracklet[pieces.start[i] + k], segments.piece[pieces.start[i] + k] = i, k + 1


@kernel(over=Segments)
def fit_segments(
    i: int,
    segments: Segments,
    tracklets: Tracklets,
    pieces: Pieces,
    hits: Hits,
    chamber: Chamber,
    pad_rows: PadRows,
    cuts: SegmentCuts,
    fits: Out[SegmentFits],
) -> None:
    """Run the Kalman filter over a segment's hits from the outside in, and go on to the beam."""
    listed, n = local(MOST_ROWS, int32), 0
    for row in range(chamber.rows[0]):
        listed[n] = hit_in_row(i, row, segments, tracklets, pieces)
        n += listed[n] >= 0
    state, covariance, chi2, odds = local(STATE_SIZE, float32), local((5, 5), float32), 0.0, 0.0
    pivot = guess_helix(listed[0], listed[n // 2], listed[n - 1], hits, chamber, state, covariance)
    for k in range(n - 1, -1, -1):
        pivot = advance(pivot, pivot_on(listed[k], hits), INWARDS, chamber, state, covariance)
        if k == n - 1:
            state[D], state[Z] = 0.0, 0.0
            loosen(state, covariance)
        errors = errors_of(listed[k], likely_z(pivot, chamber, state), hits, chamber, pad_rows, state)
        odds += evidence(chi_square(state[D], state[Z], errors, covariance), errors, hits.crowding[listed[k]], covariance)
        chi2 += add_measurement(errors, state, covariance)
    holes = hits.pad_row[listed[n - 1]] % chamber.rows[0] - hits.pad_row[listed[0]] % chamber.rows[0] + 1 - n
    fits.evidence[i] = odds - cuts.hole_cost * float(min(holes, n))
    if is_sound(chi2, state, covariance) and fits.evidence[i] >= cuts.min_evidence:
        fits.n_hits[i], fits.inner[i], fits.outer[i] = n, listed[0], listed[n - 1]
        store_state(state, covariance, i, fits)
        move_pivot(-pivot.x, -pivot.y, 0.0, chamber.field[0], state, covariance)
        fits.d0[i], fits.phi[i] = state[D], wrap_angle(state[PHI] + sector_angle(pivot.pad_row, chamber))
        fits.height[i] = side_of(pivot.pad_row, chamber) * (pivot.z + state[Z])


def bin_near(k: int, phi: float, height: float, bins: SegmentBins) -> int:
    """One of the 3 × 3 bins around a direction and a height. The middle one is k = 4."""
    direction = (int((phi + PI) * (float(DIRECTIONS) / TWO_PI)) + k % 3 - 1) % DIRECTIONS
    steps = int(height / SLICE) % len(bins) - (height < 0.0) + k // 3 - 1
    return (steps * DIRECTIONS + direction) % len(bins)


@kernel(over=Segments)
def count_binned_segments(i: int, fits: SegmentFits, bins: Out[SegmentBins]) -> None:
    """Count each bin's segments."""
    if fits.n_hits[i]:
        atomic_add(bins.count, bin_near(4, fits.phi[i], fits.height[i], bins), 1)


@kernel(over=Segments)
def bin_segments(i: int, fits: SegmentFits, bins: SegmentBins, cursors: Out[SegmentCursors], binned: Out[BinnedSegments]) -> None:
    """Each segment takes the next free place in its bin."""
    if fits.n_hits[i]:
        chosen = bin_near(4, fits.phi[i], fits.height[i], bins)
        binned.segment[bins.start[chosen] + atomic_add(cursors.filled, chosen, 1)] = i


SEGMENTS = Processor("segments", [list_segments, fit_segments, count_binned_segments, Scan(SegmentBins), bin_segments], __doc__)
