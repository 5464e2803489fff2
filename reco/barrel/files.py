"""The formats of a barrel's time frames: a .barrel file, or an input for each detector."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reco.barrel import frame_file
from reco.barrel.event import BarrelFrame
from reco.barrel.reading import frames_in
from reco.engine.files import refuse_foreign
from reco.engine.run import Run
from reco.io.columns import ColumnOptions, PendingEvent
from reco.io.family_files import EventFinder, FamilyFiles
from reco.tpc.files import TpcCompression, opened_frame


class BarrelCompression:
    ending = frame_file.ENDING
    chain_options: Mapping[str, Any] = TpcCompression.chain_options

    def compress(self, run: Run, **options: Any) -> bytes:
        return frame_file.compress(run, **options)

    def is_compressed(self, path: Path) -> bool:
        return frame_file.is_compressed_frame(path)

    def summary(self, run: Run, size: int) -> str:
        return f"all four detectors in {size:,} bytes"


class BarrelFiles(FamilyFiles):
    endings = (frame_file.ENDING,)
    magic = b"PK"  # of a zip file

    def event_finder(self, detector: Any, options: ColumnOptions, whole_input: Sequence[Any]) -> EventFinder:
        return functools.partial(frames_in, detector, options)

    def self_contained_event(self, source: Path | bytes) -> PendingEvent:
        return opened_frame(source, frame_file.open_barrel_frame)

    def refuse_foreign_event(self, folder: Path, number: int, overwrite: bool) -> None:
        path = frame_file.barrel_frame_path(folder, number)
        refuse_foreign(path, "a simulated event", frame_file.is_barrel_with_digits, overwrite)

    def write_event(self, event: BarrelFrame, folder: Path, raw: bool) -> str:
        path = frame_file.write_barrel_frame(event, folder)
        return f"{path}: {len(event.its.cell_hits):,} cells, {event.tpc.rows:,} digits"

    def compression(self) -> BarrelCompression:
        return BarrelCompression()
