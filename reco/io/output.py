"""Write runs' products for other tools: a TrackML submission, Parquet or ROOT."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from reco.barrel.event import BarrelFrame
from reco.engine.errors import RecoError, within_memory
from reco.engine.files import PathLike, as_path, refuse_inputs, whole_file
from reco.engine.run import Run
from reco.io.records import Record, record
from reco.silicon.event import SiliconEvent
from reco.tpc.event import TpcEvent


def _write_csv(records: Iterator[Record], path: Path) -> None:
    for index, (about, _, tables) in enumerate(records):
        columns = {name: np.asarray(tables["submission"][name]) for name in ("hit_id", "track_id")}
        pd.DataFrame({"event_id": about["event_id"], **columns}).to_csv(path, mode="a", header=index == 0, index=False)


def _write_parquet(records: Iterator[Record], path: Path) -> None:
    import awkward as ak

    def row(record: Record) -> Any:
        fields = {name: [value] for name, value in record.event.items()}
        fields |= {name: ak.unflatten(table, [len(table)]) for name, table in record.tables.items()}
        return ak.zip(fields, depth_limit=1, attrs=record.file)

    try:
        ak.to_parquet_row_groups(map(row, records), str(path))
    except RuntimeError as error:  # after a failed write, closing fails too and hides the cause
        raise error.__context__ or error from None


def _write_root(records: Iterator[Record], path: Path) -> None:
    """A tree for each table, since ROOT's trees hold only one level of lists."""
    import awkward as ak
    import uproot

    with path.open("w+b") as handle, uproot.recreate(handle) as file:
        for index, (about, about_file, tables) in enumerate(records):
            trees = {"events": {name: ak.Array([value]) for name, value in about.items()}}
            for name, table in tables.items():
                trees[name] = {"event_id": np.full(len(table), about["event_id"])} | {key: table[key] for key in table.fields}
            if index == 0:
                file["reco"] = json.dumps(about_file)
                for name, branches in trees.items():
                    file.mktree(
                        name, {key: ak.type(values).content for key, values in branches.items()}, counter_name="{}_count".format
                    )
            for name, branches in trees.items():
                if len(branches["event_id"]):
                    file[name].extend(branches)


WRITERS = {".csv": _write_csv, ".csv.gz": _write_csv, ".parquet": _write_parquet, ".root": _write_root}


class Output:
    """A file to be. It takes only events that fit together."""

    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)
        if not (ending := next((ending for ending in WRITERS if self.path.name.lower().endswith(ending)), None)):
            raise RecoError(f"Cannot tell a format from the name {self.path.name}. End it with one of: {', '.join(WRITERS)}.")
        self._writer, self.is_submission = WRITERS[ending], ending.startswith(".csv")
        self._numbers, self._tables = set[int](), list[str]()

    def record(self, run: Run) -> Record:
        if not (isinstance(run, Run) and isinstance(run.event, SiliconEvent | TpcEvent | BarrelFrame)):
            raise RecoError(f"Only runs can be written, such as chain.run(event), and not a {type(run).__name__}.")
        if not run.done:
            raise RecoError("The run must finish() before it is written. To keep it as it stands, use run.save(path).")
        refuse_inputs(self.path, run.event.sources)
        return record(run, self.is_submission)

    def admit(self, record: Record) -> Record:
        number, tables = record.event["event_id"], list(record.file["units"])
        if number in self._numbers:
            raise RecoError(f"Two events have the number {number}. Number them apart, or write separate files.")
        if self._numbers and tables != self._tables:
            raise RecoError(f"Event {number} gives other tables than the events before it. Write separate files.")
        self._numbers.add(number)
        self._tables = tables
        return record

    def write(self, records: Iterator[Record]) -> None:
        with within_memory(f"write {self.path}"), whole_file(self.path) as partial:
            if (first := next(records, None)) is None:
                raise RecoError(f"There are no events to write to {self.path}.")
            self._writer(itertools.chain([first], records), partial)


def write(runs: Run | Iterable[Run], path: PathLike) -> None:
    """Write one finished run, or many, as .csv (a TrackML submission), .parquet or .root.

    The file appears whole or not at all, and never in place of an input. Runs from a generator are not kept in memory.
    """
    output = Output(path)
    output.write(output.admit(output.record(run)) for run in (runs if isinstance(runs, Iterable) else [runs]))
