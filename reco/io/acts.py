"""Events as ACTS's CSV writers leave them: -measurements and maybe -cells, detectors.csv, and the simulation's truth."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from reco.io import placing
from reco.io.csv_table import CsvTable, read_csv
from reco.io.detectors import KINDS, checked_detector, read_silicon, require_distinct_modules
from reco.io.request import Request
from reco.io.sheet import LENGTH, Kind, Sheet
from reco.io.trackml import CELL_COLUMNS, KINEMATICS
from reco.io.unpack import opened, reading
from reco.pixels.hits import UNIFORM_ERROR
from reco.silicon.detector import AXIS_COLUMNS, ID_COLUMNS, MOST_CHANNELS, Detector
from reco.silicon.event import PointEvent, SiliconEvent, Truth
from reco.silicon.survey import numbered

RECTANGLE, TRAPEZOID = 6, 7  # values of bounds_type
GEOMETRY_BITS = {"volume_id": (56, 8), "layer_id": (36, 12), "module_id": (8, 20)}  # the lowest, and how many
PARTICLE_BITS = {f"particle_id_{part}": bit for part, bit in (("pv", 52), ("sv", 40), ("part", 24), ("gen", 16), ("subpart", 0))}
MEASUREMENT_NAMES = {"hit_id": "measurement_id", "x": "global_x", "y": "global_y", "z": "global_z"}
MEASUREMENT_COLUMNS: dict[str, Kind] = {"hit_id": int, "geometry_id": int, **placing.POSITION_KINDS}
MEASUREMENT_COLUMNS |= dict.fromkeys(("local0", "local1", "var_local0", "var_local1"), float)
CELL_NAMES = {"hit_id": "measurement_id", "ch0": "channel0", "ch1": "channel1", "charge": "value"}
BOUNDS = [f"bound_param{k}" for k in range(4)]
SURFACE_COLUMNS = {name: KINDS[name] for name in (*ID_COLUMNS, "cx", "cy", "cz", *AXIS_COLUMNS, "module_t", "pitch_u", "pitch_v")}
SURFACE_COLUMNS |= {"bounds_type": int, **dict.fromkeys(BOUNDS, LENGTH)}


class _Modules(Sheet):
    """The sensitive ones among the surfaces. Errors name the rows of the file."""

    def __init__(self, surfaces: Sheet) -> None:
        super().__init__(surfaces.name, [], {})
        self._surfaces, self._rows = surfaces, np.flatnonzero(surfaces["module_id"] > 0)
        self.columns = {name: values[self._rows] for name, values in surfaces.columns.items()}

    def where(self, row: int) -> str:
        return self._surfaces.where(self._rows[row])


def is_from_acts(path: Path, mark: bytes) -> bool:
    """Other formats have files of such names too."""
    with reading(path), opened(path) as file:
        start = file.read(10_000).lower()
    return b"geometry" in start and mark in start


def _read(path: Path, names: Mapping[str, str], kinds: Mapping[str, Kind]) -> Sheet:
    return CsvTable(path, [*kinds, *names.values()]).call(names).take(kinds)


def acts_event(parts: Mapping[str, Path], number: int, request: Request) -> SiliconEvent:
    paths = {part: path.absolute() for part, path in parts.items()}
    hits = _read(parts["measurements"], MEASUREMENT_NAMES, MEASUREMENT_COLUMNS)
    hits.require_unique("hit_id")
    hits.columns |= {name: hits["geometry_id"] >> low & 2**bits - 1 for name, (low, bits) in GEOMETRY_BITS.items()}
    for axis, name in enumerate(placing.ERROR_KINDS):
        hits.require(f"var_local{axis}", hits[f"var_local{axis}"] >= 0, "a variance cannot be {}")
        hits.columns[name] = np.sqrt(hits[f"var_local{axis}"])
    labels: dict[str, Any] = {"number": number, "sources": paths.values(), "hit_ids": hits["hit_id"]}
    labels["truth"] = lambda: _truth(paths)
    cells = None
    if request.cells and "cells" in parts:
        cells = _read(parts["cells"], CELL_NAMES, CELL_COLUMNS)
        cells.columns["hit"] = pd.Index(hits["hit_id"]).get_indexer(cells["hit_id"])
        cells.require("hit_id", cells["hit"] >= 0, "the measurements file has no measurement {}")
        cells = _if_complete(cells, hits)

    if (source := parts.get("detectors") if request.detector is None else request.detector) is None:
        if cells:
            warnings.warn(f"{cells.name} needs the detectors.csv of its geometry. Starting from the measurements.", stacklevel=2)
        field = placing.uniform_field(hits.name, request.field)
        detector, modules = placing.surveyed_points(hits, placing.positions(hits), np.arange(len(hits["x"])), field)
        return PointEvent(placing.point_columns(hits, modules), detector, **labels)
    detector = _detector(source, hits, cells, request.field)
    modules = placing.placed_points(hits, placing.positions(hits), detector)
    if not cells:
        return PointEvent(placing.point_columns(hits, modules), detector.but(gives="points"), **labels)
    columns = cells.columns | {"module": modules[cells["hit"]]}
    placing.check_cells(cells, columns, detector.channels)
    return SiliconEvent(columns, detector.but(gives="cells"), cell_hits=cells["hit"], **labels)


def _if_complete(cells: Sheet, hits: Sheet) -> Sheet | None:
    """Smeared measurements have no cells."""
    covered, total = len(pd.unique(cells["hit"])), len(hits["hit_id"])
    if 0 < covered < total:
        warnings.warn(f"{cells.name} covers only {covered:,} of {total:,} measurements. Starting from those.", stacklevel=2)
    return cells if 0 < covered == total else None


def _detector(source: Any, hits: Sheet, cells: Sheet | None, field: float | None) -> Detector:
    is_table = not isinstance(source, Detector) and ".csv" in str(source).lower() and Path(source).is_file()
    if not (is_table and (surfaces := CsvTable(Path(source), SURFACE_COLUMNS)).has("bounds_type")):
        return read_silicon(source, field)
    table = _Modules(surfaces.take(SURFACE_COLUMNS))
    table.require("bounds_type", np.isin(table["bounds_type"], (RECTANGLE, TRAPEZOID)), "{} is no rectangle or trapezoid")
    box, bound = table["bounds_type"] == RECTANGLE, [table[name].round(4) for name in BOUNDS]
    sizes = np.where(box, (bound[2], bound[2], bound[3]), bound[:3])
    table.columns |= {"module_minhu": sizes[:2].min(axis=0), "module_maxhu": sizes[:2].max(axis=0), "module_hv": sizes[2]}
    table.columns["module_t"] = table["module_t"].round(4)
    require_distinct_modules(table)
    known = pd.MultiIndex.from_arrays([table[name] for name in ID_COLUMNS])
    module = known.get_indexer(pd.MultiIndex.from_arrays([hits[name] for name in ID_COLUMNS]))
    hits.require("geometry_id", module >= 0, "the detector has no module {}")
    for axis, (name, half) in enumerate((("pitch_u", table["module_maxhu"]), ("pitch_v", table["module_hv"]))):
        table.require(BOUNDS[2 + axis], half > 0, "the module has no size")
        if (table[name] <= 0).any():
            table.columns[name] = np.where(table[name] > 0, table[name], _pitches(table, half, axis, module, hits, cells))
    table.columns["bz"] = np.full(len(box), placing.uniform_field(hits.name, field).bz)
    detector = checked_detector(table, Path(source).resolve().parent.name)
    detector.sources = (Path(source).absolute(),)
    return detector


def _pitches(table: Sheet, half: np.ndarray, axis: int, module: np.ndarray, hits: Sheet, cells: Sheet | None) -> np.ndarray:
    """ACTS keeps pitches in its digitisation, not in its geometry. But a measurement lies in the middle of its cells.

    Without cells, the largest error is taken for that of a single cell. Modules of one size in one volume count as alike.
    """
    found = hits[f"error_{'uv'[axis]}"] / UNIFORM_ERROR
    if cells:
        ends = pd.Series(cells[f"ch{axis}"]).groupby(cells["hit"]).agg(["min", "max"]).to_numpy()
        found = (hits[f"local{axis}"] + half[module]) / np.maximum(ends.mean(axis=1) + 0.5, 0.5)
        single = np.bincount(module, ends[:, 0] == ends[:, 1], len(half)) > 0
        found = np.where((ends[:, 0] == ends[:, 1]) | ~single[module], found, np.nan)  # one cell wide, it is exact
    pitch = pd.Series(np.nan, range(len(half)))
    for keys in ([table["volume_id"], half], [half], [0 * half]):  # a kind of module without a hit borrows from others
        kind = numbered(*keys)
        pitch = pitch.fillna(pd.Series(kind).map(pd.Series(found).groupby(kind[module]).agg("median" if cells else "max")))
    channels = (2 * half / pitch.where(pitch > 0)).fillna(1).round().clip(1, MOST_CHANNELS)
    return (2 * half / channels).to_numpy()


def _particle_ids(table: Sheet) -> np.ndarray:
    """In one number, as ACTS once packed them. As in TrackML, the top bits number the collision."""
    if table.has("particle_id"):
        return table.take({"particle_id": int})["particle_id"]
    table.take(dict.fromkeys(PARTICLE_BITS, int))
    for (name, bit), end in zip(PARTICLE_BITS.items(), (63, *PARTICLE_BITS.values()), strict=False):
        table.require(name, table[name] >> end - bit == 0, f"{{}} does not fit {end - bit} bits")
    return np.sum([table[name] << bit for name, bit in PARTICLE_BITS.items()], axis=0)


def _truth(parts: Mapping[str, Path]) -> Truth | None:
    listed = parts.get("particles_simulated") or parts.get("particles_initial") or parts.get("particles")
    if not (listed and "hits" in parts and "measurement-simhit-map" in parts):
        return None
    particles, crossings = (CsvTable(path, [*PARTICLE_BITS, "particle_id", *KINEMATICS]) for path in (listed, parts["hits"]))
    particles.columns["particle_id"] = _particle_ids(particles.take(KINEMATICS | {"q": float}))
    particles.require_unique("particle_id")
    owners = _particle_ids(crossings)
    links = read_csv(parts["measurement-simhit-map"], {"measurement_id": int, "hit_id": int})
    links.require("hit_id", (links["hit_id"] >= 0) & (links["hit_id"] < len(owners)), "there is no simulated hit {}")
    hit_ids, firsts = np.unique(links["measurement_id"], return_index=True)  # a merged cluster goes to its first particle
    columns = {name: particles[name] for name in ("particle_id", *KINEMATICS, "q")}
    return Truth(columns, {"hit_id": hit_ids, "particle_id": owners[links["hit_id"][firsts]]})
