"""Follow each candidate through the further layers with the Kalman filter, and add the hits that it meets.

In each layer the track takes the hit that earns the highest score, and then those on overlapping modules. Of two equal
scores the hit in the lower row is taken. It does not branch: a track that goes astray loses in association, and gets
another chance in the next pass, among fewer hits.
"""

from typing import NamedTuple

from numpy import float32, int32

from reco import kernels as rk
from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_max, local, sqrt
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Table, Total, column, setting
from reco.parallel.maths import TWO_PI, hypot, log, lowest_bit, square
from reco.silicon.binning import Azimuths, BinnedHits, PhiBins, sheet_of
from reco.silicon.candidates import HITS_PER_LAYER
from reco.silicon.doublets import AT_ONCE
from reco.silicon.layers import Layers, Route
from reco.silicon.triplets import EDGE_MARGIN
from reco.silicon.windows import WindowCuts, hit_chi2, residual_of, search_window
from reco.tracking.association import Claims, rank, rows_of
from reco.tracking.filtering import FAILED, Tracker, filter_hits
from reco.tracking.hits import CandidateHits, CandidateNumbers, CandidateRoom, Candidates, Hits
from reco.tracking.kalman import (
    COT,
    INWARDS,
    OUTWARDS,
    PHI,
    Q_OVER_PT,
    STATE_SIZE,
    cross_material,
    update_with_hit,
)
from reco.tracking.physics import MOST_GRAZING
from reco.tracking.propagation import (
    NEVER,
    FieldMap,
    Helix,
    Medium,
    Tubes,
    arc_to_radius,
    helix_at,
    path_through,
    point_after,
    point_of,
    propagate,
)

NONE = -1
TAIL = 5.0  # the degrees of freedom of Student's t, as in the triplets' scores
LONGEST_TURN = 2.0  # rad, from one layer to the next
LEAST_ARC = 1e-2  # mm
WINDOW_MARGIN = 0.5  # mm


class FollowingCuts(WindowCuts):
    min_hit_score = setting(-1.0, "The least that a hit must earn.", limits=(-1e3, 1e3))
    min_overlap_score = setting(1.0, "The same for a further hit in the same layer.", limits=(-1e3, 1e3))
    overlap_weight = setting(0.5, "How much of such a hit's score is added to the candidate's.", limits=(0, 10))
    hole_cost = setting(4.0, "The score that a track loses for each layer that it crosses without a hit.", limits=(0, 1e3))
    max_holes = setting(2, "It ends after so many holes in a row.", limits=(1, 100))
    max_new_hits = setting(32, "It also ends after so many new hits, in each direction.", limits=(0, 1000))


class Starts(Table, rows=Total(CandidateNumbers), cleared=False):
    """The candidates that are followed."""

    candidate = column(int32, "Its row before the others were dropped.")


@kernel(over=Candidates)
def nominate_candidates(i: int, candidates: Candidates, listed: CandidateHits, claims: Out[Claims]) -> None:
    """With their overlap hits, many candidates have become copies of each other. Each bids for its hits."""
    for k in rows_of(i, candidates):
        atomic_max(claims.best_bid, listed.hit[k], rank(candidates.score[i], i))


@kernel(over=Candidates)
def choose_candidates(
    i: int, candidates: Candidates, listed: CandidateHits, claims: Claims, chosen: Out[CandidateNumbers]
) -> None:
    """Only those that won a hit are worth following."""
    for k in rows_of(i, candidates):
        if claims.best_bid[listed.hit[k]] == rank(candidates.score[i], i):
            chosen.count[i] = 1


@kernel(over=Candidates)
def make_room_to_follow(
    i: int, candidates: Candidates, chosen: CandidateNumbers, cuts: FollowingCuts, starts: Out[Starts], room: Out[CandidateRoom]
) -> None:
    """Set aside rows before and after each candidate's hits."""
    if chosen.count[i]:
        starts.candidate[chosen.start[i]] = i
        room.count[chosen.start[i]] = candidates.n_hits[i] + 2 * cuts.max_new_hits


@kernel(over=Starts)
def move_candidates(
    i: int,
    starts: Starts,
    room: CandidateRoom,
    old: Candidates,
    old_listed: CandidateHits,
    cuts: FollowingCuts,
    new: Out[Candidates],
    listed: Out[CandidateHits],
) -> None:
    """Copy each candidate into the middle of its room."""
    source, row = starts.candidate[i], room.start[i] + cuts.max_new_hits
    new.first_hit[i], new.n_hits[i] = row, old.n_hits[source]
    new.score[i], new.q_over_pt[i] = old.score[source], old.q_over_pt[source]
    for k in rows_of(source, old):
        listed.hit[row], listed.layer[row] = old_listed.hit[k], old_listed.layer[k]
        row += 1


class Crossing(NamedTuple):
    layer: int
    arc: float
    is_sure: bool  # the track passes well inside the layer, so that no hit is a hole


