"""A stand-in for a detector that is not known, from the points of the whole input.

Points come as a data frame with x, y, z, error_u and error_v, and with whichever of the three ids the input has.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np
import pandas as pd

from reco.engine.errors import RecoError
from reco.io.columns import numbered
from reco.pixels.hits import UNIFORM_ERROR
from reco.silicon.detector import AXIS_COLUMNS, ID_COLUMNS, SiliconDetector
from reco.silicon.reading import trackml_geometry
from reco.tracking.field import Field

MOST_POINTS = 250_000  # that are kept; of a larger input, only those that outline the layers
OUTLINE_STEP = 3.0  # mm in r and z
FEWEST_POINTS = 5  # that show where a layer lies
LEAST_ASPECT = 2.0  # a layer's length over its depth; below that it could be a barrel or a disk
SHORTEST_LAYER = 15.0  # mm; a particle gun at one angle leaves only a spot of each layer
MOST_UNCLEAR_SHARE = 0.3  # of the points, in layers that fail any of those; in simulation, tracks are lost from about 0.35
LINKING_GAP = 6.0  # mm: points in neighbouring squares of this size in r and z are in one layer
WIDEST_GAP = 100.0  # mm that a layer may run without a point
THICKEST_LAYER = 60.0  # mm
# What is assumed of an unknown tracker, after the LHC's: pixels, short strips and long strips.
STRIPS_FROM = 200.0, 750.0  # mm from the beam
FEWEST_PIXEL_BARRELS = 3
PITCHES = np.array([[0.05, 0.05], [0.08, 1.2], [0.12, 10.8]])  # mm
THICKNESSES = np.array([0.15, 0.25, 0.35])  # mm
STRIP_SKEW = 0.06  # rad, between a strip on a disk and the radius


def _r_and_z(points: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return np.hypot(points["x"].to_numpy(), points["y"].to_numpy()), points["z"].to_numpy()


def _layer_ids(points: pd.DataFrame) -> list[str]:
    """The columns that name a point's layer, if there are any."""
    return [name for name in ID_COLUMNS[:2] if name in points] if "layer_id" in points else []


