"""Join Parquet files without decoding them.

Arrow encodes a file on one core, which takes many times longer than a GPU takes to make the tables. So each event is encoded as a
file of its own, side by side with others. Its columns' bytes then go into the output as they are, and only the footer is new.
The fields' numbers are those of parquet.thrift, in the format's specification.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from reco.io import thrift

MAGIC = b"PAR1"
LENGTH_BYTES = 4  # of the footer's length, which lies between it and the magic

FILE_SCHEMA, FILE_ROWS, FILE_ROW_GROUPS = 2, 3, 4
GROUP_COLUMNS, GROUP_BYTES, GROUP_ROWS = 1, 2, 3
CHUNK_OFFSET, CHUNK_METADATA = 2, 3
COLUMN_ENCODINGS, COLUMN_PATH, COLUMN_CODEC, COLUMN_BYTES, COLUMN_STORED_BYTES, COLUMN_DATA_OFFSET = 2, 3, 4, 6, 7, 9


class Column(NamedTuple):
    """The start of a column's metadata, which is the same in every row group. It ends with its path and its codec."""

    head: bytes
    path_and_codec: bytes


class Chunk(NamedTuple):
    """One column of a row group."""

    metadata: thrift.Struct  # the fields after the codec
    stored: memoryview


def _field(struct: thrift.Struct, number: int) -> Any:
    return struct[number][1]


def _fields(struct: thrift.Struct, first: int, last: float) -> thrift.Struct:
    return {number: field for number, field in struct.items() if first <= number <= last}


def _footer(piece: memoryview) -> bytes:
    end = len(piece) - len(MAGIC) - LENGTH_BYTES
    return bytes(piece[end - int.from_bytes(piece[end : end + LENGTH_BYTES], "little") : end])


def _metadata_of_columns(footer: thrift.Struct) -> list[thrift.Struct]:
    _, (group,) = _field(footer, FILE_ROW_GROUPS)
    _, columns = _field(group, GROUP_COLUMNS)
    return [_field(column, CHUNK_METADATA) for column in columns]


def _chunk(piece: memoryview, metadata: thrift.Struct) -> Chunk:
    start = _field(metadata, COLUMN_DATA_OFFSET)
    stored = piece[start : start + _field(metadata, COLUMN_STORED_BYTES)]
    return Chunk(_fields(metadata, COLUMN_CODEC + 1, math.inf), stored)


class JoinedFile:
    """A piece is a Parquet file of one row group, without dictionary pages, page indices or Bloom filters.

    The joined file takes its schema and its metadata from the `first` piece.
    """

    def __init__(self, file: BinaryIO, first: memoryview) -> None:
        self._file = file
        self._footer = thrift.Reader(_footer(first)).struct()
        self._schema = thrift.beginning(_fields(self._footer, 0, FILE_SCHEMA))
        self._columns = [
            Column(
                head=thrift.beginning(_fields(metadata, 0, COLUMN_CODEC)),
                path_and_codec=thrift.beginning(_fields(metadata, COLUMN_PATH, COLUMN_CODEC), COLUMN_ENCODINGS),
            )
            for metadata in _metadata_of_columns(self._footer)
        ]
        self._groups: list[thrift.Encoded] = []
        self._rows = 0
        self._position = file.write(MAGIC)

    def has_schema_of(self, piece: memoryview) -> bool:
        return _footer(piece).startswith(self._schema)

    def _chunks(self, piece: memoryview, footer: bytes, first_column: int) -> Iterator[Chunk]:
        """Reading the whole footer would take Python longer than a GPU takes for the event. Only the sizes are needed."""
        position = len(self._schema)
        for column in self._columns[first_column:]:
            position = footer.index(column.path_and_codec, position) + len(column.path_and_codec)
            yield _chunk(piece, thrift.Reader(memoryview(footer)[position:]).struct(COLUMN_CODEC, last=COLUMN_DATA_OFFSET))

    def append(self, piece: memoryview, first_columns: memoryview) -> None:
        """first_columns: a piece whose columns take the place of the first ones. Only they keep their statistics."""
        footer = _footer(piece)
        rows = _field(thrift.Reader(memoryview(footer)[len(self._schema) :]).struct(FILE_SCHEMA, last=FILE_ROWS), FILE_ROWS)
        first_footer = thrift.Reader(_footer(first_columns)).struct(last=FILE_ROW_GROUPS)
        chunks = [_chunk(first_columns, metadata) for metadata in _metadata_of_columns(first_footer)]
        chunks += self._chunks(piece, footer, len(chunks))
        columns = []
        for column, (metadata, stored) in zip(self._columns, chunks, strict=True):
            moved = thrift.encoded(metadata | {COLUMN_DATA_OFFSET: (thrift.I64, self._position)}, COLUMN_CODEC)
            whole = thrift.Encoded(column.head + moved)
            columns.append({CHUNK_OFFSET: (thrift.I64, 0), CHUNK_METADATA: (thrift.STRUCT, whole)})  # that offset is obsolete
            self._position += len(stored)
        self._file.write(b"".join(chunk.stored for chunk in chunks))
        group: thrift.Struct = {
            GROUP_COLUMNS: (thrift.LIST, (thrift.STRUCT, columns)),
            GROUP_BYTES: (thrift.I64, sum(_field(chunk.metadata, COLUMN_BYTES) for chunk in chunks)),
            GROUP_ROWS: (thrift.I64, rows),
        }
        self._groups.append(thrift.encoded(group))
        self._rows += rows

    def finish(self) -> None:
        content: thrift.Struct = {
            FILE_ROWS: (thrift.I64, self._rows),
            FILE_ROW_GROUPS: (thrift.LIST, (thrift.STRUCT, self._groups)),
        }
        footer = thrift.encoded(self._footer | content)
        self._file.write(footer + len(footer).to_bytes(LENGTH_BYTES, "little") + MAGIC)
