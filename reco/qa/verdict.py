"""Where a particle was lost, and by which cut."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Verdict(NamedTuple):
    """`kernel` is None for a particle that was found."""

    kernel: str | None
    reason: str
    cut: str = ""
    value: float = np.nan
    threshold: float = np.nan
    unit: str = ""
    stage: str = ""  # the pass, if the chain has several
    others: tuple[Verdict, ...] = ()  # from the passes in which it got less far, if their reasons differ

    def __repr__(self) -> str:
        if self.kernel is None:
            return f"Found: {self.reason}."
        unit, where = f" {self.unit}" * bool(self.unit), self.kernel + f" of the {self.stage}" * bool(self.stage)
        cut = f" {self.cut}: the value is {self.value:.4g}{unit}, the threshold {self.threshold:.4g}{unit}." * bool(self.cut)
        return "\n".join([f"Lost in {where}: {self.reason}.{cut}", *(f"Also l{repr(other)[1:]}" for other in self.others)])
