"""Turn the best paths into candidates, and give them the hits where modules overlap (the fishbone).

Most paths are parts or poor copies of better ones. So each path bids for its hits, in association's total order, and
becomes a candidate only if it is the best for at least one of them.
"""

from typing import NamedTuple

from numpy import float32, int32, int64

from reco import kernels as rk
from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_max, local, sqrt
from reco.engine.steps import Processor
from reco.engine.table import Out, Settings, Table, Total, column, setting
from reco.parallel.maths import TWO_PI, clamp, hypot, log, square
from reco.silicon.automaton import END, Paths
from reco.silicon.binning import BinnedHits, PhiBins, phi_window
from reco.silicon.doublets import Doublets
from reco.silicon.layers import Layers
from reco.silicon.triplets import Triplets, chance, incidence
from reco.tracking.association import NO_BID, bidder, rank
from reco.tracking.hits import CandidateHits, CandidateNumbers, CandidateRoom, Candidates
from reco.tracking.physics import arc_length, curvature_of, scattering_strength, scattering_variance

HITS_PER_LAYER = 4  # as many as there are modules where four corners overlap
WINDOW_MARGIN = 0.2  # mm


class CandidateCuts(Settings):
    min_score = setting(-3.5, "The least score of a path.", limits=(-1e9, 1e9))
    max_overlap_chi2 = setting(12.0, "How far from the track a second hit in a layer may lie.", limits=(0, 1e6))
    overlap_weight = setting(0.5, "How much of such a hit's score is added to the candidate's.", limits=(0, 10))


class Nominations(Table, rows=BinnedHits):
    """The best path through each hit."""

    best_bid = column(int64, "Its score in the upper 32 bits, and its inverted first triplet in the lower.", initial=NO_BID)


class Seeds(Table, rows=Total(CandidateNumbers), cleared=False):
    """Where each candidate starts."""

    triplet = column(int32, "The first triplet of its path.")


def path_score(i: int, triplets: Triplets, paths: Paths) -> float:
    return triplets.start_score[i] + triplets.step_score[i] + paths.score[i]


def is_promising(score: float, cuts: CandidateCuts) -> bool:
    return score >= cuts.min_score


def walk(i: int, position: int, triplets: Triplets, doublets: Doublets, paths: Paths) -> tuple[int, int]:
    """The hit at a position on the path from triplet i, and the triplet that ends there, or the first."""
    for _ in range(position - 2):
        i = i if paths.next[i] == END else paths.next[i]
    if position == 0:
        return doublets.inner[triplets.first[i]], i
    return doublets.outer[triplets.first[i] if position == 1 else triplets.second[i]], i


def path_length(i: int, paths: Paths) -> int:
    length = 3
    while paths.next[i] != END:
        i, length = paths.next[i], length + 1
    return length


@kernel(over=Triplets)
def nominate_paths(
    i: int, triplets: Triplets, doublets: Doublets, paths: Paths, cuts: CandidateCuts, nominations: Out[Nominations]
) -> None:
    """Each path that is good enough bids for its hits."""
    score = path_score(i, triplets, paths)
    if is_promising(score, cuts):
        for position in range(path_length(i, paths)):
            atomic_max(nominations.best_bid, walk(i, position, triplets, doublets, paths)[0], rank(score, i))


@kernel(over=Triplets)
def choose_paths(
    i: int, triplets: Triplets, doublets: Doublets, paths: Paths, nominations: Nominations, chosen: Out[CandidateNumbers]
) -> None:
    """Keep the paths that won a hit. The winner's row is the lower half of each best bid."""
    for position in range(path_length(i, paths)):
        best = nominations.best_bid[walk(i, position, triplets, doublets, paths)[0]]
        if best != NO_BID and bidder(best) == i:
            chosen.count[i] = 1


@kernel(over=Triplets)
def make_room(i: int, chosen: CandidateNumbers, paths: Paths, seeds: Out[Seeds], room: Out[CandidateRoom]) -> None:
    """Set aside rows for each candidate's hits, overlaps included."""
    if chosen.count[i]:
        seeds.triplet[chosen.start[i]] = i
        room.count[chosen.start[i]] = HITS_PER_LAYER * path_length(i, paths)


class Heading(NamedTuple):
    """A track where it passes one of its hits."""

    cos: float
    sin: float
    cot: float
    curvature: float
    variance: float  # of its direction


def heading(hit: int, neighbour: int, q_over_pt: float, hits: BinnedHits, layers: Layers) -> Heading:
    """From the chord to a neighbour on the track, turned by half of the arc between them."""
    outwards = 1.0 if hits.r[neighbour] > hits.r[hit] else -1.0
    dx, dy = outwards * (hits.x[neighbour] - hits.x[hit]), outwards * (hits.y[neighbour] - hits.y[hit])
    chord, curvature = hypot(dx, dy), curvature_of(q_over_pt, hits.field[hit])
    sin = clamp(-0.5 * outwards * curvature * chord, -1.0, 1.0)
    cos = sqrt(1.0 - sin * sin)
    cot = outwards * (hits.z[neighbour] - hits.z[hit]) / arc_length(chord, curvature)
    strength = scattering_strength(hits.material[hit] / incidence(hit, cot, hits, layers))
    variance = 2.0 * scattering_variance(strength, square(q_over_pt) / (1.0 + cot * cot))
    return Heading((dx * cos - dy * sin) / chord, (dy * cos + dx * sin) / chord, cot, curvature, variance)


