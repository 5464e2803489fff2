"""Connect doublets that share a hit and line up. Three hits are the least that measure a momentum.

Each triplet also gets scores. A score is the logarithm of a likelihood ratio: how much likelier a track is to leave a
hit just there than chance is, given how crowded the layer is. So scores add along a track, and a soft track with its
wide windows earns less for each hit than a stiff one.

The quick test, the full one and the scores each have a kernel of their own, over just the rows that are left. In one
loop, a whole warp would wait whenever any of its threads had something to test or to score.
"""

from typing import NamedTuple

from numpy import float32, int8, int32

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_add, sqrt
from reco.engine.steps import Processor
from reco.engine.table import Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.maths import hypot, log, square
from reco.silicon.binning import BinnedHits
from reco.silicon.doublets import Doublets, HitDoublets, beam_distance, beam_q_over_pt
from reco.silicon.layers import Layers
from reco.tracking.beam import Beam
from reco.tracking.physics import (
    MOST_GRAZING,
    arc_length,
    circle_curvature,
    curvature_of,
    log_likelihood,
    scattering_strength,
    scattering_variance,
)

SHORTEST_STEP = 25.0  # mm: no doublet is shorter, as far as the quick test of a kink is concerned
STEP_PER_RADIUS = 0.15  # nor is one shorter than this share of its distance from the beam
EDGE_MARGIN = 5.0  # mm: a track that passes this near a layer's end may miss it


class TripletCuts(Settings):
    min_pt = setting(0.13, "The least pT of the circle through the three hits.", "GeV", limits=(0.01, 1e4))
    max_kink = setting(5.0, "The largest change of direction in r and z.", "sigma", limits=(0, 1e3))
    max_prompt_d0 = setting(7.0, "A circle that misses the beam by more is displaced.", "sigma", limits=(0, 1e3))
    max_d0 = setting(15.0, "The most that a displaced circle may miss it by.", "mm", limits=(0, 1e3))
    min_displaced_pt = setting(0.5, "The least pT of a displaced circle.", "GeV", limits=(0, 1e4))
    hidden_q_over_pt = setting(
        0.0, "How much softer a track may be than its first doublet and the beam suggest.", "1/GeV", limits=(0, 100)
    )
    beam_length = setting(55.0, "The spread of the collisions along z.", "mm", limits=(1, 1e4))
    displaced_share = setting(0.1, "The share of tracks that do not come from the beam.", limits=(1e-6, 1))
    typical_d0 = setting(3.0, "How far those typically miss it by.", "mm", limits=(0.01, 1e3))
    hole_cost = setting(4.0, "The score that a track loses for each layer that it crosses without a hit.", limits=(0, 1e3))


class DoubletJunctions(Ranges):
    """The junctions that start with each doublet."""


class Junctions(Table, rows=Total(DoubletJunctions), cleared=False):
    """Pairs of doublets that share their middle hit, and pass the quick test."""

    first = column(int32, "The inner doublet.")
    second = column(int32, "The outer doublet.")


class JunctionTests(Table, cleared=False):
    """What the full test says of each junction."""

    passed = column(int8, "1 if it is a triplet.")


class DoubletTriplets(Ranges, rows=Doublets):
    """The triplets that start with each doublet."""


class TripletJunctions(Table, rows=Total(DoubletTriplets), cleared=False):
    """The junctions that passed."""

    junction = column(int32, "A row of the junctions.")


class Triplets(Table, rows=Total(DoubletTriplets), cleared=False):
    """Pairs of doublets that share their middle hit."""

    first = column(int32, "The inner doublet.")
    second = column(int32, "The outer doublet.")
    q_over_pt = column(float32, "Of the circle through the three hits.", "1/GeV")
    variance = column(float32, "Of q/pT, from scattering and the hits' errors.", "1/GeV²")
    start_score = column(float32, "What a track earns by starting with these hits.")
    step_score = column(float32, "What it earns for the third hit, apart from keeping its curvature.")
    end_score = column(float32, "What it earns, or rather loses, by ending here.")