def _distinct(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Sorted, so that nothing depends on the order of rows or of files."""
    points = pd.concat(frames).drop_duplicates()
    return points.sort_values(list(points), ignore_index=True)


def _extreme_rows(points: pd.DataFrame, groups: np.ndarray) -> np.ndarray:
    """The points with the least and the greatest r and z of each group."""
    r, z = _r_and_z(points)
    grouped = pd.DataFrame({"r": r, "z": z}).groupby(groups)
    return np.unique([grouped.idxmin(), grouped.idxmax()])


def _outline(points: pd.DataFrame) -> pd.DataFrame:
    squares = [values // OUTLINE_STEP for values in _r_and_z(points)]
    groups = numbered(*squares, *(points[name].to_numpy() for name in _layer_ids(points)))
    return points.iloc[_extreme_rows(points, groups)].reset_index(drop=True)


def _gather(frames: Iterable[pd.DataFrame]) -> tuple[pd.DataFrame, bool]:
    """The points to keep, and whether those are all. An input of any size takes bounded memory."""
    kept = []
    new_rows = 0
    has_all = True
    for frame in frames:
        kept.append(frame)
        new_rows += len(frame)
        if new_rows > MOST_POINTS:
            kept = [_outline(_distinct(kept))]
            new_rows = 0
            has_all = False
    if not kept:
        raise RecoError("The input changed while it was read.")
    return (_distinct(kept), True) if has_all else (_outline(_distinct(kept)), False)


def _extents(r: np.ndarray, z: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's least and greatest r and z."""
    grouped = pd.DataFrame({"r": r, "z": z}).groupby(groups)
    return grouped.min().to_numpy(), grouped.max().to_numpy()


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


class InferredLayers:
    """Up to MOST_POINTS, all events share one detector. Beyond that they share the layers, and each has its own modules.

    field: None if the user gave none. Then the points must be TrackML's.
    """

    def __init__(self, name: str, frames: Iterable[pd.DataFrame], field: Field | None) -> None:
        self._name = name
        self._points, self._has_all = _gather(frames)
        self._field = field or trackml_geometry.own_field(name, self._points, self._points[["x", "y", "z"]].to_numpy())
        if self._points.empty:
            raise RecoError(f"{name} holds no point to derive layers from. Name a detector with detector=, or --detector.")
        r, z = _r_and_z(self._points)
        ids = [self._points[column].to_numpy() for column in _layer_ids(self._points)]
        self._layers = numbered(*ids) if ids else find_layers(r, z)

        low, high = _extents(r, z, self._layers)
        self._is_barrel = np.less_equal(*(high - low).T)
        self.depth = (high - low).min(axis=1)
        self._length = (high - low).max(axis=1)
        self._pitch, self._thickness = self._sensors((low + high)[:, 0] / 2)

    def _sensors(self, radius: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each layer's pitches and thickness. Stated errors replace the assumed pitches."""
        barrels = np.flatnonzero(self._is_barrel)
        coarseness = np.searchsorted(STRIPS_FROM, radius)
        coarseness[barrels[np.argsort(radius[barrels], kind="stable")[:FEWEST_PIXEL_BARRELS]]] = 0
        pitch = PITCHES[coarseness]
        disks = ~self._is_barrel
        pitch[disks, 0] = np.hypot(pitch[disks, 0], STRIP_SKEW * pitch[disks, 1])
        stated = self._points[["error_u", "error_v"]].groupby(self._layers).median().to_numpy() / UNIFORM_ERROR
        return np.where(stated > 0, stated, pitch), THICKNESSES[coarseness]

    @functools.cached_property
    def _rows(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_frame(self._points)

    def layers_of(self, points: pd.DataFrame) -> np.ndarray:
        """For some of the input's points."""
        from scipy.spatial import KDTree

        if self._has_all:
            return self._layers[self._rows_of(points)]
        if ids := _layer_ids(points):
            known = pd.MultiIndex.from_frame(self._points[ids].drop_duplicates())  # in the order of the layers
            return known.get_indexer(pd.MultiIndex.from_frame(points[ids]))
        _, nearest = KDTree(np.column_stack(_r_and_z(self._points))).query(np.column_stack(_r_and_z(points)))
        return self._layers[nearest]

    def _rows_of(self, points: pd.DataFrame) -> np.ndarray:
        rows = self._rows.get_indexer(pd.MultiIndex.from_frame(points))
        if (rows < 0).any():
            raise RecoError(f"{self._name} changed while it was read.")
        return rows

    @functools.cached_property
    def _shared(self) -> tuple[SiliconDetector, np.ndarray]:
        return self._stand_in(self._points, self._layers)

    def detector_for(self, points: pd.DataFrame, layers: np.ndarray) -> tuple[SiliconDetector, np.ndarray]:
        """The detector of an event with these points and layers, and each point's module in it."""
        self._require_clear_layers()
        if self._has_all:
            detector, modules = self._shared
            return detector, modules[self._rows_of(points)]
        ends = _extreme_rows(self._points, self._layers)  # they give each layer its full size, however few points the event has
        detector, modules = self._stand_in(pd.concat([points, self._points.iloc[ends]]), np.append(layers, self._layers[ends]))
        return detector, modules[: len(points)]

    def _require_clear_layers(self) -> None:
        counts = np.bincount(self._layers)
        is_unclear = (counts < FEWEST_POINTS) | (self._length < np.maximum(LEAST_ASPECT * self.depth, SHORTEST_LAYER))
        share = counts[is_unclear].sum() / counts.sum()
        if share > MOST_UNCLEAR_SHARE:
            raise RecoError(
                f"{self._name} is too sparse to derive layers from: {share:.0%} of its points lie where too few others "
                "show a barrel or a disk. Read more events together, or name a detector with detector=, or --detector."
            )

    def _stand_in(self, points: pd.DataFrame, layers: np.ndarray) -> tuple[SiliconDetector, np.ndarray]:
        """Its modules face the beam, or lie across it. Without a module_id, each position has its own."""
        xyz = points[["x", "y", "z"]].to_numpy()
        keys = [name for name in ID_COLUMNS if name in points] if "module_id" in points else ["x", "y", "z"]
        module = numbered(layers, *(points[name].to_numpy() for name in keys))
        layer = layers[np.unique(module, return_index=True)[1]]
        grouped = pd.DataFrame(xyz).groupby(module)
        centre = (grouped.min() + grouped.max()).to_numpy() / 2  # unlike a mean, it is the same for any order of rows

        radial = centre * [1, 1, 0] + [1e-9, 0, 0]
        radial /= np.sqrt(np.square(radial).sum(axis=1, keepdims=True))
        along_z = np.broadcast_to([0.0, 0.0, 1.0], radial.shape)
        v = np.where(self._is_barrel[layer, None], along_z, radial)
        w = np.where(self._is_barrel[layer, None], radial, along_z)
        axes = np.stack([np.cross(v, w), v, w], axis=1)
        local = np.einsum("nij,nj->ni", axes[module, :2], xyz - centre[module])
        pitch = self._pitch[layer]
        half = np.maximum(pd.DataFrame(np.abs(local)).groupby(module).max().to_numpy(), pitch)

        columns = {"volume_id": np.zeros_like(layer), "layer_id": layer, "module_id": np.arange(len(layer))}
        columns |= dict(zip(("cx", "cy", "cz", *AXIS_COLUMNS), np.hstack([centre, axes.reshape(-1, 9)]).T, strict=True))
        columns |= {"module_minhu": half[:, 0], "module_maxhu": half[:, 0], "module_hv": half[:, 1]}
        columns |= {"module_t": self._thickness[layer], "pitch_u": pitch[:, 0], "pitch_v": pitch[:, 1]}
        return SiliconDetector(columns, self._field, "derived from the hits", "points"), module
