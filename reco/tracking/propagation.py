"""Carry a Kalman state from one point to another, through the magnetic field and the material between the layers."""

from typing import NamedTuple

from numpy import float32

from reco import kernels as rk
from reco.engine.primitives import sqrt
from reco.engine.table import Table, column
from reco.parallel.maths import atan2, clamp, hypot, sin_cos, square
from reco.tracking.hits import Hits
from reco.tracking.kalman import COT, PHI, Q_OVER_PT, D, Z, cross_material, move_pivot
from reco.tracking.physics import MOST_GRAZING, PION_MASS, curvature_of

NEVER = 1e30  # mm: the arc to a surface that a track does not reach
RADIAL_FIELD_ERROR = 0.1  # a map of Bz along z gives the radial component only roughly
SHORTEST_CHORD = 1e-3  # mm


class FieldMap(Table):
    """Bz at equal steps along the beam. Beyond either end it stays as it is there."""

    z = column(float32, "The position along the beam.", "mm")
    bz = column(float32, "The field along z.", "T")
    axis = column(float32, "The x and y where the field has no radial component.", "mm", shape=(2,))


class Tubes(Table):
    """Cylinders of material without sensors, such as the beam pipe."""

    radius = column(float32, "The tube's radius.", "mm")
    material = column(float32, "Its thickness.", "radiation lengths")


class Medium(rk.Group):
    """What a track passes through between its hits."""

    field: FieldMap
    tubes: Tubes


class Point(NamedTuple):
    x: float
    y: float
    z: float
    field: float


def field_at(z: float, field: FieldMap) -> float:
    steps = clamp((z - field.z[0]) / (field.z[1] - field.z[0]), 0.0, float(len(field) - 1))
    k = min(int(steps), len(field) - 2)
    return field.bz[k] + (steps - float(k)) * (field.bz[k + 1] - field.bz[k])


def point_of(hits: Hits, hit: int) -> Point:
    return Point(hits.x[hit], hits.y[hit], hits.z[hit], hits.field[hit])


def tilt(angle: float, state: rk.Array[float32]) -> None:
    """Turn the track up or down by a small angle. pT changes, since p does not."""
    state[Q_OVER_PT] *= 1.0 + state[COT] * angle
    state[COT] += (1.0 + square(state[COT])) * angle


def from_axis(start: Point, end: Point, field: FieldMap) -> tuple[float, float]:
    return 0.5 * (start.x + end.x) - field.axis[0, 0], 0.5 * (start.y + end.y) - field.axis[0, 1]


def bending_between(start: Point, end: Point, field: FieldMap) -> tuple[float, float]:
    """The mean field that bends a track from one point to another, and how much it changes on the way.

    Field lines do not end, so where Bz falls they spread: Br = -r/2 dBz/dz. That turns a track from the beam back.
    Bz is taken for a parabola through both ends and the middle.
    """
    dx, dy, (x, y) = end.x - start.x, end.y - start.y, from_axis(start, end, field)
    lever = (x * dx + y * dy) / max(dx * dx + dy * dy, square(SHORTEST_CHORD))  # the distance from the axis, in chords
    rise, sag = end.field - start.field, start.field + end.field - 2.0 * field_at(0.5 * (start.z + end.z), field)
    return 0.5 * (start.field + end.field) - sag * (1 / 6) + 0.5 * lever * rise, 1.5 * rise + 2.0 * lever * sag


def propagate(
    start: Point,
    end: Point,
    direction: int,
    medium: Medium,
    state: rk.Array[float32],
    covariance: rk.Array[float32],
    mass: float = PION_MASS,
) -> None:
    """Move the pivot from one point to another, OUTWARDS or INWARDS."""
    field, tubes = medium
    dx, dy, dz = end.x - start.x, end.y - start.y, end.z - start.z
    chord, bz, change, half_tilt = hypot(dx, dy), start.field, 0.0, 0.0
    if end.field != start.field and abs(dz) > SHORTEST_CHORD:
        (bz, change), (x, y) = bending_between(start, end, field), from_axis(start, end, field)
        gradient = curvature_of(state[Q_OVER_PT], (end.field - start.field) / dz)
        half_tilt = clamp(-0.25 * gradient * (x * dy - y * dx), -0.1, 0.1)  # the radial field also turns it up or down
        radial_turn = curvature_of(state[Q_OVER_PT], bz - 0.5 * (start.field + end.field)) * chord
        covariance[PHI, PHI] += square(RADIAL_FIELD_ERROR * 0.5 * radial_turn)
        covariance[COT, COT] += square(RADIAL_FIELD_ERROR * half_tilt * (1.0 + square(state[COT])))
    tilt(half_tilt, state)
    move_pivot(dx, dy, dz, bz, state, covariance)
    state[D] -= curvature_of(state[Q_OVER_PT], change) * square(chord) * (1 / 12)  # early bending moves a track further than late
    tilt(half_tilt, state)
    before, after = hypot(start.x, start.y), hypot(end.x, end.y)
    for tube in range(len(tubes)):
        if (before < tubes.radius[tube]) != (after < tubes.radius[tube]):
            behind = float(direction) * chord * (after - tubes.radius[tube]) / (after - before)
            cross_material(tubes.material[tube] * sqrt(1.0 + square(state[COT])), -behind, direction, state, covariance, mass)


def path_through(hits: Hits, hit: int, material: float, phi: float, cot: float) -> float:
    """In radiation lengths, which grow as the track meets a hit's sensor at a slant."""
    sin, cos = sin_cos(phi)
    incidence = hits.normal[hit, 0] * cos + hits.normal[hit, 1] * sin + hits.normal[hit, 2] * cot
    return material / max(abs(incidence) / sqrt(1.0 + square(cot)), MOST_GRAZING)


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
    sin, cos = sin_cos(state[PHI])
    x, y, z = pivot.x - state[D] * sin, pivot.y + state[D] * cos, pivot.z + state[Z]
    return Helix(x, y, z, state[PHI], sin, cos, state[COT], curvature_of(state[Q_OVER_PT], pivot.field))


def point_after(arc: float, helix: Helix, field: FieldMap) -> Point:
    half_turn = 0.5 * helix.curvature * arc
    sin_turn, cos_turn = sin_cos(half_turn)
    chord, z = arc * sin_turn / half_turn if abs(half_turn) > 1e-4 else arc, helix.z + helix.cot * arc
    x = helix.x + chord * (helix.cos * cos_turn - helix.sin * sin_turn)
    return Point(x, helix.y + chord * (helix.sin * cos_turn + helix.cos * sin_turn), z, field_at(z, field))


def arc_to_radius(radius: float, helix: Helix) -> float:
    """To where the track passes outwards through a cylinder. With u = 2 tan(turn / 2) / bend, that is a quadratic."""
    gap = square(radius) - square(helix.x) - square(helix.y)
    ahead, left = helix.x * helix.cos + helix.y * helix.sin, helix.y * helix.cos - helix.x * helix.sin
    discriminant = square(ahead) + gap * (1.0 + helix.curvature * left - 0.25 * gap * square(helix.curvature))
    if not (discriminant > 0.0 and ahead + sqrt(discriminant) > 0.0):
        return NEVER
    u = gap / (ahead + sqrt(discriminant))
    return 2.0 * atan2(0.5 * helix.curvature * u, 1.0) / helix.curvature if abs(helix.curvature * u) > 1e-4 else u
