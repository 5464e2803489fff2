"""Find the collisions along the beam, as a mixture: each vertex spreads its tracks around its z, over a thin background.

1. Seed: a track starts a vertex if one at its z0 would make the tracks likelier, and by more than any track nearby.
2. Fit, by expectation and maximisation: each track is shared among the vertices that could have made it. Each vertex
   then moves to the weighted mean of its shares.
3. Prune: a vertex goes if the tracks are nearly as likely without it, or with it and its larger neighbour as one.

Two more rounds seed where the vertices so far leave tracks unexplained. Sums over tracks are integers, so the
order of the threads does not matter. Of equal seeds the lower z wins, and of equally large vertices the lower row.
"""

from numpy import float32, int32, int64

from reco import kernels as rk
from reco.tracking.beam_tracks import BeamTracks, ZBins, rows_near

ROUNDS = 3
NONE = -1
TAIL = 15.0  # the degrees of freedom of Student's t, which describes a track's z0 around its vertex
PEAK = 0.392  # that distribution's density at 0
SEED_SIZE = 2.0  # tracks: the vertex that a seed is tried with
LARGE_FACTOR = 1e18  # so that the product of two is still a float32
SEED_SPACING = 3.0  # sigma of its own z0, within which a track gives way to a better seed
MIN_SEED_GAIN = 0.5
BEST_TRACK_DISCOUNT = 0.25  # a vertex can always move onto one track, so that track is weaker evidence than the others
PILE_UP_REACH = 50.0  # mm to either side, within which a vertex counts the others
CROWDED = 50.0  # this many others make a neighbour no surprise
LEAST_PILE_UP = 0.02  # what no other at all counts as
MERGE_NEIGHBOURS = 3  # rows to either side, among which a vertex looks for a larger one


class VertexCuts(rk.Settings):
    reach = rk.setting(1.0, "How far a track may lie from a vertex that it helps to fit.", "mm", limits=(0, 1e3))
    min_distance = rk.setting(0.15, "A track starts no vertex if a better seed lies this near.", "mm", limits=(0, 1e3))
    min_tracks = rk.setting(2, "A vertex with fewer is dropped.", limits=(1, 1e6))
    min_chi2_gain = rk.setting(2.5, "So is one that lowers -2 log(likelihood) by less.", limits=(0, 1e9))
    min_split_chi2 = rk.setting(4.0, "Two neighbours stay apart only if that lowers it by this much.", limits=(0, 1e9))
    chi2_per_track = rk.setting(
        0.02,
        "Both rise by this for each track of a larger neighbour, whose tails can look like a vertex.",
        limits=(0, 1e3),
    )


class VertexSeeds(rk.Ranges, rows=BeamTracks):
    """For each beam track, the vertex that it started, if any. So the vertices near a z are a range of rows."""

    z = rk.column(float32, "Where that vertex now lies.", "mm")
    size = rk.column(float32, "How many tracks it has.")


class VertexCandidates(rk.Table, rows=rk.Total(VertexSeeds), cleared=False):
    """The vertices so far, in the order of their seeds."""

    seed = rk.column(int32, "The beam track that started it.")
    z = rk.column(float32, "The position along the beam.", "mm")
    size = rk.column(float32, "The sum of its shares of tracks.")


class Densities(rk.Table, rows=BeamTracks, cleared=False):
    """How well each beam track is explained so far."""

    seed_ratio = rk.column(float32, "The density that a new vertex just at its z0 would add there, over the density so far.")


class SeedGains(rk.Table, rows=BeamTracks, cleared=False):
    """What a new vertex at each beam track would gain."""

    gain = rk.column(float32, "The rise of log(likelihood).")


class VertexSums(rk.Table, rows=VertexCandidates):
    """Over the shares of tracks that each vertex has, in fixed point."""

    size = rk.column(int64, "The shares.")
    weight = rk.column(int64, "Their weights.")
    moment = rk.column(int64, "Their weights times their distances from the vertex.")