class Bend(NamedTuple):
    """What three hits say of a track."""

    q_over_pt: float
    q_over_pt_variance: float
    kink: float  # the change of polar angle at the middle hit
    kink_variance: float
    d0: float
    d0_variance: float
    first_arc: float
    second_arc: float


def incidence(hit: int, cot: float, hits: BinnedHits, layers: Layers) -> float:
    """The cosine of the angle at which a track meets the hit's layer."""
    return max((1.0 if layers.barrel[hits.layer[hit]] else abs(cot)) / sqrt(1.0 + cot * cot), MOST_GRAZING)


def kink_from_errors(inner: float, middle: float, outer: float, s1: float, s2: float) -> float:
    return square(inner / s1) + square(middle * (1.0 / s1 + 1.0 / s2)) + square(outer / s2)


def measure_bend(a: int, b: int, c: int, strength: float, hits: BinnedHits, beam: Beam) -> Bend:
    x1, y1, x2, y2 = hits.x[b] - hits.x[a], hits.y[b] - hits.y[a], hits.x[c] - hits.x[b], hits.y[c] - hits.y[b]
    curvature, per_q = circle_curvature(x1, y1, x2, y2), curvature_of(1.0, hits.field[b])
    s1, s2 = arc_length(hypot(x1, y1), curvature), arc_length(hypot(x2, y2), curvature)
    cot1, cot2 = (hits.z[b] - hits.z[a]) / s1, (hits.z[c] - hits.z[b]) / s2
    slope = 1.0 + 0.25 * square(cot1 + cot2)

    # Errors of position and scattering at the middle hit both look like a kink there.
    blur = kink_from_errors(hits.error[a], hits.error[b], hits.error[c], s1, s2)
    blur_along = kink_from_errors(hits.error_along[a], hits.error_along[b], hits.error_along[c], s1, s2)
    q_per_kink = 2.0 / ((s1 + s2) * per_q)
    scattering = scattering_variance(strength, (square(curvature / per_q) + blur * square(q_per_kink)) / slope)
    q_variance = (blur + scattering * slope) * square(q_per_kink)

    # A circle that misses the beam by d0 differs from the one through the beam by this much in q/pT.
    r_a = beam_distance(a, hits, beam)
    d0_per_q = 0.5 * per_q * r_a * beam_distance(b, hits, beam)
    d0 = (curvature / per_q - beam_q_over_pt(a, b, hits, beam)) * d0_per_q
    d0_variance = q_variance * square(d0_per_q) + (blur + 2.0 * scattering * slope) * square(r_a)
    kink_blur = blur_along * max(1.0, slope - 1.0) / square(slope)  # an error in z in a barrel, in r on a steep track
    return Bend(curvature / per_q, q_variance, (cot2 - cot1) / slope, scattering + kink_blur, d0, d0_variance, s1, s2)


def is_triplet(bend: Bend, cuts: TripletCuts) -> bool:
    pt = 1.0 / abs(bend.q_over_pt)
    if abs(bend.kink) / sqrt(bend.kink_variance) > cuts.max_kink or pt < cuts.min_pt:
        return False
    if abs(bend.d0) / sqrt(bend.d0_variance) <= cuts.max_prompt_d0:
        return True
    return pt >= cuts.min_displaced_pt and abs(bend.d0) <= cuts.max_d0


def outlook(i: int, doublets: Doublets, hits: BinnedHits, layers: Layers, beam: Beam, cuts: TripletCuts) -> tuple[float, float]:
    """How strongly a doublet's outer hit scatters; and 1/sigma of the change in cot there, if it comes from the beam."""
    a, b, cot = doublets.inner[i], doublets.outer[i], doublets.cot[i]
    slope, strength = 1.0 + cot * cot, scattering_strength(hits.material[b] / incidence(b, cot, hits, layers))
    scattering = scattering_variance(strength, square(abs(beam_q_over_pt(a, b, hits, beam)) + cuts.hidden_q_over_pt) / slope)
    blur = 6.0 * square(hits.error_along[b] / max(SHORTEST_STEP, STEP_PER_RADIUS * hits.r[b]))
    return strength, 1.0 / (slope * sqrt(scattering + blur))


