"""Finished events wait in a hidden folder beside the output, a file each, so that an interrupted job can resume."""

from __future__ import annotations

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.files import whole_file
from reco.io.records import Record

FORMAT_VERSION = 1  # a part of another version is made again
UNREADABLE = OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile


class Part(NamedTuple):
    path: Path
    configuration: str
    summary: str
    heading: Record  # without its tables


def folder_for(output: Path) -> Path:
    return output.absolute().with_name(f".{output.name}.parts")


def write_part(path: Path, record: Record, configuration: str, summary: str) -> Part:
    import awkward as ak

    forms, arrays = dict[str, Any](), dict[str, Any]()
    for name, table in record.tables.items():
        form, length, buffers = ak.to_buffers(ak.to_packed(table), buffer_key=name + "-{form_key}-{attribute}")
        forms[name], arrays = (form.to_dict(), length), arrays | buffers
    facts = [FORMAT_VERSION, configuration, summary, record.event, record.file, forms]
    with whole_file(path) as partial:
        np.savez(partial, facts=np.array(json.dumps(facts).encode()), **arrays)
    return Part(path, configuration, summary, record._replace(tables={}))


def find_part(path: Path) -> Part | None:
    try:
        with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
            version, *facts = json.loads(arrays["facts"].item())
            if version != FORMAT_VERSION or archive.testzip():
                return None
    except UNREADABLE:
        return None
    configuration, summary, event, file, _ = facts
    return Part(path, configuration, summary, Record(event, file, {}))


def read_record(path: Path) -> Record:
    import awkward as ak

    try:
        with np.load(path) as arrays:
            *_, event, file, forms = json.loads(arrays["facts"].item())
            buffers = dict(arrays)
    except UNREADABLE as error:
        raise RecoError(f"Cannot read {path}: {error}. Workers must share the output's folder. Run again to resume.") from error
    tables = {name: ak.from_buffers(*form, buffers, name + "-{form_key}-{attribute}") for name, form in forms.items()}
    return Record(event, file, tables)
