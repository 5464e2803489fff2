"""A zip archive of one JSON manifest and NumPy arrays, with a checksum. Nothing in it is code."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.event import on_gpu
from reco.engine.memory import HOST
from reco.engine.table import Columns

MANIFEST = "manifest.json"
LARGEST_MANIFEST = 10**7  # bytes


def _checksum(manifest: Mapping[str, Any], archive: zipfile.ZipFile) -> str:
    """Zip guards each member alone. This also shows one that was edited, swapped or dropped."""
    members = sorted((member.filename, member.CRC) for member in archive.infolist() if member.filename.endswith(".npy"))
    return hashlib.sha256(json.dumps([manifest, members]).encode()).hexdigest()


def write_archive(file: Path | BinaryIO, manifest: dict[str, Any], folders: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for folder, columns in folders:
            for name, values in columns.items():
                with archive.open(f"{folder}/{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, values.get() if on_gpu(values) else np.asarray(values), allow_pickle=False)
        content = json.dumps(manifest | {"checksum": _checksum(manifest, archive)})
        with archive.open(MANIFEST, "w") as member:
            member.write(content.encode())


def is_archive_of(kind: str, path: Path) -> bool:
    with zipfile.ZipFile(path) as archive, archive.open(MANIFEST) as content:
        return f"reco_{kind}" in json.loads(content.read(LARGEST_MANIFEST))


def read_archive(file: Path | BinaryIO, kind: str, known_version: int) -> tuple[dict[str, Any], dict[str, Columns]]:
    """The manifest, and the columns in each folder. The manifest has the version under `reco_` and the kind."""
    folders: dict[str, Columns] = {}
    with zipfile.ZipFile(file) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > HOST.available():
            raise RecoError(f"it unpacks to {size:,} bytes, and only {HOST.available():,} are free.")
        manifest = {}
        if MANIFEST in archive.namelist():
            with archive.open(MANIFEST) as content:
                manifest = json.loads(content.read(LARGEST_MANIFEST))
        if (version := manifest.get(f"reco_{kind}")) is None:
            raise RecoError(f"it is a zip file, but no {kind}.")
        if version != known_version:
            raise RecoError(f"it has the format version {version}, and this release of reco reads {known_version}.")
        if manifest.pop("checksum") != _checksum(manifest, archive):
            raise RecoError("it is damaged, or was edited: its checksum is wrong.")
        for member in archive.infolist():
            folder, _, name = member.filename.removesuffix(".npy").rpartition("/")
            if member.filename.endswith(".npy"):
                with archive.open(member) as content:
                    values = np.lib.format.read_array(io.BytesIO(content.read(member.file_size)), allow_pickle=False)
                folders.setdefault(folder, {})[name] = values.astype(values.dtype.newbyteorder("="), copy=False)
    return manifest, folders
