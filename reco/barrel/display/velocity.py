"""The particles that time of flight tells apart."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from matplotlib.colors import LogNorm

from reco.barrel import velocity
from reco.engine.run import Run
from reco.plot.style import INK, ORANGE, Picture, picture
from reco.tracking.physics import KAON_MASS, PION_MASS, PROTON_MASS


def beta(runs: Run | Iterable[Run]) -> Picture:
    """A barrel's velocities against momentum, with the curves for three masses. What lies far from them is mismatched."""
    counts = velocity.beta(runs)
    p = np.linspace(0.2, 5, 200)
    with picture(6.4, 4.2) as (figure, axes):
        shading = LogNorm(0.2, max(counts.values().max(), 2))
        cells = axes.pcolormesh(
            *(axis.edges for axis in counts.axes), counts.values().T, norm=shading, cmap="Blues", rasterized=True
        )
        for name, mass, at in (("π", PION_MASS, 0.25), ("K", KAON_MASS, 0.6), ("p", PROTON_MASS, 0.9)):
            axes.plot(p, p / np.hypot(p, mass), color=ORANGE, linewidth=0.7)
            axes.annotate(name, (at, at / np.hypot(at, mass)), (7, -9), textcoords="offset points", color=INK, fontsize=11)
        axes.set(xlabel="p [GeV]", ylabel="β", xlim=(0, 5), ylim=(0.3, 1.1))
        axes.set_title(f"{counts.sum(flow=True):,.0f} tracks from the ITS to the TOF", loc="left")
        figure.colorbar(cells, label="tracks", format="%g").minorticks_off()
    return figure
