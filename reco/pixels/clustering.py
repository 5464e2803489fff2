"""Join touching cells into clusters: connected components, by union-find.

A cluster's root is its first cell in canonical order. Clusters are numbered in the order of their roots, and a
cluster's charges are added in the order of its cells, so nothing depends on thread order.
"""

from typing import NamedTuple

from numpy import float32, int32

from reco import kernels as rk
from reco.parallel.search import lower_bound
from reco.parallel.union_find import attach
from reco.pixels.sorting import WINDOW, Cells, SortedCells, count_below, position_of

CH0_STEP = position_of(0, 1, 0)  # from a position to that at the next ch0


class Neighbourhood(rk.Settings):
    reach0 = rk.setting(
        1, "Cells touch if their ch0 differ by at most this, and their ch1 by at most reach1.", "cells", limits=(0, 64)
    )
    reach1 = rk.setting(1, "The same along ch1. With both at 1, a cell has eight neighbours.", "cells", limits=(0, 64))
    reach_time = rk.setting(0, "The same in time.", "frames", limits=(0, 65535))


class ChargeCut(rk.Settings):
    min_charge = rk.setting(0.0, "A cluster with less charge is dropped. It is in the input's units.", limits=(0, 1e30))


class Links(rk.Table, unordered=True):
    """The union-find forest over the sorted cells. Its shape depends on thread order; its roots do not."""

    parent = rk.column(int32, "An earlier cell of the same cluster, or -1.", initial=rk.ROOT)

    @classmethod
    def canonical(cls, columns: rk.Columns) -> rk.Columns:
        return {"parent": rk.roots(columns["parent"])}


class Roots(rk.Ranges):
    """Counts 1 for each sorted cell that is a root. After the scan, a root's start is its cluster's number."""

    root = rk.column(int32, "The first cell of this cell's cluster.")
    last = rk.column(int32, "For a root, the last cell of its cluster.")


class ClusterSpans(rk.Table, rows=rk.Total(Roots), cleared=False):
    """Where each cluster starts among the sorted cells."""

    root = rk.column(int32, "The cluster's first cell.")


class CellClusters(rk.Table, rows=Cells):
    """Each input cell's cluster. It follows the input's row order, so it is not part of the digest."""

    cluster = rk.column(int32, "The cell's cluster, or -1 if the cell or its cluster was dropped.", initial=-1)


class Clusters(rk.Table, cleared=False):
    """Groups of touching cells. Cluster i becomes hit i."""

    module = rk.column(int32, "The cluster's module.")
    size = rk.column(int32, "How many cells it has, duplicates aside.")
    charge = rk.column(float32, "Their summed charge.")
    ch0 = rk.column(float32, "The charge-weighted mean of ch0.", "cells")
    ch1 = rk.column(float32, "The charge-weighted mean of ch1.", "cells")
    low = rk.column(int32, "The lowest ch0 and ch1.", "cells", shape=(2,))
    high = rk.column(int32, "The highest ch0 and ch1.", "cells", shape=(2,))
    low_charge = rk.column(float32, "The charge at the lowest ch0, and that at the lowest ch1.", shape=(2,))
    high_charge = rk.column(float32, "The charge at the highest ch0, and that at the highest ch1.", shape=(2,))


def last_up_to(position: int, i: int, cells: SortedCells) -> int:
    """The last row before i whose position is not above this one, or -1."""
    window = i - WINDOW
    if window >= 0 and cells.position[window] <= position:  # as for most cells
        return window + count_below(position + 1, window, cells.position) - 1

    # Go back in doubling steps, until the row is bracketed.
    step = 2 * WINDOW
    while i - step > 0 and cells.position[i - step] > position:
        step *= 2
    return lower_bound(cells.position, position + 1, max(i - step, 0), i) - 1


def link_backwards(i: int, j: int, lowest: int, cells: SortedCells, near: Neighbourhood, links: rk.Out[Links]) -> None:
    """Join cell i to those from row j back to the lowest position, if their times are in reach."""
    while j >= 0 and cells.position[j] >= lowest:
        if abs(cells.time[j] - cells.time[i]) <= near.reach_time:
            rk.unite(links.parent, i, j)
        j -= 1


def is_partner(i: int, j: int, lowest: int, cells: SortedCells) -> bool:
    """Whether row j has the time of cell i, and at least the lowest position."""
    return j >= 0 and (cells.position[j] >= lowest) & (cells.time[j] == cells.time[i])


@rk.kernel(over=SortedCells)
def link_cells(i: int, cells: SortedCells, near: Neighbourhood, links: rk.Out[Links]) -> None:
    """Join each cell to its neighbours among the cells before it. Those after it will do the same for it."""
    # Most cells need to join just one neighbour, their partner. It is chosen without a branch, which a CPU would mispredict.
    lowest = cells.position[i] - near.reach1
    highest = cells.position[i] + near.reach1
    partner = i
    if is_partner(i, i - 1, lowest, cells):
        partner = i - 1
        lowest = cells.position[partner] + near.reach1 + 1  # that cell joins the neighbours that the two have in common
    link_backwards(i, i - 1, lowest, cells, near, links)

    for _ in range(near.reach0):
        lowest -= CH0_STEP
        highest -= CH0_STEP
        j = last_up_to(highest, i, cells)
        is_chosen = (partner == i) & is_partner(i, j, lowest, cells)
        partner = j if is_chosen else partner
        link_backwards(i, j - is_chosen, lowest, cells, near, links)
    attach(links.parent, i, partner)


