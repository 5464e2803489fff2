"""Encode numbers, texts and lists of records as the pages of Parquet's columns: plain values, compressed with Zstandard.

Beside each value in a list Parquet stores two levels. The repetition level is the depth of the list that the value continues,
and the definition level is the depth of the deepest list that is not empty there. Arrow works those out value by value and for
each column anew, which takes longer than the compression. Here the columns of a table share them.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from reco.io import thrift

PAGE_ENTRIES = 2**20
GROUP = 8  # levels are packed in groups of that many
ZSTD_LEVEL = 1
DATA_PAGE, PLAIN, RLE = 0, 0, 3  # as in parquet.thrift, in the format's specification


class Levels:
    """An entry for each value, and one for each empty list. definition: None if no list is empty."""

    def __init__(self, depth: int, repetition: np.ndarray, definition: np.ndarray | None = None) -> None:
        self.depth = depth
        self.repetition = repetition
        self.definition = definition

    def of_items(self, counts: np.ndarray | int) -> Levels:
        """If each value is a list of so many items."""
        depth = self.depth + 1
        if self.definition is None and np.all(counts):
            entries = counts
            definition = None
        else:
            outer = np.full_like(self.repetition, self.depth) if self.definition is None else self.definition
            items = np.zeros(len(outer), np.int64)
            items[outer == self.depth] = counts
            entries = np.maximum(items, 1)
            definition = np.where(items > 0, np.uint8(depth), outer).repeat(entries)
        if isinstance(entries, int):
            repetition = np.full(len(self.repetition) * entries, depth, np.uint8)
            repetition[::entries] = self.repetition
        else:
            repetition = np.full(entries.sum(), depth, np.uint8)
            repetition[np.cumsum(entries) - entries] = self.repetition
        return Levels(depth, repetition, definition)

    @functools.cached_property
    def pages(self) -> list[PageLevels]:
        width = self.depth.bit_length()
        pages = []
        for first in range(0, len(self.repetition), PAGE_ENTRIES):
            repetition = self.repetition[first : first + PAGE_ENTRIES]
            if self.definition is None:
                values = len(repetition)
                defined = _repeated(self.depth, values)
            else:
                definition = self.definition[first : first + PAGE_ENTRIES]
                values = int(np.count_nonzero(definition == self.depth))
                defined = _bit_packed(definition, width)
            pages.append(PageLevels(len(repetition), values, _bit_packed(repetition, width) + defined))
        return pages


class PageLevels(NamedTuple):
    entries: int
    values: int
    encoded: bytes


def _with_length(content: bytes) -> bytes:
    return len(content).to_bytes(4, "little") + content


def _repeated(level: int, count: int) -> bytes:
    """A run's header is twice its length, plus 1 if it is bit-packed."""
    return _with_length(thrift.unsigned(2 * count) + bytes([level]))


def _bit_packed(levels: np.ndarray, width: int) -> bytes:
    """A group of levels of `width` bits fills `width` bytes."""
    groups = np.append(levels, np.zeros(-len(levels) % GROUP, np.uint8)).reshape(-1, GROUP)
    words = np.zeros(len(groups), np.min_scalar_type(2 ** (GROUP * width) - 1).newbyteorder("<"))
    for index in range(GROUP):
        words |= groups[:, index].astype(words.dtype) << (index * width)
    packed = words.view(np.uint8).reshape(len(groups), -1)[:, :width]
    return _with_length(thrift.unsigned(2 * len(groups) + 1) + packed.tobytes())


class Leaf(NamedTuple):
    """One column, as Parquet sees it."""

    path: tuple[Any, ...]  # the fields' names, and the lists' fixed lengths or None
    values: np.ndarray
    levels: Levels


def leaves(layout: Any, levels: Levels, path: tuple[Any, ...]) -> Iterator[Leaf]:
    """Of an Awkward layout of records, lists and numbers, without missing values."""
    if isinstance(layout, np.ndarray):
        for size in layout.shape[1:]:
            levels = levels.of_items(size)
        yield Leaf(path + layout.shape[1:], layout.reshape(-1), levels)
    elif layout.is_record:
        for name in layout.fields:
            yield from leaves(layout.content(name), levels, (*path, name))
    elif layout.is_numpy or layout.is_regular:
        yield from leaves(layout.to_backend_array(), levels, path)
    else:
        lists = layout.to_ListOffsetArray64()
        offsets = lists.offsets.data
        items = lists.content
        if offsets[0] != 0 or offsets[-1] != items.length:
            items = items[offsets[0] : offsets[-1]]
        yield from leaves(items, levels.of_items(np.diff(offsets)), (*path, None))


def _plain(values: np.ndarray) -> memoryview:
    """Parquet has no integers of fewer than 32 bits."""
    if values.dtype.kind == "b":
        return np.packbits(values, bitorder="little").data
    is_narrow = values.dtype.kind in "iu" and values.itemsize < 4
    return np.ascontiguousarray(values, np.dtype("<i4") if is_narrow else values.dtype.newbyteorder("<")).data


def _header(entries: int, size: int, stored_size: int) -> bytes:
    """A PageHeader with its DataPageHeader."""
    page = {1: (thrift.I32, entries), 2: (thrift.I32, PLAIN), 3: (thrift.I32, RLE), 4: (thrift.I32, RLE)}
    sizes = {2: (thrift.I32, size), 3: (thrift.I32, stored_size)}
    return thrift.encoded({1: (thrift.I32, DATA_PAGE), **sizes, 5: (thrift.STRUCT, page)})


class Chunk(NamedTuple):
    """What a footer says of one column in one row group."""

    entries: int
    size: int  # in bytes
    stored_size: int
    limits: tuple[bytes, bytes] | None = None  # the least and the greatest value, by which a reader can pick row groups


class Pages:
    """Those of a row group's columns, which are added in turn."""

    def __init__(self) -> None:
        import pyarrow as pa

        self.chunks: list[Chunk] = []
        self._parts: list[bytes] = []
        self._codec = pa.Codec("zstd", ZSTD_LEVEL)

    def joined(self) -> memoryview:
        return memoryview(b"".join(self._parts))

    def add_lists(self, leaf: Leaf) -> None:
        self._add(_contents(leaf))

    def add_numbers(self, values: np.ndarray) -> None:
        """One for each row."""
        least, greatest = (bytes(_plain(limit(keepdims=True))) for limit in (values.min, values.max))
        self._add([(len(values), bytes(_plain(values)))], (least, greatest))

    def add_texts(self, rows: int, first: str, later: str) -> None:
        """That of the first row, and that of each other. They get limits if those are the same."""
        text = first.encode()
        content = _with_length(text) + (rows - 1) * _with_length(later.encode())
        self._add([(rows, content)], (text, text) if first == later else None)

    def _add(self, contents: Iterable[tuple[int, bytes]], limits: tuple[bytes, bytes] | None = None) -> None:
        """contents: of each page, with its number of entries."""
        all_entries = size = stored_size = 0
        for entries, content in contents:
            compressed = self._codec.compress(content, asbytes=True)
            header = _header(entries, len(content), len(compressed))
            self._parts += [header, compressed]
            all_entries += entries
            size += len(header) + len(content)
            stored_size += len(header) + len(compressed)
        self.chunks.append(Chunk(all_entries, size, stored_size, limits))


def _contents(leaf: Leaf) -> Iterator[tuple[int, bytes]]:
    first = 0
    for page in leaf.levels.pages:
        yield page.entries, page.encoded + _plain(leaf.values[first : first + page.values])
        first += page.values
