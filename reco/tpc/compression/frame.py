"""A time frame whose clusters are still residuals to tracks."""

from collections.abc import Mapping
from typing import Any

from reco.engine.errors import RecoError
from reco.engine.table import Table
from reco.tpc.compression.tables import Residuals, RowStrays, TrailHeads
from reco.tpc.detector import Tpc
from reco.tpc.event import Framed


class CompressedFrame(Framed):
    """A compressed frame after entropy decoding. Its chain begins by replaying the track model."""

    input_kind = "residuals"

    def __init__(self, tables: Mapping[type[Table], Mapping[str, Any]], detector: Tpc, **labels: Any) -> None:
        super().__init__(tables, detector, **labels)
        trails, strays = (self.tables[table]["clusters"] for table in (TrailHeads, RowStrays))
        fits = min(trails.min(initial=0), strays.min(initial=0)) >= 0 and len(strays) == 2 * detector.sectors * detector.n_rows
        if not fits or trails.sum() + strays.sum() != len(self.tables[Residuals]["row"]):
            raise RecoError("The trails and rows do not hold the residuals.")
