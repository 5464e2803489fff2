"""From a source's chunks to flat tables with our names, and an `event_id` in each row.

A source has a row for each hit or track, or else an entry for each event, whose lists then make the tables.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.engine.errors import RecoError
from reco.io.input_table import VERSION_COLUMN, spelling
from reco.io.records import FLAT_FORMAT_VERSION
from reco.results.names import EVENT_NAMES, ROW_NAMES, Naming, collections_of, our_names, role_of, table_name, unit_size
from reco.results.sources import Source

EVENTS = "events"  # the table of what each entry holds once
ROW_NUMBERS = re.compile(r"|Unnamed: 0|__index_level_\d+__|reco_row")  # as pandas and reco label them
NUMBERED_HIT = re.compile(r"hit(?:s|id)?\[?\d+\]?")  # as spelled: hit_0, hit_1, ...
LIST_AS_TEXT = r"^\s*[\[(]?[-\d\s,;]*[\])]?\s*$"
MEASURED = ("x", "y", "z", "pt", "eta", "phi", "d0", "z0", "chi2")
Arrays = dict[str, pa.Array]


class Chunk(NamedTuple):
    table: str
    rows: pa.Table
    unit_sizes: dict[str, float]  # of the columns that are not in our units
    is_named: bool  # by the source, and not just for what its columns are


def is_list(values: pa.Array) -> bool:
    """Of any length. A block of fixed size, such as a covariance, is none."""
    return pa.types.is_list(values.type) or pa.types.is_large_list(values.type)


def _is_text(values: pa.Array) -> bool:
    return pa.types.is_string(values.type) or pa.types.is_large_string(values.type)


def lengths_of(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def as_lists(lengths: np.ndarray, values: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), values)


def _leaves(label: str, values: pa.Array) -> Arrays:
    """A record's fields become columns such as tracks.pt."""
    if isinstance(values, pa.ExtensionArray):
        return _leaves(label, values.storage)
    if pa.types.is_dictionary(values.type):
        return _leaves(label, values.dictionary_decode())
    if pa.types.is_struct(values.type):
        fields = zip(values.type, values.flatten(), strict=True)
        return {name: leaf for field, own in fields for name, leaf in _leaves(f"{label}.{field.name}", own).items()}
    if is_list(values):
        lengths = lengths_of(values)
        return {name: as_lists(lengths, leaf) for name, leaf in _leaves(label, values.flatten()).items()}
    return {label: values}


def _hit_lists(values: pa.Array) -> pa.Array:
    """From lists, from blocks that are padded with -1, or from text such as "[4,7,9]"."""
    if _is_text(values):
        words = pc.utf8_split_whitespace(pc.replace_substring_regex(values.fill_null(""), r"[\[\](),;]", " "))
        texts = words.flatten()
        values = as_lists(lengths_of(words), pc.if_else(pc.equal(texts, ""), "-1", texts).cast(pa.int64()))
    hits = values.flatten()
    if pa.types.is_floating(hits.type):
        hits = pc.if_else(pc.is_nan(hits), None, hits)
    hits = hits.cast(pa.int64()).fill_null(-1)
    is_hit = hits.to_numpy() >= 0
    track = np.repeat(np.arange(len(values)), lengths_of(values))
    return as_lists(np.bincount(track[is_hit], minlength=len(values)), hits.filter(is_hit))


def _may_list_hits(values: pa.Array) -> bool:
    if _is_text(values):
        return pc.all(pc.match_substring_regex(values[:100], LIST_AS_TEXT)).as_py() is not False
    return is_list(values) or pa.types.is_fixed_size_list(values.type)


def _with_numbered_hits(columns: Arrays) -> Arrays:
    """The columns hit_0, hit_1, ... become one block."""
    labels = [label for label in columns if NUMBERED_HIT.fullmatch(spelling(label))]
    if len(labels) < 2 or "hits" in columns:
        return columns
    block = np.stack([columns[label].cast(pa.float64()).to_numpy(zero_copy_only=False) for label in labels], axis=1)
    others = {label: values for label, values in columns.items() if label not in labels}
    return others | {"hits": pa.FixedSizeListArray.from_arrays(block.ravel(), len(labels))}


