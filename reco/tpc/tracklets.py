"""Follow each seed through the chamber with the Kalman filter, one thread for each.

The filter starts from a helix through the seed's chain, and searches outwards in every second row. Then it turns round and
searches every row on the way in: the best stretch of those hits is the tracklet. It goes on into the next sector, and rows
that it crosses between two sectors' pads do not count as missed. In each row it takes the hit with the best odds against
chance, so it is stricter where hits are dense. Of equally good hits, that in the lower row of the hits wins.
"""

from typing import NamedTuple

from numpy import float32

from reco.engine.kernel import kernel
from reco.engine.primitives import local, sqrt
from reco.engine.steps import Processor
from reco.engine.table import InOut, Settings, setting
from reco.parallel.maths import sin_cos, square
from reco.tpc import seeds as seeding
from reco.tpc.detector import MOST_ROWS, Chamber, PadRows, sector_width
from reco.tpc.filtering import Pivot, advance, chi_square, evidence, guess_helix, likely_z, seen_from
from reco.tpc.grid import GridCells, GridHits, Grids, hits_in_slice, window
from reco.tpc.hits import Hits, hit_errors
from reco.tpc.links import ROW_STEP, Links, Seeds, chain_length
from reco.tpc.seeds import DueSeeds, Tracklets, Visits, open_tracklets, pick_seeds
from reco.tracking.kalman import COT, INWARDS, OUTWARDS, PHI, Q_OVER_PT, STATE_SIZE, D, Local, Z, add_measurement
from reco.tracking.physics import arc_length, curvature

TURNING_DOUBT = 16.0  # the covariance grows by this on turning round, since the same hits are about to count again
SEARCH_ERROR = 1.5  # mm: a cluster's error, for sizing the window before any cluster is known


class FollowingCuts(Settings):
    max_chi2 = setting(16.0, "The largest chi-square with which a hit joins a tracklet.", limits=(0, 1e6))
    max_window = setting(14.0, "How far from the prediction a hit may lie at most, in y and z.", "mm", limits=(0, 1e3))
    max_missed = setting(8, "After more empty rows than this, one after the other, the search ends.", limits=(0, MOST_ROWS))
    max_sin = setting(0.94, "It also ends where the sine of the track's angle to the x axis passes this.", limits=(0, 0.999))
    edge_pads = setting(1.5, "A row does not count as empty so near to its end.", "pads", limits=(0, 100))
    min_evidence = setting(0.0, "The least logarithm of the odds that a hit is the track's, and not chance.", limits=(-1e6, 1e6))
    hole_cost = setting(1.0, "A tracklet's quality is its hits' evidence, less this for each empty row.", limits=(0, 1e3))


class Surroundings(NamedTuple):
    """All that a search reads."""

    hits: Hits
    chamber: Chamber
    pad_rows: PadRows
    grids: Grids
    cells: GridCells
    placed: GridHits
    cuts: FollowingCuts


class Crossing(NamedTuple):
    """Where and in which direction a track crosses a row. `cos` is 0 if it does not, or not steeply enough."""

    point: Pivot
    sin: float
    cos: float


class Sighting(NamedTuple):
    """A hit as a track sees it: its D and Z from the pivot, and their errors."""

    hit: int
    evidence: float
    d: float
    z: float
    errors: tuple[float, float, float]


def crossing(pivot: Pivot, pad_row: int, around: Surroundings, state: Local) -> Crossing:
    """With the line that a pad row lies on."""
    start, turn = seen_from(pad_row, pivot, around.chamber)
    (sin, cos), bend = sin_cos(state[PHI] - turn), curvature(state[Q_OVER_PT], around.chamber.field[0])
    dx = around.pad_rows.x[pad_row] - (start.x - state[D] * sin)
    new_sin = sin + bend * dx
    if not (abs(new_sin) < around.cuts.max_sin and cos > 0.0):
        return Crossing(start, 1.0, 0.0)
    new_cos = sqrt(1.0 - square(new_sin))
    slope = (sin + new_sin) / (cos + new_cos)
    y, rise = start.y + state[D] * cos + slope * dx, state[COT] * arc_length(dx * sqrt(1.0 + square(slope)), bend)
    return Crossing(Pivot(pad_row, around.pad_rows.x[pad_row], y, start.z + state[Z] + rise, 0.0), new_sin, new_cos)


def next_crossing(pivot: Pivot, steps: int, around: Surroundings, state: Local) -> Crossing:
    """So many rows on, in this sector or the next."""
    rows, sectors, half_angle = around.chamber.rows[0], around.chamber.sectors[0], 0.5 * sector_width(around.chamber)
    found = crossing(pivot, pivot.pad_row + steps, around, state)
    if found.cos > 0.0 and abs(found.point.y) > found.point.x * half_angle * (1.0 + square(half_angle) * (1 / 3)):
        sector = found.point.pad_row // rows % sectors
        neighbour = (sector + (1 if found.point.y > 0.0 else -1)) % sectors
        found = crossing(pivot, found.point.pad_row + (neighbour - sector) * rows, around, state)
    return found


def sighting(hit: int, there: Crossing, around: Surroundings, state: Local, covariance: Local) -> Sighting:
    (point, sin, cos), hits, chamber = there, around.hits, around.chamber
    dx, dy = hits.local_x[hit] - point.x, hits.local_y[hit] - point.y
    d, z = dy * cos - dx * sin, hits.z[hit] - point.z - state[COT] * (dx * cos + dy * sin)
    errors = hit_errors(hit, likely_z(point, chamber, state), sin, cos, state[COT], hits, chamber, around.pad_rows)
    chi2 = chi_square(d - state[D], z - state[Z], errors, covariance)
    return Sighting(
        hit if chi2 <= around.cuts.max_chi2 else -1, evidence(chi2, errors, hits.crowding[hit], covariance), d, z, errors
    )


