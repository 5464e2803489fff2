"""Arrow and Awkward read a joined file as they read one that they wrote whole."""

import io

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from reco import RecoError
from reco.io import parquet_pages, thrift
from reco.io.packed_records import Packer, unpacked
from reco.io.records import Block, Record
from reco.io.result_formats import FORMATS

PARQUET = FORMATS[".parquet"]


def record(number, dtype=np.float32):
    rng = np.random.default_rng(number)
    rows = number % 4 * 300
    counts = rng.integers(0, 4, rows)
    fields = {
        "pt": ak.with_parameter(rng.random(rows).astype(dtype), "unit", "GeV"),
        "covariance": rng.random((rows, 2, 3)),
        "hits": ak.unflatten(np.arange(counts.sum(), dtype=np.int16), counts),
        "good": counts > 1,
    }
    facts = {"event_id": number, "source": "ünïcode.csv", "source_event_id": number}
    return Record(facts, {"reco_format": 2}, {"tracks": ak.zip(fields, depth_limit=1, with_name="Track")})


def test_a_footer_is_written_as_it_was_read():
    file = io.BytesIO()
    parquet.write_table(pa.table({f"column {k}": [-k, 2**40, None] for k in range(20)}), file, row_group_size=1)
    data = file.getvalue()
    footer = data[-8 - int.from_bytes(data[-8:-4], "little") : -8]
    assert thrift.encoded(thrift.Reader(footer).struct()) == footer


def test_joined_events_keep_their_values_and_meanings_and_can_be_picked_by_a_new_id(tmp_path):
    records = [record(number) for number in range(17)]
    packed = list(map(Packer().packed, records))
    packed[5].heading.event["event_id"] = 2**40
    PARQUET.write_packed(iter(packed), tmp_path / "joined.parquet")

    events = ak.from_parquet(tmp_path / "joined.parquet")
    assert events.event_id.tolist() == [0, 1, 2, 3, 4, 2**40, *range(6, 17)] and set(events.source) == {"ünïcode.csv"}
    assert events.attrs == {"reco_format": 2}
    for tracks, given, one in zip(events.tracks, records, packed, strict=True):
        assert tracks.type == given.tables["tracks"].type
        assert ak.array_equal(tracks, given.tables["tracks"]) and unpacked(one).tables["tracks"].tolist() == tracks.tolist()
    assert parquet.read_table(tmp_path / "joined.parquet", filters=[("event_id", ">", 99)])["source_event_id"].to_pylist() == [5]
    group = parquet.read_metadata(tmp_path / "joined.parquet").row_group(5)
    limits = [(group.column(k).statistics.min, group.column(k).statistics.max) for k in range(3)]
    assert limits == [(2**40, 2**40), ("ünïcode.csv", "ünïcode.csv"), (5, 5)]


def lists_of(items, rng, lists):
    """Some of them are empty."""
    ends = np.sort(rng.integers(0, len(items) + 1, lists - 1))
    return ak.unflatten(items, np.diff([0, *ends, len(items)]))


@pytest.mark.parametrize(("rows", "events"), [(0, 1), (0, 3), (1, 1), (37, 1), (37, 30)])
def test_arrow_reads_every_type_and_shape_from_many_pages(tmp_path, monkeypatch, rows, events):
    monkeypatch.setattr(parquet_pages, "PAGE_ENTRIES", 20)
    rng = np.random.default_rng(rows + events)
    types = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
    fields = {name: rng.integers(np.iinfo(name).min, np.iinfo(name).max, rows, name) for name in types}
    fields |= {"flags": rng.random((rows, 3)) < 0.5, "strided": rng.random((rows, 2))[:, 0]}
    fields["deep"] = rng.random((rows, 2, 1, 3, 2), np.float32)
    fields["pairs"] = lists_of(rng.random((2 * rows, 2)), rng, rows + 2)[2:]
    fields["lists"] = lists_of(lists_of(np.arange(3 * rows), rng, 2 * rows + 1), rng, rows + 1)[1:]
    given = lists_of(ak.zip(fields, depth_limit=1), rng, events)
    block = Block(np.arange(events), np.arange(events))
    whole = record(0)._replace(tables={"tracks": given}, block=block)
    PARQUET.write(iter([whole, whole]), tmp_path / "out.parquet")
    assert parquet.read_table(tmp_path / "out.parquet")["tracks"].to_pylist() == 2 * given.tolist()


def test_an_event_of_another_form_is_refused(tmp_path):
    with pytest.raises(RecoError, match="Event 2 gives other tables"):
        PARQUET.write(iter([record(1), record(2, np.float64)]), tmp_path / "mixed.parquet")
