"""Events as ACTS's CSV writers leave them: -measurements and maybe -cells, detectors.csv, and the simulation's truth."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reco.engine.errors import RecoError
from reco.io.columns import POSITION_KINDS
from reco.io.csv_table import CsvTable, read_csv
from reco.io.input_table import LENGTH, InputTable, Kind
from reco.io.unpack import opened, reading
from reco.silicon.detector import AXIS_COLUMNS, ID_COLUMNS, SiliconDetector
from reco.silicon.event import PointEvent, SiliconEvent, Truth
from reco.silicon.reading import acts_channels, placing
from reco.silicon.reading.module_table import KINDS, checked_detector, require_distinct_modules
from reco.silicon.reading.trackml import CELL_COLUMNS, KINEMATICS
from reco.silicon.reading.trackml_geometry import no_field
from reco.tracking.field import Field
from reco.tracking.keys import FARTHEST

RECTANGLE, TRAPEZOID = 6, 7  # values of bounds_type
GEOMETRY_BITS = {"volume_id": (56, 8), "layer_id": (36, 12), "module_id": (8, 20)}  # the lowest, and how many
PARTICLE_BITS = {f"particle_id_{part}": bit for part, bit in (("pv", 52), ("sv", 40), ("part", 24), ("gen", 16), ("subpart", 0))}
MEASUREMENT_NAMES = {"hit_id": "measurement_id", "x": "global_x", "y": "global_y", "z": "global_z"}
MEASUREMENT_COLUMNS: dict[str, Kind] = {"hit_id": int, "geometry_id": int, **POSITION_KINDS}
MEASUREMENT_COLUMNS |= dict.fromkeys(("local0", "local1", "var_local0", "var_local1"), float)
CELL_NAMES = {"hit_id": "measurement_id", "ch0": "channel0", "ch1": "channel1", "charge": "value"}
BOUNDS = [f"bound_param{k}" for k in range(4)]
SURFACE_COLUMNS = {name: KINDS[name] for name in (*ID_COLUMNS, "cx", "cy", "cz", *AXIS_COLUMNS, "module_t", "pitch_u", "pitch_v")}
SURFACE_COLUMNS |= {"bounds_type": int, **dict.fromkeys(BOUNDS, LENGTH)}


class _Modules(InputTable):
    """The sensitive ones among the surfaces. Errors name the rows of the file."""

    def __init__(self, surfaces: InputTable) -> None:
        super().__init__(surfaces.name, [], {})
        self._surfaces, self._rows = surfaces, np.flatnonzero(surfaces["module_id"] > 0)
        self.columns = {name: values[self._rows] for name, values in surfaces.columns.items()}

    def where(self, row: int) -> str:
        return self._surfaces.where(self._rows[row])


def _header_has(path: Path, *marks: bytes) -> bool:
    """Other formats have files of such names too."""
    with reading(path), opened(path) as file:
        start = file.read(10_000).lower()
    return all(mark in start for mark in marks)


def has_measurements(files: Mapping[str, Path]) -> bool:
    return "measurements" in files and _header_has(files["measurements"], b"geometry", b"local")


def has_simulated_hits(files: Mapping[str, Path]) -> bool:
    return "hits" in files and _header_has(files["hits"], b"geometry", b",tx,")


def is_geometry(path: Path) -> bool:
    return (
        ".csv" in path.name.lower()
        and path.is_file()
        and _header_has(path, b"bounds_type")
        and not _header_has(path, b"module_hv")
    )


def _read(path: Path, names: Mapping[str, str], kinds: Mapping[str, Kind]) -> InputTable:
    return CsvTable(path, [*kinds, *names.values()]).rename(names).take(kinds)


class Measurements(NamedTuple):
    hits: InputTable
    cells: InputTable | None  # the column `hit` is a row of the hits


def read_measurements(files: Mapping[str, Path], with_cells: bool) -> Measurements:
    hits = _read(files["measurements"], MEASUREMENT_NAMES, MEASUREMENT_COLUMNS)
    hits.require_unique("hit_id")
    hits.columns |= {name: hits["geometry_id"] >> low & 2**bits - 1 for name, (low, bits) in GEOMETRY_BITS.items()}
    for axis, name in enumerate(placing.ERROR_KINDS):
        hits.require(f"var_local{axis}", hits[f"var_local{axis}"] >= 0, "a variance cannot be {}")
        hits.columns[name] = np.sqrt(hits[f"var_local{axis}"])
    placing.checked_points(hits)
    if not (with_cells and "cells" in files):
        return Measurements(hits, None)
    cells = _read(files["cells"], CELL_NAMES, CELL_COLUMNS)
    cells.columns["hit"] = pd.Index(hits["hit_id"]).get_indexer(cells["hit_id"])
    cells.require("hit_id", cells["hit"] >= 0, "the measurements file has no measurement {}")
    return Measurements(hits, cells)


def _usable_cells(hits: InputTable, cells: InputTable | None) -> InputTable | None:
    """Smeared measurements have no cells."""
    if cells is None:
        return None
    covered = len(pd.unique(cells["hit"]))
    total = len(hits["hit_id"])
    if 0 < covered < total:
        warnings.warn(f"{cells.name} covers only {covered:,} of {total:,} measurements. Starting from those.", stacklevel=2)
    return cells if covered == total else None


def event_in(detector: SiliconDetector, measurements: Measurements, **labels: Any) -> SiliconEvent:
    hits = measurements.hits
    cells = _usable_cells(*measurements)
    modules = placing.placed_points(hits, placing.checked_points(hits), detector)
    if cells is None:
        return PointEvent(
            placing.point_columns(hits, modules), detector.replace(input_kind="points"), hit_ids=hits["hit_id"], **labels
        )
    columns = cells.columns | {"module": modules[cells["hit"]]}
    placing.check_cells(cells, columns, detector.channels)
    return SiliconEvent(columns, detector.replace(input_kind="cells"), hit_ids=hits["hit_id"], cell_hits=cells["hit"], **labels)


def read_geometry(path: Path, events: Iterable[Measurements], field: Field | None) -> SiliconDetector:
    """events: all of the input's that were simulated in this geometry. Only they show its channels."""
    if field is None:
        raise no_field(path)
    table = _Modules(read_csv(path, SURFACE_COLUMNS))
    if not len(table["cx"]):
        raise RecoError(f"{path} lists no modules.")
    table.require("bounds_type", np.isin(table["bounds_type"], (RECTANGLE, TRAPEZOID)), "{} is no rectangle or trapezoid")
    require_distinct_modules(table)
    bound = [table[name].round(4) for name in BOUNDS]
    sizes = np.where(table["bounds_type"] == RECTANGLE, (bound[2], bound[2], bound[3]), bound[:3])
    table.columns |= {"module_minhu": sizes[:2].min(axis=0), "module_maxhu": sizes[:2].max(axis=0), "module_hv": sizes[2]}
    table.columns["module_t"] = table["module_t"].round(4)
    for bound_name, size_name in zip(BOUNDS[2:], ("module_maxhu", "module_hv"), strict=True):
        table.require(
            bound_name, (table[size_name] > 0) & (table[size_name] <= FARTHEST), "the module has no size, or an absurd one"
        )
    acts_channels.add_channels(table, events)
    return checked_detector(table, path.resolve().parent.name, field).replace(sources=(path.absolute(),))


