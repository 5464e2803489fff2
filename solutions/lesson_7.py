"""Solutions to lesson 7, Debugging by migration."""

import reco
from reco import kernels as rk
from reco.course.tables import ModuleCharges
from reco.tables import CandidateHits, Candidates, Links, Owners, Roots, SortedCells, TrackLists, TrackNumbers


@rk.kernel(over=SortedCells)
def find_roots(i: int, links: Links, found: rk.Out[Roots]) -> None:
    """The bug was a racing write: the last writer won, and that is the last cell only on one thread."""
    root = rk.find_root(links.parent, i)
    found.root[i] = root
    found.count[i] = root == i
    rk.atomic_max(found.last, root, i)


@rk.kernel(over=reco.tables.ModuleCells)
def sum_module_charges(i: int, modules: reco.tables.ModuleCells, cells: SortedCells, sums: rk.Out[ModuleCharges]) -> None:
    """The bug was an atomic sum of floats. Now one thread adds a module's charges, in row order."""
    for k in range(modules.start[i], modules.start[i] + modules.count[i]):
        sums.charge[i] += cells.charge[k]


@rk.kernel(over=Candidates)
def count_track_hits(
    i: int, candidates: Candidates, listed: CandidateHits, owners: Owners, numbers: TrackNumbers, lists: rk.Out[TrackLists]
) -> None:
    """The bug was that rows were handed out by arrival. The scan has already given each track its own."""
    if numbers.count[i]:
        track = numbers.start[i]
        lists.candidate[track] = i
        for k in range(candidates.first_hit[i], candidates.first_hit[i] + candidates.n_hits[i]):
            lists.count[track] += owners.candidate[listed.hit[k]] == i
