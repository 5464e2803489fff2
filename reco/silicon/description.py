"""Build a detector's modules from a short TOML description of barrels and disks, such as data/silicon.toml."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from reco.engine.errors import RecoError, about, unknown
from reco.silicon.detector import AXIS_COLUMNS, BEAM_COLUMNS, MOST_CHANNELS, MOST_MODULES, SiliconDetector
from reco.tracking.beam_line import BeamLine
from reco.tracking.field import COIL_COLUMNS, Field
from reco.tracking.keys import FARTHEST, REQUIRED, TUBE_KEYS, Keys, checked

DECIMALS = 7  # so that the last bits of a platform's sine do not reach the module table
TOP_KEYS: Keys = {"version": ("count", REQUIRED), "field": ("number", REQUIRED)} | dict.fromkeys(COIL_COLUMNS, ("number", 0))
TOP_KEYS |= {"sensors": ("section", REQUIRED), "beam_pipe": ("section", {}), "support_tube": ("section", {})}
TOP_KEYS |= {"kind": ("name", "silicon"), "barrel": ("sections", []), "disks": ("sections", [])}
TOP_KEYS |= {"beam": ("section", None)}
SENSOR_KEYS: Keys = dict.fromkeys(("width", "length", "pitch_u", "pitch_v", "thickness"), ("length", REQUIRED))
SENSOR_KEYS |= {"material": ("material", REQUIRED), "support": ("material", 0)}
BARREL_KEYS: Keys = {
    "sensor": ("name", REQUIRED),
    "radius": ("length", REQUIRED),
    "tilt": ("angle", 0),
    "first_phi": ("angle", 0),
}
BARREL_KEYS |= dict.fromkeys(("staves", "rings"), ("count", REQUIRED))
DISK_KEYS: Keys = {"sensor": ("name", REQUIRED), "modules": ("counts", REQUIRED)} | dict.fromkeys(
    ("z", "radii"), ("lengths", REQUIRED)
)
STAGGER = 1.0  # mm between neighbours, so that they can overlap
OVERLAP = 2.0  # mm, along a stave
Placed = tuple[np.ndarray, np.ndarray, np.ndarray]  # modules' centres, and their axes u and v


def _sensor(sensors: dict[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(sensors.get(name), dict):
        raise unknown("sensor", name, sensors)
    with about(f"[sensors.{name}]"):
        sensor = checked(sensors[name], SENSOR_KEYS)
        for size, pitch in (("width", "pitch_u"), ("length", "pitch_v")):
            if not 1 <= sensor[size] / sensor[pitch] <= MOST_CHANNELS:
                raise RecoError(f"{size} / {pitch} must give from 1 to {MOST_CHANNELS:,} channels. Both are in mm.")
    return sensor


def described_silicon(described: dict[str, Any], name: str) -> SiliconDetector:
    described, parts, room = checked(described, TOP_KEYS), [], MOST_MODULES
    for volume, (kind, keys, place) in enumerate((("barrel", BARREL_KEYS, _barrel), ("disks", DISK_KEYS, _disks)), start=1):
        layers = itertools.count(1)
        for number, section in enumerate(described[kind], start=1):
            with about(f"[[{kind}]] number {number}"):
                section = checked(section, keys)
                sensor = _sensor(described["sensors"], section["sensor"])
                room -= (
                    section["staves"] * section["rings"] if kind == "barrel" else 2 * len(section["z"]) * sum(section["modules"])
                )
                if room < 0:
                    raise RecoError(f"with it the detector has more than the limit of {MOST_MODULES:,} modules.")
                parts += [_layer(volume, next(layers), *placed, sensor) for placed in place(section, sensor)]
    if not parts:
        raise RecoError("there is no [[barrel]] and no [[disks]].")
    modules = {column: np.concatenate([part[column] for part in parts]).round(DECIMALS) for column in parts[0]}
    if max(np.abs(modules[name]).max() for name in ("cx", "cy", "cz")) > FARTHEST:
        raise RecoError(f"its modules reach over {FARTHEST:g} mm from the origin.")
    for prefix, key in (("pipe", "beam_pipe"), ("tube", "support_tube")):
        with about(f"[{key}]"):
            tube = checked(described[key], TUBE_KEYS) if described[key] else dict.fromkeys(TUBE_KEYS, 0)
        modules |= {f"{prefix}_{key}": np.full(len(modules["cx"]), value) for key, value in tube.items()}
    if described["beam"] is not None:
        with about("[beam]"):
            beam = BeamLine.checked(described["beam"])
        modules |= {name: np.full(len(modules["cx"]), value) for name, value in zip(BEAM_COLUMNS, beam, strict=True)}
    return SiliconDetector(modules, Field.checked(described["field"], **{key: described[key] for key in COIL_COLUMNS}), name)


def _radial(phi: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(phi), np.sin(phi), 0 * phi], axis=1)


def _barrel(section: dict[str, Any], sensor: dict[str, Any]) -> Iterator[Placed]:
    stave, ring = (index.ravel() for index in np.indices((section["staves"], section["rings"])))
    phi, along_z = section["first_phi"] + 2 * np.pi * stave / section["staves"], np.array([0.0, 0.0, 1.0])
    radius = section["radius"] + STAGGER * (ring % 2 - 0.5)
    z = (ring - (section["rings"] - 1) / 2) * (sensor["length"] - min(OVERLAP, sensor["length"] / 10))
    centres = radius[:, None] * _radial(phi) + z[:, None] * along_z
    yield centres, _radial(phi + section["tilt"] + np.pi / 2), np.broadcast_to(along_z, centres.shape)


def _disks(section: dict[str, Any], sensor: dict[str, Any]) -> Iterator[Placed]:
    if len(section["radii"]) != len(section["modules"]):
        raise RecoError("radii and modules must be equally long: one entry for each ring.")
    ring = np.repeat(np.arange(len(section["modules"])), section["modules"])
    index = np.concatenate([np.arange(count) for count in section["modules"]])
    phi = 2 * np.pi * index / np.array(section["modules"])[ring]
    for z in sorted(side * z for z in section["z"] for side in (-1, 1)):
        centres = np.array(section["radii"])[ring, None] * _radial(phi)
        centres[:, 2] = z + np.sign(z) * STAGGER * (2 * (ring % 2) + index % 2 - 1.5)
        yield centres, _radial(phi - np.pi / 2), _radial(phi)


def _layer(volume: int, layer: int, centres: np.ndarray, u: np.ndarray, v: np.ndarray, sensor: dict[str, Any]) -> dict[str, Any]:
    columns = {"volume_id": volume, "layer_id": layer, "module_id": np.arange(1, len(centres) + 1)}
    columns |= dict(zip(("cx", "cy", "cz", *AXIS_COLUMNS), np.hstack([centres, u, v, np.cross(u, v)]).T, strict=True))
    columns |= {"module_minhu": sensor["width"] / 2, "module_maxhu": sensor["width"] / 2, "module_hv": sensor["length"] / 2}
    columns |= {"module_t": sensor["thickness"], "support": sensor["support"]}
    columns |= {key: sensor[key] for key in ("pitch_u", "pitch_v", "material")}
    return {name: np.broadcast_to(np.asarray(values), len(centres)) for name, values in columns.items()}
