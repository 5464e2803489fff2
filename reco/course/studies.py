"""Small studies of the whole detector, for the lessons on finding and fitting."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

import reco
from reco.engine.run import Run
from reco.plot.style import BLUE, CYCLE, GREY, INK, ORANGE, Picture, picture
from reco.qa.collisions import match_collisions
from reco.silicon.chains import SEEDINGS
from reco.silicon.truth.searches import searches


def seedings(event: Any, on: str) -> pd.DataFrame:
    """The pixel chain with each kind of seeding: how many seeds it makes and follows, and what comes of them."""
    rows = {}
    for seeding in SEEDINGS:
        run = reco.chain(event.detector, pixels_only=True, seeding=seeding).start(event, on).until("following", before=True)
        counts = {"seeds": len(run["candidates"])}
        run.finish()
        counts["followed"] = len(run["candidates"])
        figures = reco.qa.match(run).summary()
        rows[seeding] = counts | {name: round(figures[name], 4) for name in ("efficiency", "efficiency_soft", "fake_rate")}
    return pd.DataFrame.from_dict(rows, "index").rename(index={"truth": "truth (cheats)"})


def passes(run: Run) -> Picture:
    """The tracks that each pass finds, and how many hits it has to search."""
    track_of_hit = run.columns("assignments")["track"]
    pt = run.columns("tracks")["pt"]
    found = {}
    for search in searches(run):
        tracks = np.setdiff1d(track_of_hit[search.columns("owners")["candidate"] >= 0], -1)
        n_hits = len(search.columns("binned_hits")["hit"])
        found[f"{search.name}: {len(tracks):,} tracks from {n_hits:,} hits"] = pt[tracks]
    with picture(6.5, 3.2) as (figure, axes):
        axes.hist(list(found.values()), np.geomspace(0.1, 10, 41), stacked=True, label=list(found))
        axes.set(xscale="log", xlabel="pT [GeV]", ylabel="tracks", xlim=(0.1, 10))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(y=0.35)
        axes.legend(loc="upper right")
    return figure


def resolution(runs: Mapping[str, Run]) -> Picture:
    """For central tracks of each named run: the error of pT against truth, and the error that the fit expects."""
    with picture(6.5, 3.2) as (figure, axes):
        for colour, (name, run) in zip(CYCLE, runs.items(), strict=False):
            true = reco.qa.match(run).particles.query("track >= 0 and abs(eta) < 1.5")
            tracks = run.columns("tracks")
            miss = 100 * (true.pt / tracks["pt"][true.track] - 1).abs()
            expected = 100 * true.pt * np.sqrt(tracks["covariance"][true.track, 4, 4])
            groups = pd.qcut(true.pt, 8)
            middle = true.pt.groupby(groups).median()
            axes.plot(middle, miss.groupby(groups).quantile(0.683), "o", color=colour, label=name)
            axes.plot(middle, expected.groupby(groups).median(), color=colour, linewidth=1)
        axes.set(xlabel="pT [GeV]", ylabel="error of pT [%]", title="Points: measured against truth. Lines: from the covariance.")
        axes.set_ylim(0, None)
        figure.legend(loc="outside right center")
    return figure


def vertices(run: Run, low: float = -15.0, high: float = 15.0) -> Picture:
    """A stretch of the beam, in mm: where the precise tracks meet it, the vertices, and the true collisions."""
    found = run.columns("vertices")
    beam = run.columns("beam_tracks")
    collisions = match_collisions(reco.qa.match(run).particles, found["z"])
    with picture(9, 3.2) as (figure, axes):
        axes.errorbar(beam["z0"], np.sqrt(beam["variance"]), xerr=np.sqrt(beam["variance"]), fmt=".", color=BLUE, label="tracks")
        axes.vlines(collisions.z, 0, 0.65, color=GREY, linewidth=0.8, zorder=0, label="true collisions")
        axes.plot(found["z"], 0 * found["z"], "^", color=ORANGE, markeredgecolor=INK, markersize=8, label="vertices")
        axes.set(xlim=(low, high), xlabel="z [mm]", ylabel="the track's error of z0 [mm]")
        figure.legend(loc="outside upper center", ncols=3)
    return figure
