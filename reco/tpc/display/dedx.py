"""The particles that ionisation tells apart."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from matplotlib.ticker import FormatStrFormatter

from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.plot.style import BLUE, INK, ORANGE, Picture, picture
from reco.tpc.truth.analysis import expected_dedx


def dedx(runs: Run | Iterable[Run], min_clusters: int = 60) -> Picture:
    """A TPC's ionisation against momentum, with the Bethe-Bloch curves."""
    chosen = []
    for run in runs if isinstance(runs, Iterable) else [runs]:
        if "dedx" not in (tracks := run.columns("tracks")):
            raise RecoError("Only a TPC's tracks have a dE/dx.")
        chosen.append(np.stack([tracks["pt"] * np.cosh(tracks["eta"]), tracks["dedx"]])[:, tracks["n_dedx"] >= min_clusters])
    momentum, ionisation = np.hstack([np.empty((2, 0)), *chosen])
    p = np.geomspace(0.1, 10, 200)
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
