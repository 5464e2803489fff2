"""The steps of a fit of one vertex to a few tracks.

With its pivot on the vertex, a track's D and Z say by how much it misses. Both are nearly linear in the vertex's position,
so least squares gives a step towards the best one. That is repeated. At the end each track is updated with the vertex as
an exact hit, which also improves its momentum.
"""

from numpy import float32

from reco import kernels as rk
from reco.tracking.kalman import COT, PHI, Q_OVER_PT, SMALL_ANGLE, D, Z, arc_of_turn, dot, update
from reco.tracking.matrices import invert_symmetric
from reco.tracking.physics import curvature_of
from reco.tracking.propagation import Helix
from reco.tracking.quick_maths import quick_sin_cos

Vector = tuple[float, float, float]
RIGHT = 3  # the column of the normal equations that holds their right-hand sides
EQUATIONS = (3, 4)
MOST_ITERATIONS = 8
LONGEST_STEP = 50.0  # mm, within which the tracks are straight enough
SETTLED = 0.01  # a step that lowers the chi-square by less is the last
# Parallel tracks do not tell where along them the vertex lies. These two keep the equations solvable in float32.
LARGEST_ERROR = 1000.0  # mm
DAMPING = 1e-6


def length_of(vector: Vector) -> float:
    return rk.sqrt(dot(vector, vector))


def helix_after(arc: float, helix: Helix) -> Helix:
    """The same helix, an arc further on."""
    half_turn = 0.5 * helix.curvature * arc
    sin_half, cos_half = quick_sin_cos(half_turn)
    chord = arc * sin_half / half_turn if abs(half_turn) > SMALL_ANGLE else arc
    chord_sin, chord_cos = helix.sin * cos_half + helix.cos * sin_half, helix.cos * cos_half - helix.sin * sin_half
    sin, cos = chord_sin * cos_half + chord_cos * sin_half, chord_cos * cos_half - chord_sin * sin_half
    x, y, z = helix.x + chord * chord_cos, helix.y + chord * chord_sin, helix.z + helix.cot * arc
    return Helix(x, y, z, helix.phi + 2.0 * half_turn, sin, cos, helix.cot, helix.curvature)


def helix_near(x: float, y: float, helix: Helix) -> Helix:
    """The same helix, where it passes closest to a point in x and y."""
    ahead = (x - helix.x) * helix.cos + (y - helix.y) * helix.sin
    left = (y - helix.y) * helix.cos - (x - helix.x) * helix.sin
    sin_turn, cos_turn = helix.curvature * ahead, 1.0 - helix.curvature * left
    scale = 1.0 / rk.hypot(sin_turn, cos_turn)
    return helix_after(arc_of_turn(ahead * scale, sin_turn * scale, cos_turn * scale, helix.curvature), helix)


def arcs_to_crossings(one: Helix, other: Helix) -> tuple[float, float]:
    """The arcs along one helix to where it crosses another in x and y. If they miss, both lead to the narrowest gap.

    With u = 2 tan(turn / 2) / curvature, the crossings are the roots of a u² + b u + c. That needs no centres and no radii,
    which would be huge for stiff tracks.
    """
    dx, dy = one.x - other.x, one.y - other.y
    normal_x, normal_y = other.curvature * dx + other.sin, other.curvature * dy - other.cos  # of the other circle
    c = 0.5 * other.curvature * (dx * dx + dy * dy) + dx * other.sin - dy * other.cos
    b = normal_x * one.cos + normal_y * one.sin
    a = 0.5 * (other.curvature + one.curvature * (normal_y * one.cos - normal_x * one.sin + 0.5 * one.curvature * c))
    discriminant = b * b - 4.0 * a * c
    root = rk.sqrt(max(discriminant, 0.0))
    far = -0.5 * (b - root if b < 0.0 else b + root)
    first = c / far if discriminant > 0.0 else far / a
    return arc_of_root(first, one.curvature), arc_of_root(far / a, one.curvature)


def arc_of_root(u: float, curvature: float) -> float:
    return 2.0 * rk.atan2(0.5 * curvature * u, 1.0) / curvature if abs(curvature * u) > SMALL_ANGLE else u


