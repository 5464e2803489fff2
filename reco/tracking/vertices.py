"""Find the collisions along the beam, and give each track its own.

Precise tracks are sorted by z0. Where they are densest a vertex starts. Each vertex is the weighted mean of the tracks
that lie nearer to it than to its neighbours, and is split if they form two groups. Sums run in the order of z0, and
every tie goes to the lower z. If the tracks come in time slices, each slice has a beam of its own.
"""

from typing import NamedTuple

from numpy import float32, int32

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_add, sqrt
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.buckets import Cursors
from reco.parallel.maths import clamp, square
from reco.tracking.fit import Tracks
from reco.tracking.kalman import D, Z

Z_BINS, BIN_WIDTH = 4096, 0.2  # in each time slice; mm; the bins at either end also take all that lies beyond
SPLIT_ROUNDS = 5
FAR = 1e30  # mm


class VertexCuts(Settings):
    max_z_error = setting(0.6, "A track with a larger error of z0 takes no part in the fit.", "mm", limits=(0, 1e3))
    max_d0 = setting(4.0, "Nor does one that misses the beam by more.", "sigma", limits=(0, 1e3))
    reach = setting(1.0, "How far a track may lie from a vertex that it helps to fit.", "mm", limits=(0, 1e3))
    min_distance = setting(
        0.15, "A vertex starts where no track within this distance has more neighbours.", "mm", limits=(0, 1e3)
    )
    min_density = setting(1.5, "It needs so many neighbours, each weighted by its closeness.", "tracks", limits=(0, 1e6))
    max_track_chi2 = setting(12.0, "How far a track may lie from its vertex.", limits=(0, 1e6))
    min_tracks = setting(2, "A vertex with fewer is dropped.", limits=(1, 1e6))
    min_split_chi2 = setting(40.0, "A vertex is split if that lowers its chi-square by so much.", limits=(0, 1e9))
    max_pt = setting(50.0, "A stiffer track counts as this in the sum of pT², since its pT is uncertain.", "GeV", limits=(0, 1e6))


class TrackSlices(Table, rows=Tracks):
    """When each track was read out."""

    time_slice = column(int32, "Its time slice; 0 without any.")


class ZBins(Ranges, rows=Z_BINS):
    """Bins along the beam, and the precise tracks in each."""


class ZCursors(Cursors, rows=ZBins):
    """How far each bin is filled."""


class ArrivedTracks(Table, rows=Total(ZBins), cleared=False, unordered=True):
    """The precise tracks, bin by bin. Within a bin they are in order of arrival."""

    track = column(int32, "A row of the tracks.")


class BeamTracks(Table, rows=Total(ZBins), cleared=False):
    """The precise tracks, by time slice and z0."""

    time_slice = column(int32, "Its time slice.")
    z0 = column(float32, "Where the track meets the beam.", "mm")
    variance = column(float32, "Of z0.", "mm²")
    weight = column(float32, "Its inverse, so that the sums need not divide.", "1/mm²")
    height = column(float32, "The inverse of the error.", "1/mm")
    pt2 = column(float32, "Its pT².", "GeV²")


class Densities(Table):
    """How crowded the beam is at each precise track."""

    neighbours = column(float32, "The other tracks that agree with it, each weighted from 1 down to 0.")
    density = column(float32, "Tracks per length at its z0.", "1/mm")


class VertexNumbers(Ranges):
    """How many vertices each track starts, or each vertex becomes."""

    z = column(float32, "Where they lie.", "mm", shape=(2,))
    time_slice = column(int32, "Their time slice.")


class VertexColumns(Table):
    z = column(float32, "The position along the beam.", "mm")
    z_error = column(float32, "Its error.", "mm")
    chi2 = column(float32, "Of the fit, which has n_tracks - 1 degrees of freedom.")
    n_tracks = column(int32, "How many tracks took part in the fit.")
    sum_pt2 = column(float32, "The sum of their pT².", "GeV²")


class VertexFits(VertexColumns, rows=Total(VertexNumbers)):
    """The vertices, by time slice and z."""

    time_slice = column(int32, "Its time slice.")


class Vertices(VertexColumns, rows=VertexFits):
    """The collisions, by falling sum of pT². So the first is the likeliest to be the hard one."""


