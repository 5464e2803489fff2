"""Events that are spread over files named PREFIX-CONTENT.csv, as TrackML's and ACTS's are."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

SUFFIXES = (".csv", ".csv.gz", ".csv.bz2", ".csv.xz", ".CSV")
TRACKML_FILES = ("hits", "cells", "words", "particles", "truth", "pixel-labels")
ACTS_FILES = ("measurements", "measurement-simhit-map", "particles_simulated", "particles_initial", "particles_final")
EVENT_FILE = re.compile(rf"(?<=[^/\\])-({'|'.join(TRACKML_FILES + ACTS_FILES)})({'|'.join(map(re.escape, SUFFIXES))})$")


def _find_file(stem: Path) -> Path | None:
    return next((path for suffix in SUFFIXES if (path := Path(f"{stem}{suffix}")).is_file()), None)


def find_event_files(prefix: Path) -> dict[str, Path]:
    """The event's files by their content, and as `detectors` the one that it shares with its neighbours."""
    if prefix.suffix and prefix.is_file():  # it stands alone, and is no prefix
        return {}
    stems = {content: Path(f"{prefix}-{content}") for content in TRACKML_FILES + ACTS_FILES}
    stems["detectors"] = prefix.parent / "detectors"
    return {content: path for content, stem in stems.items() if (path := _find_file(stem))}


def event_files_of(source: Any) -> dict[str, Path]:
    """Nothing for an object, or for a file that stands alone. Paths are absolute, since truth is read later."""
    files = find_event_files(source.absolute()) if isinstance(source, Path) else {}
    return files if files.keys() & {"hits", "cells", "measurements"} else {}


def plain_table_of(source: Any, files: Mapping[str, Path]) -> Any:
    """A file that lacks its companions is a plain table, which merely has such a name."""
    return files.get("hits") or files.get("cells") or files.get("measurements") or source
