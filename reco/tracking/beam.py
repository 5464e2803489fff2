"""Fit the beam line to the event's own tracks, and say where each track passes it.

A track from the beam misses the beam line only by its own error and by the beam's width. That distance is linear in the
line's position and slopes, so least squares gives all four. Tracks that miss by far count less, or not at all. The fit is
repeated, and the width shrinks from a loose guess to what the tracks show. A beam line that was given stays as it is,
and only its width is measured.

A wide beam adds the same to every track's miss. Errors that are stated too small or too large, as when the detector's
material is not well known, add in proportion. The fit tells the two apart, and vertices use the corrected errors.
The sums are integers, so the order of the threads does not matter.
"""

from numpy import float32, int8, int32, int64

from reco import kernels as rk
from reco.tracking.beam_line import LARGEST_OFFSET, LARGEST_SLOPE
from reco.tracking.fit import Tracks, load_helix
from reco.tracking.kalman import COT, PHI, STATE_SIZE, D, Z, move_pivot
from reco.tracking.matrices import invert_symmetric
from reco.tracking.propagation import FieldMap, field_at

ITERATIONS = 5
FEWEST_TRACKS = 2  # one track says only that the beam lies somewhere along it
# The fit's parameters. A slope is fitted as the shift over SLOPE_LENGTH, so that all four are of one size.
X, Y, SLOPE_X, SLOPE_Y, PARAMETERS = range(5)
WIDTH, SCALE = range(2)  # the parameters of the spread around the line: the squares of the width and of the errors' scale
LINE_ROW, SPREAD_ROW = 0, PARAMETERS  # where the equations of each begin
EQUATIONS = (PARAMETERS + 2, PARAMETERS + 1)
VECTOR = PARAMETERS  # the column of the right-hand sides
SLOPE_LENGTH = 100.0  # mm
LARGEST_Z = 1000.0  # mm: no collision lies further out
LEAST_VARIANCE = 1e-4  # mm², which keeps the sums within an int64
MAX_CHI2 = 16.0  # here a track's weight has fallen to 0
MEAN_WEIGHTED_CHI2 = 0.771  # of Gaussian residuals with those weights, which cut off the tails
FASTEST_SHRINKING = 4.0  # of the width in one iteration, so that it drops no track while the line still moves
EXCESS_VARIANCE = 2.0  # of a track's chi-square around its mean
LEAST_ERROR_SCALE, LARGEST_ERROR_SCALE = 0.5, 3.0
TRACKS_PER_THREAD = 4
SUM_ROWS = 8  # threads spread over this many copies of the sums, so that they seldom wait for each other


class GivenBeam(rk.Settings):
    x = rk.setting(0.0, "Where the beam crosses z = 0.", "mm", limits=(-LARGEST_OFFSET, LARGEST_OFFSET))
    y = rk.setting(0.0, "Where the beam crosses z = 0.", "mm", limits=(-LARGEST_OFFSET, LARGEST_OFFSET))
    slope_x = rk.setting(0.0, "Its dx/dz.", limits=(-LARGEST_SLOPE, LARGEST_SLOPE))
    slope_y = rk.setting(0.0, "Its dy/dz.", limits=(-LARGEST_SLOPE, LARGEST_SLOPE))


class BeamPriors(rk.Settings):
    first_width = rk.setting(2.0, "The width that the fit starts from.", "mm", limits=(0.01, 100))
    typical_offset = rk.setting(3.0, "The prior's width for x and y, for events of few tracks.", "mm", limits=(0.01, 100))
    typical_slope = rk.setting(0.002, "The same for the slopes. One collision alone cannot tell them.", limits=(1e-6, 1))
    typical_error_change = rk.setting(0.1, "The same for the scale of the tracks' errors, around 1.", limits=(1e-6, 10))


