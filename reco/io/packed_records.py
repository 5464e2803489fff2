"""A record as a Parquet file. A job's lanes make those side by side, whatever the output's format."""

from __future__ import annotations

import json
import uuid
from typing import Any, NamedTuple

import numpy as np

from reco.io.records import Record

NUMBERING = ("event_id", "source", "source_event_id")  # a row's first columns, which are settled only when it is written
# As Awkward writes Parquet. `parquet_joining` relies on there being no dictionaries and no page index.
ENCODING = {
    "compression": "zstd",
    "data_page_version": "1.0",
    "use_compliant_nested_type": False,
    "use_dictionary": False,
    "write_page_index": False,
    "write_batch_size": 2**16,  # values; the default costs a fifth more time
}


class PackedRecord(NamedTuple):
    heading: Record  # without tables. Its numbering counts, and not that in `parquet`.
    parquet: memoryview


def _as_arrow(layout: Any) -> Any:
    """As `ak.to_arrow` does for the layouts that tables have, in a tenth of its time."""
    import pyarrow as pa

    if isinstance(layout, np.ndarray):
        if layout.ndim == 1:
            return _numbers(layout)
        rows, size, *others = layout.shape
        items = _as_arrow(layout.reshape(rows * size, *others))
        return pa.Array.from_buffers(pa.list_(_required("item", items), size), rows, [None], children=[items])
    if layout.is_record:
        columns = {name: _as_arrow(layout.content(name)) for name in layout.fields}
        return pa.StructArray.from_arrays(list(columns.values()), fields=[_required(*named) for named in columns.items()])
    if layout.is_numpy or layout.is_regular:
        return _as_arrow(layout.to_backend_array())
    return _lists(layout.offsets.data, _as_arrow(layout.content))


def _numbers(values: np.ndarray) -> Any:
    """`pa.array` lets go of Python's lock three times, and a lane must win it back from the others each time."""
    import pyarrow as pa

    if values.dtype.kind not in "iuf":
        return pa.array(values)
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(np.ascontiguousarray(values))]
    )


def _required(name: str, values: Any) -> Any:
    import pyarrow as pa

    return pa.field(name, values.type, nullable=False)


def _lists(offsets: Any, items: Any) -> Any:
    import pyarrow as pa

    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64))]
    return pa.Array.from_buffers(pa.large_list(_required("item", items)), len(offsets) - 1, buffers, children=[items])


def _rows(record: Record) -> Any:
    import pyarrow as pa

    columns = record.facts() | {name: _as_arrow(lists.layout) for name, lists in record.lists().items()}
    return pa.table(list(columns.values()), schema=pa.schema(_required(*named) for named in columns.items()))


def _as_parquet(row: Any) -> memoryview:
    """Only the numbering gets statistics, by which a reader can pick events."""
    import pyarrow as pa
    from pyarrow import parquet

    file = pa.BufferOutputStream()
    parquet.write_table(row, file, row_group_size=len(row), write_statistics=list(NUMBERING), **ENCODING)
    return memoryview(file.getvalue()).cast("B")


def numbering_alone(heading: Record) -> memoryview:
    """A file with just the first columns of a packed record."""
    return _as_parquet(_rows(heading._replace(event={name: heading.event[name] for name in NUMBERING})))


def _awkward_metadata(record: Record) -> dict[bytes, bytes]:
    """What Awkward notes in such a file: the attributes, and the columns' meanings, units and record names."""
    import awkward as ak
    import fsspec
    from pyarrow import parquet

    fields = {name: [value] for name, value in record.event.items()}
    fields |= {name: ak.unflatten(table[:0], [0]) for name, (_, table) in record.flat().items()}
    path = f"memory://{uuid.uuid4()}.parquet"
    ak.to_parquet(ak.zip(fields, depth_limit=1, attrs=record.file), path)
    in_memory = fsspec.filesystem("memory")
    metadata = parquet.read_schema(path.removeprefix("memory:/"), filesystem=in_memory).metadata
    in_memory.rm(path)
    return metadata


class Packer:
    """For the records of one output. It asks Awkward for its metadata only once for each form of them."""

    def __init__(self) -> None:
        self._metadata: dict[tuple[bytes, str], dict[bytes, bytes]] = {}

    def packed(self, record: Record) -> PackedRecord:
        heading = record._replace(tables={})
        record = record._replace(event={name: 0 if fact is None else fact for name, fact in record.event.items()})
        row = _rows(record)
        form = (row.schema.serialize().to_pybytes(), json.dumps(record.file))
        if form not in self._metadata:
            self._metadata[form] = _awkward_metadata(record)
        return PackedRecord(heading, _as_parquet(row.replace_schema_metadata(self._metadata[form])))


def unpacked(packed: PackedRecord) -> Record:
    """The tables' values, without their meanings."""
    import awkward as ak
    import pyarrow as pa
    from pyarrow import parquet

    row = parquet.ParquetFile(pa.BufferReader(packed.parquet)).read()
    names = [name for name in row.column_names if name not in packed.heading.event]
    events = ak.from_arrow(row.select(names).replace_schema_metadata())
    return packed.heading._replace(tables={name: events[name] if packed.heading.block else events[name][0] for name in names})
