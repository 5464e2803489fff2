"""The answers to why a particle was lost, and why a cluster went to its track."""

from __future__ import annotations

from html import escape
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd


class LossCause(NamedTuple):
    """Where a particle was lost, and by which cut. `kernel` is None for a particle that was found."""

    kernel: str | None
    reason: str
    cut: str = ""
    value: float = np.nan
    threshold: float = np.nan
    unit: str = ""
    stage: str = ""  # the pass, if the chain has several
    others: tuple[LossCause, ...] = ()  # from the passes in which it got less far, if their reasons differ

    def _where_and_why(self) -> str:
        where = f"{self.kernel} of the {self.stage}" if self.stage else self.kernel
        text = f"in {where}: {self.reason}."
        if self.cut:
            unit = f" {self.unit}" if self.unit else ""
            text += f" {self.cut}: the value is {self.value:.4g}{unit}, the threshold {self.threshold:.4g}{unit}."
        return text

    def __repr__(self) -> str:
        if self.kernel is None:
            return f"Found: {self.reason}."
        return "\n".join([f"Lost {self._where_and_why()}", *(f"Also lost {other._where_and_why()}" for other in self.others)])


class LossAnalysis(Protocol):
    """Of one finished run. Keep it to ask about many particles."""

    matches: Any

    def why_lost(self, particle_id: int, /) -> LossCause: ...


class Contest(NamedTuple):
    """Who bid for a cluster, and which rule decided."""

    cluster: int
    track: int  # or -1
    decision: str
    bids: pd.DataFrame  # by candidate: its pass if there are several, its hits, first quality, last bid, and outcome

    def __repr__(self) -> str:
        lines = [f"Cluster {self.cluster}: {self.decision}."]
        if len(self.bids):
            lines.append(self.bids.to_string(float_format="{:.2f}".format))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        bids = self.bids.to_html(float_format="{:.2f}".format) if len(self.bids) else ""
        return f"<div><b>Cluster {self.cluster}:</b> {escape(self.decision)}.</div>{bids}"
