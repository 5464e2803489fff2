"""The real chain with three bugs planted in it, for the lesson on debugging. Reading on spoils the hunt."""

import reco
from reco import kernels as rk
from reco import tables
from reco.course.tables import Counter, ModuleCharges
from reco.parallel.union_find import find_root
from reco.silicon.detector import SiliconDetector


@rk.kernel(over=tables.SortedCells)
def find_roots(i: int, links: tables.Links, found: rk.Out[tables.Roots]) -> None:
    """Follow the links from each cell to its root."""
    root = find_root(links.parent, i)
    found.root[i] = root
    found.count[i] = root == i
    found.last[root] = i


@rk.kernel(over=tables.SortedCells)
def sum_module_charges(i: int, cells: tables.SortedCells, sums: rk.Out[ModuleCharges]) -> None:
    """Add up each module's charge."""
    rk.atomic_add(sums.charge, cells.module[i], cells.charge[i])


@rk.kernel(over=tables.Clusters)
def normalise_charges(i: int, sums: ModuleCharges, clusters: rk.InOut[tables.Clusters]) -> None:
    """Give each charge as a share of its module's."""
    total = sums.charge[clusters.module[i]]
    clusters.charge[i] /= total
    for axis in range(2):
        clusters.low_charge[i, axis] /= total
        clusters.high_charge[i, axis] /= total


@rk.kernel(over=tables.Candidates)
def count_track_hits(
    i: int,
    candidates: tables.Candidates,
    listed: tables.CandidateHits,
    owners: tables.Owners,
    numbers: tables.TrackNumbers,
    counter: rk.Out[Counter],
    lists: rk.Out[tables.TrackLists],
) -> None:
    """Count the hits that each track owns."""
    if numbers.count[i]:
        track = rk.atomic_add(counter.tracks, 0, 1)
        lists.candidate[track] = i
        for k in range(candidates.first_hit[i], candidates.first_hit[i] + candidates.n_hits[i]):
            lists.count[track] += owners.candidate[listed.hit[k]] == i


def buggy_chain(detector: SiliconDetector) -> rk.Chain:
    """On one CPU thread it gives good tracks. Three of its kernels depend on thread order."""
    chain = reco.chain(detector, pixels_only=True).insert(sum_module_charges, normalise_charges, before="hits")
    return chain.replace("find_roots", find_roots).replace("count_track_hits", count_track_hits)
