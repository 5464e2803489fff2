"""Seeds as ATLAS makes them, in place of the triplets and the automaton.

Each hit in turn is the middle one. It combines its inner partners with its outer ones, and keeps only its few best
triplets. A triplet gains weight from outer partners in other layers that confirm its curvature. Of equal weights, the
one with the lower doublets wins. A seed has just three hits, so all the rest is left to track following.
"""

from numpy import float32, int32

from reco import kernels as rk
from reco.silicon.automaton import END, Paths
from reco.silicon.binning import BinnedHits
from reco.silicon.doublets import Doublets, HitDoublets
from reco.silicon.triplet_fit import TripletFit
from reco.silicon.triplets import (
    DoubletTriplets,
    Scattering,
    Triplets,
    TripletSearch,
    continuations,
    expected_scattering,
    fit_junction,
    is_triplet,
    may_line_up,
    start_score,
    step_score,
    write_triplet,
)

SEEDS_PER_HIT = 5
NONE = -1


class SeedCuts(rk.Settings):
    confirmation_bonus = rk.setting(5.0, "What a seed gains from each confirming hit.", limits=(0, 1e3))
    max_confirmations = rk.setting(2, "How many of those count.", limits=(0, 100))
    max_curvature_change = rk.setting(3.0, "How well their q/pT must agree with the seed's.", "sigma", limits=(0, 1e3))


class InnerPartners(rk.Ranges, rows=BinnedHits):
    """The doublets that end at each binned hit."""

    most_pairs = HitDoublets.most_pairs


class PartnerCursors(rk.Cursors, rows=BinnedHits):
    """How far each hit's list is filled."""


class InnerDoublets(rk.Table, rows=rk.Total(InnerPartners), cleared=False, unordered=True):
    """The doublets, by their outer hit. Those of one hit are in order of arrival."""

    doublet = rk.column(int32, "A row of the doublets.")


class BestSeeds(rk.Table):
    """Each middle hit's best triplets, the best first."""

    first = rk.column(int32, "The inner doublet, or -1.", shape=(SEEDS_PER_HIT,), initial=NONE)
    second = rk.column(int32, "The outer doublet.", shape=(SEEDS_PER_HIT,), initial=NONE)
    bonus = rk.column(float32, "What it gained from confirming hits.", shape=(SEEDS_PER_HIT,))
    weight = rk.column(float32, "Its score, with that bonus.", shape=(SEEDS_PER_HIT,), initial=-3e38)


def outer_hit_of(i: int, doublets: Doublets) -> int:
    return doublets.outer[i]


# The doublets are listed by their inner hit, and this lists them by their outer one too.
# Their order within a hit's list does not matter, since the seeds are ranked in a total order.
BY_OUTER_HIT = rk.group_by(
    outer_hit_of,
    over=Doublets,
    buckets=InnerPartners,
    via=PartnerCursors,
    into=InnerDoublets,
    names=["count_inner_partners", "list_inner_partners"],
)


def count_confirmations(
    first: int,
    second: int,
    fit: TripletFit,
    scattering: Scattering,
    search: TripletSearch,
    ranges: HitDoublets,
    seeding: SeedCuts,
) -> int:
    """How many hits in other layers also make a triplet with the first doublet, and with about the same q/pT."""
    doublets = search.doublets
    own_layer = search.hits.layer[doublets.outer[second]]
    count = 0
    for j in continuations(first, doublets, ranges):
        if search.hits.layer[doublets.outer[j]] != own_layer and may_line_up(first, j, scattering, search):
            other = fit_junction(first, j, scattering, search)
            change = abs(other.q_over_pt - fit.q_over_pt) / rk.sqrt(other.q_over_pt_variance + fit.q_over_pt_variance)
            count += is_triplet(other, search.cuts) and change <= seeding.max_curvature_change
    return min(count, seeding.max_confirmations)


def keep_if_better(i: int, first: int, second: int, bonus: float, weight: float, best: rk.InOut[BestSeeds]) -> None:
    """Insert a seed into a middle hit's sorted list. Each seed that it displaces moves on down, and the last drops out."""
    for k in range(SEEDS_PER_HIT):
        wins_tie = first < best.first[i, k] or (first == best.first[i, k] and second < best.second[i, k])
        if weight > best.weight[i, k] or (weight == best.weight[i, k] and wins_tie):
            first, best.first[i, k] = best.first[i, k], first
            second, best.second[i, k] = best.second[i, k], second
            bonus, best.bonus[i, k] = best.bonus[i, k], bonus
            weight, best.weight[i, k] = best.weight[i, k], weight


@rk.kernel(over=BinnedHits)
def rank_seeds(
    i: int,
    partners: InnerPartners,
    listed: InnerDoublets,
    ranges: HitDoublets,
    search: TripletSearch,
    seeding: SeedCuts,
    best: rk.Out[BestSeeds],
) -> None:
    """Try each inner partner of a middle hit with each outer one."""
    for row in range(partners.start[i], partners.start[i] + partners.count[i]):
        first = listed.doublet[row]
        scattering = expected_scattering(first, search)
        for second in continuations(first, search.doublets, ranges):
            if not may_line_up(first, second, scattering, search):
                continue
            fit = fit_junction(first, second, scattering, search)
            if not is_triplet(fit, search.cuts):
                continue
            confirmations = count_confirmations(first, second, fit, scattering, search, ranges, seeding)
            bonus = seeding.confirmation_bonus * float(confirmations)
            score = start_score(first, fit, search) + step_score(second, fit, search)
            keep_if_better(i, first, second, bonus, score + bonus, best)


@rk.kernel(over=Doublets)
def count_seeds(i: int, doublets: Doublets, best: BestSeeds, counts: rk.Out[DoubletTriplets]) -> None:
    """Count the seeds that start with each doublet."""
    middle = doublets.outer[i]
    for k in range(SEEDS_PER_HIT):
        counts.count[i] += best.first[middle, k] == i


@rk.kernel(over=Doublets)
def write_seeds(
    i: int, best: BestSeeds, counts: DoubletTriplets, search: TripletSearch, triplets: rk.Out[Triplets], paths: rk.Out[Paths]
) -> None:
    """Write the seeds as triplets, each with a path that ends where it starts."""
    middle = search.doublets.outer[i]
    row = counts.start[i]
    for k in range(SEEDS_PER_HIT):
        if best.first[middle, k] == i:
            write_triplet(row, i, best.second[middle, k], search, triplets)
            paths.score[row] = best.bonus[middle, k]
            paths.next[row] = END
            row += 1


MIDDLE_HIT = rk.Processor("triplets", [*BY_OUTER_HIT, rank_seeds, count_seeds, rk.Scan(DoubletTriplets), write_seeds], __doc__)
