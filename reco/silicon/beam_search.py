"""Find the beam to about 0.1 mm before any track is known, since the seeds of tracks must point to it.

A sample of hits each start a short track of high pT, which may miss the z axis by far. These probes vote for the points of a
grid in x and y that they pass through. Chance combinations spread their votes, and true tracks all cross at the beam. A
finer grid around the winner follows. Of equal votes the point nearest the axis wins, and then the lower row.
"""

from typing import NamedTuple

from numpy import float32, int32, int64

from reco import kernels as rk
from reco.silicon.binning import BinnedHits, PhiBins, layer_slice_beside, phi_window
from reco.silicon.doublet_windows import MASK_BITS, pairs_from
from reco.silicon.doublets import suits_cluster_lengths
from reco.silicon.layers import LayerPairs, Layers
from reco.silicon.triplet_fit import EQUAL_STEPS, TripletFit, fit_triplet, scattering_strength_at
from reco.silicon.triplets import count_holes
from reco.tracking.association import NO_BID, bidder, rank
from reco.tracking.beam import Beam
from reco.tracking.beam_line import LARGEST_OFFSET
from reco.tracking.physics import circle_curvature, curvature_of, scattering_variance

NONE = -1
THREADS_PER_SAMPLE = 256  # at most; they share out one hit's partners
MIN_DR = 1.0  # mm from one hit to the next
MAX_Z0 = 250.0  # mm
MAX_SLOPE_MISMATCH = 0.15  # of |dz/dr|, against the clusters' lengths
MAX_CHI2 = 9.0  # of a further hit to its probe, and of a probe to a point that it votes for
ANY_Q_OVER_PT = 1e6  # 1/GeV², as a variance
GRID_REACH = 10  # points to either side of the middle
GRID_SIDE = 2 * GRID_REACH + 1
AXIS = GRID_SIDE * GRID_SIDE  # the row after the grid's stands for the z axis
THREADS_PER_POINT = 16  # they share out the probes
ZOOM = 8.0  # from the first grid's step to the second's
COST_PER_MM2 = 0.01  # of the distance from the axis. It only decides along a lone probe, whose votes are all equal.


class BeamSearchCuts(rk.Settings):
    max_offset = rk.setting(8.0, "How far from the z axis the beam may lie.", "mm", limits=(0.1, LARGEST_OFFSET))
    samples = rk.setting(512, "About how many hits start a probe.", limits=(1, 1e6))
    min_pt = rk.setting(0.5, "The least pT of a probe.", "GeV", limits=(0.01, 1e4))
    max_d0_error = rk.setting(0.5, "A probe that points less precisely does not vote.", "mm", limits=(0, 100))
    axis_votes = rk.setting(20.0, "The z axis's head start, so that one track cannot move the beam.", limits=(0, 1e9))


class BeamGrid(rk.Table, rows=1):
    """The grid of points that is voted on next. Its middle is the beam so far."""

    step = rk.column(float32, "From one point to the next.", "mm")


class BeamProbeNumbers(rk.Ranges):
    """For each thread that found a probe: 1, and the probe's row."""

    middle = rk.column(int32, "Its second hit: a row of the binned hits.")
    outer = rk.column(int32, "Its third hit.")
    variance = rk.column(float32, "Of its distance from a point near the beam.", "mm²")


class BeamProbes(rk.Table, rows=rk.Total(BeamProbeNumbers), cleared=False):
    """Circles through three hits, as they pass their first hit."""

    x = rk.column(float32, "The position.", "mm")
    y = rk.column(float32, "The position.", "mm")
    sin = rk.column(float32, "Of the direction's azimuth.")
    cos = rk.column(float32, "Of the direction's azimuth.")
    curvature = rk.column(float32, "Positive if it turns anticlockwise.", "1/mm")
    variance = rk.column(float32, "Of its distance from a point near the beam.", "mm²")


class BeamVotes(rk.Table, rows=AXIS + 1, cleared=False):
    """The grid's points, and last the z axis."""

    votes = rk.column(float32, "How much the probes' chi-squares lie below their cut here, in all.")


class VoteShares(rk.Table, rows=(AXIS + 1) * THREADS_PER_POINT, cleared=False):
    """Each point's votes, as its threads have counted them."""

    votes = rk.column(float32, "From one thread's share of the probes.")


