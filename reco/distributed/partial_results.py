"""A partial result is one finished event. It waits in a folder beside the output, so that an interrupted job can resume."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.files import whole_file
from reco.engine.run import Run
from reco.io.output import Output
from reco.io.packed_records import PackedRecord, PackedTables, Packer
from reco.io.parquet_pages import Chunk
from reco.io.records import Block, Record

FORMAT_VERSION = 5  # a partial result of another version is made again
UNREADABLE = OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile
NOT_WORTH_RESUMING = 2  # events
DELETING_THREADS = 4  # the system takes milliseconds to free a file of some megabytes
ENDING = ".zip"
FACTS = "facts.json"
SAMPLE = "sample.parquet"
PAGES = "pages"


class PartialResult(NamedTuple):
    path: Path
    configuration: str  # the hash of the chain that made it
    summary: str
    heading: Record  # without the tables, which stay in the file


def folder_for(output: Path) -> Path:
    """Links to one output share its folder."""
    target = Path(os.path.realpath(output))
    return target.with_name(f".{target.name}.parts")


@contextlib.contextmanager
def locked_folder(output: Path) -> Iterator[None]:
    """Keep other jobs away from this output's folder, and delete it at the end unless there is something to resume.

    The system drops the lock when its process ends, so a job that was killed blocks nobody.
    """
    import filelock

    folder = folder_for(output)
    lock = filelock.FileLock(folder / "lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise RecoError(f"Another job is writing {output}. Wait for it, or choose another name for the output.") from None
    except OSError as error:
        raise RecoError(f"Cannot write {output}: {error.strerror or error}.") from error
    try:
        yield
        _delete(folder, lock.lock_file)
    except RecoError:
        if len(list(folder.glob(f"*{ENDING}"))) <= NOT_WORTH_RESUMING:
            _delete(folder, lock.lock_file)
        raise
    finally:
        lock.release()


def _delete(folder: Path, lock_file: str) -> None:
    """The lock's file goes last, since from then on the next job may fill the folder."""
    with contextlib.suppress(OSError):
        paths = [*folder.glob(f"*{ENDING}"), *folder.glob("*.npz")]  # those are what a job of release 0.1.0 left
        with ThreadPoolExecutor(DELETING_THREADS) as threads:
            list(threads.map(os.unlink, paths))
        for path in folder.glob(".reco-*"):  # left by a process that was killed while it wrote
            shutil.rmtree(path)
        os.unlink(lock_file)
        folder.rmdir()


def _write_partial_result(path: Path, record: PackedRecord, configuration: str, summary: str) -> PartialResult:
    """It is a ZIP archive, for the sake of the checksums."""
    heading = record.heading
    numbers = heading.block.source_event_id.tolist() if heading.block else None
    facts = [FORMAT_VERSION, configuration, summary, heading.event, heading.file, numbers, record.tables.chunks]
    with whole_file(path, synced=False) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(FACTS, json.dumps(facts))
        archive.writestr(SAMPLE, record.tables.sample)
        archive.writestr(PAGES, record.tables.pages)
    return PartialResult(path, configuration, summary, record.heading)


class Stored(NamedTuple):
    partial: PartialResult
    tables: PackedTables


class Recorder:
    """Makes the partial results for one output. summary: gives the text that is printed for a finished event."""

    def __init__(self, output: Path, summary: Callable[[Run], str] | None) -> None:
        self.output = Output(output)
        self._summary = summary
        self._packer = Packer()

    def __reduce__(self) -> tuple:
        return Recorder, (self.output.path, self._summary)  # without what it remembers of earlier runs

    def store(self, run: Run, made: dict[str, Any], path: Path, configuration: str) -> Stored:
        """made: the run's provenance."""
        summary = self._summary(run) if self._summary else ""
        record = self._packer.packed(self.output.record(run, made))
        return Stored(_write_partial_result(path, record, configuration, summary), record.tables)


def find_partial_result(path: Path) -> PartialResult | None:
    """None if it is missing, damaged, or of another version."""
    try:
        with zipfile.ZipFile(path) as archive:
            version, *facts = json.loads(archive.read(FACTS))
            if version != FORMAT_VERSION or archive.testzip():
                return None
    except UNREADABLE:
        return None
    configuration, summary, event, file, numbers, _ = facts
    block = Block(np.array(numbers), np.array(numbers)) if numbers else None
    return PartialResult(path, configuration, summary, Record(event, file, {}, block))


def read_record(result: PartialResult) -> PackedRecord:
    """Its heading, with the tables from the file."""
    try:
        with zipfile.ZipFile(result.path) as archive:
            _, configuration, *_, chunks = json.loads(archive.read(FACTS))
            tables = PackedTables(archive.read(SAMPLE), [Chunk(*chunk) for chunk in chunks], memoryview(archive.read(PAGES)))
    except UNREADABLE as error:
        raise RecoError(
            f"Cannot read {result.path}: {error}. Workers must share the output's folder. Run again to resume."
        ) from error
    if configuration != result.configuration:  # workers may outlive a job that was killed, and its lock
        raise RecoError(f"Another job has replaced {result.path}. Run again to resume.")
    return PackedRecord(result.heading, tables)
