"""Write results and simulated events. A file appears whole or not at all."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.io.detectors import module_table, read_detector
from reco.io.trackml import find_file
from reco.silicon.decoding import Words
from reco.silicon.detector import ID_COLUMNS
from reco.silicon.event import SiliconEvent
from reco.silicon.sorting import Cells

FORMAT_VERSION = 1
FORMATS = (".csv", ".csv.gz", ".parquet", ".root")


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if all goes well."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".reco-") as folder:
            yield Path(folder) / path.name
            os.replace(Path(folder) / path.name, path)
    except OSError as error:
        raise RecoError(f"Cannot write {path}: {error.strerror or error}.") from error


def submission(run: Run) -> pd.DataFrame:
    """TrackML's event_id, hit_id and track_id, for every input hit. Track 0 is no track, so track k is row k - 1."""
    event: Any = run.event
    if run.chain.labels is None:
        raise RecoError("A CSV file lists tracks, and this event has no geometry to find them in. Write .parquet or .root.")
    table = pd.DataFrame({"event_id": event.number, "hit_id": event.hit_ids, "track_id": event.hit_tracks(run) + 1})
    return table.sort_values("hit_id")


def _tables(run: Run) -> list[str]:
    return [table.table_name for table in run.chain.products] + ["word_counts"] * ("word_counts" in run)


def _lists(run: Run) -> dict[str, Any]:
    """One event as one entry, with a list for each column. ROOT's trees hold only one level of lists."""
    event: Any = run.event
    lists = {"input_hit_id": event.hit_ids, "input_cluster": event.hit_clusters(run)}
    for table in _tables(run):
        lists |= {f"{table}_{name}": values for name, values in run.columns(table).items()}
    return lists


def _records(run: Run) -> Any:
    import awkward as ak

    event: Any = run.event
    inputs = ak.zip({"hit_id": event.hit_ids, "cluster": event.hit_clusters(run)})
    tables = {name: run[name] for name in _tables(run) if name != "track_hits"} | {"input": inputs}
    fields = {name: ak.unflatten(table, [len(table)]) for name, table in tables.items()}
    return ak.zip({"event_id": [event.number], "digest": [run.digest()], **fields}, depth_limit=1)


def write_results(runs: Iterable[Run], path: Path) -> None:
    """The format follows from the name's ending."""
    import awkward as ak

    if not (suffix := next((ending for ending in FORMATS if path.name.lower().endswith(ending)), None)):
        raise RecoError(f"Cannot tell a format from the name {path.name}. End it with one of: {', '.join(FORMATS)}.")
    with whole_file(path) as partial:
        if suffix == ".parquet":
            groups = (ak.Array(_records(run), attrs={"reco_format": FORMAT_VERSION}) for run in runs)
            ak.to_parquet_row_groups(groups, str(partial))
        elif suffix == ".root":
            _write_root(runs, partial)
        else:
            for index, run in enumerate(runs):
                submission(run).to_csv(partial, mode="a", header=index == 0, index=False)


def _write_root(runs: Iterable[Run], path: Path) -> None:
    import awkward as ak
    import uproot

    with path.open("w+b") as handle, uproot.recreate(handle) as file:
        file["reco"] = json.dumps({"reco_format": FORMAT_VERSION})
        for index, run in enumerate(runs):
            entry = {"event_id": np.array([run.event.number])}  # type: ignore[attr-defined]
            for name, values in _lists(run).items():
                entry[name] = ak.unflatten(np.ravel(values), [values.size])
            if index == 0:
                file.mktree("events", {name: ak.type(values).content for name, values in entry.items()})
            file["events"].extend(entry)


def write_event(event: SiliconEvent, folder: Path, raw: bool = False) -> Path:
    """In TrackML's format, with the detector beside it, and if `raw` with words for cells. It gives the prefix."""
    detector, cells, prefix = event.detector, pd.DataFrame(event.tables[Cells]), folder / f"event{event.number:09d}"
    tables = {}
    if not (present := find_file(folder / "detectors")):
        tables[folder / "detectors.csv.gz"] = module_table(detector)
    elif read_detector(present) != detector:
        raise RecoError(f"{present} describes another detector or field, which its events need. Choose another folder.")
    weighted = (
        cells[["ch0", "ch1"]].mul(cells.charge.astype(float), axis=0).assign(charge=cells.charge).groupby(event.cell_hits).sum()
    )
    module = cells.module.groupby(event.cell_hits).first().to_numpy()
    position = detector.positions(module, weighted[["ch0", "ch1"]].to_numpy() / weighted[["charge"]].to_numpy())
    hits = {"hit_id": event.hit_ids[weighted.index]} | dict(zip("xyz", position.round(4).T, strict=True))
    parts: dict[str, Any] = {
        "hits": hits | {name: detector.modules[name][module] for name in ID_COLUMNS},
        "cells": {"hit_id": event.hit_ids[event.cell_hits], "ch0": cells.ch0, "ch1": cells.ch1, "value": cells.charge},
    }
    if (other := find_file(Path(f"{prefix}-{'cells' if raw else 'words'}"))) is not None:
        raise RecoError(f"{other} holds an event of this number in the other form. Choose another folder.")
    if raw:
        parts["words"] = {"hit_id": parts.pop("cells")["hit_id"], **event.as_words().tables[Words], "reco_format": FORMAT_VERSION}
    if event.truth:
        parts |= {"particles": event.truth.particles, "truth": event.truth.hits}
    for part, columns in parts.items():
        tables[find_file(Path(f"{prefix}-{part}")) or Path(f"{prefix}-{part}.csv.gz")] = pd.DataFrame(columns)
    for path, table in tables.items():
        with whole_file(path) as partial:
            table.to_csv(partial, index=False)
    return prefix
