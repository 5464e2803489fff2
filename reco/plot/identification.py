"""What ionisation and time of flight tell apart."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.ticker import FormatStrFormatter

from reco import qa
from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.plot.style import BLUE, INK, ORANGE, Picture, picture
from reco.tpc.truth.performance import expected_dedx
from reco.tracking.physics import KAON_MASS, PION_MASS, PROTON_MASS


def dedx(runs: Run | Iterable[Run], min_clusters: int = 60) -> Picture:
    """A TPC's ionisation against momentum, with the Bethe-Bloch curves."""
    chosen = []
    for run in runs if isinstance(runs, Iterable) else [runs]:
        if "dedx" not in (tracks := run.columns("tracks")):
            raise RecoError("Only a TPC's tracks have a dE/dx.")
        chosen.append(np.stack([tracks["pt"] * np.cosh(tracks["eta"]), tracks["dedx"]])[:, tracks["n_dedx"] >= min_clusters])
    (momentum, ionisation), p = np.hstack([np.empty((2, 0)), *chosen]), np.geomspace(0.1, 10, 200)
    with picture(6.4, 4.2) as (figure, axes):
        few = len(momentum) < 3000
        axes.plot(momentum, ionisation, ".", color=BLUE, markersize=4 if few else 1.5, markeredgewidth=0, rasterized=True)
        for name, code, at in (("π", 211, 0.11), ("K", 321, 0.24), ("p", 2212, 0.45), ("e", 11, 0.11)):
            axes.plot(p, expected_dedx(p, code), color=ORANGE, linewidth=0.8)
            axes.annotate(name, (at, float(expected_dedx(at, code))), (7, 5), textcoords="offset points", color=INK, fontsize=11)
        axes.set(xscale="log", xlim=p[[0, -1]], ylim=(0.5, 5), xlabel="p [GeV]", ylabel="dE/dx, relative to its minimum")
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.set_title(f"{len(momentum):,} tracks with {min_clusters} clusters or more", loc="left")
    return figure


def beta(runs: Run | Iterable[Run]) -> Picture:
    """A barrel's velocities against momentum, with the curves for three masses. What lies far from them is mismatched."""
    counts, p = qa.beta(runs), np.linspace(0.2, 5, 200)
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
