"""What a caller says about an input, beside where it is."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reco.engine.errors import RecoError, unknown
from reco.engine.files import PathLike
from reco.io.detectors import DetectorLike, read_detector
from reco.io.sheet import LENGTH

# Our names for the columns of pixels, digits and points, and others that mean the same.
NAMES = {
    "event_id": ("event", "event_number", "event_nr"),
    "hit_id": ("measurement_id",),
    "volume_id": ("volume",),
    "layer_id": ("layer",),
    "module_id": (),
    "module": (),
    "ch0": ("channel0", "column", "col"),
    "ch1": ("channel1", "row"),
    "charge": ("value", "adc", "tot"),
    "time": ("frame", "time_bin"),
    "sector": (),
    "pad": (),
    "x": ("global_x",),
    "y": ("global_y",),
    "z": ("global_z",),
    "error_u": (),
    "error_v": (),
}
DIGIT_WORDS = {"row": "ch1", "adc": "charge"}  # what a TPC calls them
LENGTHS = ("x", "y", "z", "error_u", "error_v")
ColumnNames = Mapping[str, str | None] | Sequence[str]
Units = str | Mapping[str, str]


class Request(NamedTuple):
    detector: DetectorLike | None
    field: float | None
    renamed: Mapping[str, str | None]
    labels: Sequence[str] | None  # for a table without a header
    units: Units
    cells: bool
    last_read: dict[Any, Any]  # a detector by its file, since many events share one
    lenient: bool = False  # whether a bad event in a tree fails only when it is made, so that the next can still be read

    @classmethod
    def checked(cls, detector: Any, field: Any, columns: Any, units: Any, cells: bool) -> Request:
        is_list = isinstance(columns, Sequence) and not isinstance(columns, str)
        if not (is_list or isinstance(columns, Mapping | None)):
            raise RecoError(f"columns is a mapping such as {{'x': 'posX'}}, or a list of all names in order, not {columns!r}.")
        renamed = {} if is_list else {name: None if label is None else str(label) for name, label in (columns or {}).items()}
        renamed = {DIGIT_WORDS.get(name, name): label for name, label in renamed.items()}
        for name in renamed.keys() - NAMES.keys():
            raise RecoError(f"{unknown('column', name, NAMES)} Our name comes first, and then the table's.")
        if not isinstance(units, str | Mapping | None):
            raise RecoError(f"units is the unit of all lengths, such as 'cm', or a mapping such as {{'z': 'cm'}}, not {units!r}.")
        for name, unit in (units if isinstance(units, Mapping) else {"x": units or "mm"}).items():
            if name not in LENGTHS:
                raise unknown("length", name, LENGTHS)
            if str(unit).lower() not in LENGTH:
                raise unknown("unit", unit, LENGTH)
        return cls(detector, field, renamed, list(map(str, columns)) if is_list else None, units or {}, cells, {})

    def read_detector(self) -> Any:
        if not isinstance(self.detector, PathLike):
            return None if self.detector is None else read_detector(self.detector, self.field)
        if (found := self.last_read.get(self.detector)) is None:
            found = read_detector(self.detector, self.field)
            self.last_read.clear()
            self.last_read[self.detector] = found
        return found

    def known(self, *names: str) -> list[str]:
        return [*names, *filter(None, self.renamed.values())]


def event_number(path: Path) -> int:
    """The last number in a name such as event000021000."""
    return int(["0", *re.findall(r"[0-9]{1,18}", path.name)][-1])
