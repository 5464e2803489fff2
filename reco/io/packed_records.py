"""A record's tables as Parquet's pages. A job makes those side by side, whatever the output's format."""

from __future__ import annotations

import io
import json
import uuid
from typing import NamedTuple

import numpy as np

from reco.io.parquet_joining import JoinedFile
from reco.io.parquet_pages import Chunk, Levels, Pages, leaves
from reco.io.records import Record


class PackedTables(NamedTuple):
    sample: bytes  # a Parquet file with their form, and nothing in them
    chunks: list[Chunk]
    pages: memoryview


class PackedRecord(NamedTuple):
    heading: Record  # without tables. It is encoded only when it is written, since its event_id is not settled before.
    tables: PackedTables

    def append_to(self, file: JoinedFile) -> None:
        heading = self.heading
        facts = Pages()
        for name, fact in heading.event.items():
            if isinstance(fact, str):
                facts.add_texts(heading.n_events, fact, heading.later_text(name))
            else:
                facts.add_numbers(heading.numbers(name))
        file.append(heading.n_events, [*facts.chunks, *self.tables.chunks], facts.joined(), self.tables.pages)


def _sample(record: Record) -> bytes:
    """Awkward notes the attributes in it, and the columns' meanings, units and record names."""
    import awkward as ak
    import fsspec

    fields = {name: ["" if isinstance(value, str) else 0] for name, value in record.event.items()}
    fields |= {name: ak.unflatten(table[:0], [0]) for name, (_, table) in record.flat().items()}
    path = f"memory://{uuid.uuid4()}.parquet"
    ak.to_parquet(ak.zip(fields, depth_limit=1, attrs=record.file), path, compression="zstd")
    in_memory = fsspec.filesystem("memory")
    sample = in_memory.cat_file(path)
    in_memory.rm(path)
    return sample


class Packer:
    """For the records of one output. It asks Awkward for a sample only once for each form of them."""

    def __init__(self) -> None:
        self._samples: dict[tuple, bytes] = {}

    def packed(self, record: Record) -> PackedRecord:
        events = Levels(0, np.zeros(record.n_events, np.uint8))
        columns = [leaf for name, lists in record.lists().items() for leaf in leaves(lists.layout, events, (name,))]
        form = (json.dumps(record.file), *((column.path, column.values.dtype) for column in columns))
        if form not in self._samples:
            self._samples[form] = _sample(record)
        pages = Pages()
        for column in columns:
            pages.add_lists(column)
        return PackedRecord(record._replace(tables={}), PackedTables(self._samples[form], pages.chunks, pages.joined()))


def unpacked(packed: PackedRecord) -> Record:
    """The tables' values, without their meanings."""
    import awkward as ak
    import pyarrow as pa
    from pyarrow import parquet

    file = io.BytesIO()
    joined = JoinedFile(file, packed.tables.sample)
    packed.append_to(joined)
    joined.finish()
    row = parquet.ParquetFile(pa.BufferReader(file.getvalue())).read()
    names = [name for name in row.column_names if name not in packed.heading.event]
    events = ak.from_arrow(row.select(names).replace_schema_metadata())
    return packed.heading._replace(tables={name: events[name] if packed.heading.block else events[name][0] for name in names})
