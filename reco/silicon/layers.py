"""Tracking layers, and the pairs of them that a track can join, derived from the modules alone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32, int8, int32

from reco import kernels as rk

BEAM_REACH = 250.0  # mm: pairs are found for straight tracks from this far along the beam
ETA_REACH = 5.0
EDGE_MARGIN = 5.0  # mm: a track that passes this near a layer's end may miss it
PHI_BINS = 1024  # in each layer
ZONES = 32  # along each layer


class Layers(rk.Table):
    """Pixels before strips; barrels by radius, then disks by z. Along a barrel is z, and along a disk is r."""

    barrel = rk.column(int8, "1 for a barrel, 0 for a disk.")
    strips = rk.column(int8, "0 for pixels, 1 for short strips, 2 for long ones.")
    across = rk.column(float32, "A barrel's radius, or a disk's z.", "mm")
    half_depth = rk.column(float32, "How far its modules lie from that.", "mm")
    low = rk.column(float32, "Where it begins along itself.", "mm")
    high = rk.column(float32, "Where it ends.", "mm")
    first_pair = rk.column(int32, "The first row of the layer pairs that start here.")
    pairs = rk.column(int32, "How many do.")


class LayerPairs(rk.Table):
    """The layers that a doublet can join."""

    inner = rk.column(int32, "The layer that a track crosses first.")
    outer = rk.column(int32, "The next, or the next but one.")
    skips = rk.column(int8, "1 if every track that crosses both also crosses a layer between them.")


class Route(rk.Table):
    """The layers as a track meets them: all barrels by radius, and then all disks by z."""

    layer = rk.column(int32, "A row of the layers.")


class PhiGrid(rk.Table):
    """One row for each azimuth bin of each layer, in each time slice if there are any."""

    layer = rk.column(int32, "The bin's layer.")


class Layout(NamedTuple):
    layers: rk.Columns
    pairs: rk.Columns
    route: rk.Columns
    module_layers: np.ndarray
    most_layers: int  # that one track crosses


class _Extent(NamedTuple):
    """One layer, with its fields in the order by which the layers are sorted."""

    strips: float
    is_disk: float
    across: float
    half_depth: float
    low: float
    high: float
    group: float


def _extent_of(group: int, outline: np.ndarray, normals: np.ndarray, strips: np.ndarray) -> _Extent:
    """The arrays hold just the modules of this group."""
    r, z = np.hypot(outline[..., 0], outline[..., 1]), outline[..., 2]
    is_barrel = np.abs(normals[:, 2]).mean() < np.sqrt(0.5)
    across = r if is_barrel else z
    along = z if is_barrel else r
    middle = (across.min() + across.max()) / 2
    return _Extent(strips.min(), not is_barrel, middle, np.ptp(across) / 2, along.min(), along.max(), group)


def derive_layout(groups: np.ndarray, outline: np.ndarray, normals: np.ndarray, strips: np.ndarray) -> Layout:
    """`groups` numbers each module's layer in any way, or is -1. `outline` holds points on each module, (modules, n, 3)."""
    extents = []
    for group in np.unique(groups[groups >= 0]):
        members = groups == group
        extents.append(_extent_of(group, outline[members], normals[members], strips[members]))
    extents.sort()
    module_layers = np.full(len(groups), -1)
    for layer, extent in enumerate(extents):
        module_layers[groups == extent.group] = layer

    layers = {"barrel": np.array([not extent.is_disk for extent in extents], float)}
    for name in ("strips", "across", "half_depth", "low", "high"):
        layers[name] = np.array([getattr(extent, name) for extent in extents], float)

    crossed = crossing_order(layers)
    direct = _pairs(crossed, 1)
    joined = sorted(direct | _pairs(crossed, 2))
    inner, outer = np.array(joined, int).reshape(-1, 2).T
    pairs = {"inner": inner, "outer": outer, "skips": np.array([pair not in direct for pair in joined], int)}
    layers["pairs"] = np.bincount(inner, minlength=len(extents))
    layers["first_pair"] = np.cumsum(layers["pairs"]) - layers["pairs"]

    route = {"layer": np.lexsort((layers["across"], 1 - layers["barrel"]))}
    most_layers = int((crossed >= 0).sum(axis=1).max(initial=0))
    return Layout(layers, pairs, route, module_layers, most_layers)


def crossing_order(layers: rk.Columns) -> np.ndarray:
    """For a fan of straight lines from the beam, the layers that each crosses in turn, padded with -1."""
    fan = np.meshgrid(np.linspace(-BEAM_REACH, BEAM_REACH, 21), np.sinh(np.linspace(-ETA_REACH, ETA_REACH, 500)))
    z0, cot = (values.reshape(-1, 1) for values in fan)
    r = np.where(layers["barrel"], layers["across"], (layers["across"] - z0) / cot)
    along = np.where(layers["barrel"], z0 + cot * r, r)
    r = np.where((layers["low"] <= along) & (along <= layers["high"]), r, np.inf)
    order = np.argsort(r, axis=1, kind="stable")
    return np.where(np.isfinite(np.take_along_axis(r, order, axis=1)), order, -1)


def _pairs(crossed: np.ndarray, distance: int) -> set[tuple[int, int]]:
    """The pairs of layers that some line crosses `distance` steps apart."""
    inner = crossed[:, :-distance].ravel()
    outer = crossed[:, distance:].ravel()
    return set(zip(inner[outer >= 0].tolist(), outer[outer >= 0].tolist(), strict=True))
