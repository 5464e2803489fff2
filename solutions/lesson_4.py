"""Solutions to lesson 4, Finding tracks."""

from reco import kernels as rk
from reco.course.tables import Angles, Crossings, Levels
from reco.tables import BinnedHits, Doublets, DoubletTriplets, Triplets


@rk.kernel(over=Doublets)
def doublet_turn(i: int, pairs: Doublets, hits: BinnedHits, angles: rk.Out[Angles]) -> None:
    turn = hits.phi[pairs.outer[i]] - hits.phi[pairs.inner[i]]
    if abs(turn) > rk.PI:  # the doublet crosses the seam at ±pi
        turn -= 2.0 * rk.PI if turn > 0.0 else -2.0 * rk.PI
    angles.turn[i] = turn


@rk.kernel(over=Doublets)
def beam_crossing(i: int, pairs: Doublets, hits: BinnedHits, crossings: rk.Out[Crossings]) -> None:
    inner = pairs.inner[i]
    outer = pairs.outer[i]
    slope = (hits.z[outer] - hits.z[inner]) / (hits.r[outer] - hits.r[inner])
    crossings.z0[i] = hits.z[inner] - slope * hits.r[inner]


@rk.kernel(over=Triplets)
def next_generation(i: int, triplets: Triplets, ranges: DoubletTriplets, old: Levels, new: rk.Out[Levels]) -> None:
    doublet = triplets.second[i]
    highest = 0
    for j in range(ranges.start[doublet], ranges.start[doublet] + ranges.count[doublet]):
        highest = max(highest, old.level[j])
    new.level[i] = 1 + highest
