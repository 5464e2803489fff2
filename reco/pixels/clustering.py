"""Join touching cells into clusters: connected components, by union-find.

A cluster's root is its first cell in canonical order. Clusters are numbered in the order of their roots, and a
cluster's charges are added in the order of its cells, so nothing depends on thread order.
"""

from numpy import float32, int32

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_max
from reco.engine.steps import Processor
from reco.engine.table import Columns, InOut, Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.union_find import ROOT, find_root, roots, unite
from reco.pixels.sorting import Cells, ModuleCells, SortedCells, address_of


class Neighbourhood(Settings):
    reach0 = setting(
        1, "Cells touch if their ch0 differ by at most this, and their ch1 by at most reach1.", "cells", limits=(0, 64)
    )
    reach1 = setting(1, "The same along ch1. With both at 1, a cell has eight neighbours.", "cells", limits=(0, 64))
    reach_time = setting(0, "The same in time.", "frames", limits=(0, 65535))


class ChargeCut(Settings):
    min_charge = setting(0.0, "A cluster with less charge is dropped. It is in the input's units.", limits=(0, 1e30))


class Links(Table, unordered=True):
    """The union-find forest over the sorted cells. Its shape depends on thread order; its roots do not."""

    parent = column(int32, "An earlier cell of the same cluster, or -1.", initial=ROOT)

    @classmethod
    def canonical(cls, columns: Columns) -> Columns:
        return {"parent": roots(columns["parent"])}


class Roots(Ranges):
    """Counts 1 for each sorted cell that is a root. After the scan, a root's start is its cluster's number."""

    root = column(int32, "The first cell of this cell's cluster.")
    last = column(int32, "For a root, the last cell of its cluster.")


class ClusterSpans(Table, rows=Total(Roots), cleared=False):
    """Where each cluster starts among the sorted cells."""

    root = column(int32, "The cluster's first cell.")


class CellClusters(Table, rows=Cells):
    """Each input cell's cluster. It follows the input's row order, so it is not part of the digest."""

    cluster = column(int32, "The cell's cluster, or -1 if the cell or its cluster was dropped.", initial=-1)


class Clusters(Table, cleared=False):
    """Groups of touching cells. Cluster i becomes hit i."""

    module = column(int32, "The cluster's module.")
    size = column(int32, "How many cells it has, duplicates aside.")
    charge = column(float32, "Their summed charge.")
    ch0 = column(float32, "The charge-weighted mean of ch0.", "cells")
    ch1 = column(float32, "The charge-weighted mean of ch1.", "cells")
    low = column(int32, "The lowest ch0 and ch1.", "cells", shape=(2,))
    high = column(int32, "The highest ch0 and ch1.", "cells", shape=(2,))
    low_charge = column(float32, "The charge at the lowest ch0, and that at the lowest ch1.", shape=(2,))
    high_charge = column(float32, "The charge at the highest ch0, and that at the highest ch1.", shape=(2,))


def first_at_or_after(address: int, cells: SortedCells, begin: int, end: int) -> int:
    """Search backwards from `end`, in doubling strides since a neighbour is usually near, and then by halves."""
    stride = 1
    while end - stride > begin and address_of(end - stride, cells) >= address:
        end, stride = end - stride, 2 * stride
    begin = max(begin, end - stride)
    while begin < end:
        middle = (begin + end) >> 1
        begin, end = (middle + 1, end) if address_of(middle, cells) < address else (begin, middle)
    return begin


@kernel(over=SortedCells)
def link_cells(i: int, cells: SortedCells, modules: ModuleCells, near: Neighbourhood, links: Out[Links]) -> None:
    """Join each cell to its neighbours among the cells before it. Those after it will do the same for it."""
    if cells.duplicate[i]:
        unite(links.parent, i, i - 1)
        return
    lowest, highest = max(cells.ch1[i] - near.reach1, 0), min(cells.ch1[i] + near.reach1, 0xFFFF)
    for ch0 in range(max(cells.ch0[i] - near.reach0, 0), cells.ch0[i] + 1):
        j = first_at_or_after(ch0 << 32 | lowest << 16, cells, modules.start[cells.module[i]], i)
        while j < i and address_of(j, cells) >> 16 <= ch0 << 16 | highest:
            if abs(int(cells.time[j]) - int(cells.time[i])) <= near.reach_time:
                unite(links.parent, i, j)
            j += 1


