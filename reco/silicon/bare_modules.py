"""A silicon detector without a geometry."""

from __future__ import annotations

import numpy as np

from reco.engine.event import typed_columns
from reco.engine.table import Columns, Table
from reco.family import Detector
from reco.pixels.decoding import Cabling
from reco.pixels.sorting import Sensors


class BareModules(Detector):
    """Modules whose places are not known. Their cells, or with a cabling their words, can be clustered, but not tracked."""

    kind = "silicon"

    def __init__(self, name: str, channels: np.ndarray, cabling: Columns | None = None) -> None:
        self.name = name
        self.channels = channels
        self.input_kind = "words" if cabling else "cells"
        self.cabling = typed_columns(Cabling, cabling) if cabling else {}

    def tables(self) -> dict[type[Table], Columns]:
        sensors = {"channels0": self.channels[:, 0], "channels1": self.channels[:, 1], "masked": np.zeros(len(self.channels))}
        tables: dict[type[Table], Columns] = {Sensors: typed_columns(Sensors, sensors)}
        return tables | ({Cabling: self.cabling} if self.cabling else {})

    def __eq__(self, other: object) -> bool:
        if (
            not isinstance(other, BareModules)
            or self.input_kind != other.input_kind
            or not np.array_equal(self.channels, other.channels)
        ):
            return False
        return all(np.array_equal(values, other.cabling[name]) for name, values in self.cabling.items())

    def __hash__(self) -> int:
        return hash(self.channels.shape)

    def __repr__(self) -> str:
        return f"<detector {self.name}: {len(self.channels):,} modules without geometry>"
