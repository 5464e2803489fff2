"""The kernels behind `reco.propagate` and `reco.fit_vertex`: a user's helices in a uniform field, without material."""

from numpy import float32, int8, int32

from reco import kernels as rk
from reco.tracking.fit import Helices, load_helix
from reco.tracking.kalman import COT, PHI, STATE_SIZE, D, Z, move_pivot
from reco.tracking.propagation import NEVER, FieldMap, Helix, Point, arc_to_radius, helix_at
from reco.tracking.vertex_fit import (
    EQUATIONS,
    MOST_ITERATIONS,
    Vector,
    add_track,
    arcs_to_crossings,
    helix_after,
    helix_near,
    meeting,
    middle_of,
    pass_through_vertex,
    solve_step,
    start_equations,
)

PATIENCE = 5  # times as many iterations as a V0 gets, since a user's start may lie far off


class Targets(rk.Table):
    """For each track, where it is to go. For each vertex, where its fit starts."""

    point = rk.column(float32, "The x, y and z.", "mm", shape=(3,))
    radius = rk.column(float32, "Of a cylinder around the z axis; 0 if the point counts, and -1 if neither does.", "mm")


class PropagatedTracks(rk.Table, rows=Helices):
    """Each track at its target. One that does not get there has zeros."""

    x = rk.column(float32, "The position.", "mm")
    y = rk.column(float32, "The position.", "mm")
    z = rk.column(float32, "The position along the beam.", "mm")
    px = rk.column(float32, "The momentum.", "GeV")
    py = rk.column(float32, "The momentum.", "GeV")
    pz = rk.column(float32, "The momentum.", "GeV")
    phi = rk.column(float32, "The direction's azimuth.", "rad")
    d = rk.column(float32, "How far it passes to the left of the point; 0 on a cylinder.", "mm")
    dz = rk.column(float32, "How far above.", "mm")
    length = rk.column(float32, "The path from its closest approach to the z axis; negative if that is backwards.", "mm")
    covariance = rk.column(float32, "Of d, dz, phi, cot(theta) and q/pt.", shape=(5, 5))
    ok = rk.column(int8, "0 if it does not reach the cylinder, or its own fit had failed.")


class VertexTracks(rk.Ranges):
    """Each vertex's tracks."""


class VertexMomenta(rk.Table, rows=Helices):
    """Each track's momentum at its vertex."""

    px = rk.column(float32, "The momentum.", "GeV")
    py = rk.column(float32, "The momentum.", "GeV")
    pz = rk.column(float32, "The momentum.", "GeV")


class CommonVertices(rk.Table, rows=VertexTracks):
    """The vertex of each list of tracks. A failed fit leaves zeros."""

    x = rk.column(float32, "The position.", "mm")
    y = rk.column(float32, "The position.", "mm")
    z = rk.column(float32, "The position along the beam.", "mm")
    covariance = rk.column(float32, "Of x, y and z.", "mm²", shape=(3, 3))
    chi2 = rk.column(float32, "The fit's chi-square.")
    ndf = rk.column(int32, "Its degrees of freedom: 2 for each track, less 3.")
    ok = rk.column(int8, "0 if it has fewer than two tracks, one of their fits had failed, or this fit did not converge.")
    first_track = rk.column(int32, "Its first track, counted through all lists.")
    n_tracks = rk.column(int32, "How many it has.")
    track_px = rk.ListOf(VertexMomenta.px, first_track, n_tracks)
    track_py = rk.ListOf(VertexMomenta.py, first_track, n_tracks)
    track_pz = rk.ListOf(VertexMomenta.pz, first_track, n_tracks)


class Given(rk.Group):
    helices: Helices
    field: FieldMap


def helix_of(track: int, given: Given) -> Helix:
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    load_helix(track, given.helices, state, covariance)
    return helix_at(Point(0.0, 0.0, 0.0, given.field.bz[0]), state)


def load_at(point: Vector, track: int, given: Given, state: rk.Array[float32], covariance: rk.Array[float32]) -> float:
    """Load a track with its pivot on a point, and return the arc to there."""
    load_helix(track, given.helices, state, covariance)
    return move_pivot(*point, given.field.bz[0], state, covariance)