@kernel(over=SortedCells)
def find_roots(i: int, links: Links, found: Out[Roots]) -> None:
    """Follow the links from each cell to its root."""
    root = find_root(links.parent, i)
    found.root[i] = root
    found.count[i] = root == i
    atomic_max(found.last, root, i)


@kernel(over=SortedCells)
def cut_charges(i: int, cells: SortedCells, cut: ChargeCut, found: InOut[Roots]) -> None:
    """Each root adds up its cluster's charge. With too little it no longer counts, and the scan passes it over."""
    if cut.min_charge > 0.0 and found.root[i] == i:
        total = 0.0
        for j in range(i, found.last[i] + 1):
            total += cells.charge[j] if found.root[j] == i and not cells.duplicate[j] else 0.0
        found.count[i] = total >= cut.min_charge


@kernel(over=SortedCells)
def number_clusters(i: int, cells: SortedCells, found: Roots, spans: Out[ClusterSpans], labels: Out[CellClusters]) -> None:
    """Give each cell the number of its root."""
    if not found.count[found.root[i]]:
        return
    cluster = found.start[found.root[i]]
    labels.cluster[cells.cell[i]] = cluster
    if found.root[i] == i:
        spans.root[cluster] = i


def widen(i: int, axis: int, channel: int, charge: float, clusters: InOut[Clusters]) -> None:
    """Extend a cluster's outline by one cell, and keep track of the charge at either end."""
    if channel < clusters.low[i, axis]:
        clusters.low[i, axis], clusters.low_charge[i, axis] = channel, 0.0
    if channel > clusters.high[i, axis]:
        clusters.high[i, axis], clusters.high_charge[i, axis] = channel, 0.0
    if channel == clusters.low[i, axis]:
        clusters.low_charge[i, axis] += charge
    if channel == clusters.high[i, axis]:
        clusters.high_charge[i, axis] += charge


@kernel(over=ClusterSpans)
def measure_clusters(i: int, spans: ClusterSpans, cells: SortedCells, found: Roots, clusters: Out[Clusters]) -> None:
    """Walk over a cluster's cells in order, for its size, charge, centre and outline."""
    root = spans.root[i]
    for axis in range(2):
        clusters.low[i, axis], clusters.high[i, axis] = 0x10000, -1
    size, total, moment0, moment1 = 0, 0.0, 0.0, 0.0
    for j in range(root, found.last[root] + 1):
        if found.root[j] == root and not cells.duplicate[j]:
            charge = cells.charge[j]
            size, total = size + 1, total + charge
            moment0 += charge * float(cells.ch0[j] - cells.ch0[root])  # small numbers lose less to rounding
            moment1 += charge * float(cells.ch1[j] - cells.ch1[root])
            widen(i, 0, cells.ch0[j], charge, clusters)
            widen(i, 1, cells.ch1[j], charge, clusters)
    clusters.module[i], clusters.size[i], clusters.charge[i] = cells.module[root], size, total
    if total > 0.0:
        clusters.ch0[i] = float(cells.ch0[root]) + moment0 / total
        clusters.ch1[i] = float(cells.ch1[root]) + moment1 / total
    else:
        clusters.ch0[i] = 0.5 * float(clusters.low[i, 0] + clusters.high[i, 0])
        clusters.ch1[i] = 0.5 * float(clusters.low[i, 1] + clusters.high[i, 1])


CLUSTERING = Processor(
    "clustering", [link_cells, find_roots, cut_charges, Scan(Roots), number_clusters, measure_clusters], __doc__
)
