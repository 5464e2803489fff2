"""Find and read a detector: a built-in name, a TOML description, or a file in a format of some family's."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from reco.engine.errors import RecoError, about
from reco.engine.files import FormatTest, PathLike, as_path, refuse_foreign, refuse_inputs
from reco.family import Detector, Family, families, named, names
from reco.io.family_files import all_family_files
from reco.io.resources import shipped
from reco.io.unpack import reading, unpacked
from reco.tracking.field import Field

DESCRIPTION_VERSION = 1
DetectorLike = Detector | str | os.PathLike


def read_detector(source: DetectorLike, field: float | None = None) -> Detector:
    """`field` is a uniform Bz in tesla, in place of the detector's own."""
    if not isinstance(source, DetectorLike):
        raise RecoError(f"A detector is event.detector, a built-in name or a file, not a {type(source).__name__}.")
    uniform = None if field is None else Field.checked(field)
    if not isinstance(source, Detector):
        path = _file_of(source)
        if path.suffix.lower() != ".toml":
            return _read_other_format(path, uniform)
        source = _read_description(path)
    if uniform is None:
        return source
    if source.field is None:
        raise RecoError(f"The detector {source.name} has no magnetic field that another could replace.")
    return source.replace(field=uniform)


def from_description(description: dict[str, Any], name: str) -> Detector:
    family = _family_of(description)
    for key in family.included:
        if isinstance(description.get(key), dict):
            with about(key):
                _check_version(description[key])
    return family.detector(description, name)


def check_description_output(path: Path, detector: Detector, is_ours: FormatTest, overwrite: bool) -> None:
    """Raise unless this detector's description may be written there."""
    if path.suffix.lower() != ".toml":
        raise RecoError(f"A description is written as TOML, so {path.name} must end in .toml.")
    refuse_inputs(path, detector.sources)
    refuse_foreign(path, f"{detector.family.noun}'s description", is_ours, overwrite)


def _check_version(description: dict[str, Any]) -> None:
    if description.get("version", DESCRIPTION_VERSION) != DESCRIPTION_VERSION:
        raise RecoError(f"this release of reco reads version {DESCRIPTION_VERSION}, not {description['version']!r}.")


def _family_of(description: dict[str, Any]) -> Family:
    _check_version(description)  # first, since a later version may have kinds that this one lacks
    if "kind" in description:
        kind = str(description["kind"])
        if kind not in names():
            _refuse_attachment(kind)
        return named(kind)
    for family in families():
        if family.recognises(description):
            return family
    raise RecoError(f"kind is missing. Choose from: {', '.join(names())}.")


def _refuse_attachment(kind: str) -> None:
    for family in families():
        for key, own_kind in family.attachments.items():
            if kind == own_kind:
                raise RecoError(f"this is a {key}, not a detector. Give the description that names it.")


def _read_description(path: Path) -> Detector:
    description = _toml(path)
    with about(path):
        family = _family_of(description)
        sources = (path.absolute(), *_include(description, family.included, family.attachments, path.parent))
        return from_description(description, path.stem).replace(sources=sources)


def _include(description: dict[str, Any], keys: Sequence[str], attachments: Collection[str], folder: Path) -> list[Path]:
    """Replace the names of files by their content, and return the files. A part may name those of the keys after its own."""
    files = []
    for number, key in enumerate(keys):
        own_folder = folder
        if isinstance(description.get(key), str):
            files.append(_file_of(description[key], folder, key if key in attachments else "").absolute())
            description[key] = _toml(files[-1])
            own_folder = files[-1].parent
        if isinstance(description.get(key), dict):
            files += _include(description[key], keys[number + 1 :], attachments, own_folder)
    return files


def _read_other_format(path: Path, field: Field | None) -> Detector:
    for files in all_family_files():
        detector = files.detector_in(path, field)
        if detector is not None:
            return detector
    raise RecoError(f"{path} is in no known format of a detector. A description's name ends in .toml.")


def _file_of(source: PathLike, folder: Path = Path(), attachment: str = "") -> Path:
    """attachment: what the file is, if it is no detector."""
    built_in = {path.stem: path for path in sorted(shipped("data").glob("*.toml"))}
    if not (path := built_in.get(str(source), folder / as_path(source))).is_file():
        if attachment:
            raise RecoError(f"There is no {attachment} {path}. Copy a description and its {attachment} together.")
        raise RecoError(f"There is no detector file {path}. The built-in detectors are: {', '.join(built_in)}.")
    return path


def _toml(path: Path) -> dict[str, Any]:
    with reading(path):
        return tomllib.loads(unpacked(path).decode("utf-8-sig", errors="replace"))
