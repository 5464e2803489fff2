"""Link each hit to the two hits, two rows above and below it, with which it makes the straightest line.

Only links that both ends agree on are kept. They form chains, and a chain's lowest hit is the seed of a tracklet. Of equally
straight lines, that whose hit below comes first in the table of hits wins. If that is the same hit, the one above decides.
"""

from numpy import float32, int32

from reco import kernels as rk
from reco.tpc.grid import Search, hits_in_slice, window_around
from reco.tpc.hits import Hits, row_of

ROW_STEP = 2
MOST_NEIGHBOURS = 64  # in either row; a hit with more is in a crowd where no line means anything
DY_DX, DZ_DX = range(2)  # the slopes of the line to a neighbour


class LinkCuts(rk.Settings):
    max_dy = rk.setting(30.0, "How far a neighbour may lie from the line to the beam.", "mm", limits=(0, 1e3))
    max_slope_z = rk.setting(2.5, "How far it may lie in z, for each mm in x.", limits=(0, 100))
    max_kink = rk.setting(6.0, "How far the middle hit may lie from the line through its neighbours.", "mm", limits=(0, 1e3))
    z_weight = rk.setting(0.4, "What a kink in z counts against one in y. Hits are less precise in z.", limits=(0, 1e3))
    pointing_weight = rk.setting(0.04, "What a slope away from the beam counts against a kink.", limits=(0, 1e3))
    min_chain = rk.setting(3, "The fewest hits in a seed's chain.", limits=(3, 80))


class Links(rk.Table, rows=Hits):
    """Each hit's neighbours."""

    up = rk.column(int32, "A hit two rows further out, or -1.", initial=-1)
    down = rk.column(int32, "A hit two rows further in, or -1.", initial=-1)


class SeedNumbers(rk.Ranges, rows=Hits):
    """Counts 1 for each hit that starts a chain."""


class Seeds(rk.Table, rows=rk.Total(SeedNumbers), cleared=False):
    """The start hits."""

    hit = rk.column(int32, "The lowest hit of a chain.")


def list_neighbours(
    i: int, pad_row: int, search: Search, cuts: LinkCuts, neighbours: rk.Array[int32], slopes: rk.Array[float32]
) -> int:
    """List the hits near hit i in another row, with the slopes of the lines to them. Return their number."""
    hits = search.hits
    grid_hits = search.grid_hits
    x, y, z = hits.local_x[i], hits.local_y[i], hits.z[i]
    row_x = search.geometry.pad_rows.x[pad_row]
    expected_y = y * row_x / x  # on the straight line from the beam
    max_dz = cuts.max_slope_z * abs(row_x - x)
    window = window_around(pad_row, expected_y, z, cuts.max_dy, max_dz, search.grids)
    n = 0
    for z_slice in range(window.slices):
        for k in hits_in_slice(z_slice, window, search.cells):
            if abs(grid_hits.local_y[k] - expected_y) <= cuts.max_dy and abs(grid_hits.z[k] - z) <= max_dz:
                if n == MOST_NEIGHBOURS:
                    return 0
                inverse_dx = 1.0 / (hits.local_x[grid_hits.hit[k]] - x)
                neighbours[n] = grid_hits.hit[k]
                slopes[n, DY_DX] = (grid_hits.local_y[k] - y) * inverse_dx
                slopes[n, DZ_DX] = (grid_hits.z[k] - z) * inverse_dx
                n += 1
    return n


def comes_first(down: int, up: int, other_down: int, other_up: int) -> bool:
    """The rule for two pairs of hits that are equally straight."""
    return down < other_down or (down == other_down and up < other_up)


@rk.kernel(over=Hits)
def find_neighbours(i: int, search: Search, cuts: LinkCuts, links: rk.Out[Links]) -> None:
    """Try each pair of a hit below and a hit above, and keep the pair whose slopes differ least."""
    hits = search.hits
    chamber, pad_rows = search.geometry
    if not ROW_STEP <= row_of(i, hits, chamber) < chamber.rows[0] - ROW_STEP:
        return
    row_above = hits.pad_row[i] + ROW_STEP
    above = rk.local(MOST_NEIGHBOURS, int32)
    slopes_above = rk.local((MOST_NEIGHBOURS, 2), float32)
    n_above = list_neighbours(i, row_above, search, cuts, above, slopes_above)
    row_below = hits.pad_row[i] - ROW_STEP
    below = rk.local(MOST_NEIGHBOURS, int32)
    slopes_below = rk.local((MOST_NEIGHBOURS, 2), float32)
    n_below = list_neighbours(i, row_below, search, cuts, below, slopes_below)

    # If the middle hit lies s beside a line of length L, the two slopes differ by 4 s / L.
    best_cost = rk.square(4.0 * cuts.max_kink / (pad_rows.x[row_above] - pad_rows.x[row_below]))
    down = -1
    up = -1
    for b in range(n_below):
        slope_from_beam = slopes_below[b, DY_DX] - hits.local_y[i] / hits.local_x[i]
        pointing_cost = cuts.pointing_weight * (rk.square(slope_from_beam) + cuts.z_weight * rk.square(slopes_below[b, DZ_DX]))
        for a in range(n_above):
            kink_y = slopes_above[a, DY_DX] - slopes_below[b, DY_DX]
            kink_z = slopes_above[a, DZ_DX] - slopes_below[b, DZ_DX]
            cost = pointing_cost + rk.square(kink_y) + cuts.z_weight * rk.square(kink_z)
            if cost <= best_cost and (cost < best_cost or comes_first(below[b], above[a], down, up)):
                best_cost = cost
                down = below[b]
                up = above[a]
    links.down[i] = down
    links.up[i] = up


@rk.kernel(over=Hits)
def clean_links(i: int, proposed: Links, links: rk.Out[Links]) -> None:
    """Keep a link only if the hit at its other end links back."""
    up = proposed.up[i]
    down = proposed.down[i]
    links.up[i] = up if up >= 0 and proposed.down[up] == i else -1
    links.down[i] = down if down >= 0 and proposed.up[down] == i else -1


def chain_length(hit: int, links: Links) -> int:
    """The number of hits from this one upwards."""
    length = 0
    while hit >= 0:
        length += 1
        hit = links.up[hit]
    return length


def is_start_hit(hit: int, links: Links, cuts: LinkCuts) -> bool:
    """A start hit has no link downwards, and a long enough chain upwards."""
    return links.down[hit] < 0 and chain_length(hit, links) >= cuts.min_chain


SELECT_SEEDS = rk.select(is_start_hit, over=Hits, via=SeedNumbers, into=Seeds, names=["find_start_hits", "list_seeds"])
LINKING = rk.Processor("linking", [find_neighbours, clean_links, *SELECT_SEEDS], __doc__)