def closest_approach(one: Helix, other: Helix) -> tuple[Helix, Helix]:
    """Move both helices to where their tangents pass closest in space."""
    gap = other.x - one.x, other.y - one.y, other.z - one.z
    a, b = (one.cos, one.sin, one.cot), (other.cos, other.sin, other.cot)
    determinant = dot(a, a) * dot(b, b) * (1.0 + DAMPING) - rk.square(dot(a, b))
    arc_a = (dot(gap, a) * dot(b, b) - dot(gap, b) * dot(a, b)) / determinant
    arc_b = (dot(gap, a) * dot(a, b) - dot(gap, b) * dot(a, a)) / determinant
    longer = max(abs(arc_a), abs(arc_b))
    share = LONGEST_STEP / longer if longer > LONGEST_STEP else 1.0
    return helix_after(share * arc_a, one), helix_after(share * arc_b, other)


def distance_between(one: Helix, other: Helix) -> float:
    return length_of((other.x - one.x, other.y - one.y, other.z - one.z))


def middle_of(one: Helix, other: Helix) -> Vector:
    return 0.5 * (one.x + other.x), 0.5 * (one.y + other.y), 0.5 * (one.z + other.z)


def meeting(arc: float, one: Helix, other: Helix) -> tuple[Helix, Helix]:
    """Both helices where they pass closest in space, near the crossing that lies an arc along the first."""
    crossing_one = helix_after(arc, one)
    crossing_other = helix_near(crossing_one.x, crossing_one.y, other)
    a, b = closest_approach(crossing_one, crossing_other)
    if not distance_between(a, b) < distance_between(crossing_one, crossing_other):  # they bend too much for that
        return crossing_one, crossing_other
    return a, b


def start_equations(equations: rk.Array[float32]) -> None:
    for row in range(3):
        for column in range(RIGHT + 1):
            equations[row, column] = 1.0 / rk.square(LARGEST_ERROR) if row == column else 0.0


def add_measurement(per_mm: Vector, residual: float, weight: float, equations: rk.Array[float32]) -> None:
    """per_mm: how much of the residual a step of the vertex takes away."""
    for row in range(3):
        equations[row, RIGHT] += weight * per_mm[row] * residual
        for column in range(3):
            equations[row, column] += weight * per_mm[row] * per_mm[column]


def add_track(field: float, state: rk.Array[float32], covariance: rk.Array[float32], equations: rk.Array[float32]) -> None:
    """Add a track whose pivot is on the vertex to the normal equations."""
    sin, cos = quick_sin_cos(state[PHI])
    add_measurement((-sin, cos, 0.0), state[D], 1.0 / covariance[D, D], equations)

    # Taking out of Z what D predicts of it makes the two independent.
    slope = covariance[D, Z] / covariance[D, D]
    up_per_mm = slope * sin - state[COT] * cos, -slope * cos - state[COT] * sin, 1.0
    add_measurement(up_per_mm, state[Z] - slope * state[D], 1.0 / (covariance[Z, Z] - slope * covariance[D, Z]), equations)

    # A track that bends away from the vertex misses it by more on either side. That holds a vertex between circles that touch.
    bending_away = curvature_of(state[Q_OVER_PT], field) * state[D]
    add_measurement((cos, sin, state[COT]), 0.0, max(bending_away, 0.0) / covariance[D, D], equations)


def solve_step(equations: rk.Array[float32]) -> tuple[Vector, bool]:
    """The vertex's step, and whether it is the last. The first three columns become the vertex's covariance."""
    for row in range(3):
        equations[row, row] *= 1.0 + DAMPING
    invert_symmetric(equations, 3)
    right = equations[0, RIGHT], equations[1, RIGHT], equations[2, RIGHT]
    x = dot((equations[0, 0], equations[0, 1], equations[0, 2]), right)
    y = dot((equations[1, 0], equations[1, 1], equations[1, 2]), right)
    z = dot((equations[2, 0], equations[2, 1], equations[2, 2]), right)
    share = min(LONGEST_STEP / rk.hypot(x, y), 1.0)
    return (share * x, share * y, share * z), dot((x, y, z), right) < SETTLED


def pass_through_vertex(state: rk.Array[float32], covariance: rk.Array[float32]) -> tuple[Vector, float]:
    """Make a track pass through its pivot. It returns its momentum there, and its share of the fit's chi-square."""
    chi2 = update((0.0, 0.0, 0.0), state, covariance)
    sin, cos = quick_sin_cos(state[PHI])
    pt = 1.0 / abs(state[Q_OVER_PT])
    return (pt * cos, pt * sin, pt * state[COT]), chi2
