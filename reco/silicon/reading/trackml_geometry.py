"""Recognise TrackML's detector. Its files state no field, and it is the only one for which we know the field anyway.

ACTS's generic detector has the same layers, but is simulated in any field. It differs in how a disk's modules are numbered:
ring by ring, where TrackML's go once around the beam.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from reco.engine.errors import RecoError
from reco.silicon.detector import ID_COLUMNS
from reco.tracking.field import TRACKML_FIELD, Field

# By volume, in mm. A volume's layers are numbered 2, 4, 6 and so on, by rising radius or z.
BARREL_RADII = {8: (32, 72, 116, 172), 13: (260, 360, 500, 660), 17: (820, 1020)}
PIXEL_DISKS = np.array([600, 700, 820, 960, 1100, 1300, 1500])
STRIP_DISKS = np.array([1220, 1500, 1800, 2150, 2550, 2950])
DISK_Z = {7: -PIXEL_DISKS[::-1], 9: PIXEL_DISKS, 12: -STRIP_DISKS[::-1], 14: STRIP_DISKS, 16: -STRIP_DISKS[::-1], 18: STRIP_DISKS}
MODULES_ON_A_DISK = {7: 108, 9: 108, 12: 170, 14: 170, 16: 98, 18: 98}
LAYER_TOLERANCE = 8.0  # mm
AZIMUTH_TOLERANCE = 0.4  # rad, between a point and the place that its module's number gives
FEWEST_DISK_POINTS = 20  # fewer might agree with TrackML's numbering by chance


def has_its_layers(ids: Any, xyz: np.ndarray) -> bool:
    """Whether all hits, or all modules' centres, lie where TrackML has their layer. `ids` gives columns by name."""
    if not all(name in ids for name in ID_COLUMNS):
        return False
    volume = np.asarray(ids["volume_id"])
    layer = np.asarray(ids["layer_id"])
    in_place = np.zeros(len(xyz), bool)
    for places, coordinate in ((BARREL_RADII, np.hypot(xyz[:, 0], xyz[:, 1])), (DISK_Z, xyz[:, 2])):
        for number, layers in places.items():
            rows = np.flatnonzero(volume == number)
            for index, place in enumerate(layers, start=1):
                in_place[rows] |= (layer[rows] == 2 * index) & (np.abs(coordinate[rows] - place) < LAYER_TOLERANCE)
    return bool(in_place.all())


def _has_its_numbering(ids: Any, xyz: np.ndarray) -> bool:
    volume = np.asarray(ids["volume_id"])
    modules = np.select([volume == number for number in MODULES_ON_A_DISK], list(MODULES_ON_A_DISK.values()))
    on_disk = modules > 0
    expected = 2 * np.pi * (np.asarray(ids["module_id"])[on_disk] - 0.5) / modules[on_disk] - np.pi
    azimuth = np.arctan2(xyz[on_disk, 1], xyz[on_disk, 0])
    return bool(on_disk.sum() >= FEWEST_DISK_POINTS and (np.cos(azimuth - expected) > np.cos(AZIMUTH_TOLERANCE)).all())


def no_field(name: object) -> RecoError:
    return RecoError(f"{name} does not say what the magnetic field is. Give it in tesla with field=, or --field.")


def own_field(name: object, ids: Any, xyz: np.ndarray) -> Field:
    """TrackML's field, for its own hits or modules. For any others the user is asked."""
    if has_its_layers(ids, xyz) and _has_its_numbering(ids, xyz):
        return TRACKML_FIELD
    raise no_field(name)
