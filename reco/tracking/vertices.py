"""Find the collisions along the beam, fit their positions in space, and give each track its own.

The precise tracks from the beam are sorted by z. A mixture of vertices is fitted to them, and vertices are added and
pruned by how much likelier they make the tracks. Each vertex is then fitted in x, y and z to its shares of the tracks,
and a track that misses it counts less. The beam line hardly constrains that fit, so x and y are measurements of their own.
Of equal sums of pT², and of vertices that are equally likely to have made a track, the lower z comes first.
"""

from numpy import float32, int32

from reco import kernels as rk
from reco.tracking.beam import Beam, Impacts, beam_at
from reco.tracking.beam_tracks import SORTING_BY_Z, TracksAtBeam, TrackSlices, is_prompt, rows_near, z_variance
from reco.tracking.fit import Tracks
from reco.tracking.matrices import invert_symmetric
from reco.tracking.vertex_finding import (
    FINDING,
    NONE,
    TAIL,
    Densities,
    Mixture,
    VertexCandidates,
    density_from,
    student_density,
    vertices_near,
)

X, Y, Z = range(3)
ITERATIONS = 2
LARGEST_AMBIGUITY = 4.0
TRUSTED_NDF = 10.0  # the tracks' own errors count as this many degrees of freedom, against the scatter that the fit sees


class VertexFitCuts(rk.Settings):
    beam_constraint = rk.setting(1.0, "How far from the beam's edge the fit expects a vertex.", "mm", limits=(1e-3, 100))
    max_track_chi2 = rk.setting(12.0, "How far along the beam a track may lie from its vertex.", limits=(0, 1e6))
    max_pt = rk.setting(50.0, "A higher pT is uncertain, and counts as this in the sum of pT².", "GeV", limits=(0, 1e6))


class VertexColumns(rk.Table):
    x = rk.column(float32, "The position.", "mm")
    y = rk.column(float32, "The position.", "mm")
    z = rk.column(float32, "The position along the beam.", "mm")
    z_error = rk.column(float32, "The error of z.", "mm")
    covariance = rk.column(float32, "Of x, y and z.", "mm²", shape=(3, 3))
    chi2 = rk.column(float32, "Of the fit, with each track's weight.")
    ndf = rk.column(float32, "Its degrees of freedom: twice the sum of those weights, less 3.")
    n_tracks = rk.column(int32, "How many of the precise tracks belong mostly to it.")
    sum_pt2 = rk.column(float32, "The sum of their pT².", "GeV²")


class VertexFits(VertexColumns, rows=VertexCandidates):
    """The vertices, by time slice and by the z of their seeds."""


class Vertices(VertexColumns, rows=VertexFits):
    """The collisions, by falling sum of pT². So the first is the likeliest to be the hard one."""


class VertexRanks(rk.Table, rows=VertexFits, cleared=False):
    """From the order by z to the order by pT²."""

    vertex = rk.column(int32, "A row of the vertices.")


class VertexInput(rk.Group):
    mixture: Mixture
    densities: Densities
    impacts: Impacts


def tracks_of(vertex: int, mixture: Mixture) -> range:
    time_slice = mixture.tracks.time_slice[mixture.vertices.seed[vertex]]
    return rows_near(time_slice, mixture.vertices.z[vertex], mixture.cuts.reach, mixture.bins)


def share_of(vertex: int, row: int, given: VertexInput) -> float:
    return density_from(vertex, row, given.mixture) / given.densities.density[row]


