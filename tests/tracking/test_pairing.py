"""The contest behind both matchings, against plain Python."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reco import kernels as rk
from reco.tracking.association import ROUNDS
from reco.tracking.pairing import SHORTLIST, Choices, PartnerOf, Shortlists, add_to_shortlist, paired

PARTNERS = 7


class Costs(rk.Table):
    chi2 = rk.column(np.float32, "Against each partner; 0 rules it out.", shape=(PARTNERS,))


class Partners(rk.Table):
    row = rk.column(np.int32, "The order in which they are tried.")


@rk.kernel(over=Costs)
def shortlist(i: int, costs: Costs, partners: Partners, lists: rk.Out[Shortlists]) -> None:
    for k in range(len(partners)):
        if costs.chi2[i, partners.row[k]] > 0.0:
            add_to_shortlist(i, partners.row[k], costs.chi2[i, partners.row[k]], lists)


CHAIN = rk.Chain([paired("pairs", [shortlist], Partners, [], "")], inputs=[Costs, Partners], products=[Choices, PartnerOf])


def mutual_best(costs):
    lists = [sorted((chi2, i, j) for j, chi2 in enumerate(row) if chi2)[:SHORTLIST] for i, row in enumerate(costs)]
    left, chosen = sorted(pair for own in lists for pair in own), [-1] * len(costs)
    for _ in range(ROUNDS):
        for k, (_, i, j) in enumerate(left):
            if not any(i == other_i or j == other_j for _, other_i, other_j in left[:k]):
                chosen[i] = j
        left = [(chi2, i, j) for chi2, i, j in left if chosen[i] < 0 and j not in chosen]
    return chosen


@given(st.lists(st.lists(st.integers(0, 4), min_size=PARTNERS, max_size=PARTNERS), max_size=9), st.permutations(range(PARTNERS)))
def test_pairs_are_mutually_best_with_ties_to_the_lower_rows(on, costs, order):
    run = CHAIN.run(rk.Event({Costs: {"chi2": np.reshape(costs, (-1, PARTNERS))}, Partners: {"row": order}}), on)
    expected = mutual_best(costs)
    assert run.columns("choices")["partner"].tolist() == expected
    assert run.columns("partner_of")["left_row"].tolist() == [expected.index(j) if j in expected else -1 for j in range(PARTNERS)]