class BeamWinner(rk.Table, rows=1):
    """The point with the most votes."""

    best_bid = rk.column(int64, "Its votes in the upper 32 bits, and its inverted row in the lower.", initial=NO_BID)


class ProbeSearch(rk.Group):
    hits: BinnedHits
    bins: PhiBins
    layers: Layers
    pairs: LayerPairs
    beam: Beam
    cuts: BeamSearchCuts


class Line(NamedTuple):
    """The straight line through two hits, as it leaves the second."""

    chord: float  # their distance in x and y
    cos: float
    sin: float
    cot: float
    cot_variance: float  # for the softest probe
    scattering_strength: float


class Extension(NamedTuple):
    """The hit that best continues two others, or NONE; and what the three say."""

    hit: int
    chi2: float
    q_over_pt: float
    q_over_pt_variance: float
    d0_variance: float


@rk.kernel(over=Beam)
def start_on_axis(i: int, cuts: BeamSearchCuts, beam: rk.Out[Beam], grid: rk.Out[BeamGrid]) -> None:
    """The beam starts on the z axis, in the middle of a grid that covers all that it may be."""
    grid.step[i] = cuts.max_offset / float(GRID_REACH)


def joins_next_pixels(pair: int, search: ProbeSearch) -> bool:
    return not search.pairs.skips[pair] and not search.layers.strips[search.pairs.outer[pair]]


def largest_curvature(hit: int, search: ProbeSearch) -> float:
    return abs(curvature_of(1.0 / search.cuts.min_pt, search.hits.field[hit]))


def second_hits(first: int, layer: int, search: ProbeSearch) -> tuple[range, range]:
    """The window in a layer for tracks that bend, and that miss the axis."""
    hits = search.hits
    layers = search.layers
    furthest = layers.across[layer] + layers.half_depth[layer] if layers.barrel[layer] else layers.high[layer]
    r_inner = max(hits.r[first], MIN_DR)
    r_outer = max(furthest, r_inner)
    from_bending = 0.5 * largest_curvature(first, search) * (r_outer - r_inner)
    from_offset = search.cuts.max_offset * (1.0 / r_inner - 1.0 / r_outer)
    return phi_window(layer_slice_beside(first, layer, hits), hits.phi[first], from_bending + from_offset, search.bins)


def points_to_collisions(first: int, second: int, hits: BinnedHits) -> bool:
    dr, dz = hits.r[second] - hits.r[first], hits.z[second] - hits.z[first]
    meets_beam = abs(hits.z[first] * dr - hits.r[first] * dz) <= MAX_Z0 * dr
    return (dr >= MIN_DR) & meets_beam & suits_cluster_lengths(first, second, MAX_SLOPE_MISMATCH, hits)


def line_through(first: int, second: int, search: ProbeSearch) -> Line:
    hits = search.hits
    dx, dy, dz = hits.x[second] - hits.x[first], hits.y[second] - hits.y[first], hits.z[second] - hits.z[first]
    chord = rk.hypot(dx, dy)
    cos, sin, cot = dx / chord, dy / chord, dz / chord
    inverse_sin2 = 1.0 + cot * cot  # 1 / sin² θ
    strength = scattering_strength_at(second, cot, hits, search.layers)
    inverse_p2 = 1.0 / (rk.square(search.cuts.min_pt) * inverse_sin2)
    var_scattering = scattering_variance(strength, inverse_p2) * rk.square(inverse_sin2)
    var_errors = EQUAL_STEPS * rk.square(hits.error_along[second] / chord)
    if not search.layers.barrel[hits.layer[second]]:
        var_errors *= inverse_sin2
    return Line(chord, cos, sin, cot, var_scattering + var_errors, strength)


def third_hits(first: int, second: int, line: Line, pair: int, search: ProbeSearch) -> tuple[range, range]:
    """The window around the point where the line meets the pair's outer layer. It is empty if the line misses that."""
    hits = search.hits
    layers = search.layers
    layer = search.pairs.outer[pair]
    if layers.barrel[layer]:
        arc = (layers.across[layer] - hits.r[second]) * line.chord / (hits.r[second] - hits.r[first])
    else:
        arc = (layers.across[layer] - hits.z[second]) / line.cot
    x, y, z = hits.x[second] + arc * line.cos, hits.y[second] + arc * line.sin, hits.z[second] + arc * line.cot
    r = rk.hypot(x, y)
    along = z if layers.barrel[layer] else r
    if not (joins_next_pixels(pair, search) and arc >= MIN_DR and layers.low[layer] < along < layers.high[layer]):
        return range(second, second), range(second, second)
    reach = 0.5 * largest_curvature(second, search) * arc * (line.chord + arc) / r
    return phi_window(layer_slice_beside(second, layer, hits), rk.atan2(y, x), reach, search.bins)


