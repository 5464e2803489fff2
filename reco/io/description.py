"""Build a detector's modules from a short TOML description of barrels and disks, such as data/silicon.toml."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from reco.engine.errors import RecoError, unknown
from reco.silicon.detector import AXIS_COLUMNS, Detector
from reco.silicon.field import COIL_COLUMNS, Field

FORMAT_VERSION = 1
DECIMALS = 7  # so that the last bits of a platform's sine do not reach the module table
SENSOR_KEYS = ("width", "length", "pitch_u", "pitch_v", "thickness", "material", "support")
TUBE_KEYS = ("radius", "material")
LAYER_KEYS = {"barrel": ("sensor", "radius", "staves", "rings", "tilt"), "disks": ("sensor", "z", "radii", "modules")}
STAGGER = 1.0  # mm between neighbours, so that they can overlap
OVERLAP = 2.0  # mm, along a stave


def read_description(path: Path) -> Detector:
    try:
        return _build(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.stem)
    except KeyError as error:
        raise RecoError(f"{path} lacks {error}.") from error
    except (OSError, ValueError, TypeError, RecoError) as error:
        raise RecoError(f"{path}: {error}") from error


def _checked(section: dict[str, Any], keys: tuple[str, ...], positive: bool = True) -> dict[str, Any]:
    for key, value in dict(section).items():
        if key not in keys:
            raise unknown("key", key, keys)
        if positive and key not in ("sensor", "tilt") and not np.all((np.asarray(value, float) > 0) & np.isfinite(value)):
            raise RecoError(f"{key} must be positive, and {value} is not.")
    return section


def _build(described: dict[str, Any], name: str) -> Detector:
    if described["version"] != FORMAT_VERSION:
        raise RecoError(f"this release of reco reads version {FORMAT_VERSION}, not {described['version']}.")
    _checked(described, ("version", "field", *COIL_COLUMNS, "beam_pipe", "support_tube", "sensors", *LAYER_KEYS), positive=False)
    tubes = {"pipe": _checked(described["beam_pipe"], TUBE_KEYS), "tube": _checked(described.get("support_tube", {}), TUBE_KEYS)}
    parts = []
    for volume, (kind, place) in enumerate((("barrel", _barrel), ("disks", _disks)), start=1):
        layers = 0
        for section in described.get(kind, []):
            sensor = _checked(described["sensors"][_checked(section, LAYER_KEYS[kind])["sensor"]], SENSOR_KEYS)
            if max(sensor["width"] / sensor["pitch_u"], sensor["length"] / sensor["pitch_v"]) > 2**16:
                raise RecoError(f"the sensor {section['sensor']} has over {2**16} channels along one side.")
            for centres, u, v in place(section, sensor):
                layers += 1
                parts.append(_layer(volume, layers, centres, u, v, sensor))
    if not parts:
        raise RecoError("there is no [[barrel]] and no [[disks]].")
    modules = {column: np.concatenate([part[column] for part in parts]).round(DECIMALS) for column in parts[0]}
    for prefix, tube in tubes.items():
        modules |= {f"{prefix}_{key}": np.full(len(modules["cx"]), tube[key] if tube else 0) for key in TUBE_KEYS}
    return Detector(
        modules, Field.checked(described["field"], **{key: described[key] for key in COIL_COLUMNS if key in described}), name
    )


def _radial(phi: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(phi), np.sin(phi), 0 * phi], axis=1)


def _barrel(section: dict[str, Any], sensor: dict[str, Any]) -> Iterator[tuple[np.ndarray, ...]]:
    stave, ring = (index.ravel() for index in np.indices((section["staves"], section["rings"])))
    phi, along_z = 2 * np.pi * stave / section["staves"], np.array([0.0, 0.0, 1.0])
    radius = section["radius"] + STAGGER * (ring % 2 - 0.5)
    z = (ring - (section["rings"] - 1) / 2) * (sensor["length"] - OVERLAP)
    centres = radius[:, None] * _radial(phi) + z[:, None] * along_z
    yield centres, _radial(phi + section["tilt"] + np.pi / 2), np.broadcast_to(along_z, centres.shape)


def _disks(section: dict[str, Any], sensor: dict[str, Any]) -> Iterator[tuple[np.ndarray, ...]]:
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
    columns |= {"module_t": sensor["thickness"], "support": sensor.get("support", 0)}
    columns |= {key: sensor[key] for key in ("pitch_u", "pitch_v", "material")}
    return {name: np.broadcast_to(np.asarray(values), len(centres)) for name, values in columns.items()}
