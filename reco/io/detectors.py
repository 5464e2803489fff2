"""Find and read a detector: a built-in name, a TOML description, or a module table in TrackML's format."""

from __future__ import annotations

import os
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from reco.barrel.description import described_barrel
from reco.barrel.detector import Barrel
from reco.engine.errors import RecoError, about, unknown
from reco.engine.files import PathLike, as_path
from reco.io.csv_table import CsvTable
from reco.io.resources import shipped
from reco.io.sheet import LENGTH, Kind, Sheet
from reco.io.unpack import reading, unpacked
from reco.silicon.description import described_silicon
from reco.silicon.detector import (
    AXIS_COLUMNS,
    ID_COLUMNS,
    MODULE_COLUMNS,
    MOST_CHANNELS,
    OPTIONAL_COLUMNS,
    SIZE_COLUMNS,
    Detector,
)
from reco.tpc.description import described_tpc
from reco.tpc.detector import Tpc
from reco.tracking.field import COIL_COLUMNS, TRACKML_FIELD, Field
from reco.tracking.keys import FARTHEST

FORMAT_VERSION = 1  # of the columns that we add to TrackML's
OWN_COLUMNS = (*OPTIONAL_COLUMNS, "bz", *COIL_COLUMNS, "reco_format")
KINDS: dict[str, Kind] = dict.fromkeys((*MODULE_COLUMNS, *OWN_COLUMNS), float)
KINDS |= dict.fromkeys(ID_COLUMNS, int) | dict.fromkeys(("cx", "cy", "cz", *SIZE_COLUMNS), LENGTH)
DESCRIPTION_VERSION = 1
BARREL_PARTS = ("its", "tpc")  # which have descriptions of their own
DESCRIBED: dict[str, Any] = {"silicon": described_silicon, "tpc": described_tpc, "barrel": described_barrel}
AnyDetector = Detector | Tpc | Barrel
DetectorLike = AnyDetector | str | os.PathLike


def _file_of(source: PathLike, folder: Path = Path()) -> Path:
    built_in = {path.stem: path for path in sorted(shipped("data").glob("*.toml"))}
    if not (path := built_in.get(str(source), folder / as_path(source))).is_file():
        raise RecoError(f"There is no detector file {path}. The built-in detectors are: {', '.join(built_in)}.")
    return path


def read_detector(source: DetectorLike, field: float | None = None) -> AnyDetector:
    """`field` is a uniform Bz in tesla, in place of the detector's own."""
    if not isinstance(source, DetectorLike):
        raise RecoError(f"A detector is event.detector, a built-in name or a file, not a {type(source).__name__}.")
    if not isinstance(source, AnyDetector):
        path = _file_of(source)
        found = _read_description(path) if path.suffix.lower() == ".toml" else _read_modules(path)
        source = found.but(sources=(path.absolute(), *found.sources))
    return source if field is None else source.but(field=Field.checked(field))


def read_silicon(source: DetectorLike, field: float | None = None) -> Detector:
    if not isinstance(detector := read_detector(source, field), Detector):
        kind = "TPC" if isinstance(detector, Tpc) else "whole barrel"
        raise RecoError(f"The input is that of a silicon detector, and {detector.name} is a {kind}.")
    return detector


def from_description(described: dict[str, Any], name: str) -> AnyDetector:
    for section in (described, *(described[part] for part in BARREL_PARTS if isinstance(described.get(part), dict))):
        if section.get("version", DESCRIPTION_VERSION) != DESCRIPTION_VERSION:
            raise RecoError(f"this release of reco reads version {DESCRIPTION_VERSION}, not {section['version']!r}.")
    if (kind := str(described.get("kind", "silicon"))) not in DESCRIBED:
        raise unknown("kind", kind, DESCRIBED)
    return DESCRIBED[kind](described, name)


def _toml(path: Path) -> dict[str, Any]:
    with reading(path):
        return tomllib.loads(unpacked(path).decode("utf-8-sig", errors="replace"))


def _read_description(path: Path) -> AnyDetector:
    described = _toml(path)
    with about(path):
        named = [part for part in BARREL_PARTS if described.get("kind") == "barrel" and isinstance(described.get(part), str)]
        files = {part: _file_of(described[part], path.parent).absolute() for part in named}
        found = from_description(described | {part: _toml(file) for part, file in files.items()}, path.stem)
    return found.but(sources=tuple(files.values()))


def _read_modules(path: Path) -> Detector:
    table = CsvTable(path, KINDS)
    if table.has("bounds_type") and not table.has("module_hv"):
        raise RecoError(f"{path} is ACTS's geometry, which has no pitches. Read one of its events, and use event.detector.")
    return checked_detector(table.take(KINDS, OWN_COLUMNS), path.resolve().parent.name)


def require_distinct_modules(table: Sheet) -> None:
    repeated = pd.DataFrame({name: table[name] for name in ID_COLUMNS}).duplicated().to_numpy()
    table.require("module_id", ~repeated, "an earlier row has the same volume, layer and module")


def checked_detector(table: Sheet, called: str) -> Detector:
    """From a table whose columns have been taken."""
    if not len(table["cx"]):
        raise RecoError(f"{table.name} lists no modules.")
    if "reco_format" in table.columns:
        table.require("reco_format", table["reco_format"] == FORMAT_VERSION, "version {:g} needs a newer release of reco")
    require_distinct_modules(table)
    for name in SIZE_COLUMNS:
        table.require(name, table[name] > 0, "a size must be positive, and {} is not")
    for name in [name for name in OPTIONAL_COLUMNS if name in table.columns]:
        table.require(name, table[name] >= 0, "{} is negative")
    for name in ("cx", "cy", "cz", *SIZE_COLUMNS):
        table.require(name, np.abs(table[name]) <= FARTHEST, f"{{:g}} mm is over {FARTHEST:g} mm. Check the units")
    for half_size, pitch in (("module_maxhu", "pitch_u"), ("module_hv", "pitch_v")):
        table.require(pitch, 2 * table[half_size] <= MOST_CHANNELS * table[pitch], f"{{}} gives over {MOST_CHANNELS} channels")
    axes = np.stack([table[name] for name in AXIS_COLUMNS], axis=1).reshape(-1, 3, 3).clip(-2, 2)
    rotation = np.abs(axes @ axes.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2)) < 1e-2
    table.require("rot_xu to rot_zw", rotation, "these are not three perpendicular unit vectors")
    for name in {"bz", *COIL_COLUMNS, "pipe_radius", "pipe_material", "tube_radius", "tube_material"} & table.columns.keys():
        table.require(name, table[name] == table[name][0], "it must be the same in every row")
    coil = {name: table[name][0] for name in COIL_COLUMNS if name in table.columns}
    if coil and "bz" not in table.columns:
        raise RecoError(f"{table.name} describes a coil, and so needs the column bz too.")
    with about(table.name):
        return Detector(table.columns, Field.checked(table["bz"][0], **coil) if "bz" in table.columns else TRACKML_FIELD, called)


def module_table(detector: Detector) -> pd.DataFrame:
    """What `read_detector` reads back as the same detector."""
    return pd.DataFrame(detector.modules | detector.field._asdict() | {"reco_format": FORMAT_VERSION})
