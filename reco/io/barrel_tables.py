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
from reco.io.columns import POSITION_KINDS, ColumnOptions, file_and_tree, open_tables
from reco.io.input_table import TIME, Kind
from reco.io.paths import COMPRESSED
from reco.io.unpack import reading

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


def barrel_frame(inputs: Any, detector: Barrel, options: ColumnOptions, read: Callable[[Any, Any], Any]) -> BarrelFrame:
    """read: how to get the ITS's or the TPC's event from a source and a detector."""
    if not (isinstance(inputs, Mapping) and inputs.keys() <= DETECTOR_BITS.keys()) or options.renamed or options.labels:
        raise RecoError(BARREL_INPUT)
    given, sources = dict[str, Any](), list[Path]()
    for name, source in ((name, source) for name, source in inputs.items() if source is not None):
        with about(name):
            if name in READINGS:
                given[name] = _readings(name, source, options)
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