def _particle_ids(table: InputTable) -> np.ndarray:
    """In one number, as ACTS once packed them. As in TrackML, the top bits number the collision."""
    if table.has("particle_id"):
        return table.take({"particle_id": int})["particle_id"]
    table.take(dict.fromkeys(PARTICLE_BITS, int))
    for (name, bit), end in zip(PARTICLE_BITS.items(), (63, *PARTICLE_BITS.values()), strict=False):
        table.require(name, table[name] >> end - bit == 0, f"{{}} does not fit {end - bit} bits")
    return np.sum([table[name] << bit for name, bit in PARTICLE_BITS.items()], axis=0)


def read_truth(files: Mapping[str, Path]) -> Truth | None:
    listed = files.get("particles_simulated") or files.get("particles_initial") or files.get("particles")
    if not (listed and "hits" in files and "measurement-simhit-map" in files):
        return None
    particles, crossings = (CsvTable(path, [*PARTICLE_BITS, "particle_id", *KINEMATICS]) for path in (listed, files["hits"]))
    particles.columns["particle_id"] = _particle_ids(particles.take(KINEMATICS | {"q": float}))
    particles.require_unique("particle_id")
    owners = _particle_ids(crossings)
    links = read_csv(files["measurement-simhit-map"], {"measurement_id": int, "hit_id": int})
    links.require("hit_id", (links["hit_id"] >= 0) & (links["hit_id"] < len(owners)), "there is no simulated hit {}")
    hit_ids, firsts = np.unique(links["measurement_id"], return_index=True)  # a merged cluster goes to its first particle
    columns = {name: particles[name] for name in ("particle_id", *KINEMATICS, "q")}
    return Truth(columns, {"hit_id": hit_ids, "particle_id": owners[links["hit_id"][firsts]]})
