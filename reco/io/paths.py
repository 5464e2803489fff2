"""Find the inputs that a user names by a file, a prefix, a folder or a pattern."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from reco.engine.errors import RecoError
from reco.engine.files import PathLike, as_path
from reco.io.columns import WITH_TREE, file_and_tree
from reco.io.event_files import EVENT_FILE, find_event_files
from reco.io.family_files import self_contained_endings
from reco.io.unpack import opened, reading

TABLE = re.compile(r"\.((csv|tsv|txt|dat)(\.(gz|bz2|xz))?|parquet|pq|root)$", re.IGNORECASE)


def _lacks_companions(file: Path) -> bool:
    files = find_event_files(Path(EVENT_FILE.sub("", str(file))))
    return files.keys() - {"detectors"} == {"hits"}


def _first_line(file: Path) -> bytes:
    """Empty for a damaged file, which is reported when it is read."""
    with contextlib.suppress(RecoError), reading(file), opened(file) as content:
        return content.readline(10_000).strip()
    return b""


def _among(files: Iterable[Path]) -> list[Path]:
    """Events in a known format if there are any, since other tables beside them are not events."""
    files = [file for file in files if file.is_file() and not file.name.startswith((".", "detectors."))]
    endings = self_contained_endings()
    known = [file for file in files if EVENT_FILE.search(file.name) or file.name.lower().endswith(endings)]
    tables = [file for file in files if TABLE.search(file.name) and not EVENT_FILE.search(file.name)]
    if not (known and tables):
        return known or tables
    # A name alone does not make a format: run1-hits.csv without companions is a table like run2.csv beside it.
    headers = {_first_line(file) for file in known if _lacks_companions(file)} - {b""}
    return known + [file for file in tables if headers and _first_line(file) in headers]


def _inputs(source: PathLike) -> list[Path]:
    """Prefixes of events, and files that stand alone."""
    path = as_path(source)
    tree = ""
    if not os.path.exists(path) and (named := WITH_TREE.fullmatch(str(path))):
        path = Path(named[1])
        tree = f":{named[2]}"
    if path.is_dir():
        files = _among(path.iterdir())
    elif path.exists() or find_event_files(path).keys() - {"detectors"}:
        files = [path]
    elif not glob.has_magic(str(path)):
        raise RecoError(f"There is no file {path}, and no file {path.name}-hits.csv of an event with that prefix.")
    else:
        files = _among(map(Path, glob.glob(str(path), recursive=True) or glob.glob(f"{path}-*", recursive=True)))
    if not files:
        raise RecoError(f"There is no event in {path}, such as event000000001-hits.csv, and no CSV, Parquet or ROOT file.")
    return sorted({Path(EVENT_FILE.sub("", str(file)) + tree) for file in files})


def are_paths(source: Any) -> bool:
    paths = [source] if isinstance(source, PathLike) else source
    return isinstance(paths, list | tuple) and bool(paths) and all(isinstance(path, PathLike) for path in paths)


def find_inputs(source: Any) -> list[Path]:
    """Each once, in order."""
    paths = [source] if isinstance(source, PathLike) else source
    paths = [path for path in paths if not Path(path).name.startswith("detectors.")] or paths  # a shell's * names that too
    with reading(paths[0] if len(paths) == 1 else "the inputs"):
        return list({os.path.abspath(found): found for path in paths for found in _inputs(path)}.values())


def files_of(source: Path) -> list[Path]:
    path, _ = file_and_tree(source)
    own = [path] if path.is_file() else []
    return [*own, *find_event_files(path).values()]
