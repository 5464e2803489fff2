"""Join row groups that are encoded already into one Parquet file.

Arrow encodes a file on one core, which takes many times longer than a GPU takes to make the tables. So each event is encoded
by itself, side by side with others. Its pages then go into the output as they are, and only the footer is new.
The fields' numbers are those of parquet.thrift, in the format's specification.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

from reco.io import thrift
from reco.io.parquet_pages import Chunk

MAGIC = b"PAR1"
LENGTH_BYTES = 4  # of the footer's length, which lies between it and the magic

FILE_SCHEMA, FILE_ROWS, FILE_ROW_GROUPS = 2, 3, 4
GROUP_COLUMNS, GROUP_BYTES, GROUP_ROWS = 1, 2, 3
CHUNK_OFFSET, CHUNK_METADATA = 2, 3
COLUMN_CODEC, COLUMN_ENTRIES, COLUMN_BYTES, COLUMN_STORED_BYTES, COLUMN_DATA_OFFSET, COLUMN_STATISTICS = 4, 5, 6, 7, 9, 12
NULLS, GREATEST, LEAST = 3, 5, 6


class Form(NamedTuple):
    """What all row groups have in common."""

    footer: thrift.Struct
    heads: list[bytes]  # of each column: the start of its entry in a row group, up to its codec


@functools.lru_cache(4)
def _form_of(sample: bytes) -> Form:
    end = len(sample) - len(MAGIC) - LENGTH_BYTES
    length = int.from_bytes(sample[end : end + LENGTH_BYTES], "little")
    footer = thrift.Reader(sample[end - length : end]).struct()
    _, (group,) = _field(footer, FILE_ROW_GROUPS)
    _, columns = _field(group, GROUP_COLUMNS)
    heads = []
    for column in columns:
        metadata = {number: field for number, field in _field(column, CHUNK_METADATA).items() if number <= COLUMN_CODEC}
        chunk: thrift.Struct = {CHUNK_OFFSET: (thrift.I64, 0), CHUNK_METADATA: (thrift.STRUCT, metadata)}
        heads.append(thrift.encoded(chunk)[:-2])  # without the ends of the two structs; that offset is obsolete
    return Form(footer, heads)


def _field(struct: thrift.Struct, number: int) -> Any:
    return struct[number][1]


def _metadata(chunk: Chunk, position: int) -> thrift.Struct:
    """The fields after the codec."""
    metadata: thrift.Struct = {
        COLUMN_ENTRIES: (thrift.I64, chunk.entries),
        COLUMN_BYTES: (thrift.I64, chunk.size),
        COLUMN_STORED_BYTES: (thrift.I64, chunk.stored_size),
        COLUMN_DATA_OFFSET: (thrift.I64, position),
    }
    if chunk.limits:
        least, greatest = chunk.limits
        statistics = {NULLS: (thrift.I64, 0), GREATEST: (thrift.BINARY, greatest), LEAST: (thrift.BINARY, least)}
        metadata[COLUMN_STATISTICS] = (thrift.STRUCT, statistics)
    return metadata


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

    def append(self, rows: int, chunks: Sequence[Chunk], *pages: memoryview) -> None:
        """A row group. pages: those of all its columns, in one piece or several."""
        self._file.writelines(pages)
        columns = []
        for head, chunk in zip(self._form.heads, chunks, strict=True):
            metadata = thrift.encoded(_metadata(chunk, self._position), COLUMN_CODEC)
            columns.append(thrift.Encoded(head + metadata + bytes([thrift.STOP])))
            self._position += chunk.stored_size
        group: thrift.Struct = {
            GROUP_COLUMNS: (thrift.LIST, (thrift.STRUCT, columns)),
            GROUP_BYTES: (thrift.I64, sum(chunk.size for chunk in chunks)),
            GROUP_ROWS: (thrift.I64, rows),
        }
        self._groups.append(thrift.encoded(group))
        self._rows += rows

    def finish(self) -> None:
        content: thrift.Struct = {
            FILE_ROWS: (thrift.I64, self._rows),
            FILE_ROW_GROUPS: (thrift.LIST, (thrift.STRUCT, self._groups)),
        }
        footer = thrift.encoded(self._form.footer | content)
        self._file.write(footer + len(footer).to_bytes(LENGTH_BYTES, "little") + MAGIC)
