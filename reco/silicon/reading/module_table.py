"""A detector as a table with a row for each module: TrackML's detectors.csv, and the columns that we add to it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from reco.engine.errors import RecoError, about
from reco.engine.table import Columns
from reco.io.csv_table import CsvTable
from reco.io.input_table import FIELD, LENGTH, MATERIAL, InputTable, Kind
from reco.silicon.detector import (
    AXIS_COLUMNS,
    BEAM_COLUMNS,
    DEFAULTS,
    ID_COLUMNS,
    MODULE_COLUMNS,
    MOST_CHANNELS,
    OPTIONAL_COLUMNS,
    SIZE_COLUMNS,
    SiliconDetector,
)
from reco.silicon.reading import trackml_geometry
from reco.silicon.reading.placing import SMALLEST_RADIUS
from reco.tracking.field import COIL_COLUMNS, Field
from reco.tracking.keys import FARTHEST

FORMAT_VERSION = 1  # of the columns that we add to TrackML's
OWN_COLUMNS = (*OPTIONAL_COLUMNS, "alignment_error", *BEAM_COLUMNS, "bz", *COIL_COLUMNS, "reco_format")
SAME_IN_EVERY_ROW = {"bz", *COIL_COLUMNS, *BEAM_COLUMNS, "pipe_radius", "pipe_material", "tube_radius", "tube_material"}
KINDS: dict[str, Kind] = dict.fromkeys((*MODULE_COLUMNS, *OWN_COLUMNS), float)
KINDS |= dict.fromkeys(ID_COLUMNS, int) | dict.fromkeys(("cx", "cy", "cz", *SIZE_COLUMNS), LENGTH)
KINDS |= dict.fromkeys(("pipe_radius", "tube_radius", "beam_x", "beam_y", "alignment_error", *COIL_COLUMNS), LENGTH) | {
    "bz": FIELD
}
KINDS |= dict.fromkeys(("material", "support", "pipe_material", "tube_material"), MATERIAL)
PIPE_SHARE = 0.8  # of the innermost barrel's radius: the most that an assumed beam pipe takes


def read_module_table(path: Path, field: Field | None = None) -> SiliconDetector:
    table = CsvTable(path, KINDS)
    if table.has("bounds_type") and not table.has("module_hv"):
        raise RecoError(f"{path} is ACTS's geometry, which has no pitches. Read one of its events, and use event.detector.")
    table.take(KINDS, OWN_COLUMNS)
    if "cx" not in table.units and "reco_format" not in table.columns:
        fault = f"the module lies within {SMALLEST_RADIUS:g} mm of the beam, so the lengths look like centimetres or metres"
        advice = "State the unit of each length in the header, as in cx [cm], or cx [mm] if they are not"
        table.require("cx, cy", _barrel_radii(table) >= SMALLEST_RADIUS, f"{fault}. {advice}")
    return checked_detector(table, path.resolve().parent.name, field).replace(sources=(path.absolute(),))


def detector_of_columns(columns: Mapping[str, Any], table_name: str, called: str, field: Field | None) -> SiliconDetector:
    """From a module table that another file holds."""
    table = InputTable(table_name, list(columns), list(map(pd.Series, columns.values())))
    return checked_detector(table.take(KINDS, OWN_COLUMNS), called, field)


def require_distinct_modules(table: InputTable) -> None:
    repeated = pd.DataFrame({name: table[name] for name in ID_COLUMNS}).duplicated().to_numpy()
    table.require("module_id", ~repeated, "an earlier row has the same volume, layer and module")


def checked_detector(table: InputTable, called: str, field: Field | None) -> SiliconDetector:
    """From a table whose columns have been taken. A `field` takes the place of the table's own."""
    if not len(table["cx"]):
        raise RecoError(f"{table.name} lists no modules.")
    table.require_version(FORMAT_VERSION)
    require_distinct_modules(table)
    for name in SIZE_COLUMNS:
        table.require(name, table[name] > 0, "a size must be positive, and {} is not")
    for name in [name for name in (*OPTIONAL_COLUMNS, "alignment_error") if name in table.columns]:
        table.require(name, table[name] >= 0, "{} is negative")
    for name in ("cx", "cy", "cz", *SIZE_COLUMNS):
        table.require(name, np.abs(table[name]) <= FARTHEST, f"{{:g}} mm is over {FARTHEST:g} mm. Check the units")
    for half_size, pitch in (("module_maxhu", "pitch_u"), ("module_hv", "pitch_v")):
        table.require(pitch, 2 * table[half_size] <= MOST_CHANNELS * table[pitch], f"{{}} gives over {MOST_CHANNELS} channels")
    axes = np.stack([table[name] for name in AXIS_COLUMNS], axis=1).reshape(-1, 3, 3).clip(-2, 2)
    rotation = np.abs(axes @ axes.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2)) < 1e-2
    table.require("rot_xu to rot_zw", rotation, "these are not three perpendicular unit vectors")
    for name in SAME_IN_EVERY_ROW & table.columns.keys():
        table.require(name, table[name] == table[name][0], "it must be the same in every row")
    field = field or _stated_field(table) or trackml_geometry.own_field(table.name, table.columns, _centres(table))
    with about(table.name):
        return SiliconDetector(_assumed_tubes(table) | table.columns, field, called)


def _centres(table: InputTable) -> np.ndarray:
    return np.stack([table[name] for name in ("cx", "cy", "cz")], axis=1)


def _barrel_radii(table: InputTable) -> np.ndarray:
    """Each module's distance from the beam, or infinity if it lies in a disk."""
    return np.where(np.abs(table["rot_zw"]) > np.sqrt(0.5), np.inf, np.hypot(table["cx"], table["cy"]))


def _stated_field(table: InputTable) -> Field | None:
    coil = {name: table[name][0] for name in COIL_COLUMNS if name in table.columns}
    if "bz" in table.columns:
        with about(table.name):
            return Field.checked(table["bz"][0], **coil)
    if coil:
        raise RecoError(f"{table.name} describes a coil, and so needs the column bz too.")
    return None


def _assumed_tubes(table: InputTable) -> Columns:
    """Only TrackML's layers get its support tube. Any collider has a beam pipe, but inside its innermost barrel."""
    if trackml_geometry.has_its_layers(table.columns, _centres(table)):
        return {}
    assumed = {"pipe_radius": min(DEFAULTS["pipe_radius"], PIPE_SHARE * _barrel_radii(table).min())}
    if not table.columns.keys() & {"tube_radius", "tube_material"}:
        assumed["tube_material"] = 0.0
    return {name: np.full(len(table["cx"]), value) for name, value in assumed.items()}


def module_table(detector: SiliconDetector) -> pd.DataFrame:
    """What `read_module_table` reads back as the same detector."""
    return pd.DataFrame(detector.modules | detector.field._asdict() | {"reco_format": FORMAT_VERSION})