class VertexEvidence(rk.Table, rows=VertexCandidates):
    """What speaks for each vertex. The losses are of log(likelihood), in fixed point."""

    n_tracks = rk.column(int32, "The tracks of which it has more than half.")
    removal_loss = rk.column(int64, "What they would all lose without it.")
    largest_loss = rk.column(int64, "The most that one of them would.")
    merging_loss = rk.column(int64, "What they would lose if it were one with its larger neighbour.")


class Window(rk.Group):
    tracks: BeamTracks
    bins: ZBins
    cuts: VertexCuts


class Mixture(rk.Group):
    tracks: BeamTracks
    bins: ZBins
    cuts: VertexCuts
    seeds: VertexSeeds
    vertices: VertexCandidates


def student_density(chi2: float) -> float:
    """Student's t for an error of 1. With 15 degrees of freedom its power is 8, which is three squares."""
    return PEAK / rk.square(rk.square(rk.square(min(1.0 + chi2 * (1.0 / TAIL), 1e4))))


def density_at(track: int, z: float, size: float, tracks: BeamTracks, cuts: VertexCuts) -> float:
    """The tracks per mm that a vertex of this size at z puts at a track's z0."""
    distance = tracks.z0[track] - z
    if abs(distance) > cuts.reach:
        return 0.0
    return size * tracks.height[track] * student_density(rk.square(distance) * tracks.weight[track])


def density_from(vertex: int, track: int, mixture: Mixture) -> float:
    return density_at(track, mixture.vertices.z[vertex], mixture.vertices.size[vertex], mixture.tracks, mixture.cuts)


def vertices_near(time_slice: int, z: float, reach: float, mixture: Mixture) -> range:
    """The vertices that may lie within `reach` of z. Each may have moved from its seed by up to the cuts' reach."""
    rows = rows_near(time_slice, z, reach + mixture.cuts.reach, mixture.bins)
    if rows.start == rows.stop:
        return range(rows.start, rows.start)
    seeds = mixture.seeds
    return range(seeds.start[rows.start], seeds.start[rows.stop - 1] + seeds.count[rows.stop - 1])


def vertices_of(track: int, mixture: Mixture) -> range:
    return vertices_near(mixture.tracks.time_slice[track], mixture.tracks.z0[track], mixture.cuts.reach, mixture)


def total_density(track: int, mixture: Mixture) -> float:
    density = mixture.tracks.background[track]
    for vertex in vertices_of(track, mixture):
        density += density_from(vertex, track, mixture)
    return density


def seed_ratio(track: int, density: float, tracks: BeamTracks) -> float:
    """The density that a new vertex at a track's z0 would add there, over the density so far."""
    return SEED_SIZE * PEAK * tracks.height[track] / density


@rk.kernel(over=BeamTracks)
def start_mixture(i: int, tracks: BeamTracks, densities: rk.Out[Densities], seeds: rk.Out[VertexSeeds]) -> None:
    """At first there is no vertex, and only the background explains a track."""
    densities.seed_ratio[i] = seed_ratio(i, tracks.background[i], tracks)


@rk.kernel(over=BeamTracks)
def measure_density(i: int, mixture: Mixture, densities: rk.Out[Densities]) -> None:
    """Add up what the background and the vertices put at each track's z0."""
    densities.seed_ratio[i] = seed_ratio(i, total_density(i, mixture), mixture.tracks)


def bell(chi2: float) -> float:
    """Much like exp(-chi2 / 2), but without a division or a series. It ends at four sigma."""
    return rk.square(rk.square(rk.square(max(1.0 - chi2 * (1 / 16), 0.0))))


@rk.kernel(over=BeamTracks)
def try_seeds(i: int, window: Window, densities: Densities, gains: rk.Out[SeedGains]) -> None:
    """How much likelier would the tracks be with one more small vertex, at this track's z0?"""
    tracks = window.tracks
    product = 1.0  # of the tracks' likelihood ratios. One logarithm then serves all tracks.
    n_large = 0  # how often LARGE_FACTOR was taken out of it
    for other in rows_near(tracks.time_slice[i], tracks.z0[i], window.cuts.reach, window.bins):
        chi2 = rk.square(tracks.z0[other] - tracks.z0[i]) * tracks.weight[other]
        product *= 1.0 + densities.seed_ratio[other] * bell(chi2)
        is_large = product > LARGE_FACTOR  # used without a branch, so that a GPU's thread can load several tracks at once
        product *= 1.0 / LARGE_FACTOR if is_large else 1.0
        n_large += is_large
    gains.gain[i] = rk.log(product) + float(n_large) * rk.log(LARGE_FACTOR) - SEED_SIZE  # each expected track costs 1


