"""How one family's events are read and written. A family with formats of its own overrides what it needs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.engine.table import Columns
from reco.family import Detector, Family, families
from reco.io.columns import ColumnOptions, EventMaker, PendingEvent, event_number, file_and_tree, table_events
from reco.io.event_files import event_files_of, plain_table_of
from reco.io.input_table import InputTable
from reco.tracking.field import Field

EventFinder = Callable[[Any], Iterator[PendingEvent]]  # gives the events in a path, or in an object with columns


class Compression(Protocol):
    """How a family stores a reconstructed event in less room."""

    ending: str
    chain_options: Mapping[str, Any]  # of the chain that `reco compress` runs

    def compress(self, run: Run, **options: Any) -> bytes: ...

    def is_compressed(self, path: Path) -> bool: ...

    def summary(self, run: Run, size: int) -> str: ...


class FamilyFiles:
    """By default, events come from plain tables with the family's `column_kinds`."""

    endings: ClassVar[tuple[str, ...]] = ()  # of the files that bring their own detector
    magic: ClassVar[bytes] = b""  # how such a file begins, if its bytes can be read too

    def __init__(self, family: Family) -> None:
        self.family = family

    def take_columns(self, table: InputTable, detector: Any, options: ColumnOptions) -> Columns:
        """Of the whole table, for the family's `event`. Check them here, where an error can name its row of the file."""
        table.take(self.family.column_kinds)
        return {name: table[name] for name in self.family.column_kinds}

    def event_finder(self, detector: Any, options: ColumnOptions, whole_input: Sequence[Any]) -> EventFinder:
        """whole_input: all paths or objects that are read together. The result goes to workers, so it must pickle."""
        return PlainTables(self, detector, options).events_in

    def self_contained_event(self, source: Path | bytes) -> PendingEvent:
        """From a file with one of the `endings`, or from its bytes."""
        raise NotImplementedError

    def detector_in(self, path: Path, field: Field | None) -> Detector | None:
        """From a file that is no TOML description, if it is in a format of this family's."""
        return None

    def incomplete_detector(self, path: Path | None, field: Field | None) -> Detector | None:
        """If the family can complete from the input what this file, or the lack of one, leaves open."""
        return None

    def refuse_foreign_event(self, folder: Path, number: int, overwrite: bool) -> None:
        """Raise if a simulated event of this number would replace a file that is not from a simulated event."""

    def write_event(self, event: Any, folder: Path, raw: bool) -> str:
        """Write a simulated event, and say where and how much. raw: as raw words."""
        raise RecoError(f"There is no file format for the simulated events of {self.family.noun}.")

    def compression(self) -> Compression | None:
        return None


class PlainTables:
    def __init__(self, files: FamilyFiles, detector: Detector, options: ColumnOptions) -> None:
        self._files = files
        self._detector = detector
        self._options = options

    def events_in(self, source: Any) -> Iterator[PendingEvent]:
        labels: dict[str, Any] = {}
        if isinstance(source, Path):
            labels["number"] = event_number(source)
            source = plain_table_of(source, event_files_of(source))
            labels["sources"] = [file_and_tree(source)[0].absolute()]
        return table_events(source, self._options, self._maker, **labels)

    def _maker(self, table: InputTable) -> EventMaker:
        columns = self._files.take_columns(table, self._detector, self._options)
        table.take({"event_id": int}, ["event_id"])

        def make(rows: np.ndarray, **labels: Any) -> Any:
            own = {name: values[rows] for name, values in columns.items()}
            return self._files.family.event(own, self._detector, **labels)

        return make


def files_of_family(family: Family) -> FamilyFiles:
    return family.files() or FamilyFiles(family)


def all_family_files() -> Iterator[FamilyFiles]:
    return map(files_of_family, families())


def self_contained_endings() -> tuple[str, ...]:
    return tuple(ending for files in all_family_files() for ending in files.endings)
