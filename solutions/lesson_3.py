"""Solutions to lesson 3, Clustering."""

from reco import kernels as rk
from reco.course.tables import Charges, Labels, Repeats
from reco.tables import CellClusters, Cells, Links, SortedCells


@rk.kernel(over=SortedCells)
def mark_repeats(i: int, cells: SortedCells, repeats: rk.Out[Repeats]) -> None:
    if i > 0 and cells.module[i] == cells.module[i - 1]:
        repeats.repeat[i] = cells.ch0[i] == cells.ch0[i - 1] and cells.ch1[i] == cells.ch1[i - 1]


@rk.kernel(over=SortedCells)
def follow_links(i: int, links: Links, labels: rk.Out[Labels]) -> None:
    root = i
    while links.parent[root] >= 0:
        root = links.parent[root]
    labels.root[i] = root


@rk.kernel(over=Cells)
def sum_charges(i: int, cells: Cells, labels: CellClusters, charges: rk.Out[Charges]) -> None:
    if labels.cluster[i] >= 0:
        rk.atomic_add(charges.thousandths, labels.cluster[i], int(1000.0 * cells.charge[i] + 0.5))
