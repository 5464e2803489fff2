"""Where points lie in a detector: on which of its modules; or, if it is not known, in which layers."""

from __future__ import annotations

import numpy as np
import pandas as pd

from reco.pixels.hits import UNIFORM_ERROR
from reco.silicon.detector import AXIS_COLUMNS, Detector
from reco.tracking.field import Field

FARTHEST_FROM_MODULE = 10.0  # mm
ON_MODULE = 0.2  # mm; no other module can fit better
POINTS_AT_ONCE = 20_000
LINKING_GAP = 6.0  # mm: points in neighbouring squares of this size in r and z are in one layer
WIDEST_GAP = 100.0  # mm that a layer may run without a point
THICKEST_LAYER = 60.0  # mm
# What is assumed of an unknown tracker, after the LHC's: pixels, short strips and long strips.
STRIPS_FROM = 200.0, 750.0  # mm from the beam
FEWEST_PIXEL_BARRELS = 3
PITCHES = np.array([[0.05, 0.05], [0.08, 1.2], [0.12, 10.8]])  # mm
THICKNESSES = np.array([0.15, 0.25, 0.35])  # mm
STRIP_SKEW = 0.06  # rad, between a strip on a disk and the radius


def numbered(*keys: np.ndarray) -> np.ndarray:
    """For each row, the rank of its keys among the distinct ones."""
    frame = pd.DataFrame(dict(enumerate(keys)))
    return frame.groupby(list(frame)).ngroup().to_numpy()


def distances(xyz: np.ndarray, modules: np.ndarray, detector: Detector) -> np.ndarray:
    """From points (..., 3) to the rectangles of their modules."""
    local = np.abs(np.einsum("...ij,...j->...i", detector.axes[modules], xyz - detector.centres[modules]))
    local[..., :2] = np.maximum(local[..., :2] - detector.half_size[modules], 0)
    return np.linalg.norm(local, axis=-1)