class Beam(rk.Table, rows=1):
    """The beam line, in one row. If it was neither given nor measured, the event had too few tracks to tell."""

    x = rk.column(float32, "Where it crosses z = 0.", "mm")
    y = rk.column(float32, "Where it crosses z = 0.", "mm")
    slope_x = rk.column(float32, "Its dx/dz.")
    slope_y = rk.column(float32, "Its dy/dz.")
    given = rk.column(int8, "1 if the chain or the detector's description gave the line.")
    measured = rk.column(int8, "1 if the line was fitted to this event's tracks.")
    n_tracks = rk.column(int32, "How many tracks agree with it.")
    width = rk.column(float32, "How far the collisions spread around it, in x or y. It is always measured.", "mm")
    error_scale = rk.column(float32, "The tracks miss it by this many times their stated errors.", initial=1)
    mean_z = rk.column(float32, "The middle of those tracks, where the line is known best.", "mm")
    covariance = rk.column(float32, "Of its x and y at mean_z; zeros if it was given.", "mm²", shape=(2, 2))


class BeamImpacts(rk.Table, rows=Tracks):
    """Each track where it passes closest to the beam line. The errors have the beam's scale. A failed track has zeros."""

    x = rk.column(float32, "The position.", "mm")
    y = rk.column(float32, "The position.", "mm")
    z = rk.column(float32, "The position along the beam.", "mm")
    sin = rk.column(float32, "Of the direction's azimuth.")
    cos = rk.column(float32, "Of the direction's azimuth.")
    cot = rk.column(float32, "Of the polar angle.")
    var_d = rk.column(float32, "The variance of the position, sideways.", "mm²")
    var_z = rk.column(float32, "The variance of z.", "mm²")
    cov_dz = rk.column(float32, "The covariance of the two.", "mm²")


class BeamSums(rk.Table, rows=SUM_ROWS):
    """The normal equations of one iteration, in fixed point. Their rows are yet to be added up."""

    equations = rk.column(
        int64, "For the line, and below it for the spread: a matrix, and in the last column a vector.", shape=EQUATIONS
    )
    n_tracks = rk.column(int32, "How many tracks took part.")


@rk.kernel(over=Beam)
def use_given_beam(i: int, given: GivenBeam, beam: rk.Out[Beam]) -> None:
    """Take the beam line from the settings."""
    beam.x[i], beam.y[i] = given.x, given.y
    beam.slope_x[i], beam.slope_y[i] = given.slope_x, given.slope_y
    beam.given[i] = 1


def beam_at(z: float, beam: Beam) -> tuple[float, float]:
    return beam.x[0] + beam.slope_x[0] * z, beam.y[0] + beam.slope_y[0] * z


def distance_to_beam(track: int, impacts: BeamImpacts, beam: Beam) -> float:
    """Positive if the track passes with the beam on its right."""
    x, y = beam_at(impacts.z[track], beam)
    return (impacts.y[track] - y) * impacts.cos[track] - (impacts.x[track] - x) * impacts.sin[track]


@rk.kernel(over=Tracks)
def propagate_tracks_to_beam(i: int, tracks: Tracks, beam: Beam, field: FieldMap, impacts: rk.Out[BeamImpacts]) -> None:
    """A track's parameters refer to the z axis. Move them to the beam line."""
    if not tracks.ok[i]:
        return
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    load_helix(i, tracks, state, covariance)

    # A tilted beam lies elsewhere at each z, so first estimate the z at which the track meets it.
    sin, cos = rk.sin_cos(state[PHI])
    x, y = beam_at(state[Z], beam)
    x, y = beam_at(state[Z] + state[COT] * (x * cos + y * sin), beam)
    move_pivot(x, y, 0.0, field_at(state[Z], field), state, covariance)

    sin, cos = rk.sin_cos(state[PHI])
    impacts.x[i], impacts.y[i], impacts.z[i] = x - state[D] * sin, y + state[D] * cos, state[Z]
    impacts.sin[i], impacts.cos[i], impacts.cot[i] = sin, cos, state[COT]
    scale = rk.square(beam.error_scale[0])
    impacts.var_d[i] = scale * covariance[D, D]
    impacts.var_z[i] = scale * covariance[Z, Z]
    impacts.cov_dz[i] = scale * covariance[D, Z]