def continuations(i: int, doublets: Doublets, ranges: HitDoublets) -> range:
    return range(ranges.start[doublets.outer[i]], ranges.start[doublets.outer[i]] + ranges.count[doublets.outer[i]])


def may_line_up(i: int, j: int, sharpness: float, doublets: Doublets, cuts: TripletCuts) -> bool:
    """A quick test that spares most pairs the full one."""
    return abs(doublets.cot[j] - doublets.cot[i]) * sharpness <= cuts.max_kink


@kernel(over=Doublets)
def count_junctions(
    i: int,
    doublets: Doublets,
    ranges: HitDoublets,
    hits: BinnedHits,
    layers: Layers,
    beam: Beam,
    cuts: TripletCuts,
    counts: Out[DoubletJunctions],
) -> None:
    """Count the doublets that may continue each doublet."""
    if ranges.count[doublets.outer[i]]:
        count, sharpness = 0, outlook(i, doublets, hits, layers, beam, cuts)[1]
        for j in continuations(i, doublets, ranges):
            count += may_line_up(i, j, sharpness, doublets, cuts)
        counts.count[i] = count


@kernel(over=Doublets)
def list_junctions(
    i: int,
    doublets: Doublets,
    ranges: HitDoublets,
    hits: BinnedHits,
    layers: Layers,
    beam: Beam,
    cuts: TripletCuts,
    counts: DoubletJunctions,
    junctions: Out[Junctions],
) -> None:
    """Search again, and write them."""
    row, end = counts.start[i], counts.start[i] + counts.count[i]
    if row < end:
        sharpness = outlook(i, doublets, hits, layers, beam, cuts)[1]
        for j in continuations(i, doublets, ranges):
            if may_line_up(i, j, sharpness, doublets, cuts) and row < end:
                junctions.first[row], junctions.second[row] = i, j
                row += 1


def bend_at(first: int, second: int, doublets: Doublets, hits: BinnedHits, layers: Layers, beam: Beam, cuts: TripletCuts) -> Bend:
    strength = outlook(first, doublets, hits, layers, beam, cuts)[0]
    return measure_bend(doublets.inner[first], doublets.outer[first], doublets.outer[second], strength, hits, beam)


@kernel(over=Junctions)
def count_triplets(
    i: int,
    junctions: Junctions,
    doublets: Doublets,
    hits: BinnedHits,
    layers: Layers,
    beam: Beam,
    cuts: TripletCuts,
    tests: Out[JunctionTests],
    counts: Out[DoubletTriplets],
) -> None:
    """Test each junction in full, and count each doublet's triplets."""
    tests.passed[i] = is_triplet(bend_at(junctions.first[i], junctions.second[i], doublets, hits, layers, beam, cuts), cuts)
    if tests.passed[i]:
        atomic_add(counts.count, junctions.first[i], 1)


@kernel(over=Doublets)
def pick_triplets(
    i: int, ranges: DoubletJunctions, tests: JunctionTests, counts: DoubletTriplets, picked: Out[TripletJunctions]
) -> None:
    """List those of each doublet's junctions that passed."""
    row = counts.start[i]
    for j in range(ranges.start[i], ranges.start[i] + ranges.count[i]):
        if tests.passed[j]:
            picked.junction[row], row = j, row + 1


def holes(inner: int, outer: int, hits: BinnedHits, layers: Layers) -> tuple[int, int, int]:
    """How many other layers the line through two hits crosses before, between and after them."""
    slope = (hits.z[outer] - hits.z[inner]) / (hits.r[outer] - hits.r[inner])
    z0, run = hits.z[inner] - slope * hits.r[inner], 1.0 / slope
    before, between, after = 0, 0, 0
    for layer in range(len(layers)):
        if layers.strips[layer] > layers.strips[hits.layer[outer]]:  # those are left to track following
            break
        r = layers.across[layer] if layers.barrel[layer] else (layers.across[layer] - z0) * run
        along = z0 + slope * r if layers.barrel[layer] else r
        if layers.low[layer] + EDGE_MARGIN < along < layers.high[layer] - EDGE_MARGIN:
            if layer != hits.layer[inner] and layer != hits.layer[outer]:
                before += r < hits.r[inner]
                between += hits.r[inner] <= r <= hits.r[outer]
                after += r > hits.r[outer]
    return before, between, after


