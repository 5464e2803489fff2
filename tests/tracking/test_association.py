import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reco

CANDIDATES = st.lists(st.tuples(st.lists(st.integers(0, 25), unique=True, max_size=5), st.integers(-2, 3)), max_size=20)


@pytest.mark.slow
@given(candidates=CANDIDATES)
def test_with_nothing_to_lose_it_is_the_serial_greedy_choice(candidates, on):
    taken, expected = set(), [[] for _ in candidates]
    for row in sorted(range(len(candidates)), key=lambda row: (-candidates[row][1], row)):
        if len(hits := candidates[row][0]) >= 2 and taken.isdisjoint(hits):
            expected[row] = hits
            taken.update(hits)
    hits, quality = ([candidate[k] for candidate in candidates] for k in (0, 1))
    found = reco.associate(hits, quality, min_hits=2, max_lost_share=0, rounds=14, on=on)
    assert found.hits.tolist() == expected
    assert found.accepted.tolist() == [bool(hits) for hits in expected]


@given(candidates=CANDIDATES, rounds=st.integers(1, 3))
def test_no_hit_is_shared_however_few_the_rounds(candidates, rounds, on):
    hits, quality = ([candidate[k] for candidate in candidates] for k in (0, 1))
    kept = reco.associate(hits, quality, min_hits=2, rounds=rounds, on=on).hits.tolist()
    owned = [hit for some in kept for hit in some]
    assert len(owned) == len(set(owned))
    assert all(
        len(some) >= max(2, len(given) / 2) and set(some) <= set(given) for some, given in zip(kept, hits, strict=True) if some
    )


def test_of_equal_qualities_the_first_listed_wins_and_identifiers_stay_exact(on):
    big = 2**60
    found = reco.associate([[big + 1, 2, 3, 4], [big + 1, big, 6, 7]], [1.5, 1.5], on=on)
    assert found.hits.tolist() == [[big + 1, 2, 3, 4], [big, 6, 7]]


def test_a_hit_listed_twice_is_refused():
    with pytest.raises(reco.RecoError, match="row 1 lists the hit 5 twice"):
        reco.associate([[1, 2, 3], [5, 6, 5]], [1, 2])


@pytest.mark.slow
def test_the_teaching_rule_depends_on_thread_order(device):
    event = reco.simulate(collisions=100 if device == "gpu" else 40)  # a GPU runs a few threads in their order
    chain = reco.chain(event.detector, association="first-comer")
    comparison = reco.compare(chain, event, "cpu:1", device)
    assert comparison.first.kernel == "claim_hits_first_comer"
    assert 0 < comparison.moved_share < 0.1
    assert len({chain.run(event, f"emulated:{seed}").digest() for seed in range(3)}) == 3


def test_cupy_input(gpu):
    import cupy

    found = reco.associate(cupy.array([[1, 2, 3], [3, 4, 5]]), cupy.array([1.0, 2.0]), on=gpu)
    assert np.array_equal(found.accepted.get(), [False, True])