def nearest_modules(xyz: np.ndarray, detector: Detector) -> np.ndarray:
    """Most points lie on one of the few modules whose centres are nearest. For the others the search widens."""
    from scipy.spatial import KDTree  # here, since it would add half a second to every start

    tree = KDTree(detector.centres)

    def best_of(count: int, points: np.ndarray) -> np.ndarray:
        found = []
        for part in np.array_split(points, len(points) // POINTS_AT_ONCE + 1):
            near = tree.query(part, range(1, min(count, len(detector)) + 1))[1]
            found.append(near[np.arange(len(part)), distances(part[:, None], near, detector).argmin(axis=1)])
        return np.concatenate(found)

    modules = best_of(3, xyz)
    rows = np.flatnonzero(distances(xyz, modules, detector) > ON_MODULE)
    spots = pd.DataFrame((xyz[rows] / ON_MODULE).round())  # neighbours share one search
    spot = spots.groupby([0, 1, 2], sort=False).ngroup()
    modules[rows] = best_of(48, spots.drop_duplicates().to_numpy() * ON_MODULE)[spot]
    return modules


def _extents(r: np.ndarray, z: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's least and greatest r and z."""
    grouped = pd.DataFrame({"r": r, "z": z}).groupby(groups)
    return grouped.min().to_numpy(), grouped.max().to_numpy()


def thicknesses(r: np.ndarray, z: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """Of each point's layer, taken as a barrel or as a disk, whichever is thinner. Layers are numbered without gaps."""
    low, high = _extents(r, z, layers)
    return (high - low).min(axis=1)[layers]


def find_layers(r: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Seen in r and z, layers are thin lines. Sparse ones fall into pieces, so the fullest take up those in line with them."""
    from scipy import ndimage

    squares = (np.stack([r - r.min(), z - z.min()]) // LINKING_GAP).astype(int)
    filled = np.zeros(squares.max(axis=1) + 1, bool)
    filled[*squares] = True
    pieces = ndimage.label(filled, np.ones((3, 3)))[0][*squares] - 1
    low, high = _extents(r, z, pieces)
    counts, layer_of = np.bincount(pieces), np.full(len(low), -1)
    coarseness = np.searchsorted(STRIPS_FROM, (low + high)[:, 0] / 2)
    for first in np.argsort(-counts, kind="stable")[:2000]:
        if layer_of[first] < 0:
            free = (layer_of < 0) & (coarseness == coarseness[first])
            lines = [_in_line(first, across, low, high, free) for across in (0, 1)]
            layer_of[max(lines, key=lambda line: (high[line].max(axis=0) - low[line].min(axis=0)).max())] = first
    return np.unique(np.where(layer_of < 0, np.arange(len(low)), layer_of), return_inverse=True)[1][pieces]


def _in_line(first: int, across: int, low: np.ndarray, high: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The free pieces that continue the first as a barrel (across is r) or as a disk (across is z)."""
    along, depth = 1 - across, high[:, across] - low[:, across]
    if depth[first] > THICKEST_LAYER / 2:
        return np.array([first])
    gap = np.maximum(low[:, across] - high[first, across], low[first, across] - high[:, across])
    rows = np.flatnonzero(free & (gap < 2 * LINKING_GAP) & (depth <= THICKEST_LAYER / 2))
    rows = rows[np.argsort(low[rows, along], kind="stable")]
    stretch = np.cumsum(np.append(0, low[rows[1:], along] - np.maximum.accumulate(high[rows[:-1], along]) > WIDEST_GAP))
    return rows[stretch == stretch[rows == first]]


def derive_detector(
    xyz: np.ndarray, layers: np.ndarray, modules: np.ndarray | None, errors: np.ndarray | None, field: Field
) -> tuple[Detector, np.ndarray]:
    """A stand-in for an unknown detector, and each point's module in it. Its modules face the beam, or lie across it.

    layers: numbered without gaps. modules: numbered in any way; without them, each position has its own.
    """
    low, high = _extents(np.hypot(xyz[:, 0], xyz[:, 1]), xyz[:, 2], layers)
    barrel = np.less_equal(*(high - low).T)
    radius = (low + high)[:, 0] / 2
    coarseness = np.searchsorted(STRIPS_FROM, radius)
    coarseness[np.flatnonzero(barrel)[np.argsort(radius[barrel], kind="stable")[:FEWEST_PIXEL_BARRELS]]] = 0
    pitch = PITCHES[coarseness]
    pitch[~barrel, 0] = np.hypot(pitch[~barrel, 0], STRIP_SKEW * pitch[~barrel, 1])
    if errors is not None:
        stated = pd.DataFrame(errors).groupby(layers).median().to_numpy() / UNIFORM_ERROR
        pitch = np.where(stated > 0, stated, pitch)

    module = numbered(layers, *(xyz.T if modules is None else [modules]))
    layer = layers[np.unique(module, return_index=True)[1]]
    grouped = pd.DataFrame(xyz).groupby(module)
    centre = (grouped.min() + grouped.max()).to_numpy() / 2  # unlike a mean, it is the same for any order of rows
    radial = centre * [1, 1, 0] + [1e-9, 0, 0]
    radial /= np.sqrt(np.square(radial).sum(axis=1, keepdims=True))
    v, w = np.where(barrel[layer, None], ([0, 0, 1] + 0 * radial, radial), (radial, [0, 0, 1] + 0 * radial))
    axes = np.stack([np.cross(v, w), v, w], axis=1)
    reach = pd.DataFrame(np.abs(np.einsum("nij,nj->ni", axes[module, :2], xyz - centre[module]))).groupby(module).max().to_numpy()
    half = np.maximum(reach, pitch[layer])
    columns = {"volume_id": 0 * layer, "layer_id": layer, "module_id": np.arange(len(layer))}
    columns |= dict(zip(("cx", "cy", "cz", *AXIS_COLUMNS), np.hstack([centre, axes.reshape(-1, 9)]).T, strict=True))
    columns |= {"module_minhu": half[:, 0], "module_maxhu": half[:, 0], "module_hv": half[:, 1]}
    columns |= {"module_t": THICKNESSES[coarseness[layer]], "pitch_u": pitch[layer, 0], "pitch_v": pitch[layer, 1]}
    return Detector(columns, field, "derived from the hits", "points"), module
