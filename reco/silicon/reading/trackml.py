"""Events in TrackML's format: PREFIX-hits.csv, and maybe -cells (or -words), -particles and -truth."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

from reco.io.columns import POSITION_KINDS, ColumnOptions, positions
from reco.io.csv_table import CsvTable, read_csv
from reco.io.input_table import LENGTH, MOMENTUM, Kind
from reco.silicon.detector import SiliconDetector
from reco.silicon.event import RawEvent, SiliconEvent, Truth
from reco.silicon.reading import placing
from reco.silicon.reading.module_table import FORMAT_VERSION

HIT_COLUMNS: dict[str, Kind] = {"hit_id": int, **placing.ID_KINDS, **POSITION_KINDS, "event_id": int}
CELL_COLUMNS: dict[str, Kind] = {"hit_id": int, "ch0": int, "ch1": int, "charge": float}
WORD_COLUMNS: dict[str, Kind] = dict.fromkeys(("hit_id", "board", "word", "reco_format"), int)
KINEMATICS: dict[str, Kind] = dict.fromkeys(("vx", "vy", "vz"), LENGTH) | dict.fromkeys(("px", "py", "pz"), MOMENTUM)
ANCESTRY: dict[str, Kind] = dict.fromkeys(("particle_type", "mother", "decay"), int)  # a file of particles may lack these


def _cells(path: Path, options: ColumnOptions) -> CsvTable:
    table = CsvTable(path, options.known(*CELL_COLUMNS, "value"))
    table.rename({"charge": "charge" if table.has("charge") and not table.has("value") else "value", **options.renamed})
    return table.take(CELL_COLUMNS)


def event_from_cells(files: Mapping[str, Path], detector: SiliconDetector, options: ColumnOptions, **labels: Any) -> SiliconEvent:
    is_raw = "cells" not in files
    with ThreadPoolExecutor(1) as helper:  # unpacking and parsing leave Python free
        signals = (
            helper.submit(read_csv, files["words"], WORD_COLUMNS, ["reco_format"])
            if is_raw
            else helper.submit(_cells, files["cells"], options)
        )
        detector = detector.replace(input_kind="words" if is_raw else "cells")
        hits = (
            CsvTable(files["hits"], options.known(*HIT_COLUMNS))
            .rename(options.renamed, options.units)
            .take(HIT_COLUMNS, [*"xyz", "event_id"])
        )
        if "event_id" in hits.columns:
            hits.require("event_id", hits["event_id"] == hits["event_id"][:1], "files of hits and cells must hold one event")
        hits.require_unique("hit_id")
        modules = placing.modules_by_id(hits, detector)
        if hits.columns.keys() >= set("xyz"):
            placing.check_positions(hits, positions(hits), modules, detector, by_id=True)
        table = signals.result()
    cell_hits = pd.Index(hits["hit_id"]).get_indexer(table["hit_id"])
    table.require("hit_id", cell_hits >= 0, "the hits file has no hit {}")
    if lacking := len(modules) - len(pd.unique(cell_hits)):
        warnings.warn(f"{table.name} has nothing for {lacking:,} of the {len(modules):,} hits. Was it cut short?", stacklevel=2)
    labels = labels | {"hit_ids": hits["hit_id"], "cell_hits": cell_hits}
    if is_raw:
        table.require_version(FORMAT_VERSION)
        for name, bits in (("word", 32), ("board", 16)):
            table.require(name, table[name] >> bits == 0, f"{{}} is no unsigned number of {bits} bits")
        return RawEvent(table.columns, detector, **labels)
    cells = table.columns | {"module": modules[cell_hits]}
    placing.check_cells(table, cells, detector.channels)
    return SiliconEvent(cells, detector, **labels)


def read_truth(files: Mapping[str, Path]) -> Truth | None:
    if not ("particles" in files and (path := files.get("truth") or files.get("pixel-labels"))):
        return None
    particles = read_csv(files["particles"], {"particle_id": int, **KINEMATICS, "q": int, **ANCESTRY}, list(ANCESTRY))
    labels = read_csv(path, {"hit_id": int, "particle_id": int, "weight": float}, ["weight"])
    particles.require_unique("particle_id")
    labels.require_unique("hit_id")
    return Truth(particles.columns, labels.columns)
