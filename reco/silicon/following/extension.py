"""Extend a candidate layer by layer: find the next layer, propagate to it, and update the track with its hits there."""

from numpy import float32, int32

from reco import kernels as rk
from reco.silicon.binning import Azimuths, BinnedHits, layer_slice_of
from reco.silicon.candidates import ListedCandidates
from reco.silicon.following.cuts import FollowingCuts
from reco.silicon.following.hit_search import NO_HIT, SHORTLIST, HitSearch, Shortlist, score_again, search_layer, takes_next_hit
from reco.silicon.following.navigation import NO_LAYER, Crossing, Geometry, is_innermost, next_layer
from reco.silicon.overlaps import HITS_PER_LAYER, list_by_distance
from reco.tracking.filtering import FAILED, Tracker, filter_hits
from reco.tracking.hits import CandidateHits, Candidates, Hits
from reco.tracking.kalman import COT, INWARDS, OUTWARDS, PHI, Q_OVER_PT, STATE_SIZE, Filter, cross_material, update_with_hit
from reco.tracking.propagation import NEVER, Helix, Point, helix_at, path_through, point_of, propagate


class Following(rk.Group):
    """All that following reads."""

    tracker: Tracker
    geometry: Geometry
    search: HitSearch
    azimuths: Azimuths


def cross_layer_of(hit: int, direction: int, hits: Hits, track: Filter) -> None:
    """Scatter and lose energy in the sensor and the support of a hit's layer."""
    thickness = path_through(hits, hit, hits.material[hit] + hits.support[hit], track.state[PHI], track.state[COT])
    cross_material(thickness, 0.0, direction, track.state, track.covariance)


def collect_layer_hits(
    pivot: Point,
    crossing: Crossing,
    first_layer_slice: int,
    direction: int,
    track: Filter,
    found: Shortlist,
    tables: Following,
) -> tuple[int, Point, Helix]:
    """Propagate to the layer, and then to the best hit there, and update; and again, while there is an overlapping hit.

    It gives the number of hits, and the pivot and the helix at the end. The step to the layer shares the loop with the
    steps to its hits, since each call of `propagate` is inlined, and a second one would double that code.
    """
    hits = tables.tracker.hits
    target = crossing.point
    target_hit = NO_HIT
    n_found = 0
    n_listed = 0
    while True:
        propagate(pivot, target, direction, tables.tracker.medium, track.state, track.covariance)
        pivot = target
        if target_hit != NO_HIT:
            update_with_hit(hits, target_hit, track.state, track.covariance)
        helix = helix_at(pivot, track.state)
        if n_found == 0:
            n_listed = search_layer(first_layer_slice, crossing.layer, helix, track.covariance, found, tables.search)
        else:
            n_listed = score_again(n_found, n_listed, helix, track.covariance, found, tables.search)
        if n_found == HITS_PER_LAYER or not takes_next_hit(n_found, n_listed, found, tables.search.cuts):
            break
        target_hit = tables.search.binned.hit[found.rows[n_found]]
        n_found += 1
        target = point_of(hits, target_hit)
    return n_found, pivot, helix


def score_after_layer(score: float, holes: int, found: Shortlist, n_found: int, cuts: FollowingCuts) -> float:
    """The layer's first hit counts in full, and pays for the holes before it. Overlapping hits count for less."""
    score += found.scores[0] - cuts.hole_cost * float(holes)
    for k in range(1, n_found):
        score += cuts.overlap_weight * found.scores[k]
    return score


def list_layer_hits(
    found: Shortlist, n_found: int, helix: Helix, first_row: int, binned: BinnedHits, listed: rk.InOut[CandidateHits]
) -> None:
    """Write them in the order that the particle crossed them."""
    distances = rk.local(HITS_PER_LAYER, float32)
    for k in range(n_found):
        row = found.rows[k]
        dx, dy, dz = binned.x[row] - helix.x, binned.y[row] - helix.y, binned.z[row] - helix.z
        distances[k] = dx * helix.cos + dy * helix.sin + dz * helix.cot
    list_by_distance(found.rows, distances, n_found, first_row, binned, listed)


