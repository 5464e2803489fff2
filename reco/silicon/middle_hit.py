"""Seeds as ATLAS makes them, in place of the triplets and the automaton.

Each hit in turn is the middle one. It combines its inner partners with its outer ones, and keeps only its few best
triplets. A triplet gains weight from outer partners in other layers that confirm its curvature. Of equal weights, the
one with the lower doublets wins. A seed has just three hits, so all the rest is left to track following.
"""

from numpy import float32, int32

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_add, sqrt
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.buckets import Cursors
from reco.silicon.automaton import END, Paths
from reco.silicon.binning import BinnedHits
from reco.silicon.doublets import Doublets, HitDoublets
from reco.silicon.layers import Layers
from reco.silicon.triplets import (
    Bend,
    DoubletTriplets,
    TripletCuts,
    Triplets,
    continuations,
    is_triplet,
    may_line_up,
    measure_bend,
    outlook,
    start_score,
    step_score,
    write_triplet,
)
from reco.tracking.beam import Beam

SEEDS_PER_HIT = 5
NONE = -1


class SeedCuts(Settings):
    confirmation_bonus = setting(5.0, "What a seed gains from each confirming hit.", limits=(0, 1e3))
    max_confirmations = setting(2, "How many of those count.", limits=(0, 100))
    max_curvature_change = setting(3.0, "How well their q/pT must agree with the seed's.", "sigma", limits=(0, 1e3))


class InnerPartners(Ranges, rows=BinnedHits):
    """The doublets that end at each binned hit."""

    most_pairs = HitDoublets.most_pairs


class PartnerCursors(Cursors, rows=BinnedHits):
    """How far each hit's list is filled."""


class InnerDoublets(Table, rows=Total(InnerPartners), cleared=False, unordered=True):
    """The doublets, by their outer hit. Those of one hit are in order of arrival."""

    doublet = column(int32, "A row of the doublets.")


class BestSeeds(Table):
    """Each middle hit's best triplets, the best first."""

    first = column(int32, "The inner doublet, or -1.", shape=(SEEDS_PER_HIT,), initial=NONE)
    second = column(int32, "The outer doublet.", shape=(SEEDS_PER_HIT,), initial=NONE)
    bonus = column(float32, "What it gained from confirming hits.", shape=(SEEDS_PER_HIT,))
    weight = column(float32, "Its score, with that bonus.", shape=(SEEDS_PER_HIT,), initial=-3e38)


@kernel(over=Doublets)
def count_inner_partners(i: int, doublets: Doublets, partners: Out[InnerPartners]) -> None:
    """The doublets are listed by their inner hit. Count them by their outer one too."""
    atomic_add(partners.count, doublets.outer[i], 1)


@kernel(over=Doublets)
def list_inner_partners(
    i: int, doublets: Doublets, partners: InnerPartners, cursors: Out[PartnerCursors], listed: Out[InnerDoublets]
) -> None:
    """The order does not matter, since the seeds are ranked in a total order."""
    listed.doublet[partners.start[doublets.outer[i]] + atomic_add(cursors.filled, doublets.outer[i], 1)] = i


def confirmations(
    first: int,
    second: int,
    bend: Bend,
    doublets: Doublets,
    ranges: HitDoublets,
    hits: BinnedHits,
    layers: Layers,
    beam: Beam,
    cuts: TripletCuts,
    seeding: SeedCuts,
) -> int:
    strength, sharpness = outlook(first, doublets, hits, layers, beam, cuts)
    count = 0
    for j in continuations(first, doublets, ranges):
        if hits.layer[doublets.outer[j]] != hits.layer[doublets.outer[second]] and may_line_up(
            first, j, sharpness, doublets, cuts
        ):
            other = measure_bend(doublets.inner[first], doublets.outer[first], doublets.outer[j], strength, hits, beam)
            change = abs(other.q_over_pt - bend.q_over_pt) / sqrt(other.q_over_pt_variance + bend.q_over_pt_variance)
            count += is_triplet(other, cuts) and change <= seeding.max_curvature_change
    return min(count, seeding.max_confirmations)


def keep_if_better(i: int, first: int, second: int, bonus: float, weight: float, best: InOut[BestSeeds]) -> None:
    """Insert it in order. Each seed that it displaces moves on down, and the last drops out."""
    for k in range(SEEDS_PER_HIT):
        is_lower = first < best.first[i, k] or (first == best.first[i, k] and second < best.second[i, k])
        if weight > best.weight[i, k] or (weight == best.weight[i, k] and is_lower):
            first, best.first[i, k] = best.first[i, k], first
            second, best.second[i, k] = best.second[i, k], second
            bonus, best.bonus[i, k] = best.bonus[i, k], bonus
            weight, best.weight[i, k] = best.weight[i, k], weight


@kernel(over=BinnedHits)
def rank_seeds(
    i: int,
    partners: InnerPartners,
    listed: InnerDoublets,
    doublets: Doublets,
    ranges: HitDoublets,
    hits: BinnedHits,
    layers: Layers,
    beam: Beam,
    cuts: TripletCuts,
    seeding: SeedCuts,
    best: Out[BestSeeds],
) -> None:
    """Try each inner partner of a middle hit with each outer one."""
    for row in range(partners.start[i], partners.start[i] + partners.count[i]):
        first = listed.doublet[row]
        a, (strength, sharpness) = doublets.inner[first], outlook(first, doublets, hits, layers, beam, cuts)
        for second in continuations(first, doublets, ranges):
            if may_line_up(first, second, sharpness, doublets, cuts):
                bend = measure_bend(a, i, doublets.outer[second], strength, hits, beam)
                if is_triplet(bend, cuts):
                    confirmed = confirmations(first, second, bend, doublets, ranges, hits, layers, beam, cuts, seeding)
                    score = start_score(a, i, doublets.cot[first], bend, hits, layers, beam, cuts)
                    score += step_score(doublets.outer[second], doublets.cot[second], bend, hits, layers)
                    bonus = seeding.confirmation_bonus * float(confirmed)
                    keep_if_better(i, first, second, bonus, score + bonus, best)


@kernel(over=Doublets)
def count_seeds(i: int, doublets: Doublets, best: BestSeeds, counts: Out[DoubletTriplets]) -> None:
    """Count the seeds that start with each doublet."""
    for k in range(SEEDS_PER_HIT):
        counts.count[i] += best.first[doublets.outer[i], k] == i


@kernel(over=Doublets)
def write_seeds(
    i: int,
    doublets: Doublets,
    best: BestSeeds,
    counts: DoubletTriplets,
    hits: BinnedHits,
    layers: Layers,
    beam: Beam,
    cuts: TripletCuts,
    triplets: Out[Triplets],
    paths: Out[Paths],
) -> None:
    """Write the seeds as triplets, each with a path that ends where it starts."""
    row, middle = counts.start[i], doublets.outer[i]
    for k in range(SEEDS_PER_HIT):
        if best.first[middle, k] == i:
            write_triplet(row, i, best.second[middle, k], doublets, hits, layers, beam, cuts, triplets)
            paths.score[row], paths.next[row] = best.bonus[middle, k], END
            row += 1


_PARTNERS = [count_inner_partners, Scan(InnerPartners), list_inner_partners]
MIDDLE_HIT = Processor("triplets", [*_PARTNERS, rank_seeds, count_seeds, Scan(DoubletTriplets), write_seeds], __doc__)
