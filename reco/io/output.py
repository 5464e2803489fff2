"""Write runs' products for other tools: a TrackML submission, Parquet or ROOT."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from reco.engine import provenance
from reco.engine.errors import RecoError, within_memory
from reco.engine.files import PathLike, as_path, refuse_inputs, whole_file
from reco.engine.run import Run
from reco.engine.views import list_rows
from reco.silicon.event import SiliconEvent
from reco.tpc.event import TpcEvent

FORMAT_VERSION = 1


def submission(run: Run) -> pd.DataFrame:
    """TrackML's event_id, hit_id and track_id, for every input hit. Track 0 is no track, so track k is row k - 1."""
    event: Any = run.event
    if run.chain.labels is None:
        raise RecoError("A CSV file lists tracks, and this event has no geometry to find them in. Write .parquet or .root.")
    if not hasattr(event, "hit_ids"):
        raise RecoError("A CSV file gives each input hit its track, and a time frame has no hits. Write .parquet or .root.")
    table = pd.DataFrame({"event_id": event.number, "hit_id": event.hit_ids, "track_id": event.hit_tracks(run) + 1})
    return table.sort_values("hit_id")


def _table_names(run: Run) -> list[str]:
    """The tracks hold their hits as lists."""
    names = [table.table_name for table in run.chain.products if table.table_name != "track_hits"]
    return names + ["word_counts"] * ("word_counts" in run)


def _hit_ids_on_tracks(run: Run, clusters: np.ndarray) -> Any:
    """For each track, the input's hits from the inside out. Several may have fallen into one cluster."""
    import awkward as ak

    event: Any = run.event
    first, count = (run.columns("tracks")[name] for name in ("first_hit", "n_hits"))
    listed = run.columns("track_hits")["hit"][list_rows(first, count)]
    on_tracks = pd.DataFrame({"cluster": listed, "track": np.repeat(np.arange(len(count)), count)})
    named = on_tracks.merge(pd.DataFrame({"cluster": clusters, "hit_id": event.hit_ids}).sort_values("hit_id"))
    return ak.unflatten(named.hit_id.to_numpy(), np.bincount(named.track, minlength=len(count)))


def _tables(run: Run) -> dict[str, Any]:
    import awkward as ak

    event: Any = run.event
    tables, track_ids = {name: run[name] for name in _table_names(run)}, {}
    if hasattr(event, "hit_ids"):
        tables["input"] = ak.zip({"hit_id": event.hit_ids.astype(np.int64), "cluster": (clusters := event.hit_clusters(run))})
        track_ids = {"hit_ids": _hit_ids_on_tracks(run, clusters)} if "tracks" in tables else {}
    if "tracks" in tables:
        fields = {name: tables["tracks"][name] for name in tables["tracks"].fields if name != "first_hit"}
        tables["tracks"] = ak.zip(fields | track_ids, 1, with_name="Momentum3D")
    return tables


def _about_event(run: Run) -> dict[str, Any]:
    event: Any = run.event
    detector = event.detector
    made = {"versions": provenance.versions(), **provenance.configuration(run.chain), "places": provenance.placement(run)}
    made |= {"inputs": [path.name for path in dict.fromkeys(event.sources)], "detector": detector.name, "from": detector.gives}
    made |= {"field": detector.field._asdict()} if hasattr(detector, "field") else {}
    return {"event_id": event.number, "digest": run.digest(), "provenance": json.dumps(made)}


def _about_file(run: Run) -> dict[str, Any]:
    tables = {name: run.version(name).table.table_columns for name in _table_names(run)}
    units = {name: {key: column.unit for key, column in columns.items() if column.unit} for name, columns in tables.items()}
    return {"reco_format": FORMAT_VERSION, "units": units}


def _write_csv(runs: Iterator[Run], path: Path) -> None:
    for index, run in enumerate(runs):
        submission(run).to_csv(path, mode="a", header=index == 0, index=False)


def _write_parquet(runs: Iterator[Run], path: Path) -> None:
    import awkward as ak

    def record(run: Run) -> Any:
        fields = {name: [value] for name, value in _about_event(run).items()}
        fields |= {name: ak.unflatten(table, [len(table)]) for name, table in _tables(run).items()}
        return ak.zip(fields, depth_limit=1, attrs=_about_file(run))

    try:
        ak.to_parquet_row_groups(map(record, runs), str(path))
    except RuntimeError as error:  # after a failed write, closing fails too and hides the cause
        raise error.__context__ or error from None


def _write_root(runs: Iterator[Run], path: Path) -> None:
    """A tree for each table, since ROOT's trees hold only one level of lists."""
    import awkward as ak
    import uproot

    with path.open("w+b") as handle, uproot.recreate(handle) as file:
        for index, run in enumerate(runs):
            about = _about_event(run)
            trees = {"events": {name: ak.Array([value]) for name, value in about.items()}}
            for name, table in _tables(run).items():
                trees[name] = {"event_id": np.full(len(table), about["event_id"])} | {key: table[key] for key in table.fields}
            if index == 0:
                file["reco"] = json.dumps(_about_file(run))
                for name, branches in trees.items():
                    file.mktree(
                        name, {key: ak.type(values).content for key, values in branches.items()}, counter_name="{}_count".format
                    )
            for name, branches in trees.items():
                if len(branches["event_id"]):
                    file[name].extend(branches)


WRITERS = {".csv": _write_csv, ".csv.gz": _write_csv, ".parquet": _write_parquet, ".root": _write_root}


def _checked(runs: Iterable[Run], path: Path) -> Iterator[Run]:
    numbers, first = set[int](), None
    for run in runs:
        if not (isinstance(run, Run) and isinstance(run.event, SiliconEvent | TpcEvent)):
            raise RecoError(f"Only runs can be written, such as chain.run(event), and not a {type(run).__name__}.")
        if not run.done:
            raise RecoError("The run must finish() before it is written. To keep it as it stands, use run.save(path).")
        refuse_inputs(path, run.event.sources)
        if run.event.number in numbers:
            raise RecoError(f"Two events have the number {run.event.number}. Number them apart, or write separate files.")
        if (first := first or _table_names(run)) != _table_names(run):
            raise RecoError(f"Event {run.event.number} gives other tables than the events before it. Write separate files.")
        numbers.add(run.event.number)
        yield run


def write(runs: Run | Iterable[Run], path: PathLike) -> None:
    """Write one finished run, or many, as .csv (a TrackML submission), .parquet or .root.

    The file appears whole or not at all, and never in place of an input. Runs from a generator are not kept in memory.
    """
    path = as_path(path)
    if not (writer := next((WRITERS[ending] for ending in WRITERS if path.name.lower().endswith(ending)), None)):
        raise RecoError(f"Cannot tell a format from the name {path.name}. End it with one of: {', '.join(WRITERS)}.")
    with within_memory(f"write {path}"), whole_file(path) as partial:
        checked = _checked(runs if isinstance(runs, Iterable) else [runs], path)
        if (first := next(checked, None)) is None:
            raise RecoError(f"There are no events to write to {path}.")
        writer(itertools.chain([first], checked), partial)
