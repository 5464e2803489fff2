"""Tracking layers, and the pairs of them that a track can join, derived from the modules alone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32, int8, int32

from reco.engine.table import Columns, Table, column

BEAM_REACH = 250.0  # mm: pairs are found for straight tracks from this far along the beam
ETA_REACH = 5.0
PHI_BINS = 1024  # in each layer
ZONES = 32  # along each layer


class Layers(Table):
    """Pixels before strips; barrels by radius, then disks by z. Along a barrel is z, and along a disk is r."""

    barrel = column(int8, "1 for a barrel, 0 for a disk.")
    strips = column(int8, "0 for pixels, 1 for short strips, 2 for long ones.")
    across = column(float32, "A barrel's radius, or a disk's z.", "mm")
    half_depth = column(float32, "How far its modules lie from that.", "mm")
    low = column(float32, "Where it begins along itself.", "mm")
    high = column(float32, "Where it ends.", "mm")
    first_pair = column(int32, "The first row of the layer pairs that start here.")
    pairs = column(int32, "How many do.")


class LayerPairs(Table):
    """The layers that a doublet can join."""

    inner = column(int32, "The layer that a track crosses first.")
    outer = column(int32, "The next, or the next but one.")
    skips = column(int8, "1 if every track that crosses both also crosses a layer between them.")


class Route(Table):
    """The layers as a track meets them: all barrels by radius, and then all disks by z."""

    layer = column(int32, "A row of the layers.")


class PhiGrid(Table):
    """One row for each azimuth bin of each layer, in each time slice if there are any."""

    layer = column(int32, "The bin's layer.")


class Layout(NamedTuple):
    layers: Columns
    pairs: Columns
    route: Columns
    module_layers: np.ndarray
    most_layers: int  # that one track crosses


def derive_layout(groups: np.ndarray, outline: np.ndarray, normals: np.ndarray, strips: np.ndarray) -> Layout:
    """`groups` numbers each module's layer in any way, or is -1. `outline` holds points on each module, (modules, n, 3)."""
    r, z = np.hypot(outline[..., 0], outline[..., 1]), outline[..., 2]
    found = []
    for group in np.unique(groups[groups >= 0]):
        members = groups == group
        barrel = np.abs(normals[members, 2]).mean() < np.sqrt(0.5)
        across, along = (r[members], z[members]) if barrel else (z[members], r[members])
        middle = (across.min() + across.max()) / 2
        found.append((strips[members].min(), not barrel, middle, np.ptp(across) / 2, along.min(), along.max(), group))
    coarse, disk, across, half_depth, low, high, group = np.array(sorted(found), float).reshape(-1, 7).T
    module_layers = np.full(len(groups), -1)
    for layer, number in enumerate(group):
        module_layers[groups == number] = layer
    layers = {"barrel": 1 - disk, "strips": coarse, "across": across, "half_depth": half_depth, "low": low, "high": high}

    crossed = crossing_order(layers)
    direct, skipping = (_pairs(crossed, distance) for distance in (1, 2))
    inner, outer = np.array(sorted(direct | skipping), int).reshape(-1, 2).T
    pairs = {
        "inner": inner,
        "outer": outer,
        "skips": np.array([pair not in direct for pair in zip(inner, outer, strict=True)], int),
    }
    layers["pairs"] = np.bincount(inner, minlength=len(disk))
    layers["first_pair"] = np.cumsum(layers["pairs"]) - layers["pairs"]
    route = {"layer": np.lexsort((across, disk))}
    return Layout(layers, pairs, route, module_layers, int((crossed >= 0).sum(axis=1).max(initial=0)))


def crossing_order(layers: Columns) -> np.ndarray:
    """For a fan of straight lines from the beam, the layers that each crosses in turn, padded with -1."""
    fan = np.meshgrid(np.linspace(-BEAM_REACH, BEAM_REACH, 21), np.sinh(np.linspace(-ETA_REACH, ETA_REACH, 500)))
    z0, cot = (values.reshape(-1, 1) for values in fan)
    r = np.where(layers["barrel"], layers["across"], (layers["across"] - z0) / cot)
    along = np.where(layers["barrel"], z0 + cot * r, r)
    r = np.where((layers["low"] <= along) & (along <= layers["high"]), r, np.inf)
    order = np.argsort(r, axis=1, kind="stable")
    return np.where(np.isfinite(np.take_along_axis(r, order, axis=1)), order, -1)


def _pairs(crossed: np.ndarray, distance: int) -> set[tuple[int, int]]:
    inner, outer = crossed[:, :-distance].ravel(), crossed[:, distance:].ravel()
    return set(zip(inner[outer >= 0].tolist(), outer[outer >= 0].tolist(), strict=True))
