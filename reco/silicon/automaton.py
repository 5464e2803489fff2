"""A cellular automaton finds, for every triplet, the best path outwards.

In each generation a triplet looks at the triplets that continue it, as they stood in the generation before, and takes
the best. Knowledge travels one layer inwards each time. Of two equal continuations, the one in the lower row is taken.
"""

from numpy import float32, int32

from reco.engine.kernel import kernel
from reco.engine.primitives import sqrt
from reco.engine.steps import Processor
from reco.engine.table import Out, Settings, Table, column, setting
from reco.silicon.triplets import DoubletTriplets, Triplets
from reco.tracking.physics import log_likelihood

END = -1


class LinkCuts(Settings):
    max_curvature_change = setting(6.0, "The largest change of q/pT from one triplet to the next.", "sigma", limits=(0, 1e3))


class Paths(Table, rows=Triplets, cleared=False):
    """The best path outwards from each triplet that is known so far."""

    score = column(float32, "What a track earns beyond this triplet.")
    next = column(int32, "The next triplet, or -1.")


@kernel(over=Triplets)
def start_paths(i: int, triplets: Triplets, paths: Out[Paths]) -> None:
    """At first every path ends where it starts."""
    paths.score[i], paths.next[i] = triplets.end_score[i], END


def may_follow(i: int, j: int, triplets: Triplets, cuts: LinkCuts) -> bool:
    change = triplets.q_over_pt[j] - triplets.q_over_pt[i]
    return abs(change) / sqrt(triplets.variance[i] + triplets.variance[j]) <= cuts.max_curvature_change


@kernel(over=Triplets)
def evolve(i: int, triplets: Triplets, ranges: DoubletTriplets, cuts: LinkCuts, old: Paths, new: Out[Paths]) -> None:
    """One generation. It reads the old states and writes new ones, so no thread sees another's half-done work."""
    best, following = triplets.end_score[i], END
    first = ranges.start[triplets.second[i]]
    for j in range(first, first + ranges.count[triplets.second[i]]):
        if may_follow(i, j, triplets, cuts):
            change = triplets.q_over_pt[j] - triplets.q_over_pt[i]
            score = log_likelihood(change, triplets.variance[i] + triplets.variance[j]) + triplets.step_score[j] + old.score[j]
            if score > best:
                best, following = score, j
    new.score[i], new.next[i] = best, following


def automaton_for(most_layers: int) -> Processor:
    return Processor("automaton", [start_paths, *[evolve] * max(most_layers - 3, 1)], __doc__)
