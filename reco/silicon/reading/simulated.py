"""Write a simulated event in TrackML's format, and see beforehand what a simulated event would replace."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import Any

import pandas as pd

from reco.engine.errors import RecoError
from reco.engine.files import refuse_foreign, refuse_inputs, whole_file
from reco.io.event_files import find_event_files
from reco.pixels.decoding import Words
from reco.pixels.points import Points
from reco.pixels.sorting import Cells
from reco.silicon.detector import ID_COLUMNS
from reco.silicon.event import SiliconEvent
from reco.silicon.reading.module_table import FORMAT_VERSION, module_table, read_module_table

SUFFIX = ".csv.gz"
# The columns that each file of a simulated event begins with.
FIRST_COLUMNS = {
    "hits": ["hit_id", "x", "y", "z", *ID_COLUMNS],
    "cells": ["hit_id", "ch0", "ch1", "value"],
    "words": ["hit_id"],
    "particles": ["particle_id"],
    "truth": ["hit_id", "particle_id"],
}


def _prefix(folder: Path, number: int) -> Path:
    return folder / f"event{number:09d}"


def _is_simulated(content: str, files: dict[str, Path], path: Path) -> bool:
    """TrackML's format has no mark of ours. But our events are gzipped, have truth, and lie beside our table of modules."""
    if not (path.name.endswith(SUFFIX) and files.keys() >= {"detectors", "truth", "particles"}):
        return False
    columns = list(pd.read_csv(path, nrows=0))
    expected = FIRST_COLUMNS[content]
    return columns[: len(expected)] == expected and "reco_format" in pd.read_csv(files["detectors"], nrows=0)


def refuse_foreign_files(folder: Path, number: int, overwrite: bool) -> None:
    """Raise if a simulated event of this number would replace a file that is not from a simulated event."""
    files = find_event_files(_prefix(folder, number))
    for content in FIRST_COLUMNS:
        if content in files:
            refuse_foreign(files[content], "a simulated event", functools.partial(_is_simulated, content, files), overwrite)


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
    existing = find_event_files(prefix)
    if not (present := existing.get("detectors")):
        tables[folder / "detectors.csv.gz"] = module_table(event.detector)
    elif read_module_table(present) != event.detector:
        raise RecoError(f"{present} describes another detector or field, which its events need. Choose another folder.")
    if other := existing.get("cells" if raw else "words"):
        raise RecoError(f"{other} holds an event of this number in the other form. Choose another folder.")
    contents: dict[str, Any] = {"hits": _hits(event)}
    owners = {"hit_id": event.hit_ids[event.cell_hits]}
    if raw:
        contents["words"] = owners | event.as_words().tables[Words] | {"reco_format": FORMAT_VERSION}
    else:
        contents["cells"] = owners | {"ch0": cells["ch0"], "ch1": cells["ch1"], "value": cells["charge"]}
    if event.truth:
        contents |= {"particles": event.truth.particles, "truth": event.truth.hits}
    for content, columns in contents.items():
        tables[existing.get(content) or Path(f"{prefix}-{content}{SUFFIX}")] = pd.DataFrame(columns)
    with contextlib.ExitStack() as files:  # none takes its place before all are written
        for path, table in tables.items():
            refuse_inputs(path, event.sources)
            table.to_csv(files.enter_context(whole_file(path)), index=False)
    return prefix
