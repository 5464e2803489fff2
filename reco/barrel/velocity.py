"""What the time of flight tells apart."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.run import Run


def beta(runs: Run | Iterable[Run]) -> Any:
    """Velocity against momentum as a `hist` object, for a barrel's tracks from the ITS to the TOF. `reco.plot.beta` draws it."""
    import hist

    counts: Any = hist.Hist(
        hist.axis.Regular(150, 0, 5, name="p", label="p [GeV]"), hist.axis.Regular(160, 0.3, 1.1, name="beta", label="β")
    )
    for run in runs if isinstance(runs, Iterable) else [runs]:
        if "beta" not in (tracks := run.columns("tracks")):
            raise RecoError("Only a barrel's tracks have a time of flight.")
        timed = (tracks["tof_hit"] >= 0) & (tracks["its_track"] >= 0)
        counts.fill((tracks["pt"] * np.cosh(tracks["eta"]))[timed], tracks["beta"][timed])
    return counts
