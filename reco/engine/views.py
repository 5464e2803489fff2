"""Tables as Awkward arrays. Each column carries its meaning and unit."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reco.engine.table import Columns, Table, lists_of


def list_rows(first: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The rows first[i] to first[i] + count[i], for each i in turn."""
    return np.repeat(first - (np.cumsum(count) - count), count) + np.arange(count.sum())


def as_awkward(table: type[Table], columns_of: Callable[[type[Table]], Columns]) -> Any:
    import awkward as ak

    columns = columns_of(table)
    fields = {}
    for name, values in columns.items():
        declared = table.table_columns[name]
        fields[name] = ak.contents.NumpyArray(values, parameters={"__doc__": declared.meaning, "unit": declared.unit})
    for name, lists in lists_of(table).items():
        first = columns[lists.first.name]
        count = columns[lists.count.name]
        items = columns_of(lists.items.table)[lists.items.name][list_rows(first, count)]
        offsets = ak.index.Index64(np.append(0, np.cumsum(count)))
        fields[name] = ak.contents.ListOffsetArray(offsets, ak.contents.NumpyArray(items))
    return table.view(ak.Array(ak.contents.RecordArray(list(fields.values()), list(fields))))
