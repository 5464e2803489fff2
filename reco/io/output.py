"""Write runs' products for other tools: a TrackML submission, Parquet or ROOT."""

from __future__ import annotations

import bisect
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from reco.engine.checkpoint import refuse_outdated
from reco.engine.errors import RecoError, within_memory
from reco.engine.files import PathLike, as_path, has_format, refuse_foreign, refuse_inputs, whole_file
from reco.engine.run import Run
from reco.io.packed_records import PackedRecord
from reco.io.records import Provenance, Record, record
from reco.io.result_formats import CSV, FORMATS, ResultFormat


def _format_of(path: Path) -> ResultFormat:
    for ending, result_format in FORMATS.items():
        if path.name.lower().endswith(ending):
            return result_format
    raise RecoError(f"Cannot tell a format from the name {path.name}. End it with one of: {', '.join(FORMATS)}.")


class Output:
    """A file of results that is yet to be written. Its events have the same tables, and each has an id of its own."""

    def __init__(self, path: PathLike, overwrite: bool = False) -> None:
        self.path = as_path(path)
        self.overwrite = overwrite
        self._format = _format_of(self.path)
        self._table_names: list[str] | None = None
        self._event_ids: set[int] = set()
        self._block_ranges: list[tuple[int, int]] = []  # the first and last event_id of each block, in rising order
        self._highest_id = -1
        self._has_renumbered = False
        self.provenance = Provenance()

    def holds_results(self) -> bool:
        """Whether the path is that of an earlier file of results."""
        return has_format(self.path, self._format.is_ours)

    def refuse_foreign(self) -> None:
        refuse_foreign(self.path, "a file of results", self._format.is_ours, self.overwrite)

    def record(self, run: Run, made: dict[str, Any] | None = None) -> Record:
        """made: the run's provenance, if it is known already."""
        refuse_outdated(run)
        if not isinstance(run, Run):
            raise RecoError(f"Only runs can be written, such as chain.run(event), and not a {type(run).__name__}.")
        if not run.done:
            raise RecoError("The run must finish() before it is written. To keep it as it stands, use run.save(path).")
        refuse_inputs(self.path, run.event.sources)
        return record(run, made or self.provenance.of(run), self._format is CSV)

    def admit(self, record: Record) -> Record:
        """The next event, with the `event_id` that it has in this file."""
        number = record.event["source_event_id"]
        if number is None:
            number = self._highest_id + 1
        table_names = list(record.file["units"])
        if self._table_names not in (None, table_names):
            raise RecoError(f"Event {number} gives other tables than the events before it. Write separate files.")
        self._table_names = table_names
        if record.block:
            ids = self._unique_ids(record.block.source_event_id)
            return record._replace(event=record.event | {"event_id": int(ids[0])}, block=record.block._replace(event_id=ids))
        return record._replace(event=record.event | {"event_id": self._unique_id(number), "source_event_id": number})

    def _unique_ids(self, numbers: np.ndarray) -> np.ndarray:
        """A block's events keep their numbers if those rise, and lie beside those of every earlier block."""
        ids = numbers
        ranges = self._block_ranges
        following = bisect.bisect_left(ranges, numbers[0], key=lambda ends: ends[1])  # the first that does not end before it
        overlaps = following < len(ranges) and ranges[following][0] <= numbers[-1]
        if overlaps or (numbers[1:] <= numbers[:-1]).any():
            ids = self._highest_id + 1 + np.arange(len(numbers))
            self._warn_of_renumbering(int(numbers[0]))
        bisect.insort(ranges, (int(ids[0]), int(ids[-1])))
        self._highest_id = max(self._highest_id, int(ids[-1]))
        return ids

    def _warn_of_renumbering(self, number: int) -> None:
        if not self._has_renumbered:
            warnings.warn(
                f"Event numbers repeat, from {number} on. In {self.path.name} such an event gets a new event_id, "
                "and source and source_event_id say where it came from.",
                stacklevel=1,
            )
        self._has_renumbered = True

    def _unique_id(self, number: int) -> int:
        """An event keeps its number unless that is taken. Then it gets the one after the highest so far."""
        event_id = number
        if number in self._event_ids:
            event_id = self._highest_id + 1
            self._warn_of_renumbering(number)
        self._event_ids.add(event_id)
        self._highest_id = max(self._highest_id, event_id)
        return event_id

    def write(self, records: Iterator[Record]) -> None:
        self._write(self._format.write, records, None)

    def write_packed(self, records: Iterator[PackedRecord], scratch: Path) -> None:
        """scratch: a folder beside the output, in which the file grows."""
        self._write(self._format.write_packed, records, scratch)

    def _write(self, write: Callable[[Iterator[Any], Path], None], records: Iterator[Any], scratch: Path | None) -> None:
        with within_memory(f"write {self.path}"), whole_file(self.path, scratch) as partial:
            first = next(records, None)
            if first is None:
                raise RecoError(f"There are no events to write to {self.path}.")
            write(itertools.chain([first], records), partial)
            self.refuse_foreign()  # one may have appeared during a long job


def write(runs: Run | Iterable[Run], path: PathLike, *, overwrite: bool = False) -> None:
    """Write one finished run, or many, as .parquet, .root or .csv. A detector's .csv is a TrackML submission.

    The file appears whole or not at all, and never in place of an input. Runs from a generator are not kept in memory.
    overwrite: replace the file even if it holds something other than earlier results.
    """
    output = Output(path, overwrite)
    if isinstance(runs, Run):
        refuse_inputs(output.path, runs.event.sources)  # first, since `overwrite` would not help
    output.refuse_foreign()
    output.write(output.admit(output.record(run)) for run in (runs if isinstance(runs, Iterable) else [runs]))
