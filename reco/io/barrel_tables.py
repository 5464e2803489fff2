"""Put a barrel's frame together from one input for each of its detectors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from reco.barrel.detector import Barrel
from reco.barrel.event import BarrelFrame
from reco.barrel.readings import READINGS
from reco.barrel.scopes import DETECTOR_BITS
from reco.engine.errors import RecoError, about
from reco.engine.event import Event
from reco.engine.files import PathLike, as_path
from reco.engine.table import Columns
from reco.io.origins import COMPRESSED, file_and_tree, file_sheets
from reco.io.plain import BARREL_INPUT
from reco.io.request import Request
from reco.io.sheet import LENGTH, Kind
from reco.io.unpack import reading


def _readings(name: str, source: Any, request: Request) -> Columns:
    """The TRD's or the TOF's."""
    from reco.io.arrays import object_sheets

    kinds: dict[str, Kind] = dict.fromkeys("xyz", LENGTH) | {
        key: int if key == "bunch" else float for key in READINGS[name].table_columns
    }
    with reading(source if isinstance(source, PathLike) else f"the {name.upper()}'s table"):
        in_file = isinstance(source, PathLike)
        sheets = list(
            file_sheets(*file_and_tree(as_path(source)), request, kinds) if in_file else object_sheets(source, list(kinds), None)
        )
    if len(sheets) != 1:
        raise RecoError(f"The {name.upper()}'s table must hold one frame, and it holds {len(sheets)}.")
    return sheets[0].call({}, request.units).take(kinds).columns


def barrel_frame(parts: Any, detector: Barrel, request: Request, read: Callable[[Any, Any], Any]) -> BarrelFrame:
    """read: how to get the ITS's or the TPC's event from a source and a detector."""
    if not (isinstance(parts, Mapping) and parts.keys() <= DETECTOR_BITS.keys()) or request.renamed or request.labels:
        raise RecoError(BARREL_INPUT)
    given, sources = dict[str, Any](), list[Path]()
    for name, source in ((name, source) for name, source in parts.items() if source is not None):
        with about(name):
            if name in READINGS:
                given[name] = _readings(name, source, request)
                sources += [file_and_tree(as_path(source))[0].absolute()] if isinstance(source, PathLike) else []
            else:
                brings_its_own = isinstance(source, bytes) or (
                    isinstance(source, PathLike) and str(source).lower().endswith(COMPRESSED)
                )
                given[name] = (
                    source if isinstance(source, Event) else read(source, None if brings_its_own else getattr(detector, name))
                )
                sources += given[name].sources
    number = next((given[name].number for name in ("tpc", "its") if name in given), 0)
    return BarrelFrame(detector, **given, number=number, sources=sources)
