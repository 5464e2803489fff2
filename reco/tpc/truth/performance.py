"""How well a TPC's chain reconstructs the findable primaries: those above 0.2 GeV, within |eta| < 0.9, with 70 clusters."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.qa.performance import Performance, Rate, check_name, half_width, rate_of
from reco.qa.pulls import residuals
from reco.tpc.simulation.transport import mass_of
from reco.tpc.truth.matching import FINDABLE_PT, TpcMatches, match_tpc
from reco.tracking.physics import ALEPH

NEAR_1_GEV = (0.9, 1.1)


def expected_dedx(momentum: Any, code: Any) -> Any:
    """The Bethe-Bloch curve, relative to its minimum, for particles with such codes."""
    beta_gamma = momentum / np.vectorize(mass_of, [float])(code)
    beta_power = (1 + beta_gamma**-2) ** (-ALEPH[3] / 2)
    return ALEPH[0] / beta_power * (ALEPH[1] - beta_power - np.log(ALEPH[2] + beta_gamma ** -ALEPH[4]))


def tpc_residuals(run: Run, particles: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """A track's z0 holds for its own t0, so truth is moved to that time."""
    tracks, found = run.columns("tracks"), particles[particles.track >= 0]
    late = tracks["t0"][found.track].astype(float) - found.t0
    return residuals(run, found.assign(vz=found.vz + tracks["side"][found.track] * late * run.event.detector.drift_velocity))


def _tables(run: Run, matches: TpcMatches) -> list[pd.DataFrame]:
    particles, fitted = matches.findable(0.0), run.columns("tracks")
    labelled = matches.tracks.join(particles[["pt", "eta", "phi"]], on="particle", how="inner")
    central = matches.tracks[(fitted["pt"] > FINDABLE_PT) & (np.abs(fitted["eta"]) < 0.9)]
    true, gaps, errors = tpc_residuals(run, particles[particles.pt > FINDABLE_PT])
    pulls = gaps / errors
    gaps["pt"] = fitted["pt"][true.index] / true.pt - 1
    true["dedx_ratio"] = fitted["dedx"][true.index] / expected_dedx(true.pt * np.cosh(true.eta), true.code)
    return [table.reset_index(drop=True) for table in (particles, labelled, central, true, gaps, pulls)]


class TpcPerformance(Performance):
    """Fakes and clones are shares of the tracks whose commonest label is a findable primary, and count at its momentum.

    `fake_rate_all` is that of all tracks with a fitted pT above 0.2 GeV and |eta| below 0.9.
    """

    def __init__(self, runs: Iterable[Run]) -> None:
        tables = [_tables(run, match_tpc(run)) for run in runs]
        joined = [pd.concat(parts, ignore_index=True) for parts in zip(*tables, strict=True)]
        self._particles, self._tracks, central, self._true, self._gaps, self._pulls = joined
        self.events, self.notes = len(tables), []
        particles, tracks, ratio = *(table[table.pt > FINDABLE_PT] for table in joined[:2]), self._true.dedx_ratio
        self.figures = {
            "efficiency": float((particles.track >= 0).mean()),
            "fake_rate": float(tracks.fake.mean()),
            "clone_rate": float(tracks.clone.mean()),
            "fake_rate_all": float(central.fake.mean()),
            "pt_resolution": half_width(self._gaps.pt[self._true.pt.between(*NEAR_1_GEV)]),
            "dedx_resolution": half_width(ratio / ratio.median()),
        }

    def dedx_ratios(self) -> pd.Series:
        """Each found particle's dE/dx over what its true momentum and mass give."""
        return self._true.dedx_ratio

    def vertex_efficiency(self) -> Rate:
        raise RecoError("A TPC's chain finds no vertices.")

    def rate(self, name: str = "efficiency", against: str = "pt") -> Rate:
        """The efficiency, fake_rate or clone_rate against the particles' pt, eta or phi; against those two, above 0.2 GeV."""
        check_name("rate", name, ("efficiency", "fake_rate", "clone_rate"))
        check_name("axis", against, ("pt", "eta", "phi"))
        table = self._particles if name == "efficiency" else self._tracks
        table = table if against == "pt" else table[table.pt > FINDABLE_PT]
        return rate_of(table, table.track >= 0 if name == "efficiency" else table[name.removesuffix("_rate")], against)
