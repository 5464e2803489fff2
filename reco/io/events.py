"""Read events: each input becomes named columns, and the detector's kind makes events of them."""

from __future__ import annotations

import contextlib
import copy
import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from reco.barrel.detector import Barrel
from reco.engine.errors import RecoError, about, within_memory
from reco.engine.files import PathLike, as_path
from reco.io import barrel_file
from reco.io.barrel_tables import barrel_frame
from reco.io.columns import ColumnNames, ColumnOptions, PendingEvent, Units, event_number, file_and_tree, table_events
from reco.io.detectors import DetectorLike, read_detector
from reco.io.paths import COMPRESSED, are_paths, brings_its_detector, find_inputs
from reco.io.tpc_tables import tpc_maker
from reco.io.unpack import reading
from reco.silicon.reading import acts, cms
from reco.silicon.reading.event_files import event_files_of, plain_table_of
from reco.silicon.reading.reader import SiliconReader, UnknownDetector
from reco.tpc.compression.codec import open_compressed
from reco.tpc.detector import Tpc
from reco.tracking.field import Field


class Reader:
    """Reads inputs as a user has asked. An input is a Path from `find_inputs`, a frame's bytes, or an object with columns."""

    def __init__(self, detector: DetectorLike | None, field: float | None, columns: Any, units: Any, cells: bool) -> None:
        self._options = ColumnOptions.checked(columns, units, cells)
        self._detector: Any = _given_detector(detector, field)
        self._silicon = SiliconReader(self._detector, self._options, [])

    @property
    def detector_files(self) -> tuple[Path, ...]:
        """Those that the user has named, and that no output may replace."""
        return self._detector.sources

    def over(self, inputs: Sequence[Any]) -> Reader:
        """The reader for this whole input, from which it derives what is not known of the detector."""
        reader = copy.copy(self)
        tables = [one for one in inputs if not _is_self_contained(one)]
        reader._silicon = SiliconReader(self._detector, self._options, tables)
        return reader

    def derive_now(self, inputs: Sequence[Any]) -> None:
        """Before the reader is sent to workers, so that not each of them goes through the whole input."""
        if isinstance(self._detector, UnknownDetector):
            with contextlib.suppress(RecoError), warnings.catch_warnings(action="ignore"):  # the workers will report those
                for pending in itertools.islice(self.events_in(inputs[0]), 1):
                    pending.make()

    def events_in(self, source: Any) -> Iterator[PendingEvent]:
        if _is_self_contained(source):
            yield self._self_contained_event(source)
        elif isinstance(self._detector, Barrel):
            frame = barrel_frame(source, self._detector, self._options, read)
            yield PendingEvent(frame.number, lambda: frame)
        elif isinstance(self._detector, Tpc):
            yield from self._tpc_events(source)
        else:
            yield from self._silicon.events_in(source)

    def _tpc_events(self, source: Any) -> Iterator[PendingEvent]:
        labels: dict[str, Any] = {}
        if isinstance(source, Path):
            labels["number"] = event_number(source)
            source = plain_table_of(source, event_files_of(source))
            labels["sources"] = [file_and_tree(source)[0].absolute()]
        return table_events(source, self._options, lambda table: tpc_maker(table, self._detector, self._options), **labels)

    def _self_contained_event(self, source: Path | bytes) -> PendingEvent:
        if self._detector != UnknownDetector():
            name = source.name if isinstance(source, Path) else "A compressed frame"
            raise RecoError(f"{name} brings its own detector and field, so it takes no others.")
        if isinstance(source, bytes):
            frame = barrel_file.open_barrel_frame(source) if source.startswith(b"PK") else open_compressed(source)
        elif source.name.lower().endswith(cms.SUFFIXES):
            number = event_number(source)
            return PendingEvent(number, lambda: cms.read_dump(source.absolute(), number))
        else:
            open_frame: Any = open_compressed if source.suffix.lower() == COMPRESSED else barrel_file.open_barrel_frame
            with reading(source), about(source):
                frame = open_frame(source.read_bytes(), sources=[source.absolute()])
        return PendingEvent(frame.number, lambda: frame)

    def __repr__(self) -> str:
        """The same in every process, so that a job can tell whether it reads as it did before."""
        return f"Reader({self._detector!r}, {self._options!r})"


def _given_detector(detector: DetectorLike | None, field: float | None) -> Any:
    """From here on the field is the detector's."""
    if detector is None:
        return UnknownDetector(None if field is None else Field.checked(field))
    if isinstance(detector, PathLike) and acts.is_geometry(as_path(detector)):
        return UnknownDetector(None if field is None else Field.checked(field), as_path(detector).absolute())
    return read_detector(detector, field)


def _is_self_contained(source: Any) -> bool:
    return isinstance(source, bytes) or (isinstance(source, Path) and brings_its_detector(source) and source.is_file())


def _inputs(source: Any) -> list[Any]:
    return find_inputs(source) if are_paths(source) else [source]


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
        inputs = _inputs(source)
        reader = Reader(detector, field, columns, units, cells).over(inputs)
        for one in inputs:
            for pending in reader.events_in(one):
                yield pending.make()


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
        the points of the whole input, and pixels are only clustered.
    field: a uniform Bz in tesla; by default the detector's own. Only in TrackML's geometry is a field assumed.
    columns: what the table calls our columns, such as {"x": "posX"}; or, if it has no header, all its names in order.
    units: that of all lengths, such as "cm", or of some, such as {"error_u": "um"}. By default the header's, or mm.
    cells: False starts from the hits' positions, even if there are cells.
    event: the number of the event to read, if there are several.
    """
    with within_memory("read the input"):
        inputs = _inputs(source)
        reader = Reader(detector, field, columns, units, cells).over(inputs)
        name = str(source) if isinstance(source, PathLike) else f"The {type(source).__name__}"
        chosen = _only_event(reader, inputs, name) if event is None else _numbered_event(reader, inputs, name, event)
        return chosen.make()


def _only_event(reader: Reader, inputs: list[Any], name: str) -> PendingEvent:
    found = list(itertools.islice(itertools.chain.from_iterable(map(reader.events_in, inputs)), 2))
    if not found:
        raise RecoError(f"{name} holds no event.")
    if len(found) > 1:
        raise RecoError(f"{name} holds several events. Choose one, as in event={found[0].number}, or use reco.read_all.")
    return found[0]


def _numbered_event(reader: Reader, inputs: list[Any], name: str, number: int) -> PendingEvent:
    """A damaged file matters only if no other holds the event."""
    found = []
    errors = []
    for one in inputs:
        try:
            found += [(one, pending) for pending in reader.events_in(one) if pending.number == number][:2]
        except RecoError as error:
            errors.append(error)
        if len(found) > 1:
            places = " and ".join(dict.fromkeys(str(one) if isinstance(one, Path) else name for one, _ in found))
            raise RecoError(f"Several events have the number {number}, in {places}. Name one file, or use reco.read_all.")
    if not found:
        raise errors[0] if errors else RecoError(f"{name} holds no event {number!r}.")
    return found[0][1]