@rk.kernel(over=SortedCells)
def find_roots(i: int, links: Links, found: rk.Out[Roots]) -> None:
    """Follow the links from each cell to its root."""
    root = rk.find_root(links.parent, i)
    found.root[i] = root
    found.count[i] = root == i
    rk.atomic_max(found.last, root, i)


def counts_for(root: int, j: int, cells: SortedCells, found: Roots) -> bool:
    """Between a cluster's first and last cell also lie duplicates, and cells of other clusters."""
    return found.root[j] == root and not cells.duplicate[j]


@rk.kernel(over=SortedCells)
def cut_charges(i: int, cells: SortedCells, cut: ChargeCut, found: rk.InOut[Roots]) -> None:
    """Each root adds up its cluster's charge. With too little it no longer counts, and the scan passes it over."""
    if cut.min_charge > 0.0 and found.root[i] == i:
        total = 0.0
        for j in range(i, found.last[i] + 1):
            if counts_for(i, j, cells, found):
                total += cells.charge[j]
        found.count[i] = total >= cut.min_charge


@rk.kernel(over=SortedCells)
def number_clusters(i: int, cells: SortedCells, found: Roots, spans: rk.Out[ClusterSpans], labels: rk.Out[CellClusters]) -> None:
    """Give each cell the number of its root."""
    root = found.root[i]
    if not found.count[root]:
        return
    cluster = found.start[root]
    labels.cluster[cells.cell[i]] = cluster
    spans.root[cluster] = root  # all its cells write the same, which is quicker than to ask which of them is the root


class Bounds(NamedTuple):
    """A cluster's extent along one axis, and the charge at either end."""

    low: int
    high: int
    low_charge: float
    high_charge: float


def extended(bounds: Bounds, channel: int, charge: float) -> Bounds:
    """The bounds with one more cell."""
    low_charge = (bounds.low_charge if channel >= bounds.low else 0.0) + (charge if channel <= bounds.low else 0.0)
    high_charge = (bounds.high_charge if channel <= bounds.high else 0.0) + (charge if channel >= bounds.high else 0.0)
    return Bounds(min(bounds.low, channel), max(bounds.high, channel), low_charge, high_charge)


def extended_upwards(bounds: Bounds, channel: int, charge: float) -> Bounds:
    """The same with less work, for a cell whose channel is the highest so far."""
    low_charge = bounds.low_charge + (charge if channel == bounds.low else 0.0)
    high_charge = (bounds.high_charge if channel == bounds.high else 0.0) + charge
    return Bounds(bounds.low, channel, low_charge, high_charge)


def write_bounds(i: int, axis: int, bounds: Bounds, clusters: rk.Out[Clusters]) -> None:
    clusters.low[i, axis] = bounds.low
    clusters.high[i, axis] = bounds.high
    clusters.low_charge[i, axis] = bounds.low_charge
    clusters.high_charge[i, axis] = bounds.high_charge


@rk.kernel(over=ClusterSpans)
def measure_clusters(i: int, spans: ClusterSpans, cells: SortedCells, found: Roots, clusters: rk.Out[Clusters]) -> None:
    """Go through a cluster's cells in order, for its size, charge, centre and bounding box."""
    root = spans.root[i]
    root_ch0, root_ch1 = cells.ch0[root], cells.ch1[root]
    size = 1
    total = 0.0 + cells.charge[root]  # never -0.0
    moment0, moment1 = 0.0, 0.0
    bounds0 = Bounds(root_ch0, root_ch0, total, total)
    bounds1 = Bounds(root_ch1, root_ch1, total, total)
    for j in range(root + 1, found.last[root] + 1):
        if counts_for(root, j, cells, found):
            charge = cells.charge[j]
            size += 1
            total += charge
            moment0 += charge * float(cells.ch0[j] - root_ch0)  # small numbers lose less to rounding
            moment1 += charge * float(cells.ch1[j] - root_ch1)
            bounds0 = extended_upwards(bounds0, cells.ch0[j], charge)
            bounds1 = extended(bounds1, cells.ch1[j], charge)

    clusters.module[i] = cells.module[root]
    clusters.size[i] = size
    clusters.charge[i] = total
    write_bounds(i, 0, bounds0, clusters)
    write_bounds(i, 1, bounds1, clusters)
    if total > 0.0:
        clusters.ch0[i] = float(root_ch0) + moment0 / total
        clusters.ch1[i] = float(root_ch1) + moment1 / total
    else:  # without charges, take the middle of the box
        clusters.ch0[i] = 0.5 * float(bounds0.low + bounds0.high)
        clusters.ch1[i] = 0.5 * float(bounds1.low + bounds1.high)


CLUSTERING = rk.Processor(
    "clustering", [link_cells, find_roots, cut_charges, rk.Scan(Roots), number_clusters, measure_clusters], __doc__
)
