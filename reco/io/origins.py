"""Find the files that a user names, and open the tables in them."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from reco.engine.errors import RecoError
from reco.engine.files import PathLike, as_path
from reco.io import barrel_file, cms
from reco.io.csv_table import CsvTable
from reco.io.parts import PART, find_parts
from reco.io.plain import KNOWN
from reco.io.request import Request
from reco.io.sheet import Sheet
from reco.io.unpack import reading

TABLE = re.compile(r"\.((csv|tsv|txt|dat)(\.(gz|bz2|xz))?|parquet|pq|root)$", re.IGNORECASE)
COMPRESSED = ".tpcz"
WITH_TREE = re.compile(r"(.*\.root):(.+)", re.IGNORECASE)


def _among(files: Iterable[Path]) -> list[Path]:
    """Events in a known format if there are any, since other tables beside them are not events."""
    files = [file for file in files if file.is_file() and not file.name.startswith((".", "detectors."))]
    known = [
        file for file in files if PART.search(file.name) or file.name.endswith((*cms.SUFFIXES, COMPRESSED, barrel_file.ENDING))
    ]
    return known or [file for file in files if TABLE.search(file.name)]


def _origins(source: PathLike) -> list[Path]:
    """Prefixes of events, and files that stand alone."""
    path, tree = as_path(source), ""
    if not os.path.exists(path) and (named := WITH_TREE.fullmatch(str(path))):
        path, tree = Path(named[1]), f":{named[2]}"
    if path.is_dir():
        files = _among(path.iterdir())
    elif path.exists() or find_parts(path).keys() - {"detectors"}:
        files = [path]
    elif not glob.has_magic(str(path)):
        raise RecoError(f"There is no file {path}, and no file {path.name}-hits.csv of an event with that prefix.")
    else:
        files = _among(map(Path, glob.glob(str(path), recursive=True) or glob.glob(f"{path}-*", recursive=True)))
    if not files:
        raise RecoError(f"There is no event in {path}, such as event000000001-hits.csv, and no CSV, Parquet or ROOT file.")
    return sorted({Path(PART.sub("", str(file)) + tree) for file in files})


def file_sheets(path: Path, tree: str, request: Request, names: Iterable[str] = KNOWN) -> Iterable[Sheet]:
    from reco.io import arrays  # here, since Awkward is slow to load

    known, suffix = request.known(*names), path.suffix.lower()
    if suffix == ".root":
        return arrays.root_sheets(path, tree, known, request.labels)
    if suffix in (".parquet", ".pq"):
        return arrays.parquet_sheets(path, known, request.labels)
    return [CsvTable(path, known, request.labels)]


def file_and_tree(origin: Path) -> tuple[Path, str]:
    named = None if origin.is_file() else WITH_TREE.fullmatch(str(origin))
    return (Path(named[1]), named[2]) if named else (origin, "")


def are_paths(source: Any) -> bool:
    paths = [source] if isinstance(source, PathLike) else source
    return isinstance(paths, list | tuple) and bool(paths) and all(isinstance(path, PathLike) for path in paths)


def find_origins(source: Any) -> list[Path]:
    """Each once, in order."""
    paths = [source] if isinstance(source, PathLike) else source
    paths = [path for path in paths if not Path(path).name.startswith("detectors.")] or paths  # a shell's * names that too
    with reading(paths[0] if len(paths) == 1 else "the inputs"):
        return list({os.path.abspath(origin): origin for path in paths for origin in _origins(path)}.values())


def files_of(origin: Path) -> list[Path]:
    path, _ = file_and_tree(origin)
    return [path] * path.is_file() + list(find_parts(path).values())