@rk.kernel(over=BeamTracks)
def find_peaks(i: int, window: Window, gains: SeedGains, seeds: rk.InOut[VertexSeeds]) -> None:
    """A track starts a vertex unless a better seed lies near. An imprecise track has to look further."""
    if seeds.count[i] or gains.gain[i] < MIN_SEED_GAIN:
        return
    tracks = window.tracks
    near = max(window.cuts.min_distance, min(SEED_SPACING / tracks.height[i], window.cuts.reach))
    n_better = 0  # counting needs no branch, so a GPU's thread can load several tracks at once
    for other in rows_near(tracks.time_slice[i], tracks.z0[i], near, window.bins):
        is_better = (gains.gain[other] > gains.gain[i]) | ((gains.gain[other] == gains.gain[i]) & (other < i))
        n_better += is_better & (abs(tracks.z0[other] - tracks.z0[i]) <= near)
    if n_better:
        return
    seeds.count[i] = 1
    seeds.z[i] = tracks.z0[i]
    seeds.size[i] = SEED_SIZE + gains.gain[i]


@rk.kernel(over=VertexSeeds)
def place_vertices(i: int, seeds: VertexSeeds, vertices: rk.Out[VertexCandidates]) -> None:
    """Give each vertex its row."""
    if seeds.count[i]:
        row = seeds.start[i]
        vertices.seed[row] = i
        vertices.z[row] = seeds.z[i]
        vertices.size[row] = seeds.size[i]


@rk.kernel(over=BeamTracks)
def share_tracks(i: int, mixture: Mixture, sums: rk.Out[VertexSums]) -> None:
    """Expectation: each vertex gets the share of a track that it has of the density there."""
    total = total_density(i, mixture)
    for vertex in vertices_of(i, mixture):
        share = density_from(vertex, i, mixture) / total
        if share > 0.0:
            distance = mixture.tracks.z0[i] - mixture.vertices.z[vertex]
            weight = share / (mixture.tracks.variance[i] + rk.square(distance) / TAIL)  # a track in the tail pulls less
            rk.atomic_add(sums.size, vertex, rk.to_fixed(share))
            rk.atomic_add(sums.weight, vertex, rk.to_fixed(weight))
            rk.atomic_add(sums.moment, vertex, rk.to_fixed(weight * distance))


@rk.kernel(over=VertexCandidates)
def move_vertices(i: int, sums: VertexSums, tracks: BeamTracks, cuts: VertexCuts, vertices: rk.InOut[VertexCandidates]) -> None:
    """Maximisation: each vertex moves to the weighted mean of its shares, but stays within reach of its seed."""
    vertices.size[i] = rk.from_fixed(sums.size[i])
    if sums.weight[i] > 0:
        mean = vertices.z[i] + float(sums.moment[i]) / float(sums.weight[i])
        start = tracks.z0[vertices.seed[i]]
        vertices.z[i] = rk.clamp(mean, start - cuts.reach, start + cuts.reach)


def larger_neighbour(vertex: int, tracks: BeamTracks, vertices: VertexCandidates, cuts: VertexCuts) -> int:
    """The nearest larger vertex within reach, or NONE."""
    nearest = NONE
    least_distance = cuts.reach
    for other in range(max(vertex - MERGE_NEIGHBOURS, 0), min(vertex + MERGE_NEIGHBOURS + 1, len(vertices))):
        is_same_time = tracks.time_slice[vertices.seed[other]] == tracks.time_slice[vertices.seed[vertex]]
        is_equal = vertices.size[other] == vertices.size[vertex]
        is_larger = vertices.size[other] > vertices.size[vertex] or (is_equal and other < vertex)
        distance = abs(vertices.z[other] - vertices.z[vertex])
        if is_same_time and is_larger and distance < least_distance:
            nearest = other
            least_distance = distance
    return nearest


