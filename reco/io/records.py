"""What an output file holds of one event, apart from the run that made it."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reco.engine import provenance
from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.engine.views import list_rows

FORMAT_VERSION = 2


class Record(NamedTuple):
    event: dict[str, Any]  # its id, source, digest and provenance
    file: dict[str, Any]  # the format version, and the tables' units
    tables: dict[str, Any]  # Awkward arrays


def record(run: Run, as_submission: bool) -> Record:
    return Record(_about_event(run), _about_file(run), {"submission": _submission(run)} if as_submission else _tables(run))


def _submission(run: Run) -> Any:
    """TrackML's event_id, hit_id and track_id, for every input hit. Track 0 is no track, so track k is row k - 1."""
    import awkward as ak

    event: Any = run.event
    if "products" in run.chain.options:
        raise RecoError("A CSV file lists tracks, and takes no choice of products. Write .parquet or .root.")
    if run.chain.labels is None:
        raise RecoError("A CSV file lists tracks, and this event has no geometry to find them in. Write .parquet or .root.")
    if event.hit_ids is None:
        raise RecoError("A CSV file gives each input hit its track, and a time frame has no hits. Write .parquet or .root.")
    order = np.argsort(event.hit_ids, kind="stable")
    return ak.zip({"hit_id": event.hit_ids[order], "track_id": event.hit_tracks(run)[order] + 1})


def _table_names(run: Run) -> list[str]:
    """The tracks hold their hits as lists."""
    names = [table.table_name for table in run.chain.products]
    listed = {name.removesuffix("tracks") + "track_hits" for name in names if name.endswith("tracks")}
    names = [name for name in names if name not in listed]
    return [*names, "word_counts"] if "word_counts" in run else names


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
    tables = {name: run[name] for name in _table_names(run)}
    hit_lists = {}
    if event.hit_ids is not None and (event.link is None or event.link in run):
        clusters = event.hit_clusters(run)
        tables["input"] = ak.zip({"hit_id": event.hit_ids.astype(np.int64), "cluster": clusters})
        if "tracks" in tables and "track_hits" in run:
            hit_lists["tracks"] = {"hit_ids": _hit_ids_on_tracks(run, clusters)}
    for name, table in tables.items():
        if name.endswith("tracks"):
            fields = {key: table[key] for key in table.fields if key != "first_hit"} | hit_lists.get(name, {})
            is_momentum = fields.keys() >= {"pt", "eta", "phi"}
            tables[name] = ak.zip(fields, 1, with_name="Momentum3D" if is_momentum else None)
    if "tracks" in tables:
        tables |= event.tables_for_tracks()
    return tables


def _about_event(run: Run) -> dict[str, Any]:
    event: Any = run.event
    detector = event.detector
    made = {"versions": provenance.versions(), **provenance.configuration(run.chain), "places": provenance.placement(run)}
    made |= {"configuration": provenance.configuration_hash(run.chain)}
    made |= {
        "inputs": [path.name for path in dict.fromkeys(event.sources)],
        "detector": detector.name,
        "from": detector.input_kind,
    }
    if detector.field is not None:
        made["field"] = detector.field._asdict()
    return {
        "event_id": int(event.number),
        "source": next((path.name for path in event.sources if path not in detector.sources), ""),
        "source_event_id": int(event.number),
        "digest": run.digest(),
        "provenance": json.dumps(made),
    }


def _about_file(run: Run) -> dict[str, Any]:
    tables = {name: run.version(name).table.table_columns for name in _table_names(run)}
    units = {name: {key: column.unit for key, column in columns.items() if column.unit} for name, columns in tables.items()}
    return {"reco_format": FORMAT_VERSION, "units": units}