def next_crossing(
    helix: Helix, direction: int, visited: int, blur: float, layers: Layers, route: Route, field: FieldMap
) -> Crossing:
    """The nearest layer that the track may touch. `visited` is the one that it is in."""
    r, to_beam = hypot(helix.x, helix.y), helix.x * helix.cos + helix.y * helix.sin
    best = Crossing(NONE, min(LONGEST_TURN / abs(helix.curvature), NEVER if direction == OUTWARDS else to_beam), False)
    for k in range(len(route)):
        layer = route.layer[k]
        if layers.barrel[layer]:
            gap = float(direction) * (layers.across[layer] - r)
            arc = float(direction) * arc_to_radius(layers.across[layer], helix) if 0.0 < gap < best.arc else NEVER
        else:
            arc = float(direction) * (layers.across[layer] - helix.z) / helix.cot
        if layer == visited or not LEAST_ARC < arc < best.arc:
            continue
        along, slant = helix.z + float(direction) * arc * helix.cot, abs(helix.cot)
        if not layers.barrel[layer]:
            point = point_after(float(direction) * arc, helix, field)
            along, slant = hypot(point.x, point.y), 1.0 / slant
        inside = min(along - layers.low[layer], layers.high[layer] - along)
        margin = EDGE_MARGIN + slant * layers.half_depth[layer] + blur * arc
        if inside > -margin:
            best = Crossing(int(layer), arc, inside > margin)
    return best


def is_level(row: int, helix: Helix, covariance: rk.Array[float32], binned: BinnedHits, cuts: FollowingCuts) -> bool:
    """A quick test in z that spares most hits the score."""
    _, _, up, s_zz = residual_of(row, helix, covariance, binned)
    return square(up) <= cuts.max_hit_chi2 * (s_zz + square(binned.error_along[row]) * (1.0 + square(helix.cot)))


def hit_score(
    row: int, helix: Helix, covariance: rk.Array[float32], hits: Hits, binned: BinnedHits, cuts: FollowingCuts
) -> float:
    """The logarithm of how much likelier the track is to leave a hit just there than chance is."""
    (chi2, determinant), hit = hit_chi2(row, helix, covariance, hits, binned), binned.hit[row]
    if not (determinant > 0.0 and chi2 <= cuts.max_hit_chi2):
        return -NEVER
    facing = abs(hits.normal[hit, 0] * helix.cos + hits.normal[hit, 1] * helix.sin + hits.normal[hit, 2] * helix.cot)
    area = TWO_PI * sqrt(determinant) / max(facing, MOST_GRAZING)  # of the error ellipse, on the sensor
    return -(0.5 * TAIL + 1.0) * log(1.0 + chi2 / TAIL) - log(area) - binned.log_density[row]


def is_on_new_module(row: int, found: rk.Array[int32], count: int, binned: BinnedHits) -> bool:
    for k in range(count):
        if binned.module[found[k]] == binned.module[row]:
            return False
    return True


def best_hit(
    layer: int,
    helix: Helix,
    covariance: rk.Array[float32],
    found: rk.Array[int32],
    count: int,
    hits: Hits,
    binned: BinnedHits,
    first_sheet: int,
    bins: PhiBins,
    layers: Layers,
    cuts: FollowingCuts,
) -> tuple[int, float]:
    """Its row and score. A module on which the track has `found` a hit already has no more."""
    best, highest = NONE, cuts.min_overlap_score if count else cuts.min_hit_score
    for stretch in search_window(first_sheet, layer, helix, covariance, WINDOW_MARGIN, bins, layers, cuts):
        for first in range(stretch.start, stretch.stop, AT_ONCE):
            level = 0  # a bit for each hit, so that a warp first searches together and then scores together
            for k in range(min(AT_ONCE, stretch.stop - first)):
                level |= int(is_level(first + k, helix, covariance, binned, cuts)) << k
            while level:
                row, level = first + lowest_bit(level), level & (level - 1)
                score = hit_score(row, helix, covariance, hits, binned, cuts)
                if (score > highest or (score == highest and row < best)) and is_on_new_module(row, found, count, binned):
                    best, highest = row, score
    return best, highest


def list_in_order(
    found: rk.Array[int32], count: int, helix: Helix, first: int, binned: BinnedHits, listed: InOut[CandidateHits]
) -> None:
    """Write a layer's hits from `first` on, in the order that the track crosses them."""
    along = local(HITS_PER_LAYER, float32)
    for k in range(count):
        dx, dy, dz = binned.x[found[k]] - helix.x, binned.y[found[k]] - helix.y, binned.z[found[k]] - helix.z
        along[k] = dx * helix.cos + dy * helix.sin + dz * helix.cot
    for k in range(count):
        row = first
        for other in range(count):
            row += along[other] < along[k] or (along[other] == along[k] and other < k)
        listed.hit[row], listed.layer[row] = binned.hit[found[k]], binned.layer[found[k]]