def has_impact(track: int, impacts: BeamImpacts) -> bool:
    return impacts.var_d[track] > 0.0 and impacts.var_z[track] > 0.0 and abs(impacts.z[track]) < LARGEST_Z


def current_width(beam: Beam, priors: BeamPriors) -> float:
    return beam.width[0] if beam.n_tracks[0] else priors.first_width


def add_beam_residual(track: int, impacts: BeamImpacts, beam: Beam, priors: BeamPriors, equations: rk.Array[float32]) -> bool:
    """Add a track's distance from the present line to the normal equations, with Tukey's weight. False if that is 0."""
    residual = distance_to_beam(track, impacts, beam)
    own_variance = rk.square(beam.error_scale[0]) * impacts.var_d[track]
    variance = max(own_variance + rk.square(current_width(beam, priors)), LEAST_VARIANCE)
    chi2 = rk.square(residual) / variance
    if not (has_impact(track, impacts) and chi2 < MAX_CHI2):
        return False
    weight = rk.square(1.0 - chi2 / MAX_CHI2) / variance

    lever = (impacts.z[track] - beam.mean_z[0]) / SLOPE_LENGTH
    derivative = -impacts.sin[track], impacts.cos[track], -impacts.sin[track] * lever, impacts.cos[track] * lever
    for row in range(PARAMETERS):
        equations[LINE_ROW + row, VECTOR] += derivative[row] * weight * residual
        for column in range(row + 1):
            equations[LINE_ROW + row, column] += derivative[row] * weight * derivative[column]

    # For the spread, the residual is by how much the chi-square passes its mean.
    excess = chi2 / MEAN_WEIGHTED_CHI2 - 1.0
    variance_derivative = 1.0, impacts.var_d[track]
    for row in range(2):
        equations[SPREAD_ROW + row, VECTOR] += variance_derivative[row] * weight * excess
        for column in range(row + 1):
            equations[SPREAD_ROW + row, column] += variance_derivative[row] * weight * variance_derivative[column] / variance
    return True


@rk.kernel(over=BeamImpacts)
def sum_beam_residuals(i: int, impacts: BeamImpacts, beam: Beam, priors: BeamPriors, sums: rk.Out[BeamSums]) -> None:
    """A thread sums the equations of a few tracks before it adds them to the common ones, which spares most atomics."""
    threads = (len(impacts) + TRACKS_PER_THREAD - 1) // TRACKS_PER_THREAD
    if i >= threads:
        return
    equations = rk.local(EQUATIONS, float32)
    for row in range(EQUATIONS[0]):
        for column in range(EQUATIONS[1]):
            equations[row, column] = 0.0
    n_tracks = 0
    for track in range(i, len(impacts), threads):
        n_tracks += add_beam_residual(track, impacts, beam, priors, equations)

    copy = i % SUM_ROWS
    rk.atomic_add(sums.n_tracks, copy, n_tracks)
    for row in range(EQUATIONS[0]):
        for column in range(EQUATIONS[1]):
            if equations[row, column] != 0.0:
                rk.atomic_add(sums.equations, (copy, row, column), rk.to_fixed(equations[row, column]))


def summed(row: int, column: int, sums: BeamSums) -> float:
    total = 0
    for copy in range(SUM_ROWS):
        total += sums.equations[copy, row, column]
    return rk.from_fixed(total)


def load_equations(first_row: int, size: int, sums: BeamSums, matrix: rk.Array[float32], vector: rk.Array[float32]) -> None:
    for row in range(size):
        vector[row] = summed(first_row + row, VECTOR, sums)
        for column in range(row + 1):
            matrix[row, column] = summed(first_row + row, column, sums)
            matrix[column, row] = matrix[row, column]


