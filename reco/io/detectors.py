"""Find and read a detector: a built-in name, a TOML description, or a module table."""

from __future__ import annotations

import os
import tomllib
from pathlib import Path
from typing import Any

from reco.barrel.description import described_barrel
from reco.barrel.detector import Barrel
from reco.engine.errors import RecoError, about, unknown
from reco.engine.files import PathLike, as_path
from reco.io.resources import shipped
from reco.io.unpack import reading, unpacked
from reco.silicon.description import described_silicon
from reco.silicon.detector import Detector
from reco.silicon.reading.module_table import read_module_table
from reco.tpc.description import described_tpc
from reco.tpc.detector import Tpc
from reco.tracking.field import Field

DESCRIPTION_VERSION = 1
BARREL_PARTS = ("its", "tpc")  # which have descriptions of their own
DESCRIBED: dict[str, Any] = {"silicon": described_silicon, "tpc": described_tpc, "barrel": described_barrel}
AnyDetector = Detector | Tpc | Barrel
DetectorLike = AnyDetector | str | os.PathLike


def _file_of(source: PathLike, folder: Path = Path()) -> Path:
    built_in = {path.stem: path for path in sorted(shipped("data").glob("*.toml"))}
    if not (path := built_in.get(str(source), folder / as_path(source))).is_file():
        raise RecoError(f"There is no detector file {path}. The built-in detectors are: {', '.join(built_in)}.")
    return path


def read_detector(source: DetectorLike, field: float | None = None) -> AnyDetector:
    """`field` is a uniform Bz in tesla, in place of the detector's own."""
    if not isinstance(source, DetectorLike):
        raise RecoError(f"A detector is event.detector, a built-in name or a file, not a {type(source).__name__}.")
    uniform = None if field is None else Field.checked(field)
    if not isinstance(source, AnyDetector):
        path = _file_of(source)
        if path.suffix.lower() != ".toml":
            return read_module_table(path, uniform)
        described = _read_description(path)
        source = described.but(sources=(path.absolute(), *described.sources))
    return source if uniform is None else source.but(field=uniform)


def from_description(described: dict[str, Any], name: str) -> AnyDetector:
    for section in (described, *(described[part] for part in BARREL_PARTS if isinstance(described.get(part), dict))):
        if section.get("version", DESCRIPTION_VERSION) != DESCRIPTION_VERSION:
            raise RecoError(f"this release of reco reads version {DESCRIPTION_VERSION}, not {section['version']!r}.")
    if (kind := str(described.get("kind", "silicon"))) not in DESCRIBED:
        raise unknown("kind", kind, DESCRIBED)
    return DESCRIBED[kind](described, name)


def _toml(path: Path) -> dict[str, Any]:
    with reading(path):
        return tomllib.loads(unpacked(path).decode("utf-8-sig", errors="replace"))


def _read_description(path: Path) -> AnyDetector:
    described = _toml(path)
    with about(path):
        named = [part for part in BARREL_PARTS if described.get("kind") == "barrel" and isinstance(described.get(part), str)]
        files = {part: _file_of(described[part], path.parent).absolute() for part in named}
        found = from_description(described | {part: _toml(file) for part, file in files.items()}, path.stem)
    return found.but(sources=tuple(files.values()))