def hits_on_line(second: int, thirds: range, line: Line, hits: BinnedHits) -> int:
    """A quick test in z that spares most hits the fit. It gives a bit for each hit, and has no branch."""
    mask = 0
    for k, third in enumerate(thirds):
        ahead = (hits.x[third] - hits.x[second]) * line.cos + (hits.y[third] - hits.y[second]) * line.sin
        up = hits.z[third] - hits.z[second] - line.cot * ahead
        lines_up = rk.square(up) <= MAX_CHI2 * line.cot_variance * rk.square(ahead)
        mask |= int(lines_up & (hits.r[third] >= hits.r[second] + MIN_DR)) << k
    return mask


def extension_chi2(fit: TripletFit, q_over_pt: float, variance: float) -> float:
    from_kink = rk.square(fit.kink) / fit.kink_variance
    from_q_over_pt = rk.square(fit.q_over_pt - q_over_pt) / (fit.q_over_pt_variance + variance)
    return from_kink + from_q_over_pt


def extend(first: int, second: int, q_over_pt: float, variance: float, search: ProbeSearch) -> Extension:
    """Follow the line through two hits to the next layers. A hit there must line up, and keep q/pT within its variance."""
    line = line_through(first, second, search)
    best = Extension(NONE, MAX_CHI2, 0.0, 0.0, 0.0)
    for pair in pairs_from(search.hits.layer[second], search.layers):
        for rows in third_hits(first, second, line, pair, search):
            for start in range(rows.start, rows.stop, MASK_BITS):
                mask = hits_on_line(second, range(start, min(start + MASK_BITS, rows.stop)), line, search.hits)
                while mask:
                    third = start + rk.lowest_bit(mask)
                    mask &= mask - 1  # clears the lowest bit
                    fit = fit_triplet(first, second, third, line.scattering_strength, search.hits, search.beam)
                    chi2 = extension_chi2(fit, q_over_pt, variance)
                    if chi2 < best.chi2 and abs(fit.q_over_pt) * search.cuts.min_pt <= 1.0:
                        best = Extension(third, chi2, fit.q_over_pt, fit.q_over_pt_variance, fit.d0_variance)
    return best


def is_confirmed(second: int, probe: Extension, search: ProbeSearch) -> bool:
    """Three hits often line up by chance, and four seldom. So a probe needs a fourth, if it crosses a further layer."""
    _, _, layers_after = count_holes(second, probe.hit, search.hits, search.layers)
    return layers_after == 0 or extend(second, probe.hit, probe.q_over_pt, probe.q_over_pt_variance, search).hit != NONE


