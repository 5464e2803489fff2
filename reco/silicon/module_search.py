"""Find the module of a detector on which each point lies."""

from __future__ import annotations

import numpy as np
import pandas as pd

from reco.silicon.detector import SiliconDetector

FARTHEST_FROM_MODULE = 10.0  # mm
ON_MODULE = 0.2  # mm; no other module can fit better
POINTS_AT_ONCE = 20_000


def distances(xyz: np.ndarray, modules: np.ndarray, detector: SiliconDetector) -> np.ndarray:
    """From points (..., 3) to the rectangles of their modules."""
    local = np.abs(np.einsum("...ij,...j->...i", detector.axes[modules], xyz - detector.centres[modules]))
    local[..., :2] = np.maximum(local[..., :2] - detector.half_size[modules], 0)
    return np.linalg.norm(local, axis=-1)


def nearest_modules(xyz: np.ndarray, detector: SiliconDetector) -> np.ndarray:
    """Most points lie on one of the few modules whose centres are nearest. For the others the search widens."""
    from scipy.spatial import KDTree  # here, since it would add half a second to every start

    tree = KDTree(detector.centres)

    def best_of(count: int, points: np.ndarray) -> np.ndarray:
        found = []
        for batch in np.array_split(points, len(points) // POINTS_AT_ONCE + 1):
            _, nearby = tree.query(batch, range(1, min(count, len(detector)) + 1))
            best = distances(batch[:, None], nearby, detector).argmin(axis=1)
            found.append(nearby[np.arange(len(batch)), best])
        return np.concatenate(found)

    modules = best_of(3, xyz)
    rows = np.flatnonzero(distances(xyz, modules, detector) > ON_MODULE)
    spots = pd.DataFrame((xyz[rows] / ON_MODULE).round())  # neighbours share one search
    spot = spots.groupby([0, 1, 2], sort=False).ngroup()
    modules[rows] = best_of(48, spots.drop_duplicates().to_numpy() * ON_MODULE)[spot]
    return modules
