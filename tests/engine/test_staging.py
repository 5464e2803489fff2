import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reco.engine import staging

ROOM = 4096  # bytes of a column in a row
UNTOUCHED = 255


@pytest.fixture(scope="module", autouse=True)
def three_helpers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(staging, "SHARE_ALONE", 500)
        patch.setattr(staging, "usable_cores", lambda: 4)
        patch.setattr(staging, "_copiers", functools.cache(staging.Copiers))
        yield


def check_copies(sizes):
    """sizes: for each event, the bytes of its two columns. Their sources have odd addresses."""
    random = np.random.default_rng(1)
    rows = np.full((len(sizes), 2 * ROOM), UNTOUCHED, np.uint8)
    expected = rows.copy()
    groups = []
    for column in range(2):
        arrays = {row: random.integers(0, UNTOUCHED, own[column] + 1, np.uint8)[1:] for row, own in enumerate(sizes)}
        groups.append([staging.StagedColumn(rows, column * ROOM, arrays)])
        for row, values in arrays.items():
            expected[row, column * ROOM :][: len(values)] = values
    copying = staging.Copying(groups, exclusive=True)
    copying.complete(0)
    assert np.array_equal(rows[:, :ROOM], expected[:, :ROOM])
    copying.complete(1)
    assert np.array_equal(rows, expected)


@given(st.lists(st.tuples(st.integers(0, ROOM), st.integers(0, ROOM)), min_size=1, max_size=4))
def test_every_byte_arrives_and_no_other_changes(sizes):
    check_copies(sizes)


def test_lanes_share_the_helpers():
    with ThreadPoolExecutor(4) as lanes:
        list(lanes.map(check_copies, [[(ROOM - k, k)] * 3 for k in range(200)]))
