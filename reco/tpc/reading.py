"""A TPC's events from one plain table of digits or space points, and a time frame's digits as such a table."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import pandas as pd

from reco.engine.files import refuse_inputs, whole_file
from reco.engine.table import Columns
from reco.io.columns import POSITION_KINDS, UNIT_NAMES, UNITS_ADVICE, ColumnOptions, positions
from reco.io.input_table import LENGTH, InputTable
from reco.tpc.charge_map import Digits
from reco.tpc.detector import Tpc
from reco.tpc.event import ClusterFrame, TimeFrame, first_bad_digit, placed

FORMAT_VERSION = 1  # of the tables that are written here
# A digit's columns, and the names under which a plain table's are known.
DIGIT_NAMES = {"sector": "sector", "row": "ch1", "pad": "pad", "time": "time", "adc": "charge"}


def _digits(table: InputTable, detector: Tpc) -> Columns:
    table.take(dict.fromkeys(DIGIT_NAMES.values(), int))
    digits = {ours: table[known] for ours, known in DIGIT_NAMES.items()}
    if bad := first_bad_digit(digits, detector):
        raise table.error(DIGIT_NAMES[bad[0]], *bad[1:])
    return digits


def _points(table: InputTable, detector: Tpc) -> Columns:
    table.take(POSITION_KINDS | {"hit_id": int, "event_id": int}, ["hit_id", "event_id"])
    if "hit_id" in table.columns:
        table.require_unique("hit_id")
    xyz = positions(table)
    hits, inside = placed(xyz, detector)
    for row in np.flatnonzero(~inside)[:1]:
        cause = "Is this the event's own detector?"
        for unit, word in UNIT_NAMES.items():
            if "x" not in table.units and placed(xyz * LENGTH[unit], detector)[1].all():
                cause = f"The coordinates look like {word}. {UNITS_ADVICE.format(unit)}"
        point = ", ".join(f"{value:g}" for value in xyz[row])
        raise table.error("x, y, z", row, f"the point ({point}) mm lies above no pad row. {cause}")
    return hits | {"hit_id": table["hit_id"]} if "hit_id" in table.columns else hits


def digits_or_points(table: InputTable, detector: Tpc, options: ColumnOptions) -> Columns:
    if table.has(*DIGIT_NAMES.values()) and options.cells:
        return _digits(table, detector)
    if table.has(*"xyz"):
        return _points(table, detector)
    wanted = DIGIT_NAMES if options.cells and (table.has("sector") or table.has("pad")) else dict(zip("xyz", "xyz", strict=True))
    advice = "A TPC's points need x, y and z, and its digits sector, row, pad, time and adc."
    raise table.lacks([ours for ours, known in wanted.items() if not table.has(known)], advice)


def _pandas_attributes(path: Path) -> set[str]:
    from pyarrow import parquet

    with path.open("rb") as file:
        return set(json.loads(parquet.read_metadata(file).metadata[b"PANDAS_ATTRS"]))


def is_table_of_digits(path: Path) -> bool:
    return _pandas_attributes(path) == {"reco_format"}


def is_table_of_clusters(path: Path) -> bool:
    return _pandas_attributes(path) >= {"reco_format", "bins", "detector"}


def frame_path(folder: Path, number: int) -> Path:
    return folder / f"frame{number:09d}.parquet"


def write_frame(frame: TimeFrame, folder: Path) -> Path:
    """The digits alone. To get truth, simulate the same seed again, or save a checkpoint."""
    path = frame_path(folder, frame.number)
    refuse_inputs(path, frame.sources)
    table = pd.DataFrame(frame.tables[Digits], copy=False)
    table.attrs = {"reco_format": FORMAT_VERSION}
    with whole_file(path) as partial:
        table.to_parquet(partial, compression="zstd")
    return path


def write_clusters(frame: ClusterFrame, path: Path) -> None:
    """The packed columns, and pad, time and flags unpacked."""
    table = pd.DataFrame({name: frame.clusters[name].to_numpy() for name in frame.clusters.fields}, copy=False)
    table.attrs = {"reco_format": FORMAT_VERSION, "bins": frame.bins, "detector": frame.detector.described()}
    with whole_file(path) as partial:
        table.to_parquet(partial, compression="zstd")
