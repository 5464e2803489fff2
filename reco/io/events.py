"""Find the events that a user names, and hand each to the reader of its format."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from reco.barrel.detector import Barrel
from reco.barrel.event import BarrelFrame
from reco.barrel.readings import READINGS
from reco.barrel.scopes import DETECTOR_BITS
from reco.engine.errors import RecoError, about, within_memory
from reco.engine.event import Event
from reco.engine.files import PathLike, as_path
from reco.engine.table import Columns
from reco.io import barrel_file, cms
from reco.io.acts import acts_event, is_from_acts
from reco.io.csv_table import CsvTable
from reco.io.detectors import DetectorLike
from reco.io.parts import PART, find_parts
from reco.io.plain import BARREL_INPUT, KNOWN, Pending, plain_events
from reco.io.request import ColumnNames, Request, Units, event_number
from reco.io.sheet import LENGTH, Kind, Sheet
from reco.io.trackml import trackml_events
from reco.io.unpack import reading
from reco.tpc.compression.codec import open_compressed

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


def _sheets(path: Path, tree: str, request: Request, names: Iterable[str] = KNOWN) -> Iterable[Sheet]:
    from reco.io import arrays  # here, since Awkward is slow to load

    known, suffix = request.known(*names), path.suffix.lower()
    if suffix == ".root":
        return arrays.root_sheets(path, tree, known, request.labels)
    if suffix in (".parquet", ".pq"):
        return arrays.parquet_sheets(path, known, request.labels)
    return [CsvTable(path, known, request.labels)]


def _file_and_tree(origin: Path) -> tuple[Path, str]:
    named = None if origin.is_file() else WITH_TREE.fullmatch(str(origin))
    return (Path(named[1]), named[2]) if named else (origin, "")


def _frame(content: bytes, of_a_barrel: bool, sources: list[Path]) -> Any:
    return barrel_file.open_barrel_frame(content, sources) if of_a_barrel else open_compressed(content, sources=sources)


def pending_in(origin: Path, request: Request) -> Iterator[Pending]:
    path, tree = _file_and_tree(origin)
    number, parts = event_number(Path(path.name.partition(".")[0]) if path.is_file() else path), find_parts(path)
    if "measurements" in parts and is_from_acts(parts["measurements"], b"local"):
        yield number, lambda: acts_event(parts, number, request)
    elif "hits" in parts and is_from_acts(parts["hits"], b",tx,") and not request.renamed:
        raise RecoError(f"{parts['hits']} holds ACTS's simulated hits, which are truth. Bring the -measurements file too.")
    elif parts.keys() & {"hits", "cells"}:
        yield from trackml_events(parts, number, request)
    elif not (path := parts.get("measurements", path)).is_file():
        raise RecoError(f"There is no file {path}-hits.csv. An event needs its hits.")
    elif path.suffix.lower() in (COMPRESSED, barrel_file.ENDING):
        if request.detector is not None or request.field is not None:
            raise RecoError(f"{path.name} brings its own detector and field, so it takes no others.")
        with reading(path), about(path):
            frame = _frame(path.read_bytes(), path.suffix.lower() == barrel_file.ENDING, [path.absolute()])
        yield frame.number, lambda: frame
    elif path.name.lower().endswith(cms.SUFFIXES):
        if request.detector is not None or request.field is not None:
            raise RecoError(f"{path.name} brings its own cabling and has no geometry, so it takes no detector and no field.")
        yield 0, lambda: cms.read_dump(path.absolute())
    else:
        yield from plain_events(_sheets(path, tree, request), request, number, [path.absolute()])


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
    path, _ = _file_and_tree(origin)
    return [path] * path.is_file() + list(find_parts(path).values())


def _readings(name: str, source: Any, request: Request) -> Columns:
    """The TRD's or the TOF's."""
    from reco.io.arrays import object_sheets

    kinds: dict[str, Kind] = dict.fromkeys("xyz", LENGTH) | {
        key: int if key == "bunch" else float for key in READINGS[name].table_columns
    }
    with reading(source if isinstance(source, PathLike) else f"the {name.upper()}'s table"):
        in_file = isinstance(source, PathLike)
        sheets = list(
            _sheets(*_file_and_tree(as_path(source)), request, kinds) if in_file else object_sheets(source, list(kinds), None)
        )
    if len(sheets) != 1:
        raise RecoError(f"The {name.upper()}'s table must hold one frame, and it holds {len(sheets)}.")
    return sheets[0].call({}, request.units).take(kinds).columns


def _barrel_frame(parts: Any, detector: Barrel, request: Request) -> BarrelFrame:
    if not (isinstance(parts, Mapping) and parts.keys() <= DETECTOR_BITS.keys()) or request.renamed or request.labels:
        raise RecoError(BARREL_INPUT)
    given, sources = dict[str, Any](), list[Path]()
    for name, source in ((name, source) for name, source in parts.items() if source is not None):
        with about(name):
            if name in READINGS:
                given[name] = _readings(name, source, request)
                sources += [_file_and_tree(as_path(source))[0].absolute()] if isinstance(source, PathLike) else []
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


def _pending(source: Any, request: Request) -> Iterator[Pending]:
    if are_paths(source):
        for origin in find_origins(source):
            yield from pending_in(origin, request)
    elif isinstance(source, bytes):
        if request.detector is not None or request.field is not None:
            raise RecoError("A compressed frame brings its own detector and field, so it takes no others.")
        frame = _frame(source, source.startswith(b"PK"), [])
        yield frame.number, lambda: frame
    elif isinstance(detector := request.read_detector(), Barrel):
        frame = _barrel_frame(source, detector, request)
        yield frame.number, lambda: frame
    else:
        from reco.io.arrays import object_sheets

        yield from plain_events(object_sheets(source, request.known(*KNOWN), request.labels), request)


def read_all(
    source: Any,
    detector: DetectorLike | None = None,
    field: float | None = None,
    *,
    columns: ColumnNames | None = None,
    units: Units | None = None,
    cells: bool = True,
) -> Iterator[Any]:
    """Each event of a table, a folder, a pattern such as "run7/*.root", or a list of paths, in turn. See `read`."""
    with within_memory("read the input"):
        for _, make in _pending(source, Request.checked(detector, field, columns, units, cells)):
            yield make()


def read(
    source: Any,
    detector: DetectorLike | None = None,
    field: float | None = None,
    *,
    columns: ColumnNames | None = None,
    units: Units | None = None,
    cells: bool = True,
    event: int | None = None,
) -> Any:
    """Read one event.

    source: an event of TrackML or ACTS, by its prefix, one of its files or its folder; a dump of CMS's raw pixel data; a
        time frame (.tpcz or .barrel), or its bytes; for a barrel, a dict with an input for "its", "tpc", "trd" and "tof"; or
        a table of pixels (ch0, ch1), points (x, y, z) or a TPC's digits (sector, row, pad, time, adc): a CSV, Parquet or ROOT
        file ("file.root:tree"), or a pandas, NumPy, CuPy or Awkward object, or a dict of arrays.
    detector: a file or a built-in name; by default detectors.csv beside the event. Without any, layers are derived from
        the points, and pixels are only clustered.
    field: a uniform Bz in tesla; by default the detector's own, which for TrackML's files is TrackML's map.
    columns: what the table calls our columns, such as {"x": "posX"}; or, if it has no header, all its names in order.
    units: that of all lengths, such as "cm", or of some, such as {"error_u": "um"}. By default the header's, or mm.
    cells: False starts from the hits' positions, even if there are cells.
    event: the number of the event to read, if there are several.
    """
    with within_memory("read the input"):
        pending = _pending(source, Request.checked(detector, field, columns, units, cells))
        found = list(itertools.islice((item for item in pending if event in (None, item[0])), 2 if event is None else 1))
        name = source if isinstance(source, PathLike) else f"The {type(source).__name__}"
        if not found:
            raise RecoError(f"{name} holds no event{'' if event is None else f' {event!r}'}.")
        if len(found) > 1:
            raise RecoError(f"{name} holds several events. Choose one, as in event={found[0][0]}, or use reco.read_all.")
        return found[0][1]()
