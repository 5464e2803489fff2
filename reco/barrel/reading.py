"""Put a barrel's frame together from one input for each of its detectors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from reco.barrel.detector import Barrel
from reco.barrel.readings import READINGS
from reco.barrel.scopes import DETECTOR_BITS
from reco.engine.errors import RecoError, about
from reco.engine.event import Event
from reco.engine.files import PathLike, as_path
from reco.engine.table import Columns
from reco.family import Detector
from reco.io.columns import POSITION_KINDS, ColumnOptions, PendingEvent, file_and_tree, open_tables
from reco.io.events import read
from reco.io.input_table import TIME, Kind
from reco.io.unpack import reading
from reco.tpc.files import ENDING

BARREL_INPUT = (
    "A barrel's frame is a .barrel file, or a dict with a table or a file for some of its, tpc, trd and tof. "
    "Those must have our names for their columns."
)
READING_KINDS: dict[str, Kind] = {"bunch": int, "slope": float, "time": TIME}


def _readings(name: str, source: Any, options: ColumnOptions) -> Columns:
    """The TRD's or the TOF's."""
    kinds = POSITION_KINDS | {key: READING_KINDS[key] for key in READINGS[name].table_columns}
    in_file = isinstance(source, PathLike)
    with reading(source if in_file else f"the {name.upper()}'s table"):
        tables = list(open_tables(as_path(source) if in_file else source, options, kinds))
    if len(tables) != 1:
        raise RecoError(f"The {name.upper()}'s table must hold one frame, and it holds {len(tables)}.")
    return tables[0].rename({}, options.units).take(kinds).columns


def _inner_event(source: Any, detector: Detector) -> Any:
    """The ITS's or the TPC's."""
    if isinstance(source, Event):
        return source
    is_compressed_file = isinstance(source, PathLike) and str(source).lower().endswith(ENDING)
    return read(source, None if is_compressed_file or isinstance(source, bytes) else detector)


def frames_in(detector: Barrel, options: ColumnOptions, inputs: Any) -> Iterator[PendingEvent]:
    """There is just one."""
    if not (isinstance(inputs, Mapping) and inputs.keys() <= DETECTOR_BITS.keys()) or options.renamed or options.labels:
        raise RecoError(BARREL_INPUT)
    parts: dict[str, Any] = {}
    sources: list[Path] = []
    for name, source in inputs.items():
        if source is None:
            continue
        with about(name):
            if name in READINGS:
                parts[name] = _readings(name, source, options)
                if isinstance(source, PathLike):
                    sources.append(file_and_tree(as_path(source))[0].absolute())
            else:
                parts[name] = _inner_event(source, getattr(detector, name))
                sources += parts[name].sources
    number = next((parts[name].number for name in ("tpc", "its") if name in parts), 0)
    frame = detector.family.event(parts, detector, number=number, sources=sources)
    yield PendingEvent(number, lambda: frame)
