"""Join row groups that are encoded already into one Parquet file.

Arrow encodes a file on one core, which takes many times longer than a GPU takes to make the tables. So each event is encoded
by itself, side by side with others. Its pages then go into the output as they are, and only the footer is new.
The fields' numbers are those of parquet.thrift, in the format's specification.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

from reco.io import thrift
from reco.io.parquet_pages import ChunkSize

MAGIC = b"PAR1"
LENGTH_BYTES = 4  # of the footer's length, which lies between it and the magic

FILE_SCHEMA, FILE_ROWS, FILE_ROW_GROUPS = 2, 3, 4
GROUP_COLUMNS, GROUP_BYTES, GROUP_ROWS = 1, 2, 3
CHUNK_OFFSET, CHUNK_METADATA = 2, 3
COLUMN_CODEC, COLUMN_ENTRIES, COLUMN_BYTES, COLUMN_STORED_BYTES, COLUMN_DATA_OFFSET = 4, 5, 6, 7, 9


def _field(struct: thrift.Struct, number: int) -> Any:
    return struct[number][1]


def _fields(struct: thrift.Struct, first: int, last: float) -> thrift.Struct:
    return {number: field for number, field in struct.items() if first <= number <= last}


def _footer(file: bytes, last: int | None = None) -> thrift.Struct:
    end = len(file) - len(MAGIC) - LENGTH_BYTES
    return thrift.Reader(file[end - int.from_bytes(file[end : end + LENGTH_BYTES], "little") : end]).struct(last)


def _metadata_of_columns(footer: thrift.Struct) -> list[thrift.Struct]:
    _, (group,) = _field(footer, FILE_ROW_GROUPS)
    _, columns = _field(group, GROUP_COLUMNS)
    return [_field(column, CHUNK_METADATA) for column in columns]


class Form(NamedTuple):
    """What all row groups have in common."""

    footer: thrift.Struct
    heads: list[bytes]  # of each column: the start of its entry in a row group, up to its codec


@functools.lru_cache(4)
def _form_of(sample: bytes) -> Form:
    footer = _footer(sample)
    heads = []
    for metadata in _metadata_of_columns(footer):
        chunk = {CHUNK_OFFSET: (thrift.I64, 0), CHUNK_METADATA: (thrift.STRUCT, _fields(metadata, 0, COLUMN_CODEC))}
        heads.append(thrift.encoded(chunk)[:-2])  # without the ends of the two structs; that offset is obsolete
    return Form(footer, heads)


class JoinedFile:
    """It takes its schema and its metadata from `sample`, which is a Parquet file of one row group."""

    def __init__(self, file: BinaryIO, sample: bytes) -> None:
        self._file = file
        self._form = _form_of(sample)
        self._groups: list[thrift.Encoded] = []
        self._rows = 0
        self._position = file.write(MAGIC)

    def has_schema_of(self, sample: bytes) -> bool:
        form = _form_of(sample)
        return form is self._form or form.footer[FILE_SCHEMA] == self._form.footer[FILE_SCHEMA]

    def append(self, first_columns: bytes, sizes: Sequence[ChunkSize], pages: memoryview) -> None:
        """first_columns: a Parquet file of one row group, without dictionary pages, page indices or Bloom filters.

        sizes, pages: of the other columns.
        """
        footer = _footer(first_columns, FILE_ROW_GROUPS)
        chunks = [_fields(metadata, COLUMN_ENTRIES, math.inf) for metadata in _metadata_of_columns(footer)]
        for chunk in chunks:
            start = _field(chunk, COLUMN_DATA_OFFSET)
            self._file.write(first_columns[start : start + _field(chunk, COLUMN_STORED_BYTES)])
        self._file.write(pages)
        for entries, size, stored_size in sizes:
            numbers = {COLUMN_ENTRIES: entries, COLUMN_BYTES: size, COLUMN_STORED_BYTES: stored_size}
            chunks.append({field: (thrift.I64, number) for field, number in numbers.items()})

        columns = []
        for head, chunk in zip(self._form.heads, chunks, strict=True):
            moved = thrift.encoded(chunk | {COLUMN_DATA_OFFSET: (thrift.I64, self._position)}, COLUMN_CODEC)
            columns.append(thrift.Encoded(head + moved + bytes([thrift.STOP])))
            self._position += _field(chunk, COLUMN_STORED_BYTES)
        group: thrift.Struct = {
            GROUP_COLUMNS: (thrift.LIST, (thrift.STRUCT, columns)),
            GROUP_BYTES: (thrift.I64, sum(_field(chunk, COLUMN_BYTES) for chunk in chunks)),
            GROUP_ROWS: footer[FILE_ROWS],
        }
        self._groups.append(thrift.encoded(group))
        self._rows += _field(footer, FILE_ROWS)

    def finish(self) -> None:
        content: thrift.Struct = {
            FILE_ROWS: (thrift.I64, self._rows),
            FILE_ROW_GROUPS: (thrift.LIST, (thrift.STRUCT, self._groups)),
        }
        footer = thrift.encoded(self._form.footer | content)
        self._file.write(footer + len(footer).to_bytes(LENGTH_BYTES, "little") + MAGIC)