def has_hit_in(layer: int, first: int, last: int, listed: CandidateHits) -> bool:
    for k in range(first, last + 1):
        if listed.layer[k] == layer:
            return True
    return False


def follow(i: int, direction: int, tables: Following, growing: rk.InOut[ListedCandidates]) -> None:
    """Extend candidate i OUTWARDS or INWARDS. Its hits are the rows from `first` to `last` of the listed hits."""
    candidates, listed = growing
    hits = tables.tracker.hits
    binned = tables.search.binned
    cuts = tables.search.cuts
    track = Filter(rk.local(STATE_SIZE, float32), rk.local((5, 5), float32))
    found = Shortlist(rk.local(SHORTLIST, int32), rk.local(SHORTLIST, float32))

    # Filter the hits that it has, and start at the last of them.
    first = candidates.first_hit[i]
    last = first + candidates.n_hits[i] - 1
    if filter_hits(tables.tracker, listed.hit, first, last, direction, track.state, track.covariance) == FAILED:
        return
    hit = listed.hit[last if direction == OUTWARDS else first]
    pivot = point_of(hits, hit)
    layer = hits.layer[hit]
    first_layer_slice = max(layer_slice_of(hit, tables.azimuths) - layer, 0)  # of its time slice

    score = candidates.score[i]
    n_new = 0
    holes = 0  # since the last hit
    is_in_material = True
    for _ in range(len(tables.geometry.layers)):
        if is_in_material:
            cross_layer_of(hit, direction, hits, track)  # after a hole, the last hit's layer stands in
        angle_error = 2.0 * rk.sqrt(track.covariance[PHI, PHI])
        crossing = next_layer(helix_at(pivot, track.state), direction, layer, angle_error, tables.geometry)
        layer = crossing.layer
        if layer == NO_LAYER or holes == cuts.max_holes or n_new + HITS_PER_LAYER > cuts.max_new_hits:
            break
        if has_hit_in(layer, first, last, listed):  # a track that is lost may turn back, and take a hit twice
            break

        n_found, pivot, helix = collect_layer_hits(pivot, crossing, first_layer_slice, direction, track, found, tables)
        is_in_material = n_found > 0 or crossing.is_sure
        if n_found == 0:
            if crossing.is_sure:
                holes += 1
            continue

        score = score_after_layer(score, holes, found, n_found, cuts)
        holes = 0
        n_new += n_found
        hit = binned.hit[found.rows[n_found - 1]]
        if direction == OUTWARDS:
            first_row = last + 1
            last += n_found
        else:
            first -= n_found
            first_row = first
        list_layer_hits(found, n_found, helix, first_row, binned, listed)

    if holes > 0 and direction == OUTWARDS:  # the particle may have been absorbed, so holes at the end count as one
        score -= cuts.hole_cost
    candidates.first_hit[i] = first
    candidates.n_hits[i] = last - first + 1
    candidates.score[i] = score
    candidates.q_over_pt[i] = track.state[Q_OVER_PT] if abs(track.state[Q_OVER_PT]) < NEVER else 0.0


@rk.kernel(over=Candidates)
def follow_outwards(i: int, tables: Following, growing: rk.InOut[ListedCandidates]) -> None:
    """Filter a candidate's hits from the inside out, and go on from layer to layer until it has too many holes."""
    follow(i, OUTWARDS, tables, growing)


@rk.kernel(over=Candidates)
def follow_inwards(i: int, tables: Following, growing: rk.InOut[ListedCandidates]) -> None:
    """The same towards the beam, starting from the outermost hit. A seed need not start in the first layer."""
    first_layer = growing.listed.layer[growing.candidates.first_hit[i]]
    if not is_innermost(first_layer, tables.geometry):
        follow(i, INWARDS, tables, growing)
