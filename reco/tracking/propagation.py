"""Propagate a Kalman state from one point to another, through the magnetic field and the material between the layers."""

from typing import NamedTuple

from numpy import float32

from reco import kernels as rk
from reco.tracking.hits import Hits
from reco.tracking.kalman import (
    COT,
    OUTWARDS,
    PHI,
    Q_OVER_PT,
    SMALL_ANGLE,
    D,
    Triple,
    Z,
    cross_material,
    dot,
    inverse_sin2_theta,
    move_pivot,
)
from reco.tracking.physics import MOST_GRAZING, PION_MASS, curvature_of
from reco.tracking.quick_maths import cubic, quick_sin_cos

NEVER = 1e30  # mm: the arc to a surface that a track does not reach
RADIAL_FIELD_ERROR = 0.1  # a map of Bz along z gives the radial component only roughly
SHORTEST_CHORD = 1e-3  # mm
SERIES_REACH = 0.5  # rad, up to which four terms of the series for a sine are exact in float32
LONG_STEP = 100.0  # mm
LARGEST_TILT = 0.1  # rad, at either end of a step


class FieldMap(rk.Table):
    """Bz at equal steps along the beam. Beyond either end it stays as it is there."""

    z = rk.column(float32, "The position along the beam.", "mm")
    bz = rk.column(float32, "The field along z.", "T")
    axis = rk.column(float32, "The x and y where the field has no radial component.", "mm", shape=(2,))


class Tubes(rk.Table):
    """Cylinders of material without sensors, such as the beam pipe."""

    radius = rk.column(float32, "The tube's radius.", "mm")
    material = rk.column(float32, "Its thickness.", "radiation lengths")


class Medium(rk.Group):
    """What a track passes through between its hits."""

    field: FieldMap
    tubes: Tubes


class Point(NamedTuple):
    """A position, and Bz there."""

    x: float
    y: float
    z: float
    field: float


def field_at(z: float, field: FieldMap) -> float:
    """Bz, interpolated linearly between the map's rows."""
    steps = rk.clamp((z - field.z[0]) / (field.z[1] - field.z[0]), 0.0, float(len(field) - 1))
    k = min(int(steps), len(field) - 2)
    return rk.fma(steps - float(k), field.bz[k + 1] - field.bz[k], field.bz[k])


def point_of(hits: Hits, hit: int) -> Point:
    return Point(hits.x[hit], hits.y[hit], hits.z[hit], hits.field[hit])


def tilt(angle: float, state: rk.Array[float32]) -> None:
    """Turn the track up or down by a small angle. pT changes, since p does not."""
    state[Q_OVER_PT] *= 1.0 + state[COT] * angle
    state[COT] += inverse_sin2_theta(state) * angle


def middle_from_axis(start: Point, end: Point, field: FieldMap) -> tuple[float, float]:
    """The middle of a step, in x and y from the coil's axis."""
    return 0.5 * (start.x + end.x) - field.axis[0, 0], 0.5 * (start.y + end.y) - field.axis[0, 1]


def bending_between(start: Point, end: Point, field: FieldMap) -> tuple[float, float]:
    """The mean field that bends a track from one point to another, and how much it changes along the step.

    Bz is taken for a parabola through both ends and the middle. Field lines do not end, so where Bz falls they spread:
    Br = -r/2 dBz/dz. That radial field weakens the bending of a track that comes from the beam.
    """
    dx, dy = end.x - start.x, end.y - start.y
    x, y = middle_from_axis(start, end, field)
    lever = (x * dx + y * dy) / max(dx * dx + dy * dy, rk.square(SHORTEST_CHORD))  # the distance from the axis, in chords
    first_difference = end.field - start.field
    second_difference = start.field + end.field - 2.0 * field_at(0.5 * (start.z + end.z), field)
    mean = 0.5 * (start.field + end.field) - second_difference * (1 / 6) + 0.5 * lever * first_difference
    change = 1.5 * first_difference + 2.0 * lever * second_difference
    return mean, change


def half_tilt_between(start: Point, end: Point, field: FieldMap, state: rk.Array[float32]) -> float:
    """Half the angle by which the radial field turns a track up or down along a step."""
    dx, dy, dz = end.x - start.x, end.y - start.y, end.z - start.z
    x, y = middle_from_axis(start, end, field)
    gradient = curvature_of(state[Q_OVER_PT], (end.field - start.field) / dz)
    return rk.clamp(-0.25 * gradient * (x * dy - y * dx), -LARGEST_TILT, LARGEST_TILT)


def cross_tubes(
    start: Point, end: Point, direction: int, tubes: Tubes, state: rk.Array[float32], covariance: rk.Array[float32], mass: float
) -> None:
    """Add the material of each tube between two points. The pivot is on `end` already."""
    start_radius2 = rk.square(start.x) + rk.square(start.y)
    end_radius2 = rk.square(end.x) + rk.square(end.y)
    for k in range(len(tubes)):
        tube = k if direction == OUTWARDS else len(tubes) - 1 - k
        radius = tubes.radius[tube]
        if (start_radius2 < rk.square(radius)) != (end_radius2 < rk.square(radius)):
            chord = rk.hypot(end.x - start.x, end.y - start.y)
            share_behind = (rk.sqrt(end_radius2) - radius) / (rk.sqrt(end_radius2) - rk.sqrt(start_radius2))
            behind = float(direction) * chord * rk.clamp(share_behind, 0.0, 1.0)
            path = tubes.material[tube] * rk.sqrt(inverse_sin2_theta(state))
            q_over_pt = state[Q_OVER_PT]
            cross_material(path, -behind, direction, state, covariance, mass)
            if abs(behind) > LONG_STEP:  # since the tube, the track has bent with its new momentum
                extra_turn = curvature_of(state[Q_OVER_PT] - q_over_pt, end.field) * behind
                state[PHI] += extra_turn
                state[D] += 0.5 * extra_turn * behind