def chance(hit: int, cot: float, hits: BinnedHits, layers: Layers) -> float:
    """The logarithm of the density of hits, as a track sees it that meets the layer at a slant."""
    return hits.log_density[hit] - log(incidence(hit, cot, hits, layers))


def start_score(a: int, b: int, cot: float, bend: Bend, hits: BinnedHits, layers: Layers, beam: Beam, cuts: TripletCuts) -> float:
    """For the second hit, given the beam's length and a flat spread of curvature; and for the circle's d0."""
    per_q, lever = abs(curvature_of(1.0, hits.field[b])), bend.first_arc
    r_a = beam_distance(a, hits, beam)
    r_b = beam_distance(b, hits, beam)
    z0 = hits.z[a] - cot * arc_length(r_a, per_q * bend.q_over_pt)
    sideways_range = per_q / cuts.min_pt * lever * r_b
    up_per_z0 = lever / (r_a * sqrt(1.0 + cot * cot))
    second_hit = log_likelihood(z0, square(cuts.beam_length)) - log(sideways_range * up_per_z0) - chance(b, cot, hits, layers)
    prompt = log_likelihood(bend.d0, bend.d0_variance)
    displaced = log_likelihood(bend.d0, bend.d0_variance + square(cuts.typical_d0)) + log(cuts.displaced_share)
    before, between, _ = holes(a, b, hits, layers)
    d0_per_q = 0.5 * per_q * r_a * r_b
    return second_hit + max(prompt, displaced) + log(d0_per_q) - cuts.hole_cost * (float(between) + min(float(before), 1.5))


def step_score(c: int, cot: float, bend: Bend, hits: BinnedHits, layers: Layers) -> float:
    """For the third hit's distance from the line in r and z, and for the scale that turns q/pT into millimetres there."""
    up_per_kink = bend.second_arc * sqrt(1.0 + cot * cot)
    sideways_per_q = 0.5 * abs(curvature_of(1.0, hits.field[c])) * bend.second_arc * (bend.first_arc + bend.second_arc)
    return log_likelihood(bend.kink, bend.kink_variance) - log(up_per_kink * sideways_per_q) - chance(c, cot, hits, layers)


def write_triplet(
    row: int,
    i: int,
    j: int,
    doublets: Doublets,
    hits: BinnedHits,
    layers: Layers,
    beam: Beam,
    cuts: TripletCuts,
    triplets: Out[Triplets],
) -> None:
    a, b, c = doublets.inner[i], doublets.outer[i], doublets.outer[j]
    bend = bend_at(i, j, doublets, hits, layers, beam, cuts)
    _, between, after = holes(b, c, hits, layers)
    triplets.first[row], triplets.second[row] = i, j
    triplets.q_over_pt[row], triplets.variance[row] = bend.q_over_pt, bend.q_over_pt_variance
    triplets.start_score[row] = start_score(a, b, doublets.cot[i], bend, hits, layers, beam, cuts)
    triplets.step_score[row] = step_score(c, doublets.cot[j], bend, hits, layers) - cuts.hole_cost * float(between)
    triplets.end_score[row] = -cuts.hole_cost * float(min(after, 1))


@kernel(over=TripletJunctions)
def connect_doublets(
    i: int,
    picked: TripletJunctions,
    junctions: Junctions,
    doublets: Doublets,
    hits: BinnedHits,
    layers: Layers,
    beam: Beam,
    cuts: TripletCuts,
    triplets: Out[Triplets],
) -> None:
    """Write each triplet with its scores."""
    write_triplet(
        i, junctions.first[picked.junction[i]], junctions.second[picked.junction[i]], doublets, hits, layers, beam, cuts, triplets
    )


_JUNCTIONS = [count_junctions, Scan(DoubletJunctions), list_junctions]
TRIPLETS = Processor("triplets", [*_JUNCTIONS, count_triplets, Scan(DoubletTriplets), pick_triplets, connect_doublets], __doc__)
