"""Events that are spread over files named PREFIX-PART.csv, as TrackML's and ACTS's are."""

from __future__ import annotations

import re
from pathlib import Path

SUFFIXES = (".csv", ".csv.gz", ".csv.bz2", ".csv.xz", ".CSV")
TRACKML_PARTS = ("hits", "cells", "words", "particles", "truth", "pixel-labels")
ACTS_PARTS = ("measurements", "measurement-simhit-map", "particles_simulated", "particles_initial", "particles_final")
PART = re.compile(rf"(?<=[^/\\])-({'|'.join(TRACKML_PARTS + ACTS_PARTS)})({'|'.join(map(re.escape, SUFFIXES))})$")


def _find_file(stem: Path) -> Path | None:
    return next((path for suffix in SUFFIXES if (path := Path(f"{stem}{suffix}")).is_file()), None)


def find_parts(prefix: Path) -> dict[str, Path]:
    """The event's files, and as `detectors` the one that it shares with its neighbours."""
    stems = {part: Path(f"{prefix}-{part}") for part in TRACKML_PARTS + ACTS_PARTS} | {"detectors": prefix.parent / "detectors"}
    return {part: path for part, stem in stems.items() if (path := _find_file(stem))}