def add_track(
    track: int, share: float, impacts: Impacts, position: rk.Array[float32], matrix: rk.Array[float32], vector: rk.Array[float32]
) -> tuple[float, float]:
    """Add a track to a vertex's normal equations, as a straight line. It gives the track's weight and chi-square."""
    sin, cos, cot = impacts.sin[track], impacts.cos[track], impacts.cot[track]
    dx, dy, dz = impacts.x[track] - position[X], impacts.y[track] - position[Y], impacts.z[track] - position[Z]

    # The track measures two things: how far it passes to the left of the vertex, and how far above it.
    left_per_mm = -sin, cos, 0.0
    up_per_mm = -cot * cos, -cot * sin, 1.0
    left = left_per_mm[X] * dx + left_per_mm[Y] * dy
    up = up_per_mm[X] * dx + up_per_mm[Y] * dy + dz

    # Taking out of the second what the first predicts makes them independent.
    slope = impacts.cov_dz[track] / impacts.var_d[track]
    up -= slope * left
    left_weight = 1.0 / impacts.var_d[track]
    up_weight = 1.0 / max(impacts.var_z[track] - slope * impacts.cov_dz[track], 0.01 * impacts.var_z[track])

    chi2 = left_weight * rk.square(left) + up_weight * rk.square(up)
    weight = share * (TAIL + 2.0) / (TAIL + chi2)  # Student's t in two dimensions: an outlier counts less
    for row in range(3):
        from_left = weight * left_weight * left_per_mm[row]
        from_up = weight * up_weight * (up_per_mm[row] - slope * left_per_mm[row])
        vector[row] += from_left * left + from_up * up
        for column in range(3):
            matrix[row, column] += from_left * left_per_mm[column] + from_up * (up_per_mm[column] - slope * left_per_mm[column])
    return weight, chi2


def start_equations(
    position: rk.Array[float32], beam: Beam, cuts: VertexFitCuts, matrix: rk.Array[float32], vector: rk.Array[float32]
) -> None:
    """With the beam as a loose measurement of x and y, so that even parallel tracks give a position."""
    for row in range(3):
        vector[row] = 0.0
        for column in range(3):
            matrix[row, column] = 0.0
    weight = 1.0 / (rk.square(cuts.beam_constraint) + rk.square(beam.width[0]))
    x, y = beam_at(position[Z], beam)
    matrix[X, X], matrix[Y, Y] = weight, weight
    vector[X], vector[Y] = weight * (x - position[X]), weight * (y - position[Y])


def ambiguity_factor(vertex: int, given: VertexInput) -> float:
    """By how much the variance of z grows, since it is not certain which tracks are the vertex's own (Louis's formula)."""
    tracks = given.mixture.tracks
    information = 0.0
    missing = 0.0
    for row in tracks_of(vertex, given.mixture):
        share = share_of(vertex, row, given)
        pull_per_mm = (tracks.z0[row] - given.mixture.vertices.z[vertex]) * tracks.weight[row]
        information += share * tracks.weight[row]
        missing += share * (1.0 - share) * rk.square(pull_per_mm)
    return information / max(information - missing, information / LARGEST_AMBIGUITY) if information > 0.0 else 1.0


def count_own_tracks(i: int, given: VertexInput, tracks: Tracks, cuts: VertexFitCuts, fits: rk.InOut[VertexFits]) -> None:
    n_tracks = 0
    sum_pt2 = 0.0
    for row in tracks_of(i, given.mixture):
        if share_of(i, row, given) > 0.5:
            n_tracks += 1
            sum_pt2 += rk.square(min(tracks.pt[given.mixture.tracks.track[row]], cuts.max_pt))
    fits.n_tracks[i] = n_tracks
    fits.sum_pt2[i] = sum_pt2


