"""The three formats of a file of results: how each is written, and how to know a file that reco wrote."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reco.engine.errors import RecoError
from reco.engine.files import FormatTest
from reco.io.packed_records import PackedRecord, Packer, unpacked
from reco.io.parquet_joining import JoinedFile
from reco.io.records import ROW_COLUMN, Record

SUBMISSION_COLUMNS = ["event_id", "hit_id", "track_id"]
SOURCE_COLUMNS = ["source", "source_event_id"]
ROWS_AT_ONCE = 10**6
SYNC_SECONDS = 0.25


def _write_csv(records: Iterator[Record], path: Path) -> None:
    """The event_id and one flat table. Only if an event was renumbered do two more say where each came from."""
    events: list[pd.DataFrame] = []
    for record in records:
        ((event_ids, table),) = record.flat().values()
        columns = {name: np.asarray(table[name]) for name in table.fields}
        pd.DataFrame({"event_id": event_ids, **columns}).to_csv(path, mode="a", header=not events, index=False)
        facts = record.facts()
        events.append(pd.DataFrame({name: facts[name].to_pandas() for name in ("event_id", *SOURCE_COLUMNS)}))
    if any((some.event_id != some.source_event_id).any() for some in events):
        _add_sources(path, pd.concat(events))


def _add_sources(path: Path, events: pd.DataFrame) -> None:
    events = events.assign(source=as_spreadsheet_text(events.source))
    without_sources = path.rename(path.with_stem("_" + path.stem))
    events = events.astype({"event_id": str})
    with pd.read_csv(without_sources, dtype=str, keep_default_na=False, chunksize=ROWS_AT_ONCE) as chunks:
        for index, rows in enumerate(chunks):
            rows.merge(events, on="event_id", how="left").to_csv(path, mode="a", header=index == 0, index=False)


def as_spreadsheet_text(file_names: pd.Series) -> pd.Series:
    """A spreadsheet would run a name such as =SUM(...).csv as a formula."""
    return file_names.str.replace(r"^(?=[=+\-@\s])", "./", regex=True)


def _is_our_csv(path: Path) -> bool:
    header = list(pd.read_csv(path, nrows=0))
    return header[:2] == ["event_id", ROW_COLUMN] or header in (SUBMISSION_COLUMNS, SUBMISSION_COLUMNS + SOURCE_COLUMNS)


@contextlib.contextmanager
def _synced_meanwhile(path: Path) -> Iterator[None]:
    """Send a file to the disk while it grows. The system would keep gigabytes in memory, and the job would wait at its end."""
    finished = threading.Event()

    def sync() -> None:
        while not finished.wait(SYNC_SECONDS):
            with path.open("r+b") as file:
                os.fsync(file.fileno())

    thread = ThreadPoolExecutor(1, "reco-syncing")
    syncing = thread.submit(sync)
    try:
        yield
    finally:
        finished.set()
        thread.shutdown(wait=False)
    syncing.result()  # the system reports a failure only once


def _join_parquet(records: Iterator[PackedRecord], path: Path) -> None:
    """Each event, or block of events, is a row group."""
    with path.open("wb") as file, _synced_meanwhile(path):
        for index, record in enumerate(records):
            if index == 0:
                joined = JoinedFile(file, record.tables.sample)
            if not joined.has_schema_of(record.tables.sample):
                number = record.heading.event["source_event_id"]
                raise RecoError(f"Event {number} gives other tables than the events before it. Write separate files.")
            record.append_to(joined)
        joined.finish()


def _write_parquet(records: Iterator[Record], path: Path) -> None:
    _join_parquet(map(Packer().packed, records), path)


def _is_our_parquet(path: Path) -> bool:
    from pyarrow import parquet

    with path.open("rb") as file:
        schema = parquet.read_schema(file)
    return {"digest", "provenance"} <= set(schema.names) and "reco_format" in json.loads(schema.metadata[b"AWKWARD_ATTRS"])


def _widened(values: Any) -> Any:
    """Integers get at least 32 bits, since PyROOT takes those of 8 bits for characters."""
    import awkward as ak

    dtype = ak.to_numpy(ak.ravel(values[:0])).dtype
    return ak.values_astype(values, np.int32) if dtype.kind in "iu" and dtype.itemsize < 4 else values


def _trees(record: Record) -> dict[str, dict[str, Any]]:
    """A tree for each table, since ROOT's trees hold only one level of lists."""
    import awkward as ak

    trees = {"events": {name: ak.drop_none(ak.from_arrow(values)) for name, values in record.facts().items()}}
    for name, (event_ids, table) in record.flat().items():
        trees[name] = {"event_id": event_ids}
        trees[name] |= {column: _widened(table[column]) for column in table.fields}
    return trees


def _write_root(records: Iterator[Record], path: Path) -> None:
    import awkward as ak
    import uproot

    with path.open("w+b") as handle, uproot.recreate(handle) as file:
        for index, record in enumerate(records):
            trees = _trees(record)
            if index == 0:
                file["reco"] = json.dumps(record.file)
                for name, branches in trees.items():
                    types = {branch: ak.type(values).content for branch, values in branches.items()}
                    file.mktree(name, types, counter_name="{}_count".format)
            for name, branches in trees.items():
                if len(branches["event_id"]):
                    file[name].extend(branches)


def _is_our_root(path: Path) -> bool:
    """Not if somebody has since added objects of their own, such as histograms."""
    import uproot

    with path.open("rb") as handle, uproot.open(handle) as file:
        others = [file[name] for name in file.keys(cycle=False) if name != "reco"]
        are_ours = all(isinstance(other, uproot.TTree) and "event_id" in other for other in others)
        return are_ours and "reco_format" in json.loads(str(file["reco"]))


class ResultFormat(NamedTuple):
    write: Callable[[Iterator[Record], Path], None]
    is_ours: FormatTest

    def write_packed(self, records: Iterator[PackedRecord], path: Path) -> None:
        if self.write is _write_parquet:
            _join_parquet(records, path)
        else:
            self.write(map(unpacked, records), path)


CSV = ResultFormat(_write_csv, _is_our_csv)
FORMATS = {
    ".csv": CSV,
    ".csv.gz": CSV,
    ".parquet": ResultFormat(_write_parquet, _is_our_parquet),
    ".root": ResultFormat(_write_root, _is_our_root),
}
