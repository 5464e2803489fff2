"""The Kalman filter of `reco.tracking`, from row to row and from sector to sector.

The state's direction and its pivot are in the frame of the sector that the track is in. Entering another turns both. The
covariance stays as it is, since the state describes the helix relative to its own direction.
"""

from typing import NamedTuple

from reco.engine.primitives import sqrt
from reco.parallel.maths import TWO_PI, atan2, hypot, log, sin_cos, square, wrap_angle
from reco.tpc.detector import Chamber, PadRows, sector_angle
from reco.tpc.hits import Hits, hit_errors
from reco.tracking.filtering import half_turn_along
from reco.tracking.kalman import COT, PHI, Q_OVER_PT, TRUSTED_Q_OVER_PT, D, Local, Z, cross_material, move_pivot
from reco.tracking.physics import PION_MASS, arc_length, circle_curvature, curvature

# How loosely a first guess counts.
PRIOR_POSITION, PRIOR_ANGLE, PRIOR_Q_OVER_PT = 3.0, 0.1, 8.0  # mm; rad; 1/GeV
LEAST_Q_OVER_PT = 0.3  # 1/GeV, for scattering: a guess may look straight by chance
LEAST_CROWDING = 3e-4  # 1/mm². An empty chamber is no reason to believe a hit that fits badly.
TELLING_CHORD = 100.0  # mm. Three hits that lie closer say more of their errors than of the curvature.
GAS_LUMP = 100.0  # mm. The gas scatters so little that it is enough to account for it after each such path.
LUMP_GAIN = 1.5  # Highland's logarithm is that of the whole path, and would make too little of a thin lump


class Pivot(NamedTuple):
    """A point in the frame of a pad row's sector. `gas` is the path since the track last scattered."""

    pad_row: int
    x: float
    y: float
    z: float
    gas: float


def pivot_on(hit: int, hits: Hits) -> Pivot:
    return Pivot(hits.pad_row[hit], hits.local_x[hit], hits.local_y[hit], hits.z[hit], 0.0)


def seen_from(pad_row: int, point: Pivot, chamber: Chamber) -> tuple[Pivot, float]:
    """The same point in another pad row's frame, and the angle by which that frame is turned."""
    if pad_row // chamber.rows[0] == point.pad_row // chamber.rows[0]:
        return Pivot(pad_row, point.x, point.y, point.z, point.gas), 0.0
    turn = wrap_angle(sector_angle(pad_row, chamber) - sector_angle(point.pad_row, chamber))
    sin, cos = sin_cos(turn)
    return Pivot(pad_row, point.x * cos + point.y * sin, point.y * cos - point.x * sin, point.z, point.gas), turn


def loosen(state: Local, covariance: Local) -> None:
    """Keep the state as a first guess, and forget how well it was known."""
    for row in range(5):
        for other in range(5):
            covariance[row, other] = 0.0
    covariance[D, D] = covariance[Z, Z] = square(PRIOR_POSITION)
    covariance[PHI, PHI], covariance[COT, COT] = square(PRIOR_ANGLE), square(PRIOR_ANGLE) * (1.0 + square(state[COT]))
    covariance[Q_OVER_PT, Q_OVER_PT] = square(PRIOR_Q_OVER_PT)
    state[TRUSTED_Q_OVER_PT] = hypot(state[Q_OVER_PT], LEAST_Q_OVER_PT)


def guess_helix(inner: int, middle: int, outer: int, hits: Hits, chamber: Chamber, state: Local, covariance: Local) -> Pivot:
    """Through three hits, with the pivot on the inner one. The slope is from the first two."""
    a = pivot_on(inner, hits)
    b, c = seen_from(a.pad_row, pivot_on(middle, hits), chamber)[0], seen_from(a.pad_row, pivot_on(outer, hits), chamber)[0]
    bend, chord = circle_curvature(b.x - a.x, b.y - a.y, c.x - b.x, c.y - b.y), hypot(b.x - a.x, b.y - a.y)
    bend /= 1.0 + square(square(TELLING_CHORD / hypot(c.x - a.x, c.y - a.y)))
    state[D], state[Z] = 0.0, 0.0
    state[PHI] = atan2(b.y - a.y, b.x - a.x) - half_turn_along(chord, bend)
    state[COT] = (b.z - a.z) / arc_length(max(chord, 1e-3), bend)
    state[Q_OVER_PT] = bend / curvature(1.0, chamber.field[0])
    loosen(state, covariance)
    return a


def advance(
    pivot: Pivot, target: Pivot, way: int, chamber: Chamber, state: Local, covariance: Local, mass: float = PION_MASS
) -> Pivot:
    """Move the pivot, which may be in another sector."""
    start, turn = seen_from(target.pad_row, pivot, chamber)
    state[PHI] = wrap_angle(state[PHI] - turn)
    arc = move_pivot(target.x - start.x, target.y - start.y, target.z - start.z, chamber.field[0], state, covariance)
    gas = pivot.gas + abs(arc)
    if gas > GAS_LUMP:
        thickness = LUMP_GAIN * gas * sqrt(1.0 + square(state[COT])) / chamber.radiation_length[0]
        cross_material(thickness, -0.5 * float(way) * gas, way, state, covariance, mass)
        gas = 0.0
    return Pivot(target.pad_row, target.x, target.y, target.z, gas)


def errors_of(
    hit: int, true_z: float, hits: Hits, chamber: Chamber, pad_rows: PadRows, state: Local
) -> tuple[float, float, float]:
    sin, cos = sin_cos(state[PHI])
    return hit_errors(hit, true_z, sin, cos, state[COT], hits, chamber, pad_rows)


def likely_z(pivot: Pivot, chamber: Chamber, state: Local) -> float:
    """Until a track has a time, it is taken to come from the middle of the detector."""
    return state[COT] * pivot.x if chamber.continuous[0] else pivot.z


def chi_square(d: float, z: float, errors: tuple[float, float, float], covariance: Local) -> float:
    """Of residuals in D and Z."""
    s_dd, s_dz, s_zz = covariance[D, D] + errors[0], covariance[D, Z] + errors[1], covariance[Z, Z] + errors[2]
    return (s_zz * square(d) - 2.0 * s_dz * d * z + s_dd * square(z)) / (s_dd * s_zz - square(s_dz))


def evidence(chi2: float, errors: tuple[float, float, float], crowding: float, covariance: Local) -> float:
    """How much likelier it is that a hit is the track's than that it lies there by chance, as a logarithm."""
    area = (covariance[D, D] + errors[0]) * (covariance[Z, Z] + errors[2]) - square(covariance[D, Z] + errors[1])
    return -0.5 * (chi2 + log(area * square(TWO_PI * max(crowding, LEAST_CROWDING))))
