"""How well a chain reconstructs: rates, resolutions and pulls against truth, over one run or many."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reco.engine.errors import unknown
from reco.engine.run import Run
from reco.qa.collisions import match_collisions, match_vertices
from reco.qa.pulls import PARAMETERS, residuals
from reco.silicon.truth.matching import FEWEST_HITS, SOFT_PT, Matches, ignores_strips, match
from reco.silicon.truth_seeding import TrueSeeds

AXES = {
    "pt": (np.geomspace(0.1, 10, 15), "pT [GeV]"),
    "eta": (np.linspace(-4, 4, 17), "η"),
    "phi": (np.linspace(-np.pi, np.pi, 13), "φ [rad]"),
    "tracks": (np.array([0, 2, 4, 7, 10, 15, 20, 30, 45, 70, 100]) - 0.5, "its matched tracks"),
}
RATES = ("efficiency", "fake_rate", "duplicate_rate")
RESOLUTION_PT = 1.0  # GeV: the summary's resolution is for stiffer particles
FEWEST_FOR_A_WIDTH = 10
LARGEST_PULL = 5.0
ONE_SIGMA = 0.6827


class Rate(NamedTuple):
    """Two `hist` objects on one axis."""

    passed: Any
    total: Any

    def values(self) -> np.ndarray:
        """NaN in an empty bin."""
        return self.passed.values() / np.where(self.total.values() > 0, self.total.values(), np.nan)

    def interval(self, coverage: float = ONE_SIGMA) -> np.ndarray:
        """Clopper and Pearson's lower and upper bounds."""
        from hist.intervals import clopper_pearson_interval

        return clopper_pearson_interval(self.passed.values(), self.total.values(), coverage)


def half_width(values: pd.Series) -> float:
    """Half of the central 68%: sigma for a Gaussian, and not swayed by a few far outliers."""
    return float(values.quantile(0.5 + ONE_SIGMA / 2) - values.quantile(0.5 - ONE_SIGMA / 2)) / 2


def _histogram(against: str) -> Any:
    import hist

    return hist.Hist(hist.axis.Variable(AXES[against][0], name=against, label=AXES[against][1]))


def rate_of(table: pd.DataFrame, passed: pd.Series, against: str) -> Rate:
    return Rate(_histogram(against).fill(table[against][passed]), _histogram(against).fill(table[against]))


def check_name(what: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise unknown(what, name, list(known))


def _moments(pulls: pd.DataFrame) -> pd.DataFrame:
    core = pulls[pulls.abs() < LARGEST_PULL]
    return pd.DataFrame({"mean": core.mean(), "width": core.std(), "outside": core.isna().mean(), "full_width": pulls.std()})


def _tables(run: Run) -> list[pd.DataFrame]:
    particles, hits, tracks = match(run)
    fitted = run.columns("tracks")
    tracks = tracks.assign(**{name: fitted[name][tracks.index] for name in ("pt", "eta", "phi")})
    true, gaps, errors = residuals(run, particles)
    pulls = gaps / errors
    gaps["pt"] = fitted["pt"][true.index] / true.pt - 1
    collisions = match_collisions(particles, run.columns("vertices")["z"])
    vertices = match_vertices(particles, collisions, fitted, run.columns("vertices"))
    tables = [particles, hits, tracks, true, gaps, pulls, collisions, vertices]
    return [table.reset_index(drop=True) for table in tables]


class Performance:
    """`figures` holds the numbers, the methods give `hist` objects, and `reco.plot.performance` draws the page."""

    def __init__(self, runs: Iterable[Run]) -> None:
        tables, notes = [], dict[str, None]()
        for run in runs:
            tables.append(_tables(run))
            applies = {"TRUTH SEEDING": TrueSeeds in run.chain.inputs, "judged on the pixel hits alone": ignores_strips(run)}
            notes |= {note: None for note in applies if applies[note]}
        joined = [pd.concat(parts, join="inner", ignore_index=True) for parts in zip(*tables, strict=True)]
        self._matches = Matches(*joined[:3])
        self._true, self._gaps, self._pulls, self._collisions, self._vertices = joined[3:]
        self.events, self.notes = len(tables), list(notes)
        self.figures = self._matches.summary() | {
            "pt_resolution": half_width(self._gaps.pt[self._true.pt > RESOLUTION_PT]),
            "vertex_efficiency": float(self._collisions.found[self._collisions.isolated].mean()),
        }
        for fault in ("fake", "split", "merged"):
            self.figures[f"vertex_{fault}_rate"] = float(self._vertices[f"is_{fault}"].mean()) if len(self._vertices) else 0.0

    def rate(self, name: str = "efficiency", against: str = "pt") -> Rate:
        """The efficiency against the particles' pt, eta or phi; the fake_rate or duplicate_rate against the tracks'.

        Against eta and phi, the efficiency is that above 0.2 GeV.
        """
        check_name("rate", name, RATES)
        check_name("axis", against, ("pt", "eta", "phi"))
        if name == "efficiency":
            particles = self._matches.findable(0.0 if against == "pt" else SOFT_PT)
            return rate_of(particles, particles.track >= 0, against)
        tracks = self._matches.tracks.query(f"hits >= {FEWEST_HITS}")
        return rate_of(tracks, tracks.particle_id == 0 if name == "fake_rate" else tracks.duplicate, against)

    def vertex_efficiency(self) -> Rate:
        """Of the collisions with no other within 0.3 mm, those with a vertex within 0.1 mm, against their tracks."""
        isolated = self._collisions[self._collisions.isolated]
        return rate_of(isolated, isolated.found, "tracks")

    def resolution(self, parameter: str = "pt", against: str = "pt") -> Any:
        """Half of the central 68% of fit - truth; for pt, as a share of the true pt. NaN in a bin with few tracks."""
        check_name("parameter", parameter, self._gaps.columns)
        check_name("axis", against, ("pt", "eta", "phi"))
        widths, bins = _histogram(against), pd.cut(self._true[against], AXES[against][0], right=False)
        groups = self._gaps[parameter].groupby(bins, observed=False)
        widths[...] = groups.agg(half_width).where(groups.size() >= FEWEST_FOR_A_WIDTH).to_numpy(float)
        return widths

    def pull(self, parameter: str, min_pt: float = 0.0) -> Any:
        """(fit - truth) / error, for one of d0, z0, phi, cot_theta and q_over_pt."""
        import hist

        check_name("parameter", parameter, PARAMETERS)
        axis = hist.axis.Regular(40, -LARGEST_PULL, LARGEST_PULL, name=parameter, label=f"pull of {parameter}")
        return hist.Hist(axis).fill(self._pulls[parameter][self._true.pt > min_pt])

    def pull_moments(self, min_pt: float = 0.0) -> pd.DataFrame:
        """For each parameter: the pulls' mean and width within ±5, the share outside that, and the width of them all."""
        return _moments(self._pulls[self._true.pt > min_pt])

    def vertex_pull_moments(self) -> pd.DataFrame:
        """The same for x, y and z of the vertices that are neither fake, split nor merged."""
        return _moments(self._vertices[["x", "y", "z"]].dropna())

    def __repr__(self) -> str:
        lines = [f"{name:18} {value:.4f}" for name, value in self.figures.items() if np.isfinite(value)]
        return "\n".join(lines + [f"({note})" for note in self.notes])
