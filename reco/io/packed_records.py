"""A record's tables as Parquet's pages. A job makes those side by side, whatever the output's format."""

from __future__ import annotations

import io
import json
import uuid
from typing import NamedTuple

import numpy as np

from reco.io import parquet_pages
from reco.io.parquet_joining import JoinedFile
from reco.io.parquet_pages import ChunkSize, Levels, leaves
from reco.io.records import Record

NUMBERING = ["event_id", "source", "source_event_id"]  # these get statistics, by which a reader can pick events


class PackedTables(NamedTuple):
    sample: bytes  # a Parquet file with their form, and nothing in them
    sizes: list[ChunkSize]
    pages: memoryview


class PackedRecord(NamedTuple):
    heading: Record  # without tables. It is encoded only when it is written, since its event_id is not settled before.
    tables: PackedTables

    def append_to(self, file: JoinedFile) -> None:
        import pyarrow as pa
        from pyarrow import parquet

        facts = self.heading.facts()
        schema = pa.schema(pa.field(name, values.type, nullable=False) for name, values in facts.items())
        encoded = pa.BufferOutputStream()
        encoding = {"compression": "zstd", "use_dictionary": False, "write_page_index": False, "write_statistics": NUMBERING}
        rows = pa.table(list(facts.values()), schema=schema)
        parquet.write_table(rows, encoded, row_group_size=len(rows), data_page_version="1.0", **encoding)
        file.append(encoded.getvalue().to_pybytes(), self.tables.sizes, self.tables.pages)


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
        sizes, pages = parquet_pages.encoded(columns)
        return PackedRecord(record._replace(tables={}), PackedTables(self._samples[form], sizes, memoryview(pages)))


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
