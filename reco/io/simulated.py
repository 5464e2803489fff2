"""Write a simulated event in TrackML's format, and see beforehand what a simulated event would replace."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import Any

import pandas as pd

from reco.barrel.detector import Barrel
from reco.engine.errors import RecoError
from reco.engine.files import refuse_foreign, refuse_inputs, whole_file
from reco.io.barrel_file import barrel_frame_path, is_barrel_with_digits
from reco.io.detectors import FORMAT_VERSION, AnyDetector, module_table, read_silicon
from reco.io.parts import find_parts
from reco.io.tpc_tables import frame_path, is_table_of_digits
from reco.pixels.decoding import Words
from reco.pixels.points import Points
from reco.pixels.sorting import Cells
from reco.silicon.detector import ID_COLUMNS
from reco.silicon.event import SiliconEvent
from reco.tpc.detector import Tpc

SUFFIX = ".csv.gz"
# The columns that each part of a simulated event begins with.
FIRST_COLUMNS = {
    "hits": ["hit_id", "x", "y", "z", *ID_COLUMNS],
    "cells": ["hit_id", "ch0", "ch1", "value"],
    "words": ["hit_id"],
    "particles": ["particle_id"],
    "truth": ["hit_id", "particle_id"],
}


def _prefix(folder: Path, number: int) -> Path:
    return folder / f"event{number:09d}"


def _is_simulated(part: str, parts: dict[str, Path], path: Path) -> bool:
    """TrackML's format has no mark of ours. But our events are gzipped, have truth, and lie beside our table of modules."""
    if not (path.name.endswith(SUFFIX) and parts.keys() >= {"detectors", "truth", "particles"}):
        return False
    columns = list(pd.read_csv(path, nrows=0))
    expected = FIRST_COLUMNS[part]
    return columns[: len(expected)] == expected and "reco_format" in pd.read_csv(parts["detectors"], nrows=0)


def refuse_foreign_event(detector: AnyDetector, folder: Path, number: int, overwrite: bool) -> None:
    """Raise if a simulated event of this number would replace a file that is not from a simulated event."""
    kind = "a simulated event"
    if isinstance(detector, Barrel):
        refuse_foreign(barrel_frame_path(folder, number), kind, is_barrel_with_digits, overwrite)
    elif isinstance(detector, Tpc):
        refuse_foreign(frame_path(folder, number), kind, is_table_of_digits, overwrite)
    else:
        parts = find_parts(_prefix(folder, number))
        for part in FIRST_COLUMNS:
            if part in parts:
                refuse_foreign(parts[part], kind, functools.partial(_is_simulated, part, parts), overwrite)


def _hits(event: SiliconEvent) -> pd.DataFrame:
    middles = event.as_points()
    points = middles.tables[Points]
    hits = {"hit_id": middles.hit_ids[middles.cell_hits]} | {name: points[name] for name in "xyz"}
    return pd.DataFrame(hits | {name: event.detector.modules[name][points["module"]] for name in ID_COLUMNS}).sort_values(
        "hit_id"
    )


def write_event(event: SiliconEvent, folder: Path, raw: bool = False) -> Path:
    """With the detector beside it, and if `raw` with words for cells. It gives the prefix."""
    cells = event.tables[Cells]
    prefix = _prefix(folder, event.number)
    tables = {}
    existing = find_parts(prefix)
    if not (present := existing.get("detectors")):
        tables[folder / "detectors.csv.gz"] = module_table(event.detector)
    elif read_silicon(present) != event.detector:
        raise RecoError(f"{present} describes another detector or field, which its events need. Choose another folder.")
    if other := existing.get("cells" if raw else "words"):
        raise RecoError(f"{other} holds an event of this number in the other form. Choose another folder.")
    parts: dict[str, Any] = {"hits": _hits(event)}
    owners = {"hit_id": event.hit_ids[event.cell_hits]}
    if raw:
        parts["words"] = owners | event.as_words().tables[Words] | {"reco_format": FORMAT_VERSION}
    else:
        parts["cells"] = owners | {"ch0": cells["ch0"], "ch1": cells["ch1"], "value": cells["charge"]}
    if event.truth:
        parts |= {"particles": event.truth.particles, "truth": event.truth.hits}
    for part, columns in parts.items():
        tables[existing.get(part) or Path(f"{prefix}-{part}{SUFFIX}")] = pd.DataFrame(columns)
    with contextlib.ExitStack() as files:  # none takes its place before all are written
        for path, table in tables.items():
            refuse_inputs(path, event.sources)
            table.to_csv(files.enter_context(whole_file(path)), index=False)
    return prefix
