"""Link each hit to the two hits, two rows above and below it, with which it makes the straightest line.

Only links that both ends agree on are kept. They form chains, and a chain's lowest hit is the seed of a tracklet. Of equally
straight lines, that through the lower row of the hits wins: first below, then above.
"""

from numpy import float32, int32

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import local
from reco.engine.steps import Processor
from reco.engine.table import Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.maths import square
from reco.tpc.detector import Chamber, PadRows
from reco.tpc.grid import GridCells, GridHits, Grids, hits_in_slice, window
from reco.tpc.hits import Hits
from reco.tracking.kalman import Local

ROW_STEP = 2
MOST_NEIGHBOURS = 64  # in either row; a hit with more is in a crowd where no line means anything


class LinkCuts(Settings):
    max_dy = setting(30.0, "How far a neighbour may lie from the line to the beam.", "mm", limits=(0, 1e3))
    max_slope_z = setting(2.5, "How far it may lie in z, for each mm in x.", limits=(0, 100))
    max_kink = setting(6.0, "How far the middle hit may lie from the line through its neighbours.", "mm", limits=(0, 1e3))
    z_weight = setting(0.4, "What a kink in z counts against one in y. Hits are less precise in z.", limits=(0, 1e3))
    pointing_weight = setting(0.04, "What a slope away from the beam counts against a kink.", limits=(0, 1e3))
    min_chain = setting(3, "The fewest hits in a seed's chain.", limits=(3, 80))


class Links(Table, rows=Hits):
    """Each hit's neighbours."""

    up = column(int32, "A hit two rows further out, or -1.", initial=-1)
    down = column(int32, "A hit two rows further in, or -1.", initial=-1)


class SeedNumbers(Ranges, rows=Hits):
    """Counts 1 for each hit that starts a chain."""


class Seeds(Table, rows=Total(SeedNumbers), cleared=False):
    """The start hits."""

    hit = column(int32, "The lowest hit of a chain.")


def neighbours(
    i: int,
    pad_row: int,
    hits: Hits,
    pad_rows: PadRows,
    grids: Grids,
    cells: GridCells,
    placed: GridHits,
    cuts: LinkCuts,
    found: Local,
    slopes: Local,
) -> int:
    """List the hits near hit i in another row, with the slopes of the lines to them. It gives their number."""
    x, y, z = hits.local_x[i], hits.local_y[i], hits.z[i]
    straight_on, max_dz = y * pad_rows.x[pad_row] / x, cuts.max_slope_z * abs(pad_rows.x[pad_row] - x)
    area, n = window(pad_row, straight_on, z, cuts.max_dy, max_dz, grids), 0
    for layer in range(area.slices):
        for k in hits_in_slice(layer, area, cells):
            if abs(placed.local_y[k] - straight_on) <= cuts.max_dy and abs(placed.z[k] - z) <= max_dz:
                if n == MOST_NEIGHBOURS:
                    return 0
                per_dx = 1.0 / (hits.local_x[placed.hit[k]] - x)
                found[n], slopes[n, 0], slopes[n, 1] = placed.hit[k], (placed.local_y[k] - y) * per_dx, (placed.z[k] - z) * per_dx
                n += 1
    return n


@kernel(over=Hits)
def find_neighbours(
    i: int,
    hits: Hits,
    chamber: Chamber,
    pad_rows: PadRows,
    grids: Grids,
    cells: GridCells,
    placed: GridHits,
    cuts: LinkCuts,
    links: Out[Links],
) -> None:
    """Try each pair of a hit below and a hit above, and keep that whose slopes differ least."""
    pad_row = hits.pad_row[i]
    if not ROW_STEP <= pad_row % chamber.rows[0] < chamber.rows[0] - ROW_STEP:
        return
    above, slopes_above = local(MOST_NEIGHBOURS, int32), local((MOST_NEIGHBOURS, 2), float32)
    below, slopes_below = local(MOST_NEIGHBOURS, int32), local((MOST_NEIGHBOURS, 2), float32)
    n_above = neighbours(i, pad_row + ROW_STEP, hits, pad_rows, grids, cells, placed, cuts, above, slopes_above)
    n_below = neighbours(i, pad_row - ROW_STEP, hits, pad_rows, grids, cells, placed, cuts, below, slopes_below)
    least = square(4.0 * cuts.max_kink / (pad_rows.x[pad_row + ROW_STEP] - pad_rows.x[pad_row - ROW_STEP]))
    down, up = -1, -1
    for b in range(n_below):
        slant = cuts.pointing_weight * (
            square(slopes_below[b, 0] - hits.local_y[i] / hits.local_x[i]) + cuts.z_weight * square(slopes_below[b, 1])
        )
        for a in range(n_above):
            kink = slant + square(slopes_above[a, 0] - slopes_below[b, 0])
            kink += cuts.z_weight * square(slopes_above[a, 1] - slopes_below[b, 1])
            if kink <= least and (kink < least or (below[b] << 32 | above[a]) < (down << 32 | up)):
                least, down, up = kink, below[b], above[a]
    links.down[i], links.up[i] = down, up


@kernel(over=Hits)
def clean_links(i: int, proposed: Links, links: Out[Links]) -> None:
    """Keep a link only if the hit at its other end links back."""
    up, down = proposed.up[i], proposed.down[i]
    links.up[i] = up if up >= 0 and proposed.down[up] == i else -1
    links.down[i] = down if down >= 0 and proposed.up[down] == i else -1


def chain_length(hit: int, links: Links) -> int:
    length = 0
    while hit >= 0:
        length, hit = length + 1, links.up[hit]
    return length


@kernel(over=Hits)
def find_start_hits(i: int, links: Links, cuts: LinkCuts, numbers: Out[SeedNumbers]) -> None:
    """A start hit has no link downwards, and a long enough chain upwards."""
    numbers.count[i] = links.down[i] < 0 and chain_length(i, links) >= cuts.min_chain


@kernel(over=Hits)
def list_seeds(i: int, numbers: SeedNumbers, seeds: Out[Seeds]) -> None:
    """List the start hits."""
    if numbers.count[i]:
        seeds.hit[numbers.start[i]] = i


LINKING = Processor("linking", [find_neighbours, clean_links, find_start_hits, Scan(SeedNumbers), list_seeds], __doc__)