def merging_loss(vertex: int, neighbour: int, track: int, total: float, mixture: Mixture) -> float:
    """What a track's log(likelihood) loses if two vertices become one, at their weighted mean."""
    vertices = mixture.vertices
    size = vertices.size[vertex] + vertices.size[neighbour]
    z = vertices.z[neighbour] + (vertices.z[vertex] - vertices.z[neighbour]) * vertices.size[vertex] / max(size, 1.0)
    others = total - density_from(vertex, track, mixture) - density_from(neighbour, track, mixture)
    merged = max(others, mixture.tracks.background[track]) + density_at(track, z, size, mixture.tracks, mixture.cuts)
    return rk.log(total / merged)


@rk.kernel(over=BeamTracks)
def weigh_vertices(i: int, mixture: Mixture, evidence: rk.Out[VertexEvidence]) -> None:
    """Each track tells the vertices near it what it would lose without them."""
    total = total_density(i, mixture)
    for vertex in vertices_of(i, mixture):
        own = density_from(vertex, i, mixture)
        if own == 0.0:
            continue
        loss = rk.to_fixed(rk.log(total / max(total - own, mixture.tracks.background[i])))
        rk.atomic_add(evidence.removal_loss, vertex, loss)
        rk.atomic_max(evidence.largest_loss, vertex, loss)
        if 2.0 * own > total:
            rk.atomic_add(evidence.n_tracks, vertex, 1)
        neighbour = larger_neighbour(vertex, mixture.tracks, mixture.vertices, mixture.cuts)
        if neighbour != NONE:
            rk.atomic_add(evidence.merging_loss, vertex, rk.to_fixed(merging_loss(vertex, neighbour, i, total, mixture)))


def coincidence_cost(vertex: int, mixture: Mixture) -> float:
    """As a chi-square, how unlikely it is that two collisions lie side by side. The fewer there are around, the more."""
    time_slice = mixture.tracks.time_slice[mixture.vertices.seed[vertex]]
    around = vertices_near(time_slice, mixture.vertices.z[vertex], PILE_UP_REACH, mixture)
    here = vertices_near(time_slice, mixture.vertices.z[vertex], 0.0, mixture)
    others = (around.stop - around.start) - (here.stop - here.start)
    return 2.0 * max(rk.log(CROWDED / (float(others) + LEAST_PILE_UP)), 0.0)


def is_needed(vertex: int, mixture: Mixture, evidence: VertexEvidence) -> bool:
    cuts = mixture.cuts
    gain = rk.from_fixed(evidence.removal_loss[vertex]) - mixture.vertices.size[vertex]
    gain -= BEST_TRACK_DISCOUNT * rk.from_fixed(evidence.largest_loss[vertex])
    margin = 0.0
    neighbour = larger_neighbour(vertex, mixture.tracks, mixture.vertices, cuts)
    if neighbour != NONE:
        margin = cuts.chi2_per_track * mixture.vertices.size[neighbour] + coincidence_cost(vertex, mixture)
        if 2.0 * rk.from_fixed(evidence.merging_loss[vertex]) - margin < cuts.min_split_chi2:
            return False
    return evidence.n_tracks[vertex] >= cuts.min_tracks and 2.0 * gain - margin >= cuts.min_chi2_gain


@rk.kernel(over=VertexCandidates)
def prune_vertices(i: int, mixture: Mixture, evidence: VertexEvidence, kept: rk.Out[VertexSeeds]) -> None:
    """The vertices that the tracks need go back to their seeds' rows. The next scan closes the gaps."""
    if is_needed(i, mixture, evidence):
        seed = mixture.vertices.seed[i]
        kept.count[seed] = 1
        kept.z[seed] = mixture.vertices.z[i]
        kept.size[seed] = mixture.vertices.size[i]


_PLACING = [rk.Scan(VertexSeeds), place_vertices]
_ROUND = [try_seeds, find_peaks, *_PLACING, share_tracks, move_vertices, weigh_vertices, prune_vertices, *_PLACING]
FINDING: list[rk.Kernel] = [start_mixture, *_ROUND, *[measure_density, *_ROUND] * (ROUNDS - 1)]