def propagate(
    start: Point,
    end: Point,
    direction: int,
    medium: Medium,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
    mass: float = PION_MASS,
) -> None:
    """Move the pivot from one point to another, OUTWARDS or INWARDS.

    The step is one helix in the mean field. Where the field is not uniform, small corrections come before and after it.
    """
    dx, dy, dz = end.x - start.x, end.y - start.y, end.z - start.z
    chord2 = rk.square(dx) + rk.square(dy)
    mean_field = start.field
    field_change = 0.0
    half_tilt = 0.0
    field_changes = end.field != start.field and abs(dz) > SHORTEST_CHORD
    if field_changes:
        mean_field, field_change = bending_between(start, end, medium.field)
        half_tilt = half_tilt_between(start, end, medium.field, state)
        radial_curvature = curvature_of(state[Q_OVER_PT], mean_field - 0.5 * (start.field + end.field))
        covariance[PHI, PHI] += rk.square(RADIAL_FIELD_ERROR * 0.5 * radial_curvature) * chord2
        covariance[COT, COT] += rk.square(RADIAL_FIELD_ERROR * half_tilt * inverse_sin2_theta(state))
        tilt(half_tilt, state)
    move_pivot(dx, dy, dz, mean_field, state, covariance)
    if field_changes:
        # Bending early in the step moves a track further sideways than bending late.
        state[D] -= curvature_of(state[Q_OVER_PT], field_change) * chord2 * (1 / 12)
        tilt(half_tilt, state)
    cross_tubes(start, end, direction, medium.tubes, state, covariance, mass)


def along_normal(hits: Hits, hit: int, direction: Triple) -> float:
    return dot((hits.normal[hit, 0], hits.normal[hit, 1], hits.normal[hit, 2]), direction)


def path_through(hits: Hits, hit: int, material: float, phi: float, cot: float) -> float:
    """The path through `material` at a hit, in radiation lengths. It grows as the track meets the sensor at a slant."""
    sin, cos = quick_sin_cos(phi)
    incidence = along_normal(hits, hit, (cos, sin, cot))
    return material * min(rk.sqrt(1.0 + rk.square(cot)) / abs(incidence), 1.0 / MOST_GRAZING)


class Helix(NamedTuple):
    """A state as a point and a direction, for finding where the track goes."""

    x: float
    y: float
    z: float
    phi: float
    sin: float
    cos: float
    cot: float
    curvature: float


def helix_at(pivot: Point, state: rk.Array[float32]) -> Helix:
    sin, cos = quick_sin_cos(state[PHI])
    x, y, z = pivot.x - state[D] * sin, pivot.y + state[D] * cos, pivot.z + state[Z]
    return Helix(x, y, z, state[PHI], sin, cos, state[COT], curvature_of(state[Q_OVER_PT], pivot.field))


def point_after(arc: float, helix: Helix, field: FieldMap) -> Point:
    """Where the track is after an arc in x and y. The chord to there points half the turn away from the track."""
    half_turn = 0.5 * helix.curvature * arc
    sin_turn, cos_turn = quick_sin_cos(half_turn)
    if abs(half_turn) < SERIES_REACH:  # the series for sin(x) / x spares a division
        chord = arc * cubic(rk.square(half_turn), 1.0, -1 / 6, 1 / 120, -1 / 5040)
    else:
        chord = arc * sin_turn / half_turn
    x = helix.x + chord * (helix.cos * cos_turn - helix.sin * sin_turn)
    y = helix.y + chord * (helix.sin * cos_turn + helix.cos * sin_turn)
    z = helix.z + helix.cot * arc
    return Point(x, y, z, field_at(z, field))


def arc_to_radius(radius: float, helix: Helix) -> float:
    """The arc to where the track passes outwards through a cylinder, or NEVER.

    With u = 2 tan(turn / 2) / curvature, that is the root of a quadratic.
    """
    gap = rk.square(radius) - rk.square(helix.x) - rk.square(helix.y)
    ahead = helix.x * helix.cos + helix.y * helix.sin
    left = helix.y * helix.cos - helix.x * helix.sin
    discriminant = rk.square(ahead) + gap * (1.0 + helix.curvature * left - 0.25 * gap * rk.square(helix.curvature))
    if not (discriminant > 0.0 and ahead + rk.sqrt(discriminant) > 0.0):
        return NEVER
    u = gap / (ahead + rk.sqrt(discriminant))
    if abs(helix.curvature * u) > SMALL_ANGLE:
        return 2.0 * rk.atan2(0.5 * helix.curvature * u, 1.0) / helix.curvature
    return u