class VertexRanks(Table, rows=VertexFits, cleared=False):
    """From the order by z to the order by pT²."""

    vertex = column(int32, "A row of the vertices.")


def z_bin(time_slice: int, z: float) -> int:
    return time_slice * Z_BINS + int(clamp(z / BIN_WIDTH + float(Z_BINS // 2), 0.0, float(Z_BINS - 1)))


def is_prompt(i: int, tracks: Tracks, cuts: VertexCuts) -> bool:
    return tracks.ok[i] and abs(tracks.d0[i]) / sqrt(tracks.covariance[i, D, D]) <= cuts.max_d0


def is_precise(i: int, tracks: Tracks, cuts: VertexCuts) -> bool:
    return is_prompt(i, tracks, cuts) and sqrt(tracks.covariance[i, Z, Z]) <= cuts.max_z_error


def count_track(
    i: int, time_slice: int, tracks: Tracks, cuts: VertexCuts, slices: InOut[TrackSlices], bins: InOut[ZBins]
) -> None:
    slices.time_slice[i] = time_slice
    if is_precise(i, tracks, cuts):
        atomic_add(bins.count, z_bin(time_slice, tracks.z0[i]), 1)


@kernel(over=Tracks)
def count_slices(i: int, tracks: Tracks, cuts: VertexCuts, slices: Out[TrackSlices], bins: Out[ZBins]) -> None:
    """Count the precise tracks in each bin along the beam."""
    count_track(i, 0, tracks, cuts, slices, bins)


@kernel(over=Tracks)
def fill_slices(
    i: int,
    tracks: Tracks,
    slices: TrackSlices,
    cuts: VertexCuts,
    bins: ZBins,
    cursors: Out[ZCursors],
    arrived: Out[ArrivedTracks],
) -> None:
    """Each takes the next free place in its bin. Which place that is depends on thread order."""
    if is_precise(i, tracks, cuts):
        own = z_bin(slices.time_slice[i], tracks.z0[i])
        arrived.track[bins.start[own] + atomic_add(cursors.filled, own, 1)] = i


class Stretch(NamedTuple):
    """Of the beam, in one time slice."""

    time_slice: int
    low: float
    high: float


def rows_in(stretch: Stretch, bins: ZBins) -> range:
    first, last = z_bin(stretch.time_slice, stretch.low), z_bin(stretch.time_slice, stretch.high)
    return range(bins.start[first], bins.start[last] + bins.count[last])


def rows_near(i: int, reach: float, beam: BeamTracks, bins: ZBins) -> range:
    return rows_in(Stretch(int(beam.time_slice[i]), beam.z0[i] - reach, beam.z0[i] + reach), bins)


@kernel(over=ArrivedTracks)
def sort_slices(
    i: int, arrived: ArrivedTracks, tracks: Tracks, slices: TrackSlices, bins: ZBins, cuts: VertexCuts, beam: Out[BeamTracks]
) -> None:
    """Each counts those in its bin that come before it, and so knows its row. Arrival no longer matters."""
    track = arrived.track[i]
    z0, own = tracks.z0[track], z_bin(slices.time_slice[track], tracks.z0[track])
    row = bins.start[own]
    for j in range(bins.start[own], bins.start[own] + bins.count[own]):
        other = arrived.track[j]
        row += tracks.z0[other] < z0 or (tracks.z0[other] == z0 and other < track)
    beam.time_slice[row], beam.z0[row], beam.variance[row] = slices.time_slice[track], z0, tracks.covariance[track, Z, Z]
    beam.weight[row], beam.height[row] = 1.0 / beam.variance[row], 1.0 / sqrt(beam.variance[row])
    beam.pt2[row] = square(min(tracks.pt[track], cuts.max_pt))


def bell(chi2: float) -> float:
    """Much like exp(-chi2 / 2), but it ends at three sigma."""
    return square(square(max(1.0 - chi2 * (1 / 9), 0.0)))


@kernel(over=BeamTracks)
def measure_density(i: int, beam: BeamTracks, bins: ZBins, cuts: VertexCuts, densities: Out[Densities]) -> None:
    """Every track spreads over its own error. Add up what they all put at this one's z0."""
    density, neighbours = 0.0, 0.0
    for j in rows_near(i, cuts.reach, beam, bins):
        gap = square(beam.z0[j] - beam.z0[i])
        density += bell(gap * beam.weight[j]) * beam.height[j]
        neighbours += bell(gap / (beam.variance[i] + beam.variance[j])) * float(j != i)
    densities.density[i], densities.neighbours[i] = density, neighbours


@kernel(over=BeamTracks)
def find_peaks(
    i: int, beam: BeamTracks, densities: Densities, bins: ZBins, cuts: VertexCuts, numbers: Out[VertexNumbers]
) -> None:
    """A track starts a vertex unless a denser one lies near. An imprecise track has to look further."""
    near = max(cuts.min_distance, min(3.0 * sqrt(beam.variance[i]), cuts.reach))
    for j in rows_near(i, near, beam, bins):
        is_denser = densities.density[j] > densities.density[i] or (densities.density[j] == densities.density[i] and j < i)
        if is_denser and abs(beam.z0[j] - beam.z0[i]) <= near:
            return
    numbers.count[i] = densities.neighbours[i] >= cuts.min_density
    numbers.time_slice[i], numbers.z[i, 0] = beam.time_slice[i], beam.z0[i]


@kernel(over=VertexNumbers)
def place_vertices(i: int, numbers: VertexNumbers, fits: Out[VertexFits]) -> None:
    """Give each new vertex its row and a first position."""
    for k in range(numbers.count[i]):
        fits.time_slice[numbers.start[i] + k], fits.z[numbers.start[i] + k] = numbers.time_slice[i], numbers.z[i, k]


def border_after(i: int, otherwise: float, fits: VertexFits) -> float:
    """Half way to the next vertex, if there is one in the same time slice."""
    has_next = 0 <= i < len(fits) - 1 and fits.time_slice[i] == fits.time_slice[i + 1]
    return 0.5 * (fits.z[i] + fits.z[i + 1]) if has_next else otherwise


def territory(i: int, fits: VertexFits, cuts: VertexCuts) -> Stretch:
    """What is nearer to this vertex than to its neighbours."""
    low, high = border_after(i - 1, -FAR, fits), border_after(i, FAR, fits)
    return Stretch(int(fits.time_slice[i]), max(low, fits.z[i] - cuts.reach), min(high, fits.z[i] + cuts.reach))


def weighted_mean(
    z: float, stretch: Stretch, beam: BeamTracks, bins: ZBins, cuts: VertexCuts
) -> tuple[float, float, float, int, float]:
    """Of the tracks in a stretch that agree with z: the mean, its weight, the chi-square, their number and sum of pT²."""
    weight, moment, spread, count, sum_pt2 = 0.0, 0.0, 0.0, 0, 0.0
    for j in rows_in(stretch, bins):
        gap = beam.z0[j] - z  # small numbers lose less to rounding
        chi2 = square(gap) * beam.weight[j]
        agrees = (stretch.low < beam.z0[j]) & (beam.z0[j] <= stretch.high) & (chi2 <= cuts.max_track_chi2)
        own = beam.weight[j] * float(agrees)  # without a branch, a GPU loads the next tracks while it adds this one
        weight, moment, spread = weight + own, moment + gap * own, spread + square(gap) * own
        count, sum_pt2 = count + agrees, sum_pt2 + beam.pt2[j] * float(agrees)
    shift = moment / weight if count else 0.0
    return z + shift, weight, max(spread - shift * moment, 0.0), count, sum_pt2


@kernel(over=VertexFits)
def fit_vertices(i: int, old: VertexFits, beam: BeamTracks, bins: ZBins, cuts: VertexCuts, new: Out[VertexFits]) -> None:
    """Move each vertex to the weighted mean of its tracks. The borders come from the old positions."""
    stretch, new.time_slice[i] = territory(i, old, cuts), old.time_slice[i]
    new.z[i], weight, new.chi2[i], new.n_tracks[i], new.sum_pt2[i] = weighted_mean(old.z[i], stretch, beam, bins, cuts)
    new.z_error[i] = 1.0 / sqrt(weight) if weight > 0.0 else cuts.reach


def misfit(one: float, other: float, stretch: Stretch, beam: BeamTracks, bins: ZBins, cuts: VertexCuts) -> float:
    """The chi-square of a stretch's tracks to the nearer of two positions. An outlier costs no more than the cut."""
    total = 0.0
    for j in rows_in(stretch, bins):
        chi2 = min(square(beam.z0[j] - one), square(beam.z0[j] - other)) * beam.weight[j]
        total += min(chi2, cuts.max_track_chi2) * float((stretch.low < beam.z0[j]) & (beam.z0[j] <= stretch.high))
    return total


@kernel(over=VertexFits)
def split_vertices(
    i: int, fits: VertexFits, beam: BeamTracks, bins: ZBins, cuts: VertexCuts, numbers: Out[VertexNumbers]
) -> None:
    """Try two means in place of one. A vertex becomes two, stays one, or goes if it has too few tracks."""
    z, whole, numbers.time_slice[i] = fits.z[i], territory(i, fits, cuts), fits.time_slice[i]
    numbers.count[i], numbers.z[i, 0] = fits.n_tracks[i] >= cuts.min_tracks, z
    rows = rows_in(whole, bins)
    if float(rows.stop - rows.start + 1) * cuts.max_track_chi2 < cuts.min_split_chi2:  # more than any split could gain
        return
    left, right, fewest = z - 0.5 * cuts.min_distance, z + 0.5 * cuts.min_distance, 0
    for _ in range(SPLIT_ROUNDS):
        border = clamp(0.5 * (left + right), whole.low, whole.high)
        one = weighted_mean(left, Stretch(whole.time_slice, whole.low, border), beam, bins, cuts)
        other = weighted_mean(right, Stretch(whole.time_slice, border, whole.high), beam, bins, cuts)
        left, right, fewest = one[0], other[0], min(one[3], other[3])
    gain = misfit(z, z, whole, beam, bins, cuts) - misfit(left, right, whole, beam, bins, cuts)
    if fewest >= cuts.min_tracks and gain >= cuts.min_split_chi2:
        numbers.count[i], numbers.z[i, 0], numbers.z[i, 1] = 2, left, right


@kernel(over=VertexFits)
def order_vertices(i: int, fits: VertexFits, ranks: Out[VertexRanks], vertices: Out[Vertices]) -> None:
    """Each vertex counts those with a larger sum of pT², and so knows its row."""
    row = 0
    for j in range(len(fits)):
        row += fits.sum_pt2[j] > fits.sum_pt2[i] or (fits.sum_pt2[j] == fits.sum_pt2[i] and j < i)
    ranks.vertex[i], vertices.z[row], vertices.z_error[row] = row, fits.z[i], fits.z_error[i]
    vertices.chi2[row], vertices.n_tracks[row], vertices.sum_pt2[row] = fits.chi2[i], fits.n_tracks[i], fits.sum_pt2[i]


@kernel(over=Tracks)
def attach_tracks(
    i: int, slices: TrackSlices, fits: VertexFits, ranks: VertexRanks, cuts: VertexCuts, tracks: InOut[Tracks]
) -> None:
    """Every track from the beam, precise or not, goes to the nearest vertex if it agrees with it."""
    if len(fits) == 0 or not is_prompt(i, tracks, cuts):
        return
    nearest, end, own = 0, len(fits) - 1, slices.time_slice[i]
    while nearest < end:
        middle = (nearest + end) >> 1
        is_later = own > fits.time_slice[middle] or (
            own == fits.time_slice[middle] and tracks.z0[i] > border_after(middle, FAR, fits)
        )
        nearest, end = (middle + 1, end) if is_later else (nearest, middle)
    variance = tracks.covariance[i, Z, Z] + square(fits.z_error[nearest])
    if fits.time_slice[nearest] == own and square(tracks.z0[i] - fits.z[nearest]) / variance <= cuts.max_track_chi2:
        tracks.vertex[i] = ranks.vertex[nearest]


_SORTING = [count_slices, Scan(ZBins), fill_slices, sort_slices]
_FITTING = [Scan(VertexNumbers), place_vertices, fit_vertices, fit_vertices]
VERTICES = Processor(
    "vertices",
    [*_SORTING, measure_density, find_peaks, *_FITTING, split_vertices, *_FITTING, order_vertices, attach_tracks],
    __doc__,
)
