"""The formats of silicon detectors and their events."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reco.family import Detector
from reco.io.columns import ColumnOptions, PendingEvent, event_number
from reco.io.family_files import EventFinder, FamilyFiles
from reco.silicon.event import SiliconEvent
from reco.silicon.reading import acts, cms, simulated
from reco.silicon.reading.module_table import read_module_table
from reco.silicon.reading.reader import SiliconReader, UnknownDetector
from reco.tracking.field import Field


class SiliconFiles(FamilyFiles):
    endings = cms.SUFFIXES

    def event_finder(self, detector: Any, options: ColumnOptions, whole_input: Sequence[Any]) -> EventFinder:
        return SiliconReader(detector, options, whole_input).events_in

    def self_contained_event(self, source: Path | bytes) -> PendingEvent:
        assert isinstance(source, Path)
        number = event_number(source)
        return PendingEvent(number, lambda: cms.read_dump(source.absolute(), number))

    def detector_in(self, path: Path, field: Field | None) -> Detector:
        return read_module_table(path, field)

    def incomplete_detector(self, path: Path | None, field: Field | None) -> Detector | None:
        if path is None:
            return UnknownDetector(field)
        if acts.is_geometry(path):
            return UnknownDetector(field, path.absolute(), sources=(path.absolute(),))
        return None

    def refuse_foreign_event(self, folder: Path, number: int, overwrite: bool) -> None:
        simulated.refuse_foreign_files(folder, number, overwrite)

    def write_event(self, event: SiliconEvent, folder: Path, raw: bool) -> str:
        return f"{simulated.write_event(event, folder, raw)}: {len(event.cell_hits):,} cells"
