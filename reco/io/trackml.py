"""Events in TrackML's format: PREFIX-hits.csv, and maybe -cells (or -words), -particles and -truth."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

from reco.engine.errors import RecoError
from reco.io import placing
from reco.io.csv_table import CsvTable, read_csv
from reco.io.detectors import FORMAT_VERSION, read_silicon
from reco.io.plain import KNOWN, Pending, plain_events
from reco.io.request import Request
from reco.io.sheet import LENGTH, MOMENTUM, Kind
from reco.silicon.event import RawEvent, SiliconEvent, Truth
from reco.tracking.field import TRACKML_FIELD

HIT_COLUMNS: dict[str, Kind] = {"hit_id": int, **placing.ID_KINDS, **placing.POSITION_KINDS}
CELL_COLUMNS: dict[str, Kind] = {"hit_id": int, "ch0": int, "ch1": int, "charge": float}
WORD_COLUMNS: dict[str, Kind] = dict.fromkeys(("hit_id", "board", "word", "reco_format"), int)
KINEMATICS: dict[str, Kind] = dict.fromkeys(("vx", "vy", "vz"), LENGTH) | dict.fromkeys(("px", "py", "pz"), MOMENTUM)


def trackml_events(parts: Mapping[str, Path], number: int, request: Request) -> Iterator[Pending]:
    """A file that has no companions is a plain table, which merely has such a name."""
    paths = {part: path.absolute() for part, path in parts.items()}  # truth is read later, maybe from another folder
    labels: dict[str, Any] = {"number": number, "sources": paths.values(), "truth": lambda: _truth(paths)}
    request = request._replace(detector=parts.get("detectors") if request.detector is None else request.detector)
    signals = parts.get("cells") or parts.get("words")
    if "hits" in parts and signals and request.cells:
        if request.detector is not None:
            yield number, lambda: _from_cells(parts, request, labels)
            return
        warnings.warn(
            f"{signals} needs a detector, and there is no detectors.csv beside it. Starting from the hits.", stacklevel=2
        )
    table = CsvTable(path := parts.get("hits") or parts["cells"], request.known(*KNOWN), request.labels)
    if "hits" not in parts and not any(map(table.has, ("module", "module_id"))) and table.has("hit_id"):
        raise RecoError(f"There is no -hits file beside {path}, to say on which modules its cells lie.")
    is_trackml = table.has("hit_id", *placing.ID_KINDS)
    yield from plain_events([table], request, default_field=TRACKML_FIELD if is_trackml else None, **labels)


def _cells(path: Path, request: Request) -> CsvTable:
    table = CsvTable(path, request.known(*CELL_COLUMNS, "value"))
    table.call({"charge": "charge" if table.has("charge") and not table.has("value") else "value", **request.renamed})
    return table.take(CELL_COLUMNS)


def _from_cells(parts: Mapping[str, Path], request: Request, labels: dict[str, Any]) -> SiliconEvent:
    is_raw = "cells" not in parts
    with ThreadPoolExecutor(1) as helper:  # unpacking and parsing leave Python free
        signals = (
            helper.submit(read_csv, parts["words"], WORD_COLUMNS, ["reco_format"])
            if is_raw
            else helper.submit(_cells, parts["cells"], request)
        )
        detector = read_silicon(request.read_detector()).but(gives="words" if is_raw else "cells")
        hits = CsvTable(parts["hits"], request.known(*HIT_COLUMNS)).call(request.renamed, request.units).take(HIT_COLUMNS, "xyz")
        hits.require_unique("hit_id")
        modules = placing.modules_by_id(hits, detector)
        if hits.columns.keys() >= set("xyz"):
            placing.check_positions(hits, placing.positions(hits), modules, detector, by_id=True)
        table = signals.result()
    cell_hits = pd.Index(hits["hit_id"]).get_indexer(table["hit_id"])
    table.require("hit_id", cell_hits >= 0, "the hits file has no hit {}")
    if lacking := len(modules) - len(pd.unique(cell_hits)):
        warnings.warn(f"{table.name} has nothing for {lacking:,} of the {len(modules):,} hits. Was it cut short?", stacklevel=2)
    labels = labels | {"hit_ids": hits["hit_id"], "cell_hits": cell_hits}
    if is_raw:
        if "reco_format" in table.columns:
            table.require("reco_format", table["reco_format"] == FORMAT_VERSION, "version {} needs a newer release of reco")
        for name, bits in (("word", 32), ("board", 16)):
            table.require(name, table[name] >> bits == 0, f"{{}} is no unsigned number of {bits} bits")
        return RawEvent(table.columns, detector, **labels)
    cells = table.columns | {"module": modules[cell_hits]}
    placing.check_cells(table, cells, detector.channels)
    return SiliconEvent(cells, detector, **labels)


def _truth(parts: Mapping[str, Path]) -> Truth | None:
    if not ("particles" in parts and (path := parts.get("truth") or parts.get("pixel-labels"))):
        return None
    particles = read_csv(parts["particles"], {"particle_id": int, **KINEMATICS, "q": int})
    labels = read_csv(path, {"hit_id": int, "particle_id": int, "weight": float}, ["weight"])
    particles.require_unique("particle_id")
    labels.require_unique("hit_id")
    return Truth(particles.columns, labels.columns)
