"""Choose the format of each silicon input, and find its detector: the given one, one beside it, or one that is derived."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from reco.engine.errors import OutOfMemory, RecoError
from reco.family import Detector
from reco.io.columns import (
    ColumnOptions,
    EventMaker,
    PendingEvent,
    event_number,
    file_and_tree,
    open_tables,
    table_events,
    with_our_names,
)
from reco.io.event_files import event_files_of, plain_table_of
from reco.io.input_table import InputTable
from reco.silicon.detector import SiliconDetector
from reco.silicon.event import SiliconEvent
from reco.silicon.reading import acts, plain_tables, trackml
from reco.silicon.reading.infer_layers import InferredLayers
from reco.silicon.reading.module_table import read_module_table
from reco.tracking.field import Field

DETECTORS_KEPT = 8  # a job may span any number of folders, each with its own detectors.csv
_deriving = threading.RLock()  # events are made on several threads, and only the first need go through the whole input


@dataclasses.dataclass(frozen=True)
class UnknownDetector(Detector):
    """What a user has said of a detector that the input must complete."""

    kind = "silicon"
    field: Field | None = None
    acts_geometry: Path | None = None
    sources: tuple[Path, ...] = ()


class SiliconReader:
    """whole_input: all paths or objects that are read together. What is derived from them is the same for each event."""

    def __init__(self, detector: SiliconDetector | UnknownDetector, options: ColumnOptions, whole_input: Sequence[Any]) -> None:
        self._detector = detector
        self._options = options
        self._whole_input = [source.absolute() if isinstance(source, Path) else source for source in whole_input]
        self._found: dict[Hashable, Any] = {}

    def events_in(self, source: Any) -> Iterator[PendingEvent]:
        files = event_files_of(source)
        labels: dict[str, Any] = {}
        if isinstance(source, Path):
            file, _ = file_and_tree(source)
            if not (files or file.is_file()):
                raise RecoError(f"There is no file {source}-hits.csv. An event needs its hits.")
            labels = {"number": event_number(source), "sources": list(files.values()) or [file.absolute()]}

        if acts.has_measurements(files):
            labels["truth"] = functools.partial(acts.read_truth, files)
            yield PendingEvent(labels["number"], functools.partial(self._acts_event, files, labels))
            return
        if acts.has_simulated_hits(files) and not self._options.renamed:
            raise RecoError(f"{files['hits']} holds ACTS's simulated hits, which are truth. Bring the -measurements file too.")
        if files:
            labels["truth"] = functools.partial(trackml.read_truth, files)
        signals = files.get("cells") or files.get("words")
        if "hits" in files and signals and self._options.cells:
            if self._has_geometry(files):
                yield PendingEvent(labels["number"], functools.partial(self._trackml_event, files, labels))
                return
            warnings.warn(
                f"{signals} needs a detector, and there is no detectors.csv beside it. Starting from the hits.", stacklevel=2
            )
        yield from table_events(plain_table_of(source, files), self._options, functools.partial(self._maker, files), **labels)

    def _trackml_event(self, files: Mapping[str, Path], labels: dict[str, Any]) -> SiliconEvent:
        return trackml.event_from_cells(files, self._detector_of(files), self._options, **labels)

    def _acts_event(self, files: Mapping[str, Path], labels: dict[str, Any]) -> SiliconEvent:
        measurements = acts.read_measurements(files, self._options.cells)
        if self._has_geometry(files):
            return acts.event_in(self._detector_of(files, of_acts=True), measurements, **labels)
        hits, cells = measurements
        if cells is not None and len(cells["hit"]):
            warnings.warn(f"{cells.name} needs the detectors.csv of its geometry. Starting from the measurements.", stacklevel=2)
        make = plain_tables.points_without_detector(hits, functools.partial(self._layers_for, hits))
        return make(np.arange(len(hits["x"])), **labels)

    def _maker(self, files: Mapping[str, Path], table: InputTable) -> EventMaker:
        has_pixels = "ch0" in plain_tables.take_pixels_or_points(table, self._options).columns
        if self._has_geometry(files):
            in_detector = plain_tables.pixels_in_detector if has_pixels else plain_tables.points_in_detector
            return in_detector(table, self._detector_of(files))
        if has_pixels:
            return plain_tables.pixels_without_detector(table, functools.partial(self._modules_for, table))
        return plain_tables.points_without_detector(table, functools.partial(self._layers_for, table))

    def _geometry_file(self, files: Mapping[str, Path]) -> Path | None:
        return None if isinstance(self._detector, SiliconDetector) else self._detector.acts_geometry or files.get("detectors")

    def _has_geometry(self, files: Mapping[str, Path]) -> bool:
        return isinstance(self._detector, SiliconDetector) or self._geometry_file(files) is not None

    def _detector_of(self, files: Mapping[str, Path], of_acts: bool = False) -> SiliconDetector:
        if isinstance(self._detector, SiliconDetector):
            return self._detector
        path = self._geometry_file(files)
        assert path is not None
        field = self._detector.field
        if of_acts and acts.is_geometry(path):
            return self._once(("channels", path), lambda: acts.read_geometry(path, self._all_measurements(path), field))
        return self._once(("modules", path), lambda: read_module_table(path, field))

    def _layers_for(self, table: InputTable) -> InferredLayers:
        assert isinstance(self._detector, UnknownDetector)
        field = self._detector.field
        name = table.name.partition(", entry ")[0] if len(self._whole_input) == 1 else "The input"
        return self._once(
            ("layers", plain_tables.id_columns(table)), lambda: InferredLayers(name, self._all_points(table), field)
        )

    def _modules_for(self, table: InputTable) -> pd.MultiIndex:
        def all_modules() -> pd.MultiIndex:
            ids = plain_tables.module_ids(table)
            for other in self._tables_like(table):
                ids = pd.concat([ids, plain_tables.module_ids(other)]).drop_duplicates()
            return pd.MultiIndex.from_frame(ids).unique().sort_values()

        return self._once(("numbers", plain_tables.id_columns(table)), all_modules)

    def _once(self, key: Hashable, find: Callable[[], Any]) -> Any:
        """A refusal is kept too, or each event would go through the whole input again."""
        with _deriving:
            if key not in self._found:
                if len(self._found) >= DETECTORS_KEPT:
                    del self._found[next(iter(self._found))]
                try:
                    self._found[key] = find()
                except OutOfMemory:
                    raise
                except RecoError as error:
                    self._found[key] = error
            found = self._found[key]
        if isinstance(found, RecoError):
            raise RecoError(str(found)) from found
        return found

    # These go through the whole input. They pass over what is damaged, which is reported when its own turn comes.

    def _all_measurements(self, geometry: Path) -> Iterator[acts.Measurements]:
        for files in map(event_files_of, self._whole_input):
            with _skipping_damage():
                if self._geometry_file(files) == geometry and acts.has_measurements(files):
                    yield acts.read_measurements(files, self._options.cells)

    def _all_points(self, like: InputTable) -> Iterator[pd.DataFrame]:
        for table in self._tables_like(like):
            with _skipping_damage():
                yield plain_tables.points_to_infer_from(table)

    def _tables_like(self, like: InputTable) -> Iterator[InputTable]:
        """Those without a detector that also hold pixels, or also points, and have the same ids."""
        for source in self._whole_input:
            with _skipping_damage():
                for table in self._tables_without_detector(source):
                    same_form = ("ch0" in table.columns) == ("ch0" in like.columns)
                    if same_form and plain_tables.id_columns(table) == plain_tables.id_columns(like):
                        yield table

    def _tables_without_detector(self, source: Any) -> Iterator[InputTable]:
        files = event_files_of(source)
        if self._has_geometry(files):
            return
        if acts.has_measurements(files):
            yield acts.read_measurements(files, with_cells=False).hits
            return
        for table in open_tables(plain_table_of(source, files), self._options):
            with _skipping_damage():
                yield plain_tables.take_pixels_or_points(with_our_names(table, self._options), self._options)


@contextlib.contextmanager
def _skipping_damage() -> Iterator[None]:
    """But not a lack of memory: what is derived must not depend on the machine."""
    try:
        yield
    except OutOfMemory:
        raise
    except RecoError:
        pass