def _whole_numbers(label: str, values: pa.Array) -> np.ndarray:
    if values.null_count:
        raise RecoError(f"The column {label} has an empty cell, so a row belongs to no event.")
    try:
        if _is_text(values):  # such as event0108
            values = pc.replace_substring_regex(values, r"^[A-Za-z_ ]*(\d+)$", r"\1")
        return values.cast(pa.int64()).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise RecoError(f"The column {label} must number the events with whole numbers: {error}.") from error


def _numbers(label: str, texts: pa.Array) -> pa.Array:
    """A single cell that is no number makes a whole column text."""
    try:
        return pc.utf8_trim_whitespace(texts).cast(pa.float64())
    except pa.ArrowInvalid as error:
        raise RecoError(f"The column {label} must hold numbers: {error}.") from error


def _require_known_version(versions: pa.ChunkedArray) -> None:
    for version in set(versions.unique().to_pylist()) - {FLAT_FORMAT_VERSION}:
        raise RecoError(f"It has format version {version}, which needs a newer release of reco.")


class Layout:
    """Reads one source. Its first chunk settles which columns make which table."""

    def __init__(self, source: Source, naming: Naming, number: int, first_entry: int) -> None:
        """number: the event of rows that name none. first_entry: the event of the first entry, if entries name none."""
        self.source = source
        self.naming = Naming.checked(None, None) if source.is_ours else naming
        self.number = number
        self.next_entry = first_entry
        self.labels: list[str] = []
        self.numbers_its_events = False
        self._collections: list[tuple[str, list[str]]] | None = None  # None if each row is a hit or a track
        self._names: dict[tuple[str, ...], dict[str, str]] = {}

    def chunks(self) -> Iterator[Chunk]:
        for index, table in enumerate(self.source.chunks):
            columns = self._columns(table)
            if index == 0:
                self.labels = list(columns)
                self._collections = self._collections_in(columns)
            if self._collections is None:
                yield self._flat(self.source.name, columns, {"event_id": np.full(len(table), self.number)})
            else:
                yield from self._entries(columns, len(table))

    def _columns(self, table: pa.Table) -> Arrays:
        labels = self.naming.labels or table.column_names
        if table.column_names[len(labels) :] == [""]:  # from a separator at the end of each row
            labels = [*labels, ""]
        if len(labels) != table.num_columns:
            raise RecoError(f"It has {table.num_columns} columns, and {len(labels)} were named.")
        columns: Arrays = {}
        for label, values in zip(labels, table.columns, strict=True):
            if label in columns:
                raise RecoError(f"It has two columns named {label}.")
            if label == VERSION_COLUMN:
                _require_known_version(values)
            elif not ROW_NUMBERS.fullmatch(label):
                columns |= _leaves(label, values.combine_chunks())
        if not columns:
            raise RecoError("It has no columns.")
        return columns

    def _names_of(self, columns: Arrays) -> dict[str, str]:
        labels = tuple(columns)
        if labels not in self._names:
            if self.source.is_ours:
                self._names[labels] = {label: label.rpartition(".")[2] for label in labels}
            else:
                lists = [label for label, values in columns.items() if _may_list_hits(values)]
                self._names[labels] = our_names(labels, lists, self.naming)
        return self._names[labels]

    def _has_an_entry_for_each_event(self, columns: Arrays) -> bool:
        if self.source.is_ours:
            return not self.source.name
        singles = {label: values for label, values in columns.items() if not is_list(values)}
        lists = {label: values.flatten() for label, values in columns.items() if is_list(values)}
        single_names = {name: label for label, name in self._names_of(singles).items()}
        if not lists or single_names.keys() & ROW_NAMES.keys() - {"n_hits"}:
            return False
        list_names = set(our_names(list(lists), [], self.naming).values())
        if list_names & (ROW_NAMES.keys() - {"hit_id"}):
            return True
        lists_hits = "hits" in self._names_of(columns).values() and not ("hit_id" in list_names and len(lists) > 1)
        if lists_hits and not any(map(is_list, lists.values())):
            return False
        if "event_id" in single_names and "run" not in single_names:
            events = singles[single_names["event_id"]]
            return len(events.unique()) == len(events)
        return True

    def _collections_in(self, columns: Arrays) -> list[tuple[str, list[str]]] | None:
        if not self._has_an_entry_for_each_event(columns):
            return None
        collections = collections_of(
            {label: lengths_of(values).tobytes() for label, values in columns.items() if is_list(values)}
        )
        if self.source.is_ours:
            return [(labels[0].partition(".")[0], labels) for _, labels in collections]
        return collections

    def _entries(self, columns: Arrays, n_entries: int) -> Iterator[Chunk]:
        singles = {label: values for label, values in columns.items() if not is_list(values)}
        entries = self._flat(EVENTS, singles, {"event_id": np.arange(n_entries) + self.next_entry})
        self.next_entry += n_entries
        identifiers = {name: entries.rows[name].to_numpy() for name in EVENT_NAMES if name in entries.rows.column_names}
        counters = []
        taken = []
        collections = self._collections or []
        for name, labels in collections:
            lengths = lengths_of(columns[labels[0]])
            for label in labels:
                if not np.array_equal(lengths_of(columns[label]), lengths):
                    raise RecoError(f"The lists {labels[0]} and {label} are equally long in the first entries, but not in all.")
            counters += [name for name in entries.rows.column_names if _counts(name, entries.rows[name], lengths)]
            entry = np.repeat(np.arange(n_entries), lengths)
            events = {key: values[entry] for key, values in identifiers.items()}
            table = "/".join(filter(None, [self.source.name, name]))
            chunk = self._flat(table, {label: columns[label].flatten() for label in labels}, events)
            if chunk.table in taken:
                chunk = chunk._replace(table=f"{chunk.table} {labels[0]}")
            taken.append(chunk.table)
            yield chunk._replace(is_named=chunk.is_named or len(collections) > 1)
        name = f"{self.source.name} {EVENTS}".strip()
        yield entries._replace(table=name, rows=entries.rows.drop_columns(list(set(counters))))

    def _flat(self, name: str, columns: Arrays, events: Mapping[str, np.ndarray]) -> Chunk:
        """events: the event_id and run of each row, unless the columns have their own."""
        if not self.source.is_ours:
            columns = _with_numbered_hits(columns)
        names = self._names_of(columns)
        applies_units = not (self.naming.for_both_sides and self.naming.renamed) or any(map(self.naming.stated_name, self.labels))
        rows: dict[str, pa.Array | np.ndarray] = dict(events)
        unit_sizes = {}
        for label, own in names.items():
            values = columns[label]
            if own in EVENT_NAMES:
                values = _whole_numbers(label, values)
                self.numbers_its_events |= own == "event_id"
            elif own == "hits" and _may_list_hits(values):
                values = _hit_lists(values)
            elif own in MEASURED and _is_text(values):
                values = _numbers(label, values)
            elif own == "track_id" and values.null_count and pa.types.is_integer(values.type):
                values = values.cast(pa.int64()).fill_null(-1)  # as floats, long ids would lose digits
            rows[own] = values
            size = 1.0 if self.source.is_ours else unit_size(label, own, self.naming, applies_units)
            if size != 1.0:
                unit_sizes[own] = size
        table = name if self.source.is_ours else table_name(name) or role_of(rows)
        return Chunk(table, pa.table(rows), unit_sizes, bool(name))


def _counts(name: str, values: pa.ChunkedArray, lengths: np.ndarray) -> bool:
    """Whether a column such as nTrack only repeats the lists' lengths."""
    is_named_so = name.lower().startswith("n") or name.lower().endswith(("count", "size"))
    return is_named_so and pa.types.is_integer(values.type) and np.array_equal(values.to_numpy(), lengths)