def has_hit_in(layer: int, first: int, last: int, listed: CandidateHits) -> bool:
    for k in range(first, last + 1):
        if listed.layer[k] == layer:
            return True
    return False


def follow(
    i: int,
    direction: int,
    hits: Hits,
    azimuths: Azimuths,
    binned: BinnedHits,
    bins: PhiBins,
    layers: Layers,
    route: Route,
    field: FieldMap,
    tubes: Tubes,
    cuts: FollowingCuts,
    candidates: InOut[Candidates],
    listed: InOut[CandidateHits],
) -> None:
    state, covariance, found = local(STATE_SIZE, float32), local((5, 5), float32), local(HITS_PER_LAYER, int32)
    first, last = candidates.first_hit[i], candidates.first_hit[i] + candidates.n_hits[i] - 1
    if filter_hits(Tracker(hits, Medium(field, tubes)), listed.hit, first, last, direction, state, covariance) == FAILED:
        return
    hit = listed.hit[last if direction == OUTWARDS else first]
    pivot, layer, is_inside = point_of(hits, hit), hits.layer[hit], True
    new_hits, holes, score, first_sheet = 0, 0, candidates.score[i], max(sheet_of(hit, azimuths) - layer, 0)
    for _ in range(len(layers)):
        if is_inside:  # the last hit's layer stands in for one that left none
            path = path_through(hits, hit, hits.material[hit] + hits.support[hit], state[PHI], state[COT])
            cross_material(path, 0.0, direction, state, covariance)
        helix = helix_at(pivot, state)
        crossing = next_crossing(helix, direction, layer, 2.0 * sqrt(covariance[PHI, PHI]), layers, route, field)
        if crossing.layer == NONE or holes == cuts.max_holes or new_hits + HITS_PER_LAYER > cuts.max_new_hits:
            break
        if has_hit_in(crossing.layer, first, last, listed):  # a track that is lost may turn back, and take a hit twice
            break
        target, layer, count = point_after(float(direction) * crossing.arc, helix, field), crossing.layer, 0
        for _ in range(HITS_PER_LAYER + 1):  # to the layer, and then from hit to hit
            propagate(pivot, target, direction, Medium(field, tubes), state, covariance)
            if count:
                update_with_hit(hits, hit, state, covariance)
            pivot, helix = target, helix_at(target, state)
            row, earned = best_hit(layer, helix, covariance, found, count, hits, binned, first_sheet, bins, layers, cuts)
            if row == NONE or count == HITS_PER_LAYER:
                break
            score += cuts.overlap_weight * earned if count else earned - cuts.hole_cost * float(holes)
            found[count], count, hit, holes = row, count + 1, binned.hit[row], 0
            target = point_of(hits, hit)
        list_in_order(found, count, helix, last + 1 if direction == OUTWARDS else first - count, binned, listed)
        first, last = (first, last + count) if direction == OUTWARDS else (first - count, last)
        new_hits, holes, is_inside = new_hits + count, holes + (crossing.is_sure and count == 0), crossing.is_sure or count > 0
    candidates.first_hit[i], candidates.n_hits[i] = first, last - first + 1
    candidates.score[i] = score - (cuts.hole_cost if holes and direction == OUTWARDS else 0.0)  # a particle may be absorbed
    candidates.q_over_pt[i] = state[Q_OVER_PT] if abs(state[Q_OVER_PT]) < NEVER else 0.0


@kernel(over=Candidates)
def follow_outwards(
    i: int,
    hits: Hits,
    azimuths: Azimuths,
    binned: BinnedHits,
    bins: PhiBins,
    layers: Layers,
    route: Route,
    field: FieldMap,
    tubes: Tubes,
    cuts: FollowingCuts,
    candidates: InOut[Candidates],
    listed: InOut[CandidateHits],
) -> None:
    """Filter a candidate's hits from the inside out, and go on from layer to layer until it has too many holes."""
    follow(i, OUTWARDS, hits, azimuths, binned, bins, layers, route, field, tubes, cuts, candidates, listed)


@kernel(over=Candidates)
def follow_inwards(
    i: int,
    hits: Hits,
    azimuths: Azimuths,
    binned: BinnedHits,
    bins: PhiBins,
    layers: Layers,
    route: Route,
    field: FieldMap,
    tubes: Tubes,
    cuts: FollowingCuts,
    candidates: InOut[Candidates],
    listed: InOut[CandidateHits],
) -> None:
    """The same towards the beam, with all that the outer hits have told. A seed need not start in the first layer."""
    follow(i, INWARDS, hits, azimuths, binned, bins, layers, route, field, tubes, cuts, candidates, listed)


_THINNING = [
    nominate_candidates,
    choose_candidates,
    Scan(CandidateNumbers),
    make_room_to_follow,
    Scan(CandidateRoom),
    move_candidates,
]
FOLLOWING = Processor("following", [*_THINNING, follow_outwards, follow_inwards], __doc__)