def update_spread(sums: BeamSums, priors: BeamPriors, old: Beam, new: rk.InOut[Beam]) -> None:
    """Change the squares of the width and of the errors' scale, so that the chi-squares get their expected mean."""
    matrix = rk.local((2, 2), float32)
    vector = rk.local(2, float32)
    load_equations(SPREAD_ROW, 2, sums, matrix, vector)
    if matrix[WIDTH, WIDTH] <= 0.0:
        return
    width2 = rk.square(current_width(old, priors))
    scale2 = rk.square(old.error_scale[0])
    prior = EXCESS_VARIANCE / rk.square(2.0 * priors.typical_error_change)
    matrix[SCALE, SCALE] += prior
    vector[SCALE] -= prior * (scale2 - 1.0)

    # Solve for the width first. If it would become negative it stops at 0, and the scale takes the rest.
    coupling = matrix[SCALE, WIDTH] / matrix[SCALE, SCALE]
    width_step = (vector[WIDTH] - coupling * vector[SCALE]) / (matrix[WIDTH, WIDTH] - coupling * matrix[SCALE, WIDTH])
    width_step = rk.clamp(width_step, -width2, rk.square(LARGEST_OFFSET))
    scale_step = vector[SCALE] / matrix[SCALE, SCALE] - coupling * width_step
    new.width[0] = rk.sqrt(max(width2 + width_step, width2 / rk.square(FASTEST_SHRINKING)))
    new.error_scale[0] = rk.sqrt(rk.clamp(scale2 + scale_step, rk.square(LEAST_ERROR_SCALE), rk.square(LARGEST_ERROR_SCALE)))


@rk.kernel(over=Beam)
def update_beam(i: int, sums: BeamSums, priors: BeamPriors, old: Beam, new: rk.Out[Beam]) -> None:
    """Solve the normal equations, and move the line. Weak priors keep them solvable with any number of tracks."""
    new.x[i], new.y[i] = old.x[i], old.y[i]
    new.slope_x[i], new.slope_y[i] = old.slope_x[i], old.slope_y[i]
    new.given[i] = old.given[i]
    for copy in range(SUM_ROWS):
        new.n_tracks[i] += sums.n_tracks[copy]
    update_spread(sums, priors, old, new)

    matrix = rk.local((PARAMETERS, PARAMETERS), float32)
    vector = rk.local(PARAMETERS, float32)
    load_equations(LINE_ROW, PARAMETERS, sums, matrix, vector)
    total_weight = matrix[X, X] + matrix[Y, Y]  # since sin² + cos² = 1
    if total_weight <= 0.0:
        return
    new.mean_z[i] = old.mean_z[i] + SLOPE_LENGTH * (matrix[SLOPE_X, X] + matrix[SLOPE_Y, Y]) / total_weight
    if old.given[i]:
        return

    x, y = beam_at(old.mean_z[i], old)
    line = rk.local(PARAMETERS, float32)
    line[X], line[Y] = x, y
    line[SLOPE_X], line[SLOPE_Y] = old.slope_x[i] * SLOPE_LENGTH, old.slope_y[i] * SLOPE_LENGTH
    for row in range(PARAMETERS):
        typical = priors.typical_offset if row < SLOPE_X else priors.typical_slope * SLOPE_LENGTH
        matrix[row, row] += 1.0 / rk.square(typical)
        vector[row] -= line[row] / rk.square(typical)
    invert_symmetric(matrix, PARAMETERS)
    for row in range(PARAMETERS):
        for column in range(PARAMETERS):
            line[row] += matrix[row, column] * vector[column]
    if not rk.is_finite(line[X] + line[Y] + line[SLOPE_X] + line[SLOPE_Y]):
        return

    new.slope_x[i], new.slope_y[i] = line[SLOPE_X] / SLOPE_LENGTH, line[SLOPE_Y] / SLOPE_LENGTH
    new.x[i], new.y[i] = line[X] - new.slope_x[i] * old.mean_z[i], line[Y] - new.slope_y[i] * old.mean_z[i]
    new.measured[i] = new.n_tracks[i] >= FEWEST_TRACKS
    for row in range(2):
        for column in range(2):
            new.covariance[i, row, column] = matrix[max(row, column), min(row, column)]


GIVEN_BEAM = rk.Processor("beam", [use_given_beam], "Take the beam line that the chain or the detector's description gives.")
BEAM_FIT = rk.Processor(
    "beam_fit", [propagate_tracks_to_beam, *[sum_beam_residuals, update_beam] * ITERATIONS, propagate_tracks_to_beam], __doc__
)
