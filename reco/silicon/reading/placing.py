"""Give each row of a table of pixels or points its module: by its ids, or by its position."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.table import Columns
from reco.io.columns import POSITION_KINDS, UNIT_NAMES, UNITS_ADVICE, positions
from reco.io.input_table import LENGTH, InputTable, Kind
from reco.pixels.checks import first_bad_cell, first_bad_point
from reco.silicon.detector import ID_COLUMNS, SiliconDetector
from reco.silicon.module_search import FARTHEST_FROM_MODULE, distances, nearest_modules

ID_KINDS: dict[str, Kind] = dict.fromkeys(ID_COLUMNS, int)
ERROR_KINDS: dict[str, Kind] = {"error_u": LENGTH, "error_v": LENGTH}
SMALLEST_RADIUS = 12.0  # mm; no collider has a barrel inside that


def _rows_in(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    """-1 for a value that is not there."""
    rows = np.minimum(np.searchsorted(ascending, values), len(ascending) - 1)
    return np.where(ascending[rows] == values, rows, -1)


def stretch_starts(n_rows: int, columns: Sequence[np.ndarray]) -> np.ndarray:
    """The first row, and each that differs from the one before."""
    differs = np.zeros(n_rows, bool)
    differs[:1] = True
    for values in columns:
        differs[1:] |= values[1:] != values[:-1]
    return np.flatnonzero(differs)


def modules_by_id(table: InputTable, detector: SiliconDetector) -> np.ndarray:
    names = [name for name in ID_COLUMNS if name in table.columns]
    if not names and len(detector) == 1:
        return np.zeros(len(next(iter(table.columns.values()))), int)
    # A module's rows tend to follow each other, and only the first of each such stretch is looked up.
    n_rows = len(next(iter(table.columns.values())))
    begins = stretch_starts(n_rows, [table[name] for name in names])
    known = np.zeros(len(detector), np.int64)
    wanted = np.zeros(len(begins), np.int64)
    exists = np.ones(len(wanted), bool)
    for name in names:  # each id's rank among the detector's becomes a digit of one key
        ids, ranks = np.unique(detector.modules[name], return_inverse=True)
        wanted_ranks = _rows_in(ids, table[name][begins])
        exists &= wanted_ranks >= 0
        known = known * len(ids) + ranks
        wanted = wanted * len(ids) + wanted_ranks
    keys, modules = np.unique(known, return_index=True)
    if len(keys) < len(detector):
        raise table.lacks([name for name in ID_COLUMNS if name not in names], "The detector's modules differ in them.")
    found = _rows_in(keys, wanted)
    rows = np.where(exists & (found >= 0), modules[found], -1).repeat(np.diff(begins, append=n_rows))
    for row in np.flatnonzero(rows < 0)[:1]:
        where = " and ".join(f"{name.removesuffix('_id')} {table[name][row]}" for name in names[:-1])
        raise table.error(names[-1], row, f"the detector has no module {table[names[-1]][row]}" + f" in {where}" * bool(where))
    return rows


def checked_points(table: InputTable) -> np.ndarray:
    """The positions, once they and their errors have been checked."""
    if bad := first_bad_point(table.columns):
        raise table.error(*bad)
    unit = table.units.get("x", "mm")
    if unit != "mm" and unit == table.units.get("y") == table.units.get("z"):
        for name in [name for name in ERROR_KINDS if name in table.columns and name not in table.units]:
            raise RecoError(f"{table.name} has its positions in {unit}, and does not state the unit of {name}. State that too.")
    return positions(table)


def check_cells(table: InputTable, cells: Columns, channels: np.ndarray) -> None:
    """The event would refuse a bad cell too, but could not name its file and row."""
    if bad := first_bad_cell(cells, channels):
        raise table.error(*bad)


def check_positions(table: InputTable, xyz: np.ndarray, modules: np.ndarray, detector: SiliconDetector, by_id: bool) -> None:
    """Of the table's first rows, or all. It shows other units, and a detector that numbers its modules otherwise."""
    distance = distances(xyz, modules, detector)
    for row in np.flatnonzero(distance > FARTHEST_FROM_MODULE)[:1]:
        cause, sample = "Is this the event's own detector?", slice(None, None, len(xyz) // 200 + 1)
        for unit, word in UNIT_NAMES.items():
            scaled = xyz[sample] * LENGTH[unit]
            there = modules[sample] if by_id else nearest_modules(scaled, detector)
            if "x" not in table.units and (distances(scaled, there, detector) <= FARTHEST_FROM_MODULE).all():
                cause = f"The coordinates look like {word}. {UNITS_ADVICE.format(unit)}"
                break
        raise table.error(
            "x, y, z", row, f"the hit lies far from {'its' if by_id else 'any'} module, by {distance[row]:.0f} mm. {cause}"
        )


def placed_points(table: InputTable, xyz: np.ndarray, detector: SiliconDetector) -> np.ndarray:
    by_id = table.columns.keys() >= set(ID_COLUMNS)
    for points in (xyz,) if by_id else (xyz[:1000], xyz):  # searching in vain is slow, so a few go first
        modules = modules_by_id(table, detector) if by_id else nearest_modules(points, detector)
        check_positions(table, points, modules, detector, by_id)
    return modules


def point_columns(table: InputTable, modules: np.ndarray, rows: np.ndarray | slice = slice(None)) -> Columns:
    return {"module": modules} | {name: table[name][rows] for name in (*POSITION_KINDS, *ERROR_KINDS) if name in table.columns}
