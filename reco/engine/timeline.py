"""What each lane did when."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Note = Callable[[str, str, str, float, float], None]  # takes a span's task, name, place, beginning and end


class Span(NamedTuple):
    lane: int
    item: int  # the number of the event, batch or chunk
    task: str  # "host", "upload", "kernel" or "download"
    name: str
    place: str
    began: float  # s
    ended: float


class Timeline(list[Span]):
    """Times are seconds since the timeline was made. On a GPU they come from the GPU's own clock."""

    def __init__(self) -> None:
        self.origin = time.perf_counter()
        self.hardware: dict[str, str] = {}  # of each place

    def table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(list(self), columns=list(Span._fields)).eval("seconds = ended - began")

    def busy(self, place: str) -> float:
        """The share of the time from its first kernel to its last in which some lane had a kernel in that place."""
        spans = np.array(sorted(span[-2:] for span in self if (span.task, span.place) == ("kernel", place))).reshape(-1, 2)
        if not len(spans):
            return 0.0
        reached = np.maximum.accumulate(spans[:, 1])
        return float(1 - (spans[1:, 0] - reached[:-1]).clip(0).sum() / (reached[-1] - spans[0, 0]))

    def __repr__(self) -> str:
        lanes = {span.lane for span in self}
        seconds = max((span.ended for span in self), default=0)
        return f"<timeline of {len(self):,} spans on {len(lanes)} lane(s), {1e3 * seconds:,.1f} ms>"
