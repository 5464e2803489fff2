"""Silicon events from one plain table of pixels or of space points."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from reco.engine.errors import RecoError
from reco.io.columns import POSITION_KINDS, UNITS_ADVICE, ColumnOptions, EventMaker, positions
from reco.io.input_table import InputTable
from reco.silicon.bare_modules import BareModules
from reco.silicon.detector import ID_COLUMNS, MOST_CHANNELS, MOST_MODULES, SiliconDetector
from reco.silicon.event import PointEvent, SiliconEvent
from reco.silicon.reading import placing
from reco.silicon.reading.infer_layers import THICKEST_LAYER, InferredLayers

NEAR_BEAM_SHARE = 0.02  # of the points may be stray ones inside the smallest radius


def take_pixels_or_points(table: InputTable, options: ColumnOptions) -> InputTable:
    """Afterwards the table's columns hold either ch0 or x."""
    if table.has("sector", "pad") and not table.has(*"xyz"):
        raise RecoError(f"{table.name} holds a TPC's digits. Name its detector, as in detector='tpc', or --detector tpc.")
    if table.has("hit_id", "ch0") and not (table.has("module") or table.has("module_id")) and "-cells.csv" in table.name.lower():
        raise RecoError(f"There is no -hits file beside {table.name}, to say on which modules its cells lie.")
    optional = placing.ID_KINDS | {"hit_id": int, "event_id": int}
    if table.has("ch0", "ch1") and options.cells:
        optional |= {"module": int, "time": int, "charge": float}
        return table.take({"ch0": int, "ch1": int, **optional}, optional)
    if table.has(*"xyz"):
        optional |= placing.ERROR_KINDS
        table.take(POSITION_KINDS | optional, optional)
        if "hit_id" in table.columns:
            table.require_unique("hit_id")
        placing.checked_points(table)
        return table
    wanted = ("ch0", "ch1") if options.cells and (table.has("ch0") or table.has("ch1")) else "xyz"
    advice = "Points need x, y and z, and pixels ch0 and ch1. Name them with columns=, or --columns."
    raise table.lacks([name for name in wanted if not table.has(name)], advice)


def id_columns(table: InputTable) -> tuple[str, ...]:
    return tuple(name for name in (*ID_COLUMNS, "module") if name in table.columns)


def module_ids(table: InputTable) -> pd.DataFrame:
    return pd.DataFrame({name: table[name] for name in id_columns(table)})


def _hits_of_cells(hit_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids, and each cell's row among them. A hit's cells tend to follow each other, so only the first is sorted."""
    begins = placing.stretch_starts(len(hit_ids), [hit_ids])
    distinct, rows = np.unique(hit_ids[begins], return_inverse=True)
    return distinct, rows.repeat(np.diff(begins, append=len(hit_ids)))


def _pixel_maker(table: InputTable, detector: SiliconDetector | BareModules, module: np.ndarray) -> EventMaker:
    cells = {"module": module, "charge": np.broadcast_to(1.0, len(module))}
    cells |= {name: table[name] for name in ("ch0", "ch1", "time", "charge") if name in table.columns}
    placing.check_cells(table, cells, detector.channels)
    if "time" in cells:
        table.require("time", cells["time"] >> 16 == 0, "a frame lies between 0 and 65,535, and {} does not")

    def event(rows: np.ndarray, **labels: Any) -> SiliconEvent:
        own = slice(None) if len(rows) == len(module) else rows  # all rows need no copy
        if "hit_id" in table.columns:
            labels["hit_ids"], labels["cell_hits"] = _hits_of_cells(table["hit_id"][own])
        return SiliconEvent({name: values[own] for name, values in cells.items()}, detector, **labels)

    return event


def pixels_in_detector(table: InputTable, detector: SiliconDetector) -> EventMaker:
    by_row = "module" in table.columns and "module_id" not in table.columns
    return _pixel_maker(
        table, detector.replace(input_kind="cells"), table["module"] if by_row else placing.modules_by_id(table, detector)
    )


def pixels_without_detector(table: InputTable, all_modules: Callable[[], pd.MultiIndex]) -> EventMaker:
    """Modules keep their numbers if one column has them. Otherwise they are counted among those of the whole input."""
    ids = [table[name] for name in id_columns(table)]
    if not ids:
        module = np.zeros(len(table["ch0"]), int)
    elif len(ids) == 1 and np.all((ids[0] >= 0) & (ids[0] < MOST_MODULES)):
        module = ids[0]
    else:
        module = all_modules().get_indexer(pd.MultiIndex.from_arrays(ids))
    channels = [min(table[name].max(initial=0), MOST_CHANNELS - 1) + 1 for name in ("ch0", "ch1")]
    return _pixel_maker(table, BareModules("of unknown geometry", np.tile(channels, (module.max(initial=0) + 1, 1))), module)


def _point_event(
    table: InputTable, rows: np.ndarray, detector: SiliconDetector, modules: np.ndarray, **labels: Any
) -> PointEvent:
    hit_ids = table["hit_id"][rows] if "hit_id" in table.columns else None
    return PointEvent(placing.point_columns(table, modules, rows), detector, hit_ids=hit_ids, **labels)


def points_in_detector(table: InputTable, detector: SiliconDetector) -> EventMaker:
    modules = placing.placed_points(table, positions(table), detector)
    detector = detector.replace(input_kind="points")
    return lambda rows, **labels: _point_event(table, rows, detector, modules[rows], **labels)


def points_to_infer_from(table: InputTable) -> pd.DataFrame:
    """As `InferredLayers` takes them. No detector can show their unit, so it must at least be plausible."""
    xyz = positions(table)
    r = np.hypot(xyz[:, 0], xyz[:, 1])
    if "x" not in table.units and len(r) and np.quantile(r, NEAR_BEAM_SHARE) < placing.SMALLEST_RADIUS:
        fault = f"the hit lies {r.min():.3g} mm from the beam. The coordinates look like centimetres or metres"
        raise table.error("x, y, z", int(r.argmin()), f"{fault}. {UNITS_ADVICE.format('cm')}, or mm if they are not")
    columns = {name: table[name] for name in id_columns(table)} | dict(zip("xyz", xyz.T, strict=True))
    for name in placing.ERROR_KINDS:
        columns[name] = table.columns.get(name, np.zeros(len(r))).astype(np.float32).astype(float) + 0
    return pd.DataFrame(columns)


def points_without_detector(table: InputTable, whole_input: Callable[[], InferredLayers]) -> EventMaker:
    all_points = points_to_infer_from(table)

    def event(rows: np.ndarray, **labels: Any) -> PointEvent:
        inferred = whole_input()
        points = all_points.iloc[rows]
        layers = inferred.layers_of(points)
        depth = inferred.depth[layers]
        for row in np.flatnonzero(depth > THICKEST_LAYER)[:1]:
            has_layers = "layer_id" in points
            fault = f"this hit's layer would be {depth[row]:.0f} mm thick, so it is neither a barrel nor a disk"
            advice = "Add a volume_id that tells barrels from disks" if has_layers else "Add a column layer_id"
            raise table.error("layer_id" if has_layers else "x, y, z", rows[row], f"{fault}. {advice}, or name a detector")
        return _point_event(table, rows, *inferred.detector_for(points, layers), **labels)

    return event
