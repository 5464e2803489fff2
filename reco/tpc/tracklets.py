"""Follow each seed through the chamber with the Kalman filter, one thread for each.

The filter starts from a helix through the seed's chain, and searches outwards in every second row. Then it turns round and
searches every row on the way in: those hits are the tracklet. It goes on into the next sector, and rows that it crosses
between two sectors' pads do not count as missed. Of equally good hits, that in the lower row of the hits wins.
"""

from typing import NamedTuple

from numpy import float32, int32

from reco.engine.kernel import kernel
from reco.engine.primitives import local, sqrt
from reco.engine.steps import Processor
from reco.engine.table import Out, Settings, Table, column, setting
from reco.parallel.maths import sin_cos, square, wrap_angle
from reco.tpc.detector import MOST_ROWS, Chamber, PadRows, sector_width
from reco.tpc.filtering import Pivot, advance, chi_square, errors_of, guess_helix, likely_z, seen_from
from reco.tpc.grid import GridCells, GridHits, Grids, hits_in_slice, window
from reco.tpc.hits import Hits
from reco.tpc.links import ROW_STEP, Links, Seeds, chain_length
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


class Tracklets(Table, rows=Seeds):
    """What became of each seed. Many tracklets are the same track."""

    n_hits = column(int32, "How many hits it has.")
    quality = column(float32, "The higher, the better.")
    q_over_pt = column(float32, "A first estimate.", "1/GeV")
    hit = column(int32, "Its hit in each row, or -1.", shape=(MOST_ROWS,), initial=-1)


class Surroundings(NamedTuple):
    """All that a search reads."""

    hits: Hits
    chamber: Chamber
    pad_rows: PadRows
    grids: Grids
    cells: GridCells
    placed: GridHits
    cuts: FollowingCuts


def crossing(pivot: Pivot, pad_row: int, around: Surroundings, state: Local) -> tuple[Pivot, bool]:
    """Where the track crosses a pad row's line, and whether it does so steeply enough."""
    start, turn = seen_from(pad_row, pivot, around.chamber)
    (sin, cos), bend = sin_cos(wrap_angle(state[PHI] - turn)), curvature(state[Q_OVER_PT], around.chamber.field[0])
    dx = around.pad_rows.x[pad_row] - (start.x - state[D] * sin)
    new_sin = sin + bend * dx
    if not (abs(new_sin) < around.cuts.max_sin and cos > 0.0):
        return start, False
    slope = (sin + new_sin) / (cos + sqrt(1.0 - square(new_sin)))
    y, z = start.y + state[D] * cos + slope * dx, start.z + state[Z] + state[COT] * arc_length(dx * sqrt(1.0 + square(slope)), bend)
    return Pivot(pad_row, around.pad_rows.x[pad_row], y, z, 0.0), True


def next_crossing(pivot: Pivot, steps: int, around: Surroundings, state: Local) -> tuple[Pivot, bool]:
    """So many rows on, in this sector or the next."""
    rows, sectors = around.chamber.rows[0], around.chamber.sectors[0]
    point, reached = crossing(pivot, pivot.pad_row + steps, around, state)
    half_angle = 0.5 * sector_width(around.chamber)
    if reached and abs(point.y) > point.x * half_angle * (1.0 + square(half_angle) * (1 / 3)):
        sector = point.pad_row // rows % sectors
        neighbour = (sector + (1 if point.y > 0.0 else -1)) % sectors
        point, reached = crossing(pivot, point.pad_row + (neighbour - sector) * rows, around, state)
    return point, reached


def offset_of(hit: int, pivot: Pivot, hits: Hits, state: Local) -> tuple[float, float]:
    """The D and Z of a hit near the pivot."""
    (sin, cos), dx, dy = sin_cos(state[PHI]), hits.local_x[hit] - pivot.x, hits.local_y[hit] - pivot.y
    return dy * cos - dx * sin, hits.z[hit] - pivot.z - state[COT] * (dx * cos + dy * sin)


