"""Follow each seed through the chamber with the Kalman filter, one thread for each.

The filter starts from a helix through the seed's chain, and searches outwards in every second row. Then it turns round and
searches every row on the way in: those hits are the tracklet. It goes on into the next sector, and rows that it crosses
between two sectors' pads do not count as missed. Of equally good hits, that in the lower row of the hits wins.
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
from reco.tpc.filtering import Pivot, advance, chi_square, guess_helix, likely_z, seen_from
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
    max_missed = setting(4, "After more empty rows than this, one after the other, the search ends.", limits=(0, MOST_ROWS))
    max_sin = setting(0.94, "It also ends where the sine of the track's angle to the x axis passes this.", limits=(0, 0.999))
    edge_pads = setting(1.5, "A row does not count as empty so near to its end.", "pads", limits=(0, 100))
    chi2_weight = setting(0.1, "A tracklet's quality is its hits, less this for each unit of chi-square.", limits=(0, 1e3))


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
    chi2: float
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
    return Sighting(hit, chi_square(d - state[D], z - state[Z], errors, covariance), d, z, errors)


def best_hit(there: Crossing, around: Surroundings, state: Local, covariance: Local) -> Sighting:
    """Its hit is -1 if none fits."""
    point, placed, cuts = there.point, around.placed, around.cuts
    half_y = min(sqrt(cuts.max_chi2 * (covariance[D, D] + square(SEARCH_ERROR))) / there.cos, cuts.max_window)
    half_z = min(sqrt(cuts.max_chi2 * (covariance[Z, Z] + square(SEARCH_ERROR) * (1.0 + square(state[COT])))), cuts.max_window)
    area = window(point.pad_row, point.y, point.z, half_y, half_z, around.grids)
    best = Sighting(-1, cuts.max_chi2, 0.0, 0.0, (0.0, 0.0, 0.0))
    for layer in range(area.slices):
        for k in hits_in_slice(layer, area, around.cells):
            if abs(placed.local_y[k] - point.y) <= half_y and abs(placed.z[k] - point.z) <= half_z:
                seen = sighting(placed.hit[k], there, around, state, covariance)
                if seen.chi2 < best.chi2 or (seen.chi2 == best.chi2 and seen.hit < best.hit):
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
    row, n_hits, chi2 = pivot.pad_row % chamber.rows[0], 0, 0.0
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
                missed = 0
                if way == INWARDS:
                    tracklets.hit[i, row], visits.visited[seen.hit] = seen.hit, 1
                    n_hits, chi2 = n_hits + 1, chi2 + seen.chi2
            elif way == OUTWARDS or n_hits:  # the way back begins with the empty rows that ended the way out
                missed += is_on_pads(pivot, pad_rows, cuts)
            step = INWARDS if way == INWARDS else min(ROW_STEP, max(chamber.rows[0] - 1 - row, 1))
        for a in range(5):
            for b in range(5):
                covariance[a, b] *= TURNING_DOUBT
    tracklets.n_hits[i], tracklets.quality[i] = n_hits, float(n_hits) - cuts.chi2_weight * chi2
    tracklets.q_over_pt[i] = state[Q_OVER_PT] if n_hits else 0.0


ROUND, ABOUT = [pick_seeds, follow_seeds], f"{__doc__}\n{seeding.__doc__}"
FOLLOWING = [
    Processor("following_long", [open_tracklets, *ROUND], ABOUT, {"min_chain": 10, "row_step": 2}),
    Processor("following_medium", ROUND, ABOUT, {"min_chain": 6}),
    Processor("following_short", ROUND, ABOUT),
]
