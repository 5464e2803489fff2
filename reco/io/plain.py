"""Events from one plain table of pixels or space points."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from reco.barrel.detector import Barrel
from reco.engine.errors import RecoError
from reco.io import placing
from reco.io.request import NAMES, Request
from reco.io.sheet import Entry, Sheet
from reco.io.tpc_tables import tpc_maker
from reco.pixels.readout import BareModules
from reco.silicon.detector import ID_COLUMNS, MOST_CHANNELS, MOST_MODULES, Detector
from reco.silicon.event import PointEvent, SiliconEvent
from reco.silicon.survey import numbered
from reco.tpc.detector import Tpc

KNOWN = [name for ours, others in NAMES.items() for name in (ours, *others)]
BARREL_INPUT = (
    "A barrel's frame is a .barrel file, or a dict with a table or a file for some of its, tpc, trd and tof. "
    "Those must have our names for their columns."
)
Pending = tuple[int, Callable[[], Any]]  # an event's number, and how to make it
Maker = Callable[..., Any]


def _with_names(table: Sheet, request: Request) -> Sheet:
    table.call(request.renamed, request.units)
    for ours, others in NAMES.items():
        found = [] if ours in request.renamed or table.has(ours) else [name for name in others if table.has(name)]
        if len(found) > 1:
            raise RecoError(f"{table.name} has both {found[0]} and {found[1]}. Say which is {ours}, as in {ours}={found[0]}.")
        table.call({ours: found[0]} if found else {})
    if table.has("module", "layer_id") and not table.has("module_id"):  # then it counts within a layer
        table.call({"module_id": request.renamed.get("module", "module"), "module": None})
    return table


def _event_rows(table: Sheet, request: Request, number: int) -> dict[int, np.ndarray]:
    rows = np.arange(len(next(iter(table.columns.values()))))
    if isinstance(table, Entry):
        singles = _with_names(table.singles, request).take({"event_id": int}, ["event_id"])
        number = int(singles["event_id"][0]) if singles.columns else table.number
    if "event_id" not in table.columns or not len(rows):
        return {number: rows}
    return {int(key): found for key, found in sorted(pd.Series(rows).groupby(table["event_id"]).indices.items())}


def _bare_modules(table: Sheet) -> tuple[BareModules, np.ndarray]:
    """Modules keep their numbers if one column has them, and are otherwise counted in the order of their ids."""
    ids = [table[name] for name in (*ID_COLUMNS, "module") if name in table.columns]
    if not ids:
        module = np.zeros(len(table["ch0"]), int)
    elif len(ids) == 1 and np.all((ids[0] >= 0) & (ids[0] < MOST_MODULES)):
        module = ids[0]
    else:
        module = numbered(*ids)
    channels = [min(table[name].max(initial=0), MOST_CHANNELS - 1) + 1 for name in ("ch0", "ch1")]
    return BareModules("of unknown geometry", np.tile(channels, (module.max(initial=0) + 1, 1))), module


def _pixels(table: Sheet, detector: Detector | None) -> Maker:
    optional = placing.ID_KINDS | dict.fromkeys(("module", "time", "hit_id", "event_id"), int) | {"charge": float}
    table.take({"ch0": int, "ch1": int, **optional}, optional)
    geometry: Detector | BareModules
    if detector is None:
        geometry, module = _bare_modules(table)
    else:
        by_row = "module" in table.columns and "module_id" not in table.columns
        geometry, module = detector.but(gives="cells"), table["module"] if by_row else placing.modules_by_id(table, detector)
    cells = {"module": module, "charge": np.ones(len(module))}
    cells |= {name: table[name] for name in ("ch0", "ch1", "time", "charge") if name in table.columns}
    placing.check_cells(table, cells, geometry.channels)
    if "time" in cells:
        table.require("time", cells["time"] >> 16 == 0, "a frame lies between 0 and 65,535, and {} does not")

    def event(rows: np.ndarray, **labels: Any) -> SiliconEvent:
        if "hit_id" in table.columns:
            labels["hit_ids"], labels["cell_hits"] = np.unique(table["hit_id"][rows], return_inverse=True)
        return SiliconEvent({name: values[rows] for name, values in cells.items()}, geometry, **labels)

    return event


def _points(table: Sheet, detector: Detector | None, field: Any) -> Maker:
    optional = placing.ID_KINDS | placing.ERROR_KINDS | {"hit_id": int, "event_id": int}
    table.take(placing.POSITION_KINDS | optional, optional)
    if "hit_id" in table.columns:
        table.require_unique("hit_id", "event_id")
    xyz = placing.positions(table)
    modules = None if detector is None else placing.placed_points(table, xyz, detector)

    def event(rows: np.ndarray, **labels: Any) -> SiliconEvent:
        if detector is None or modules is None:
            geometry, module = placing.surveyed_points(table, xyz, rows, field())
        else:
            geometry, module = detector.but(gives="points"), modules[rows]
        hit_ids = table["hit_id"][rows] if "hit_id" in table.columns else None
        return PointEvent(placing.point_columns(table, module, rows), geometry, hit_ids=hit_ids, **labels)

    return event


def _maker(table: Sheet, detector: Detector | Tpc | Barrel | None, request: Request, default_field: Any) -> Maker:
    def field() -> Any:
        return default_field if default_field and request.field is None else placing.uniform_field(table.name, request.field)

    if isinstance(detector, Barrel):
        raise RecoError(BARREL_INPUT)
    _with_names(table, request)
    if missing := [name for name, label in request.renamed.items() if label and table.position(name) is None]:
        if not (missing == ["module"] and table.has("module_id")):
            raise table.lacks(missing)
    if isinstance(detector, Tpc):
        return tpc_maker(table, detector, request)
    if table.has("sector", "pad") and not table.has(*"xyz"):
        raise RecoError(f"{table.name} holds a TPC's digits. Name its detector, as in detector='tpc', or --detector tpc.")
    if table.has("ch0", "ch1") and request.cells:
        return _pixels(table, detector)
    if table.has(*"xyz"):
        return _points(table, detector, field)
    wanted = ("ch0", "ch1") if request.cells and (table.has("ch0") or table.has("ch1")) else "xyz"
    advice = "Points need x, y and z, and pixels ch0 and ch1. Name them with columns=, or --columns."
    raise table.lacks([name for name in wanted if not table.has(name)], advice)


def _refuse(error: RecoError) -> None:
    raise error


def plain_events(
    tables: Iterable[Sheet],
    request: Request,
    number: int = 0,
    sources: Iterable[Path] = (),
    default_field: Any = None,
    **labels: Any,
) -> Iterator[Pending]:
    """number: that of an event which the table does not number. labels: for each event."""
    detector = request.read_detector()
    for table in tables:
        try:
            make = _maker(table, detector, request, default_field)
            events = _event_rows(table, request, number)
        except RecoError as error:
            if not (request.lenient and isinstance(table, Entry)):
                raise
            yield table.number, functools.partial(_refuse, error)
            continue
        for key, rows in events.items():
            yield key, functools.partial(make, rows, number=key, sources=list(sources), **labels)