def best_hit(there: Crossing, around: Surroundings, state: Local, covariance: Local) -> Sighting:
    """Its hit is -1 if none fits."""
    point, placed, cuts = there.point, around.placed, around.cuts
    half_y = min(sqrt(cuts.max_chi2 * (covariance[D, D] + square(SEARCH_ERROR))) / there.cos, cuts.max_window)
    half_z = min(sqrt(cuts.max_chi2 * (covariance[Z, Z] + square(SEARCH_ERROR) * (1.0 + square(state[COT])))), cuts.max_window)
    area = window(point.pad_row, point.y, point.z, half_y, half_z, around.grids)
    best = Sighting(-1, cuts.min_evidence, 0.0, 0.0, (0.0, 0.0, 0.0))
    for layer in range(area.slices):
        for k in hits_in_slice(layer, area, around.cells):
            if abs(placed.local_y[k] - point.y) <= half_y and abs(placed.z[k] - point.z) <= half_z:
                seen = sighting(placed.hit[k], there, around, state, covariance)
                if seen.hit >= 0 and (seen.evidence > best.evidence or (seen.evidence == best.evidence and seen.hit < best.hit)):
                    best = seen
    return best


def add_sighting(seen: Sighting, state: Local, covariance: Local) -> None:
    """The Kalman update for a hit that lies beside the pivot."""
    state[D], state[Z] = state[D] - seen.d, state[Z] - seen.z
    add_measurement(seen.errors, state, covariance)
    state[D], state[Z] = state[D] + seen.d, state[Z] + seen.z


def is_on_pads(pivot: Pivot, pad_rows: PadRows, cuts: FollowingCuts) -> bool:
    return abs(pivot.y) < (0.5 * float(pad_rows.pads[pivot.pad_row]) - cuts.edge_pads) * pad_rows.pad_width[pivot.pad_row]


def hit_along(hit: int, steps: int, links: Links) -> int:
    for _ in range(steps):
        hit = links.up[hit]
    return hit


class Stretch(NamedTuple):
    """Rows of a tracklet, and what their hits and holes add up to."""

    inner: int
    outer: int
    quality: float


def extended(stretch: Stretch, row: int, gain: float, cost: float) -> Stretch:
    """By one more hit further in. What is worth less than the holes before that hit is left behind."""
    return Stretch(row, stretch.outer, stretch.quality - cost + gain) if stretch.quality > cost else Stretch(row, row, gain)


def keep_only(stretch: Stretch, i: int, tracklets: Tracklets, visits: Visits) -> None:
    tracklets.n_hits[i], tracklets.quality[i] = 0, stretch.quality
    for row in range(MOST_ROWS):
        if not stretch.inner <= row <= stretch.outer:
            tracklets.hit[i, row] = -1
        elif tracklets.hit[i, row] >= 0:
            tracklets.n_hits[i], visits.visited[tracklets.hit[i, row]] = tracklets.n_hits[i] + 1, 1


@kernel(over=DueSeeds)
def follow_seeds(
    thread: int,
    due: DueSeeds,
    seeds: Seeds,
    links: Links,
    hits: Hits,
    chamber: Chamber,
    pad_rows: PadRows,
    grids: Grids,
    cells: GridCells,
    placed: GridHits,
    cuts: FollowingCuts,
    tracklets: InOut[Tracklets],
    visits: InOut[Visits],
) -> None:
    """Outwards to learn the track, and inwards to collect its hits."""
    i, around = due.seed[thread], Surroundings(hits, chamber, pad_rows, grids, cells, placed, cuts)
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    first, steps = seeds.hit[i], min(chain_length(seeds.hit[i], links) - 1, 8)
    middle, last = hit_along(first, steps // 2, links), hit_along(first, steps, links)
    pivot = guess_helix(first, middle, last, hits, chamber, state, covariance)
    row, stretch = pivot.pad_row % chamber.rows[0], Stretch(0, -1, 0.0)
    best = stretch
    for way in (OUTWARDS, INWARDS):
        missed, step = 0, 0
        while missed <= cuts.max_missed and 0 <= row + step < chamber.rows[0]:
            there = next_crossing(pivot, step, around, state)
            if there.cos == 0.0:
                break
            pivot, row = advance(pivot, there.point, way, chamber, state, covariance), row + step
            seen = best_hit(there, around, state, covariance)
            if seen.hit >= 0:
                add_sighting(seen, state, covariance)
                if way == INWARDS:
                    tracklets.hit[i, row], stretch = (
                        seen.hit,
                        extended(stretch, row, seen.evidence, cuts.hole_cost * float(missed)),
                    )
                    best = stretch if stretch.quality > best.quality else best
                missed = 0
            elif way == OUTWARDS or stretch.outer >= 0:  # the way back begins with the empty rows that ended the way out
                missed += is_on_pads(pivot, pad_rows, cuts)
            step = INWARDS if way == INWARDS else min(ROW_STEP, max(chamber.rows[0] - 1 - row, 1))
        for a in range(5):
            for b in range(5):
                covariance[a, b] *= TURNING_DOUBT
    keep_only(best, i, tracklets, visits)
    tracklets.q_over_pt[i] = state[Q_OVER_PT] if tracklets.n_hits[i] else 0.0


ROUND, ABOUT = [pick_seeds, follow_seeds], f"{__doc__}\n{seeding.__doc__}"
FOLLOWING = [
    Processor("following_long", [open_tracklets, *ROUND], ABOUT, {"min_chain": 10, "row_step": 2}),
    Processor("following_medium", ROUND, ABOUT, {"min_chain": 6}),
    Processor("following_short", ROUND, ABOUT),
]
