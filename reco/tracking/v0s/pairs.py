"""Try each positive daughter with each negative one of its time, by tests that need no geometry.

Together the two must miss the primary vertices. A neutral mother from the beam has no angular momentum about it, so its
daughters' must cancel, wherever it decayed. They must be able to reach one z. And daughters that differ much in their polar
angles are too heavy together.

A thread tries one positive daughter with 32 negative ones, and notes the outcomes as the bits of a word. So all threads
take equally long, and no test is repeated to list the pairs.
"""

from numpy import float32, int32, uint32

from reco import kernels as rk
from reco.tracking.physics import PION_MASS
from reco.tracking.v0s.daughters import Origins
from reco.tracking.v0s.lists import LISTERS, DaughterLists, ListedDaughters, TimeListers

WORD = 32  # bits


class PairCuts(rk.Settings):
    min_pair_chi2 = rk.setting(4.0, "The least sum for the daughters' misses of their primary vertices.", limits=(0, 1e9))
    max_moment = rk.setting(4.0, "How far from 0 the sum of the daughters' angular momenta may lie.", "sigma", limits=(0, 1e9))
    max_pion_mass = rk.setting(0.6, "The largest mass of a pair, if both are pions of one azimuth.", "GeV", limits=(0, 1e4))


class TimeSearches(rk.Ranges, rows=Origins):
    """Counts the words of each time. Its negative daughters follow its positive ones in the list."""

    first = rk.column(int32, "Its first row of the listed daughters.")
    positives = rk.column(int32, "How many positive ones it has.")
    negatives = rk.column(int32, "How many negative ones.")
    z_range = rk.column(float32, "The lowest and the highest z of its primary vertices.", "mm", shape=(2,))


class PairWords(rk.Ranges, rows=rk.Total(TimeSearches)):
    """By time and positive daughter: the pairs that pass, for 32 negative daughters at a time."""

    bits = rk.column(uint32, "One for each of those 32.")


class PossiblePairs(rk.Table, rows=rk.Total(PairWords), cleared=False):
    """The pairs that pass, by time, positive daughter and negative daughter."""

    positive = rk.column(int32, "A row of the listed daughters.")
    negative = rk.column(int32, "The same.")


def words_for(negatives: int) -> int:
    return (negatives + WORD - 1) // WORD


@rk.kernel(over=Origins)
def count_pair_words(
    i: int, origins: Origins, listers: TimeListers, lists: DaughterLists, searches: rk.Out[TimeSearches]
) -> None:
    """Count a time's words, and note where its collisions lie."""
    if not listers.count[i]:
        return
    first = listers.start[i]
    last = first + 2 * LISTERS - 1
    searches.first[i] = lists.start[first]
    searches.positives[i] = lists.start[first + LISTERS] - lists.start[first]
    searches.negatives[i] = lists.start[last] + lists.count[last] - lists.start[first + LISTERS]
    searches.count[i] = searches.positives[i] * words_for(searches.negatives[i])
    lowest = highest = origins.position[i, 2]
    for vertex in range(i, len(origins)):
        z = origins.position[vertex, 2]
        is_same_time = origins.t0[vertex] == origins.t0[i]
        lowest = min(lowest, z if is_same_time else lowest)
        highest = max(highest, z if is_same_time else highest)
    searches.z_range[i, 0], searches.z_range[i, 1] = lowest, highest


def may_be_pair(a: int, b: int, listed: ListedDaughters, cuts: PairCuts) -> bool:
    """All four tests are always made. On a GPU that is faster than to branch."""
    are_displaced = listed.impact_chi2[a] + listed.impact_chi2[b] >= cuts.min_pair_chi2

    variance = listed.moment_variance[a] + listed.moment_variance[b]
    moments_cancel = rk.square(listed.moment[a] + listed.moment[b]) <= rk.square(cuts.max_moment) * variance

    gap_at_axis = listed.z0[a] - listed.z0[b]
    gap_at_reach = rk.fma(listed.cot[a] - listed.cot[b], min(listed.reach[a], listed.reach[b]), gap_at_axis)
    slack = listed.z_slack[a] + listed.z_slack[b]
    reach_one_z = (min(gap_at_axis, gap_at_reach) <= slack) & (max(gap_at_axis, gap_at_reach) >= -slack)

    product = listed.energy[a] * listed.energy[b] - listed.pt[a] * listed.pt[b] * (1.0 + listed.cot[a] * listed.cot[b])
    are_light = 2.0 * (rk.square(PION_MASS) + product) <= rk.square(cuts.max_pion_mass)
    return are_displaced & moments_cancel & reach_one_z & are_light


@rk.kernel(over=PairWords)
def try_pairs(i: int, searches: TimeSearches, listed: ListedDaughters, cuts: PairCuts, words: rk.Out[PairWords]) -> None:
    """Neighbouring threads take the same word of different positive daughters, and so read the same negative ones."""
    time = rk.range_of(i, searches)
    word, positive = divmod(i - searches.start[time], searches.positives[time])
    first_negative = searches.first[time] + searches.positives[time] + WORD * word
    bits = 0
    for k in range(min(WORD, searches.negatives[time] - WORD * word)):
        bits |= int(may_be_pair(searches.first[time] + positive, first_negative + k, listed, cuts)) << k
    row = searches.start[time] + positive * words_for(searches.negatives[time]) + word
    words.bits[row] = bits
    words.count[row] = rk.count_bits(bits)


@rk.kernel(over=PairWords)
def list_possible_pairs(i: int, searches: TimeSearches, words: PairWords, pairs: rk.Out[PossiblePairs]) -> None:
    """Each bit that is set becomes a pair."""
    if not words.count[i]:
        return
    time = rk.range_of(i, searches)
    positive, word = divmod(i - searches.start[time], words_for(searches.negatives[time]))
    bits = words.bits[i]
    for row in range(words.start[i], words.start[i] + words.count[i]):
        pairs.positive[row] = searches.first[time] + positive
        pairs.negative[row] = searches.first[time] + searches.positives[time] + WORD * word + rk.lowest_bit(bits)
        bits &= bits - 1


PAIRING = [count_pair_words, rk.Scan(TimeSearches), try_pairs, rk.Scan(PairWords), list_possible_pairs]