@rk.kernel(over=Helices)
def propagate_helices(i: int, given: Given, targets: Targets, moved: rk.Out[PropagatedTracks]) -> None:
    """Move the pivot to the point, or to where the track passes outwards through the cylinder."""
    if not given.helices.ok[i]:
        return
    x, y, z = targets.point[i, 0], targets.point[i, 1], targets.point[i, 2]
    if targets.radius[i] > 0.0:
        helix = helix_of(i, given)
        arc = arc_to_radius(targets.radius[i], helix)
        if not arc < NEVER:
            return
        end = helix_after(arc, helix)
        x, y, z = end.x, end.y, end.z
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    arc = load_at((x, y, z), i, given, state, covariance)

    there = helix_at(Point(x, y, z, given.field.bz[0]), state)
    pt = given.helices.pt[i]
    moved.x[i], moved.y[i], moved.z[i] = there.x, there.y, there.z
    moved.px[i], moved.py[i], moved.pz[i] = pt * there.cos, pt * there.sin, pt * there.cot
    moved.phi[i] = state[PHI]
    moved.d[i], moved.dz[i] = state[D], state[Z]
    moved.length[i] = arc * rk.hypot(1.0, state[COT])
    moved.ok[i] = 1
    for row in range(5):
        for column in range(5):
            moved.covariance[i, row, column] = covariance[row, column]


def summed_misses(point: Vector, tracks: range, given: Given) -> float:
    """The sum of the squares of the tracks' distances from a point."""
    total = 0.0
    for track in tracks:
        near = helix_near(point[0], point[1], helix_of(track, given))
        total += rk.square(near.x - point[0]) + rk.square(near.y - point[1]) + rk.square(near.z - point[2])
    return total


def first_vertex(tracks: range, given: Given) -> Vector:
    """Of the first track's point at the z axis, and its two meetings with the second: the one that all tracks pass closest."""
    one, other = helix_of(tracks.start, given), helix_of(tracks.start + 1, given)
    best = one.x, one.y, one.z
    least = summed_misses(best, tracks, given)
    for arc in arcs_to_crossings(one, other):
        point = middle_of(*meeting(arc, one, other))
        misses = summed_misses(point, tracks, given)
        if misses < least:
            best = point
            least = misses
    return best


@rk.kernel(over=VertexTracks)
def fit_common_vertices(
    i: int, lists: VertexTracks, given: Given, starts: Targets, vertices: rk.Out[CommonVertices], momenta: rk.Out[VertexMomenta]
) -> None:
    """Step towards the point that a list's tracks miss least, and then make each pass through it."""
    tracks = range(lists.start[i], lists.start[i] + lists.count[i])
    vertices.first_track[i] = lists.start[i]
    vertices.n_tracks[i] = lists.count[i]
    usable = 0
    for track in tracks:
        usable += given.helices.ok[track]
    if usable < max(lists.count[i], 2):
        return
    state = rk.local(STATE_SIZE, float32)
    covariance = rk.local((5, 5), float32)
    equations = rk.local(EQUATIONS, float32)
    x, y, z = (
        first_vertex(tracks, given) if starts.radius[i] < 0.0 else (starts.point[i, 0], starts.point[i, 1], starts.point[i, 2])
    )
    has_converged = False
    for _ in range(PATIENCE * MOST_ITERATIONS):
        start_equations(equations)
        for track in tracks:
            load_at((x, y, z), track, given, state, covariance)
            add_track(given.field.bz[0], state, covariance, equations)
        (dx, dy, dz), has_converged = solve_step(equations)
        x, y, z = x + dx, y + dy, z + dz
        if has_converged:
            break
    if not has_converged:
        return

    for track in tracks:
        load_at((x, y, z), track, given, state, covariance)
        (momenta.px[track], momenta.py[track], momenta.pz[track]), chi2 = pass_through_vertex(state, covariance)
        vertices.chi2[i] += chi2
    vertices.x[i], vertices.y[i], vertices.z[i] = x, y, z
    vertices.ndf[i] = 2 * lists.count[i] - 3
    vertices.ok[i] = 1
    for row in range(3):
        for column in range(3):
            vertices.covariance[i, row, column] = equations[max(row, column), min(row, column)]
