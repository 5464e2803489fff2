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
        trails = self.tables[TrailHeads]["clusters"]
        strays = self.tables[RowStrays]["clusters"]
        are_counts = trails.min(initial=0) >= 0 and strays.min(initial=0) >= 0
        covers_all_rows = len(strays) == 2 * detector.sectors * detector.n_rows
        adds_up = trails.sum() + strays.sum() == len(self.tables[Residuals]["row"])
        if not (are_counts and covers_all_rows and adds_up):
            raise RecoError("The trails and rows do not hold the residuals.")
