"""Find the first cell or point of an input that cannot exist. Kernels trust these checks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from reco.engine.event import Fault
from reco.tracking.keys import FARTHEST

LARGEST_CHARGE = 1e20  # so that a cluster's sums stay finite in float32


def first_bad_module(module: np.ndarray, modules: int) -> Fault | None:
    for row in np.flatnonzero((module < 0) | (module >= modules))[:1]:
        return "module", row, f"there is no module {module[row]}, only 0 to {modules - 1}"
    return None


def first_bad_cell(cells: Mapping[str, Any], channels: np.ndarray) -> Fault | None:
    """Of the cells that cannot exist on modules with these numbers of channels."""
    module, charge = cells["module"], cells["charge"]
    if bad := first_bad_module(module, len(channels)):
        return bad
    for axis, name in enumerate(("ch0", "ch1")):
        limits = channels[:, axis].take(module)
        for row in np.flatnonzero((cells[name] < 0) | (cells[name] >= limits))[:1]:
            return name, row, f"{cells[name][row]} is outside its module, which has 0 to {limits[row] - 1}"
    for row in np.flatnonzero(~((charge >= 0) & (charge <= LARGEST_CHARGE)))[:1]:
        return "charge", row, f"a charge lies between 0 and {LARGEST_CHARGE:g}, and {charge[row]} does not"
    return None


def first_bad_point(points: Mapping[str, Any]) -> Fault | None:
    for name, least in (("x", -FARTHEST), ("y", -FARTHEST), ("z", -FARTHEST), ("error_u", 0), ("error_v", 0)):
        values = np.asarray(points.get(name, ()))
        for row in np.flatnonzero(~((values >= least) & (values <= FARTHEST)))[:1]:
            return name, row, f"{values[row]:g} mm does not lie between {least:g} and {FARTHEST:g} mm. Check the units"
    return None
