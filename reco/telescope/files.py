"""How a telescope's events are found in files, and how simulated ones are written."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from reco.engine.files import begins_with, refuse_foreign, whole_file
from reco.io.columns import ColumnOptions
from reco.io.family_files import EventFinder, FamilyFiles
from reco.io.input_table import VERSION_COLUMN
from reco.telescope.detector import Telescope
from reco.telescope.event import EventBlock
from reco.telescope.reading import FORMAT_VERSION, blocks_in

HEADERS = {
    "cells": f"event_id,plane,ch0,ch1,charge,particle_id,{VERSION_COLUMN}",
    "particles": f"particle_id,event_id,x,y,tx,ty,{VERSION_COLUMN}",
}


def _path_of(content: str, folder: Path, number: int) -> Path:
    return folder / f"run{number:06}-{content}.csv"


class TelescopeFiles(FamilyFiles):
    def event_finder(self, detector: Telescope, options: ColumnOptions, whole_input: Sequence[Any]) -> EventFinder:
        return functools.partial(blocks_in, telescope=detector, options=options)

    def refuse_foreign_event(self, folder: Path, number: int, overwrite: bool) -> None:
        for content, header in HEADERS.items():
            is_ours = functools.partial(begins_with, start=f"{header}\n".encode())
            refuse_foreign(_path_of(content, folder, number), "a simulated run", is_ours, overwrite)

    def write_event(self, event: EventBlock, folder: Path, raw: bool) -> str:
        assert event.truth
        rows = event.rows
        cells = {"event_id": event.numbers[rows["event"]], "plane": rows["module"], "charge": rows["charge"].astype(int)}
        cells |= {name: rows[name] + event.detector.first_channel for name in ("ch0", "ch1")}
        tables = {
            "cells": cells | {"particle_id": event.truth.particle_ids},
            "particles": event.truth.particles | {"event_id": event.truth.particles["event"]},
        }
        for content, columns in tables.items():
            table = pd.DataFrame(columns | {VERSION_COLUMN: FORMAT_VERSION})
            with whole_file(_path_of(content, folder, event.number)) as partial:
                table[HEADERS[content].split(",")].to_csv(partial, index=False, lineterminator="\n")
        return f"{_path_of('cells', folder, event.number)}: {len(event):,} events, {len(rows['event']):,} pixels"
