"""How well a barrel's chain joins its detectors, for the primaries above 0.5 GeV and within |eta| < 0.8 that reach each."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from reco.barrel.truth.matching import LEAST_PT, MATCHES, BarrelMatches, match_barrel
from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.qa.performance import Performance, Rate, check_name, half_width, rate_of
from reco.qa.pulls import residuals
from reco.tpc.truth.performance import NEAR_1_GEV


def combined_residuals(run: Run, particles: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Of the particles whose tracks join the ITS and the TPC, rightly or not."""
    tracks = run.columns("tracks")
    is_combined = np.append((tracks["its_track"] >= 0) & (tracks["tpc_track"] >= 0), False)
    return residuals(run, particles[is_combined[particles.track]])


def _tables(run: Run) -> list[pd.DataFrame]:
    matches, fitted = match_barrel(run), run.columns("tracks")
    particles = matches.particles.query("origin == 0")
    tracks = matches.tracks.join(particles.drop(columns=[*MATCHES, "track"]), on="particle", how="inner")
    true, gaps, errors = combined_residuals(run, matches.findable(0.0))
    pulls = gaps / errors
    gaps["pt"] = fitted["pt"][true.index] / true.pt - 1
    gaps["pt_tpc"] = run.columns("tpc_tracks")["pt"][true.index] / true.pt - 1
    true["species"], true["has_tof"] = fitted["species"][true.index], fitted["tof_hit"][true.index] >= 0
    return [table.reset_index(drop=True) for table in (particles, tracks, true, gaps, pulls)]


class BarrelPerformance(Performance):
    """Each efficiency is the share of those primaries with a right match. Each wrong rate is a share of their tracks' matches.

    Resolutions are those of the combined fit from 0.9 to 1.1 GeV, in mm for d0, beside the TPC's alone for the same tracks.
    `right_species` is the share of the combined tracks with a TOF hit whose likeliest species is the true one.
    """

    def __init__(self, runs: Iterable[Run]) -> None:
        tables = [_tables(run) for run in runs]
        joined = [pd.concat(parts, ignore_index=True) for parts in zip(*tables, strict=True)]
        self._particles, self._tracks, self._true, self._gaps, self._pulls = joined
        self.events, self.notes, self.figures = len(tables), [], {}
        for name in (f"{match}_{kind}" for match in MATCHES for kind in ("efficiency", "wrong")):
            self.figures[name] = float(self._outcomes(name, LEAST_PT)[1].mean())
        near, timed = self._true.pt.between(*NEAR_1_GEV), self._true[self._true.has_tof & (self._true.pt > LEAST_PT)]
        self.figures |= {
            "d0_resolution": half_width(self._gaps.d0[near]),
            "pt_resolution": half_width(self._gaps.pt[near]),
            "pt_resolution_tpc": half_width(self._gaps.pt_tpc[near]),
            "right_species": float((timed.species == timed.code).mean()),
        }

    def _outcomes(self, name: str, min_pt: float) -> tuple[pd.DataFrame, pd.Series]:
        match, _, kind = name.rpartition("_")
        table = self._particles if kind == "efficiency" else self._tracks[self._tracks[match]]
        table = BarrelMatches(table, table).findable(min_pt, match)
        return table, table[match if kind == "efficiency" else name]

    def rate(self, name: str = "its_tpc_efficiency", against: str = "pt") -> Rate:
        """Such as trd_efficiency or tof_wrong, against the particles' pt, eta or phi; against those two, above 0.5 GeV."""
        check_name("rate", name, list(self.figures)[: 2 * len(MATCHES)])
        check_name("axis", against, ("pt", "eta", "phi"))
        return rate_of(*self._outcomes(name, 0.0 if against == "pt" else LEAST_PT), against)

    def vertex_efficiency(self) -> Rate:
        raise RecoError('The vertices are the ITS\'s: use reco.qa.performance(run.part("its")).')
