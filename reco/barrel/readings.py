"""The input from the TRD and the TOF: points on their chambers, with what else each measures."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import float32, int32

from reco.barrel.detector import Barrel
from reco.engine.errors import RecoError
from reco.engine.event import on_gpu, typed_columns
from reco.engine.table import Columns, Table, column
from reco.pixels.points import Points
from reco.silicon.detector import SiliconDetector
from reco.silicon.module_search import distances

FARTHEST_FROM_CHAMBER = 50.0  # mm
STEEPEST_SLOPE = 100.0


class Tracklets(Table):
    """The TRD's pieces of tracks. Tracklet i lies at its point i."""

    bunch = column(int32, "The bunch crossing that triggered the readout, counted from the frame's start.")
    slope = column(float32, "dy/dx in its sector's frame, where x points outwards and y anticlockwise.")


class TofTimes(Table):
    """When the TOF's pads fired. Hit i lies at its point i."""

    bunch = column(int32, "The last bunch crossing before it, counted from the frame's start.")
    time = column(float32, "The time since then.", "ns")


READINGS: dict[str, type[Table]] = {"trd": Tracklets, "tof": TofTimes}


def _chambers_at(xyz: np.ndarray, detector: SiliconDetector, sectors: int) -> np.ndarray:
    """Modules are numbered layer by layer, and in each by sector."""
    sector = np.floor(np.arctan2(xyz[:, 1], xyz[:, 0]) * (sectors / (2 * np.pi))).astype(int) % sectors
    outwards = np.einsum("ni,ni->n", xyz, detector.axes[sector, 2])
    radii = np.hypot(*detector.centres[::sectors, :2].T)
    return np.searchsorted((radii[1:] + radii[:-1]) / 2, outwards) * sectors + sector


def _require(name: str, values: np.ndarray, good: np.ndarray, wanted: str) -> None:
    for row in np.flatnonzero(~good)[:1]:
        raise RecoError(f"column {name}, row {row}: {values[row]} {wanted}.")


def placed_readings(name: str, given: Any, barrel: Barrel) -> tuple[Columns, Columns, np.ndarray]:
    """The points and the readings of "trd" or "tof" in a canonical order, and the given rows in that order."""
    table, detector = READINGS[name], getattr(barrel, name)
    wanted = (*"xyz", *table.table_columns)
    given = dict.fromkeys(wanted, ()) if given is None else given
    if missing := [key for key in wanted if key not in given]:
        raise RecoError(f"the column {missing[0]} is missing. It needs {', '.join(wanted)}.")
    columns = {key: given[key].get() if on_gpu(given[key]) else given[key] for key in wanted}
    readings = typed_columns(table, columns)
    points = typed_columns(Points, dict.fromkeys(("module", "error_u", "error_v"), 0 * readings["bunch"]) | columns)
    _require("bunch", readings["bunch"], readings["bunch"] >= 0, "is negative")
    if name == "trd":
        _require("slope", readings["slope"], np.abs(readings["slope"]) <= STEEPEST_SLOPE, f"is not within ±{STEEPEST_SLOPE:g}")
    else:
        in_bunch = (readings["time"] >= 0) & (readings["time"] <= barrel.bunch_spacing)
        _require("time", readings["time"], in_bunch, f"does not lie between 0 and the {barrel.bunch_spacing:g} ns of a bunch")
    xyz = np.stack([points[axis] for axis in "xyz"], axis=1)
    _require("x, y, z", xyz, np.isfinite(xyz).all(axis=1), "is no point")
    points["module"][:] = _chambers_at(xyz.astype(float), detector, barrel.tpc.sectors)
    near = distances(xyz, points["module"], detector) <= FARTHEST_FROM_CHAMBER
    _require("x, y, z", xyz, near, "lies on no chamber. Lengths are in mm")
    order = np.lexsort([*reversed(readings.values()), points["z"], points["y"], points["x"], readings["bunch"]])
    points, readings = ({key: values[order] + 0 for key, values in own.items()} for own in (points, readings))  # -0.0 becomes 0.0
    for values in (*points.values(), *readings.values()):
        values.flags.writeable = False  # kernels trust these checks
    return points, readings, order