@rk.kernel(over=VertexCandidates)
def fit_vertices(i: int, given: VertexInput, tracks: Tracks, beam: Beam, cuts: VertexFitCuts, fits: rk.Out[VertexFits]) -> None:
    """Least squares in x, y and z, repeated with new weights. One thread sums a vertex's tracks, in the order of their z0."""
    position = rk.local(3, float32)
    matrix = rk.local((3, 3), float32)
    vector = rk.local(3, float32)
    position[Z] = given.mixture.vertices.z[i]
    position[X], position[Y] = beam_at(position[Z], beam)
    chi2 = 0.0
    total_weight = 0.0
    for _ in range(ITERATIONS):
        start_equations(position, beam, cuts, matrix, vector)
        chi2 = 0.0
        total_weight = 0.0
        for row in tracks_of(i, given.mixture):
            share = share_of(i, row, given)
            weight, track_chi2 = add_track(given.mixture.tracks.track[row], share, given.impacts, position, matrix, vector)
            chi2 += weight * track_chi2
            total_weight += weight
        invert_symmetric(matrix, 3)
        for row in range(3):
            for column in range(3):
                step = matrix[row, column] * vector[column]
                position[row] += step
                chi2 -= step * vector[row]

    fits.x[i], fits.y[i], fits.z[i] = position[X], position[Y], position[Z]
    fits.chi2[i] = max(chi2, 0.0)
    fits.ndf[i] = max(2.0 * total_weight - 3.0, 0.0)
    # The tracks' errors are only as right as the detector's material, so the scatter that the fit sees corrects them.
    scale = (fits.chi2[i] + TRUSTED_NDF) / (fits.ndf[i] + TRUSTED_NDF)
    for row in range(3):
        for column in range(3):
            fits.covariance[i, row, column] = scale * matrix[max(row, column), min(row, column)]
    fits.covariance[i, Z, Z] *= ambiguity_factor(i, given)
    fits.z_error[i] = rk.sqrt(fits.covariance[i, Z, Z])
    count_own_tracks(i, given, tracks, cuts, fits)


def copy_vertex(source: VertexColumns, i: int, target: rk.InOut[VertexColumns], row: int) -> None:
    target.x[row], target.y[row], target.z[row] = source.x[i], source.y[i], source.z[i]
    target.z_error[row] = source.z_error[i]
    for one in range(3):
        for other in range(3):
            target.covariance[row, one, other] = source.covariance[i, one, other]
    target.chi2[row] = source.chi2[i]
    target.ndf[row] = source.ndf[i]
    target.n_tracks[row] = source.n_tracks[i]
    target.sum_pt2[row] = source.sum_pt2[i]


@rk.kernel(over=VertexFits)
def order_vertices(i: int, fits: VertexFits, ranks: rk.Out[VertexRanks], vertices: rk.Out[Vertices]) -> None:
    """Each vertex counts those with a larger sum of pT², and so knows its row."""
    row = 0
    for other in range(len(fits)):
        row += fits.sum_pt2[other] > fits.sum_pt2[i] or (fits.sum_pt2[other] == fits.sum_pt2[i] and other < i)
    ranks.vertex[i] = row
    copy_vertex(fits, i, vertices, row)


class FittedVertices(rk.Group):
    fits: VertexFits
    ranks: VertexRanks
    cuts: VertexFitCuts


@rk.kernel(over=Tracks)
def attach_tracks(
    i: int, at_beam: TracksAtBeam, slices: TrackSlices, mixture: Mixture, fitted: FittedVertices, tracks: rk.InOut[Tracks]
) -> None:
    """Every track from the beam, precise or not, goes to the vertex that is likeliest to have made it."""
    if not is_prompt(i, at_beam):
        return
    z0 = at_beam.impacts.z[i]
    variance = z_variance(i, at_beam)
    best = NONE
    highest = 0.0
    for vertex in vertices_near(slices.time_slice[i], z0, rk.sqrt(fitted.cuts.max_track_chi2 * variance), mixture):
        chi2 = rk.square(z0 - fitted.fits.z[vertex]) / (variance + rk.square(fitted.fits.z_error[vertex]))
        density = mixture.vertices.size[vertex] * student_density(chi2)
        if chi2 <= fitted.cuts.max_track_chi2 and density > highest:
            best = vertex
            highest = density
    if best != NONE:
        tracks.vertex[i] = fitted.ranks.vertex[best]


VERTICES = rk.Processor("vertices", [*SORTING_BY_Z, *FINDING, fit_vertices, order_vertices, attach_tracks], __doc__)
