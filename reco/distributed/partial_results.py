"""A partial result is one finished event. It waits in a folder beside the output, so that an interrupted job can resume."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.files import whole_file
from reco.io.records import Record

FORMAT_VERSION = 2  # a partial result of another version is made again
UNREADABLE = OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile
NOT_WORTH_RESUMING = 2  # events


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
        if len(list(folder.glob("*.npz"))) <= NOT_WORTH_RESUMING:
            _delete(folder, lock.lock_file)
        raise
    finally:
        lock.release()


def _delete(folder: Path, lock_file: str) -> None:
    """The lock's file goes last, since from then on the next job may fill the folder."""
    with contextlib.suppress(OSError):
        for path in folder.glob("*.npz"):
            path.unlink()
        for path in folder.glob(".reco-*"):  # left by a process that was killed while it wrote
            shutil.rmtree(path)
        os.unlink(lock_file)
        folder.rmdir()


def _buffer_key(table_name: str) -> str:
    return table_name + "-{form_key}-{attribute}"


def write_partial_result(path: Path, record: Record, configuration: str, summary: str) -> PartialResult:
    import awkward as ak

    layouts = {}
    arrays = {}
    for name, table in record.tables.items():
        form, length, buffers = ak.to_buffers(ak.to_packed(table), buffer_key=_buffer_key(name))
        layouts[name] = (form.to_dict(), length)
        arrays.update(buffers)
    facts = [FORMAT_VERSION, configuration, summary, record.event, record.file, layouts]
    with whole_file(path) as temporary:
        np.savez(temporary, facts=np.array(json.dumps(facts).encode()), **arrays)
    return PartialResult(path, configuration, summary, record._replace(tables={}))


def find_partial_result(path: Path) -> PartialResult | None:
    """None if it is missing, damaged, or of another version."""
    try:
        with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
            version, *facts = json.loads(arrays["facts"].item())
            if version != FORMAT_VERSION or archive.testzip():
                return None
    except UNREADABLE:
        return None
    configuration, summary, event, file, _ = facts
    return PartialResult(path, configuration, summary, Record(event, file, {}))


def read_record(result: PartialResult) -> Record:
    """Its heading, with the tables from the file."""
    import awkward as ak

    try:
        with np.load(result.path) as arrays:
            _, configuration, *_, layouts = json.loads(arrays["facts"].item())
            buffers = dict(arrays)
    except UNREADABLE as error:
        raise RecoError(
            f"Cannot read {result.path}: {error}. Workers must share the output's folder. Run again to resume."
        ) from error
    if configuration != result.configuration:  # workers may outlive a job that was killed, and its lock
        raise RecoError(f"Another job has replaced {result.path}. Run again to resume.")
    tables = {name: ak.from_buffers(form, length, buffers, _buffer_key(name)) for name, (form, length) in layouts.items()}
    return result.heading._replace(tables=tables)
