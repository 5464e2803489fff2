"""Events in TrackML's format: PREFIX-hits.csv, PREFIX-cells.csv (or -words) and, if there is truth, -particles and -truth."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from reco.engine.errors import RecoError
from reco.io import cms
from reco.io.csv_table import CsvTable
from reco.io.detectors import FORMAT_VERSION, DetectorLike, read_detector
from reco.silicon.detector import ID_COLUMNS, Detector
from reco.silicon.event import RawEvent, SiliconEvent, Truth, first_bad_cell

SUFFIXES = (".csv", ".csv.gz", ".csv.bz2", ".csv.xz")
PART = re.compile(r"-(hits|cells|words|particles|truth|pixel-labels)\.csv(\.\w+)?$")
CELL_COLUMNS = {"hit_id": int, "ch0": int, "ch1": int, "value": float}
WORD_COLUMNS = dict.fromkeys(("hit_id", "board", "word", "reco_format"), int)
PARTICLE_COLUMNS = {"particle_id": int, **dict.fromkeys(("vx", "vy", "vz", "px", "py", "pz"), float), "q": int}


def find_file(stem: Path) -> Path | None:
    return next((path for suffix in SUFFIXES if (path := Path(f"{stem}{suffix}")).is_file()), None)


def _required_file(stem: Path, hint: str) -> Path:
    if (path := find_file(stem)) is None:
        raise RecoError(f"There is no file {stem}.csv or {stem.name}.csv.gz. {hint}")
    return path


def event_prefixes(source: str | os.PathLike) -> list[Path]:
    """From an event's prefix, one of its files, or a folder of events."""
    if not isinstance(source, str | os.PathLike):
        raise RecoError(f"An event is named by a path, not by a {type(source).__name__}.")
    path = Path(source).expanduser()
    files = (
        [file for file in path.iterdir() if PART.search(file.name) or file.name.endswith(cms.SUFFIXES)]
        if path.is_dir()
        else [path]
    )
    if not files:
        raise RecoError(f"The folder {path} holds no event, such as event000000001-cells.csv.")
    return sorted({file.with_name(PART.sub("", file.name)) for file in files})


def read(source: str | os.PathLike, detector: DetectorLike | None = None, field: float | None = None) -> SiliconEvent:
    """Read one event in TrackML's format, or a dump of CMS's raw pixel data (.bin or .bin.gz).

    detector: a file or a built-in name; by default detectors.csv beside the event.
    field: a uniform Bz in tesla; by default the detector's own, which for TrackML's files is TrackML's map.
    """
    prefix, *others = event_prefixes(source)
    if others:
        raise RecoError(f"The folder {source} holds {len(others) + 1} events. Name one, such as {prefix}.")
    if prefix.name.lower().endswith(cms.SUFFIXES):
        if detector is not None or field is not None:
            raise RecoError(f"{prefix.name} brings its own cabling and has no geometry, so it takes no detector and no field.")
        return cms.read_dump(prefix)
    is_raw = not find_file(Path(f"{prefix}-cells")) and bool(find_file(Path(f"{prefix}-words")))
    hits_path, cells_path = (
        _required_file(Path(f"{prefix}-{part}"), "An event needs its hits and its cells.")
        for part in ("hits", "words" if is_raw else "cells")
    )
    if detector is None:
        detector = _required_file(prefix.with_name("detectors"), "Put it beside the event, or name a detector.")
    geometry = read_detector(detector, field)

    hits = CsvTable(hits_path, dict.fromkeys(("hit_id", *ID_COLUMNS), int) | dict.fromkeys("xyz", float), optional="xyz")
    hits.require("hit_id", ~pd.Index(hits["hit_id"]).duplicated(), "an earlier row has the hit_id {} too")
    modules = _module_rows(hits, geometry)
    table = CsvTable(cells_path, WORD_COLUMNS if is_raw else CELL_COLUMNS, optional=["reco_format"])
    cell_hits = pd.Index(hits["hit_id"]).get_indexer(table["hit_id"])
    table.require("hit_id", cell_hits >= 0, "the hits file has no hit {}")
    digits, prefix = re.findall(r"[0-9]{1,18}", prefix.name), prefix.absolute()
    labels: Any = {"number": int(digits[-1]) if digits else 0, "hit_ids": hits["hit_id"], "cell_hits": cell_hits}
    geometry = Detector(geometry.modules, geometry.field, geometry.name, is_raw) if geometry.raw != is_raw else geometry
    if is_raw:
        if "reco_format" in table.columns:
            table.require("reco_format", table["reco_format"] == FORMAT_VERSION, "version {} needs a newer release of reco")
        for name, bits in (("word", 32), ("board", 16)):
            table.require(name, (table[name] >= 0) & (table[name] < 2**bits), f"{{}} is no unsigned number of {bits} bits")
        return RawEvent(table.columns, geometry, truth=lambda: _truth(prefix), **labels)
    cells = {"module": modules[cell_hits], "ch0": table["ch0"], "ch1": table["ch1"], "charge": table["value"]}
    if bad := first_bad_cell(cells, geometry.channels):
        raise table.error(bad[0].replace("charge", "value"), *bad[1:])
    return SiliconEvent(cells, geometry, truth=lambda: _truth(prefix), **labels)


def _module_rows(hits: CsvTable, detector: Detector) -> np.ndarray:
    known, wanted = (
        pd.MultiIndex.from_arrays([table[name] for name in ID_COLUMNS]) for table in (detector.modules, hits.columns)
    )
    rows = known.get_indexer(wanted)
    hits.require("module_id", rows >= 0, "the detector has no module {} in this volume and layer")
    if hits.columns.keys() >= set("xyz"):  # positions are not used, but they show a detector that numbers modules otherwise
        distance = np.linalg.norm(np.stack([hits[name] for name in "xyz"], axis=1) - detector.centres[rows], axis=1)
        near = distance <= 1.5 * np.linalg.norm(detector.half_size[rows], axis=1)
        hits.require("x, y, z", near, "the hit lies far from its module. Is this the event's own detector, and the unit mm")
    return rows


def _truth(prefix: Path) -> Truth | None:
    particles = find_file(Path(f"{prefix}-particles"))
    labels = find_file(Path(f"{prefix}-truth")) or find_file(Path(f"{prefix}-pixel-labels"))
    if not (particles and labels):
        return None
    return Truth(
        CsvTable(particles, PARTICLE_COLUMNS).columns,
        CsvTable(labels, {"hit_id": int, "particle_id": int, "weight": float}, ["weight"]).columns,
    )