def best_hit(pivot: Pivot, around: Surroundings, state: Local, covariance: Local) -> int:
    """In the pivot's row; -1 if none fits."""
    hits, placed, cuts = around.hits, around.placed, around.cuts
    cos = sin_cos(state[PHI])[1]
    half_y = min(sqrt(cuts.max_chi2 * (covariance[D, D] + square(SEARCH_ERROR))) / cos, cuts.max_window)
    half_z = min(sqrt(cuts.max_chi2 * (covariance[Z, Z] + square(SEARCH_ERROR) * (1.0 + square(state[COT])))), cuts.max_window)
    area, best, least = window(pivot.pad_row, pivot.y, pivot.z, half_y, half_z, around.grids), -1, cuts.max_chi2
    for layer in range(area.slices):
        for k in hits_in_slice(layer, area, around.cells):
            if abs(placed.local_y[k] - pivot.y) <= half_y and abs(placed.z[k] - pivot.z) <= half_z:
                hit = placed.hit[k]
                d, z = offset_of(hit, pivot, hits, state)
                errors = errors_of(hit, likely_z(pivot, around.chamber, state), hits, around.chamber, around.pad_rows, state)
                chi2 = chi_square(d - state[D], z - state[Z], errors, covariance)
                if chi2 < least or (chi2 == least and hit < best):
                    best, least = hit, chi2
    return best


def add_nearby_hit(hit: int, pivot: Pivot, around: Surroundings, state: Local, covariance: Local) -> float:
    """The Kalman update for a hit that lies beside the pivot. It gives the chi-square."""
    d, z = offset_of(hit, pivot, around.hits, state)
    errors = errors_of(hit, likely_z(pivot, around.chamber, state), around.hits, around.chamber, around.pad_rows, state)
    state[D], state[Z] = state[D] - d, state[Z] - z
    chi2 = add_measurement(errors, state, covariance)
    state[D], state[Z] = state[D] + d, state[Z] + z
    return chi2


def is_on_pads(pivot: Pivot, pad_rows: PadRows, cuts: FollowingCuts) -> bool:
    return abs(pivot.y) < (0.5 * float(pad_rows.pads[pivot.pad_row]) - cuts.edge_pads) * pad_rows.pad_width[pivot.pad_row]


def hit_along(hit: int, steps: int, links: Links) -> int:
    for _ in range(steps):
        hit = links.up[hit]
    return hit


@kernel(over=Seeds)
def follow_seeds(
    i: int,
    seeds: Seeds,
    links: Links,
    hits: Hits,
    chamber: Chamber,
    pad_rows: PadRows,
    grids: Grids,
    cells: GridCells,
    placed: GridHits,
    cuts: FollowingCuts,
    tracklets: Out[Tracklets],
) -> None:
    """Outwards to learn the track, and inwards to collect its hits."""
    around = Surroundings(hits, chamber, pad_rows, grids, cells, placed, cuts)
    state, covariance = local(STATE_SIZE, float32), local((5, 5), float32)
    first, steps = seeds.hit[i], min(chain_length(seeds.hit[i], links) - 1, 8)
    middle, last = hit_along(first, steps // 2, links), hit_along(first, steps, links)
    pivot = guess_helix(first, middle, last, hits, chamber, state, covariance)
    row, n_hits, chi2 = pivot.pad_row % chamber.rows[0], 0, 0.0
    for way in (OUTWARDS, INWARDS):
        missed, step = 0, 0
        while missed <= cuts.max_missed and 0 <= row + step < chamber.rows[0]:
            target, reached = next_crossing(pivot, step, around, state)
            if not reached:
                break
            pivot, row = advance(pivot, target, way, chamber, state, covariance), row + step
            hit = best_hit(pivot, around, state, covariance)
            if hit >= 0:
                added, missed = add_nearby_hit(hit, pivot, around, state, covariance), 0
                if way == INWARDS:
                    tracklets.hit[i, row], n_hits, chi2 = hit, n_hits + 1, chi2 + added
            elif way == OUTWARDS or n_hits:  # the way back begins with the empty rows that ended the way out
                missed += is_on_pads(pivot, pad_rows, cuts)
            step = INWARDS if way == INWARDS else min(ROW_STEP, max(chamber.rows[0] - 1 - row, 1))
        for a in range(5):
            for b in range(5):
                covariance[a, b] *= TURNING_DOUBT
    tracklets.n_hits[i], tracklets.quality[i] = n_hits, float(n_hits) - cuts.chi2_weight * chi2
    tracklets.q_over_pt[i] = state[Q_OVER_PT] if n_hits else 0.0


FOLLOWING = Processor("following", [follow_seeds], __doc__)
