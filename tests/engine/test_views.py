"""The Awkward arrays that are copied from an empty one equal those that Awkward's constructors make."""

import pickle

import awkward as ak
import numpy as np
import pytest

from reco import RecoError
from reco import kernels as rk
from reco.engine.views import as_awkward


class Items(rk.Table):
    item = rk.column(np.int16, "An item.")


class Owners(rk.Table):
    pair = rk.column(np.float32, "Two lengths.", "mm", shape=(2,))
    first = rk.column(np.int32, "Its first item.")
    count = rk.column(np.int32, "How many it has.")
    items = rk.ListOf(Items.item, first, count)


def owners(first, count):
    columns = {"pair": np.ones((len(first), 2), np.float32), "first": np.int32(first), "count": np.int32(count)}
    return as_awkward(Owners, {Owners: columns, Items: {"item": np.arange(10, 16, dtype=np.int16)}}.get)


@pytest.mark.parametrize(
    ("first", "count"), [([], []), ([0, 2, 2], [2, 0, 3]), ([4, 0], [2, 3]), ([1, 3], [2, 3]), ([0, 1], [3, 3])], ids=str
)
def test_lists_in_any_order(first, count):
    found = owners(first, count)
    expected = [list(range(10 + start, 10 + start + n)) for start, n in zip(first, count, strict=True)]
    assert ak.is_valid(found) and len(found) == len(first)
    assert found.items.tolist() == expected
    assert found.items.type.content == ak.types.from_datashape("var * int16", highlevel=False)
    assert ak.parameters(found.pair) == {"__doc__": "Two lengths.", "unit": "mm"} and found.pair.ndim == 2
    assert pickle.loads(pickle.dumps(found)).tolist() == found.tolist()


@pytest.mark.parametrize(("first", "count"), [(4, 3), (-1, 1), (4, -1)])
def test_a_list_outside_its_table_is_refused(first, count):
    with pytest.raises(RecoError, match="row 1 runs from"):
        owners([0, first], [4, count])


def test_changing_one_array_leaves_the_next_alone():
    changed = owners([0], [1])
    changed["more"] = [1]
    changed.attrs["note"] = "mine"
    owners([0], [1]).layout.fields.clear()
    fresh = owners([0], [2])
    assert fresh.fields == ["pair", "first", "count", "items"] and not fresh.attrs
    assert changed.items.tolist() == [[10]]