def sample_spacing(hits: BinnedHits, cuts: BeamSearchCuts) -> int:
    """Every n-th hit is a sample, and this is n. The threads of the hits that follow a sample share its work."""
    return max(len(hits) // cuts.samples, 1)


def find_probe(i: int, search: ProbeSearch, numbers: rk.Out[BeamProbeNumbers]) -> bool:
    """Try some of a sampled hit's partners, and note the probe whose hits line up best. It says whether there is one."""
    spacing = sample_spacing(search.hits, search.cuts)
    threads = min(spacing, THREADS_PER_SAMPLE)
    thread = i % spacing
    first = i - thread
    if thread >= threads:
        return False
    least_chi2 = MAX_CHI2
    for pair in pairs_from(search.hits.layer[first], search.layers):
        if not joins_next_pixels(pair, search):
            continue
        for rows in second_hits(first, search.pairs.outer[pair], search):
            for second in range(rows.start + thread, rows.stop, threads):
                if not points_to_collisions(first, second, search.hits):
                    continue
                probe = extend(first, second, 0.0, ANY_Q_OVER_PT, search)
                is_precise = probe.d0_variance <= rk.square(search.cuts.max_d0_error)
                if probe.chi2 < least_chi2 and is_precise and is_confirmed(second, probe, search):
                    least_chi2 = probe.chi2
                    numbers.middle[i] = second
                    numbers.outer[i] = probe.hit
                    numbers.variance[i] = probe.d0_variance
    return least_chi2 < MAX_CHI2


def write_probe(
    i: int, row: int, numbers: BeamProbeNumbers, hits: BinnedHits, cuts: BeamSearchCuts, probes: rk.Out[BeamProbes]
) -> None:
    """Write the probe that thread i found, as a circle."""
    first = i - i % sample_spacing(hits, cuts)
    second = numbers.middle[i]
    third = numbers.outer[i]
    dx, dy = hits.x[second] - hits.x[first], hits.y[second] - hits.y[first]
    chord = rk.hypot(dx, dy)
    curvature = circle_curvature(dx, dy, hits.x[third] - hits.x[second], hits.y[third] - hits.y[second])

    # At its first hit the circle points along the chord, turned back by half of the arc.
    sin_turn = rk.clamp(-0.5 * curvature * chord, -1.0, 1.0)
    cos_turn = rk.sqrt(1.0 - rk.square(sin_turn))
    probes.x[row], probes.y[row] = hits.x[first], hits.y[first]
    probes.cos[row] = (dx * cos_turn - dy * sin_turn) / chord
    probes.sin[row] = (dy * cos_turn + dx * sin_turn) / chord
    probes.curvature[row] = curvature
    probes.variance[row] = numbers.variance[i]


PROBING = rk.select(find_probe, over=BinnedHits, via=BeamProbeNumbers, into=write_probe, names=["find_probes", "list_probes"])


def grid_point(point: int, beam: Beam, grid: BeamGrid) -> tuple[float, float]:
    if point == AXIS:
        return 0.0, 0.0
    steps_x, steps_y = point % GRID_SIDE - GRID_REACH, point // GRID_SIDE - GRID_REACH
    return beam.x[0] + float(steps_x) * grid.step[0], beam.y[0] + float(steps_y) * grid.step[0]


@rk.kernel(over=VoteShares)
def vote_for_beam(i: int, probes: BeamProbes, beam: Beam, grid: BeamGrid, shares: rk.Out[VoteShares]) -> None:
    """Add up the votes that some of the probes give to one point, by how near to it they pass."""
    x, y = grid_point(i // THREADS_PER_POINT, beam, grid)
    grid_variance = rk.square(grid.step[0]) * (1 / 6)  # the beam lies between the points
    votes = 0.0
    for probe in range(i % THREADS_PER_POINT, len(probes), THREADS_PER_POINT):
        dx, dy = x - probes.x[probe], y - probes.y[probe]
        distance = dy * probes.cos[probe] - dx * probes.sin[probe] - 0.5 * probes.curvature[probe] * (dx * dx + dy * dy)
        votes += max(MAX_CHI2 - rk.square(distance) / (probes.variance[probe] + grid_variance), 0.0)
    shares.votes[i] = votes


@rk.kernel(over=BeamVotes)
def count_votes(
    i: int,
    shares: VoteShares,
    beam: Beam,
    grid: BeamGrid,
    cuts: BeamSearchCuts,
    points: rk.Out[BeamVotes],
    winner: rk.Out[BeamWinner],
) -> None:
    """Each point adds up its votes, and bids with them."""
    x, y = grid_point(i, beam, grid)
    votes = cuts.axis_votes if i == AXIS else -COST_PER_MM2 * (x * x + y * y)
    for thread in range(THREADS_PER_POINT):
        votes += shares.votes[i * THREADS_PER_POINT + thread]
    points.votes[i] = votes
    rk.atomic_max(winner.best_bid, 0, rank(votes, i))


@rk.kernel(over=Beam)
def move_to_winner(i: int, winner: BeamWinner, beam: rk.InOut[Beam], grid: rk.InOut[BeamGrid]) -> None:
    """The winner is the beam so far, and the middle of a finer grid."""
    beam.x[i], beam.y[i] = grid_point(bidder(winner.best_bid[i]), beam, grid)
    grid.step[i] /= ZOOM


BEAM_SEARCH = rk.Processor(
    "beam",
    [start_on_axis, *PROBING, *[vote_for_beam, count_votes, move_to_winner] * 2],
    __doc__,
)
