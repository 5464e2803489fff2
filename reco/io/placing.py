"""Give each row of a table of pixels or points its module: by its ids, or by its position."""

from __future__ import annotations

import numpy as np
import pandas as pd

from reco.engine.errors import RecoError, about
from reco.engine.table import Columns
from reco.io.sheet import LENGTH, Kind, Sheet
from reco.silicon import survey
from reco.silicon.detector import ID_COLUMNS, Detector
from reco.silicon.event import first_bad_cell, first_bad_point
from reco.tracking.field import Field

ID_KINDS: dict[str, Kind] = dict.fromkeys(ID_COLUMNS, int)
POSITION_KINDS: dict[str, Kind] = dict.fromkeys("xyz", LENGTH)
ERROR_KINDS: dict[str, Kind] = {"error_u": LENGTH, "error_v": LENGTH}
SMALLEST_RADIUS = 12.0  # mm; no collider has a barrel inside that
UNITS_ADVICE = "State the unit with units='{0}', or --units {0}"
UNIT_NAMES = {"cm": "centimetres", "m": "metres", "um": "micrometres"}


def modules_by_id(table: Sheet, detector: Detector) -> np.ndarray:
    names = [name for name in ID_COLUMNS if name in table.columns]
    if not names and len(detector) == 1:
        return np.zeros(len(next(iter(table.columns.values()))), int)
    known = pd.MultiIndex.from_arrays([detector.modules[name] for name in names]) if names else None
    if known is None or not known.is_unique:
        raise table.lacks([name for name in ID_COLUMNS if name not in names], "The detector's modules differ in them.")
    rows = known.get_indexer(pd.MultiIndex.from_arrays([table[name] for name in names]))
    for row in np.flatnonzero(rows < 0)[:1]:
        where = " and ".join(f"{name.removesuffix('_id')} {table[name][row]}" for name in names[:-1])
        raise table.error(names[-1], row, f"the detector has no module {table[names[-1]][row]}" + f" in {where}" * bool(where))
    return rows


def positions(table: Sheet) -> np.ndarray:
    """As kernels will see them, so that nothing depends on digits that they drop."""
    if bad := first_bad_point(table.columns):
        raise table.error(*bad)
    return np.stack([table[name] for name in "xyz"], axis=1).astype(np.float32).astype(float) + 0


def check_cells(table: Sheet, cells: Columns, channels: np.ndarray) -> None:
    """The event would refuse a bad cell too, but could not name its file and row."""
    if bad := first_bad_cell(cells, channels):
        raise table.error(*bad)


def check_positions(table: Sheet, xyz: np.ndarray, modules: np.ndarray, detector: Detector, by_id: bool) -> None:
    """Of the table's first rows, or all. It shows other units, and a detector that numbers its modules otherwise."""
    distance = survey.distances(xyz, modules, detector)
    for row in np.flatnonzero(distance > survey.FARTHEST_FROM_MODULE)[:1]:
        cause, sample = "Is this the event's own detector?", slice(None, None, len(xyz) // 200 + 1)
        for unit, word in UNIT_NAMES.items():
            scaled = xyz[sample] * LENGTH[unit]
            there = modules[sample] if by_id else survey.nearest_modules(scaled, detector)
            if "x" not in table.units and (survey.distances(scaled, there, detector) <= survey.FARTHEST_FROM_MODULE).all():
                cause = f"The coordinates look like {word}. {UNITS_ADVICE.format(unit)}"
                break
        raise table.error(
            "x, y, z", row, f"the hit lies far from {'its' if by_id else 'any'} module, by {distance[row]:.0f} mm. {cause}"
        )


def placed_points(table: Sheet, xyz: np.ndarray, detector: Detector) -> np.ndarray:
    by_id = table.columns.keys() >= set(ID_COLUMNS)
    for points in (xyz,) if by_id else (xyz[:1000], xyz):  # searching in vain is slow, so a few go first
        modules = modules_by_id(table, detector) if by_id else survey.nearest_modules(points, detector)
        check_positions(table, points, modules, detector, by_id)
    return modules


def surveyed_points(table: Sheet, xyz: np.ndarray, rows: np.ndarray, field: Field) -> tuple[Detector, np.ndarray]:
    """For the points of one event, whose detector is not known."""
    if not len(rows):
        return survey.derive_detector(np.array([[100.0, 0, 0]]), np.array([0]), None, None, field)[0], rows
    xyz = xyz[rows]
    r, z = np.hypot(xyz[:, 0], xyz[:, 1]), xyz[:, 2]
    if "x" not in table.units and np.quantile(r, 0.02) < SMALLEST_RADIUS:
        fault = f"the hit lies {r.min():.3g} mm from the beam. The coordinates look like centimetres or metres"
        raise table.error("x, y, z", rows[r.argmin()], f"{fault}. {UNITS_ADVICE.format('cm')}, or mm if they are not")
    names = [name for name in ID_COLUMNS if name in table.columns]
    ids, named_layers = [table[name][rows] for name in names], "layer_id" in names
    layers = survey.numbered(*ids[: names.index("layer_id") + 1]) if named_layers else survey.find_layers(r, z)
    thickness = survey.thicknesses(r, z, layers)
    for row in np.flatnonzero(thickness > survey.THICKEST_LAYER)[:1]:
        fault = f"this hit's layer would be {thickness[row]:.0f} mm thick, so it is neither a barrel nor a disk"
        advice = "Add a volume_id that tells barrels from disks" if named_layers else "Add a column layer_id"
        raise table.error("layer_id" if named_layers else "x, y, z", rows[row], f"{fault}. {advice}, or name a detector")
    modules = survey.numbered(*ids) if "module_id" in names else None
    errors = np.stack([table.columns.get(name, np.zeros(len(table["x"])))[rows] for name in ERROR_KINDS], axis=1)
    with about(table.name):
        return survey.derive_detector(xyz, layers, modules, errors.astype(np.float32).astype(float), field)


def point_columns(table: Sheet, modules: np.ndarray, rows: np.ndarray | slice = slice(None)) -> Columns:
    return {"module": modules} | {name: table[name][rows] for name in (*POSITION_KINDS, *ERROR_KINDS) if name in table.columns}


def uniform_field(name: object, field: float | None) -> Field:
    if field is None:
        raise RecoError(f"{name} does not say what the magnetic field is. Give it in tesla with field=, or --field.")
    return Field.checked(field)
