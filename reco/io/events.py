"""Hand each event that a user names to the reader of its format."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reco.barrel.detector import Barrel
from reco.engine.errors import RecoError, about, within_memory
from reco.engine.files import PathLike
from reco.io import barrel_file, cms
from reco.io.acts import acts_event, is_from_acts
from reco.io.barrel_tables import barrel_frame
from reco.io.detectors import DetectorLike
from reco.io.origins import COMPRESSED, are_paths, file_and_tree, file_sheets, find_origins
from reco.io.parts import find_parts
from reco.io.plain import KNOWN, Pending, plain_events
from reco.io.request import ColumnNames, Request, Units, event_number
from reco.io.trackml import trackml_events
from reco.io.unpack import reading
from reco.tpc.compression.codec import open_compressed


def _frame(content: bytes, of_a_barrel: bool, sources: list[Path]) -> Any:
    return barrel_file.open_barrel_frame(content, sources) if of_a_barrel else open_compressed(content, sources=sources)


def pending_in(origin: Path, request: Request) -> Iterator[Pending]:
    path, tree = file_and_tree(origin)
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
        yield from plain_events(file_sheets(path, tree, request), request, number, [path.absolute()])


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
        frame = barrel_frame(source, detector, request, read)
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
