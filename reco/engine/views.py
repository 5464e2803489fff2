"""Tables as Awkward arrays. Each column carries its meaning and unit.

Awkward's constructors check their arguments for longer than a GPU takes for a small event. So they run only once for each table,
to make an empty array. Every later one is a copy of its nodes, with other buffers in them. The attributes that hold those buffers
are the same throughout Awkward 2.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.kernel import is_built_in
from reco.engine.table import Columns, ListOf, Table, lists_of


class Pattern:
    """Makes copies of an Awkward object, with other values for some attributes."""

    def __init__(self, original: Any) -> None:
        self.kind = type(original)
        # The other attributes are cached properties, which a copy must work out afresh.
        self.state = {name: value for name, value in vars(original).items() if name.startswith("_")}

    def copy(self, changes: dict[str, Any]) -> Any:
        copy = object.__new__(self.kind)
        object.__setattr__(copy, "__dict__", self.state | changes)
        return copy


def _with_data(patterns: Iterable[Pattern], arrays: Iterable[np.ndarray]) -> list[Any]:
    """As `Pattern.copy` for each column, but in half the time."""
    nodes = []
    for pattern, values in zip(patterns, arrays, strict=True):
        node = object.__new__(pattern.kind)
        node.__dict__ = pattern.state.copy()
        node._data = values
        nodes.append(node)
    return nodes


def list_rows(first: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The rows first[i] to first[i] + count[i], for each i in turn."""
    return np.repeat(first - (np.cumsum(count) - count), count) + np.arange(count.sum())


class ListPattern:
    """Makes the node of a field whose lists are stretches of another table's column. The items are not copied."""

    def __init__(self, declared: ListOf, is_trusted: bool) -> None:
        import awkward as ak

        self._declared = declared
        self._is_trusted = is_trusted
        self._index_type = np.result_type(declared.first.dtype, declared.count.dtype, np.int32)
        no_rows = ak.index.Index(np.zeros(0, self._index_type))
        self.empty = ak.contents.ListArray(no_rows, no_rows, ak.contents.NumpyArray(np.empty(0)))
        self._lists = Pattern(self.empty)
        self._parts = [Pattern(self.empty.starts), Pattern(self.empty.stops), Pattern(self.empty.content)]

    def of(self, columns: Columns, columns_of: Callable[[type[Table]], Columns]) -> Any:
        declared = self._declared
        first = np.asarray(columns[declared.first.name], self._index_type)
        arrays = first, first + columns[declared.count.name], columns_of(declared.items.table)[declared.items.name]
        if not self._is_trusted:
            self._check(*arrays)
        starts, stops, items = _with_data(self._parts, arrays)
        return self._lists.copy({"_starts": starts, "_stops": stops, "_content": items})

    def _check(self, starts: np.ndarray, stops: np.ndarray, items: np.ndarray) -> None:
        is_outside = (stops != starts) & ((starts < 0) | (stops < starts) | (stops > len(items)))
        for row in np.flatnonzero(is_outside)[:1]:
            table = self._declared.items.table.table_name
            raise RecoError(f"The list in row {row} runs from {starts[row]} to {stops[row]}, but {table} has {len(items)} rows.")


class View:
    """Makes the Awkward arrays of one table, which has these columns."""

    def __init__(self, table: type[Table], names: tuple[str, ...]) -> None:
        import awkward as ak

        nothing = np.empty(0)
        fields = {}
        for name in names:
            declared = table.table_columns.get(name)
            parameters = {"__doc__": declared.meaning, "unit": declared.unit} if declared else None
            fields[name] = ak.contents.NumpyArray(nothing, parameters=parameters)
        self._columns = list(map(Pattern, fields.values()))

        lists = {name: ListPattern(declared, is_built_in(table)) for name, declared in lists_of(table).items()}
        self._lists = list(lists.values())
        fields |= {name: pattern.empty for name, pattern in lists.items()}

        self._names = list(fields)
        self._record_name, behavior = table.record_type()
        records = ak.contents.RecordArray(list(fields.values()), list(fields))
        array = ak.Array(records, with_name=self._record_name, behavior=behavior)
        self._records = Pattern(array.layout)
        self._array = Pattern(array)

    def of(self, columns: Columns, columns_of: Callable[[type[Table]], Columns]) -> Any:
        arrays = list(columns.values())
        fields = _with_data(self._columns, arrays)
        fields += [pattern.of(columns, columns_of) for pattern in self._lists]
        parameters = {"__record__": self._record_name} if self._record_name else None
        state = {"_contents": fields, "_length": len(arrays[0]), "_fields": list(self._names), "_parameters": parameters}
        return self._array.copy({"_layout": self._records.copy(state)})


_view = functools.lru_cache(maxsize=1024)(View)


def as_awkward(table: type[Table], columns_of: Callable[[type[Table]], Columns], own: Columns | None = None) -> Any:
    """own: the table's columns, if they are at hand."""
    columns = columns_of(table) if own is None else own
    if derived := table.derived(columns):
        columns = columns | derived
    return _view(table, tuple(columns)).of(columns, columns_of)