def overlap_window(hit: int, track: Heading, hits: BinnedHits, bins: PhiBins, layers: Layers) -> tuple[range, range]:
    """The hits that the track can reach while it crosses the layer's depth."""
    layer, r = hits.layer[hit], hits.r[hit]
    outwards, sideways = track.cos * hits.x[hit] + track.sin * hits.y[hit], track.sin * hits.x[hit] - track.cos * hits.y[hit]
    run = 2.0 * layers.half_depth[layer] / (abs(outwards) / r if layers.barrel[layer] else abs(track.cot))
    return phi_window(hits.first_sheet[hit] + layer, hits.phi[hit], (run * abs(sideways) / r + WINDOW_MARGIN) / r, bins)


def offset_from(hit: int, other: int, track: Heading, slant: float, hits: BinnedHits) -> tuple[float, float, float]:
    """How far along the track another hit lies, its chi-square to the track, and the area of that error ellipse."""
    dx, dy, dz = hits.x[other] - hits.x[hit], hits.y[other] - hits.y[hit], hits.z[other] - hits.z[hit]
    ahead, slope = dx * track.cos + dy * track.sin, 1.0 + square(track.cot)
    left, up = dy * track.cos - dx * track.sin - 0.5 * track.curvature * ahead * ahead, dz - track.cot * ahead
    blur, spread = square(hits.error[hit]) + square(hits.error[other]), track.variance * ahead * ahead * slope
    blur_along = square(hits.error_along[hit]) + square(hits.error_along[other])
    left_variance, up_variance = blur + spread, blur_along * slant * slant + spread
    chi2 = left * left / left_variance + up * up / (slope * up_variance)
    return ahead + track.cot * dz, chi2, TWO_PI * sqrt(left_variance * up_variance)


def gather_layer(
    hit: int,
    track: Heading,
    hits: BinnedHits,
    bins: PhiBins,
    layers: Layers,
    cuts: CandidateCuts,
    found: rk.Array[int32],
    misses: rk.Array[float32],
) -> int:
    """Fill `found` with the hit and the nearest one on each module that overlaps it. It gives their number."""
    count, slant = 1, incidence(hit, track.cot, hits, layers)
    found[0], misses[0] = hit, 0.0
    depth = 2.0 * layers.half_depth[hits.layer[hit]] / slant + WINDOW_MARGIN + 2.0 * hits.error_along[hit]
    for stretch in overlap_window(hit, track, hits, bins, layers):
        for other in stretch:
            if (
                abs(hits.z[other] - hits.z[hit]) + abs(hits.r[other] - hits.r[hit]) > 2.0 * depth
                or hits.module[other] == hits.module[hit]
            ):
                continue
            chi2 = offset_from(hit, other, track, slant, hits)[1]
            if chi2 <= cuts.max_overlap_chi2:
                rival = rival_of(hits.module[other], count, hits, found, misses)
                if rival == count or chi2 < misses[rival]:
                    found[rival], misses[rival], count = other, chi2, max(count, rival + 1)
    return count


def rival_of(module: int, count: int, hits: BinnedHits, found: rk.Array[int32], misses: rk.Array[float32]) -> int:
    """The place that a hit competes for: its module's, else a free one, else that of the worst."""
    worst = count - 1
    for k in range(1, count):
        if hits.module[found[k]] == module:
            return k
        worst = k if misses[k] > misses[worst] else worst
    return count if count < HITS_PER_LAYER else worst


@kernel(over=Seeds)
def collect_hits(
    i: int,
    seeds: Seeds,
    room: CandidateRoom,
    triplets: Triplets,
    doublets: Doublets,
    paths: Paths,
    hits: BinnedHits,
    bins: PhiBins,
    layers: Layers,
    cuts: CandidateCuts,
    candidates: Out[Candidates],
    listed: Out[CandidateHits],
) -> None:
    """Follow a path, and in each layer add the hits on overlapping modules, in the order that the track crosses them."""
    found, misses, ahead = local(HITS_PER_LAYER, int32), local(HITS_PER_LAYER, float32), local(HITS_PER_LAYER, float32)
    seed, row = seeds.triplet[i], room.start[i]
    score, neighbour = path_score(seed, triplets, paths), walk(seed, 1, triplets, doublets, paths)[0]
    for position in range(path_length(seed, paths)):
        hit, triplet = walk(seed, position, triplets, doublets, paths)
        track = heading(hit, neighbour, triplets.q_over_pt[triplet], hits, layers)
        count = gather_layer(hit, track, hits, bins, layers, cuts, found, misses)
        ahead[0] = 0.0
        for k in range(1, count):
            ahead[k], chi2, area = offset_from(hit, found[k], track, incidence(hit, track.cot, hits, layers), hits)
            score += cuts.overlap_weight * max(0.0, -0.5 * chi2 - log(area) - chance(hit, track.cot, hits, layers))
        for k in range(count):
            place = row
            for other in range(count):
                place += ahead[other] < ahead[k] or (ahead[other] == ahead[k] and other < k)
            listed.hit[place], listed.layer[place] = hits.hit[found[k]], hits.layer[hit]
        row, neighbour = row + count, hit
    candidates.first_hit[i], candidates.n_hits[i], candidates.score[i] = room.start[i], row - room.start[i], score
    candidates.q_over_pt[i] = triplets.q_over_pt[seed]


CANDIDATES = Processor(
    "candidates", [nominate_paths, choose_paths, Scan(CandidateNumbers), make_room, Scan(CandidateRoom), collect_hits], __doc__
)
