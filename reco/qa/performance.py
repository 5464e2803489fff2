"""How well a chain reconstructs: rates, resolutions and pulls against truth, over one run or many."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reco.engine.checkpoint import refuse_outdated
from reco.engine.errors import RecoError, unknown
from reco.engine.run import Run
from reco.family import Family, family_of
from reco.qa.analysis import ONE_SIGMA, Tables, TruthAnalysis, half_width

FEWEST_FOR_A_WIDTH = 10
LARGEST_PULL = 5.0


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


def judged_family(run: Run) -> Family:
    refuse_outdated(run)
    if not isinstance(run, Run):
        raise RecoError(f"Only a run can be judged, not a {type(run).__name__}.")
    family = family_of(run)
    if family is None:
        raise RecoError("This event has no truth: it is made of bare tables, and belongs to no detector.")
    return family


def _check_name(what: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise unknown(what, name, known)


def _moments(pulls: pd.DataFrame) -> pd.DataFrame:
    core = pulls[pulls.abs() < LARGEST_PULL]
    return pd.DataFrame({"mean": core.mean(), "width": core.std(), "outside": core.isna().mean(), "full_width": pulls.std()})


class Performance:
    """`figures` holds the numbers, the methods give `hist` objects, and `reco.plot.performance` draws the page.

    `rates` defines each rate, on the pandas `tables` of all runs: particles and tracks; and for the particles that have a
    fitted track, a row each in fitted, residuals and pulls. A family may add tables.
    """

    def __init__(self, runs: Iterable[Run]) -> None:
        each_runs_tables: list[Tables] = []
        notes: list[str] = []
        for run in runs:
            family = judged_family(run)
            if not each_runs_tables:
                self.family = family
                self._analysis: TruthAnalysis = family.truth()
            elif family.name != self.family.name:
                raise RecoError(f"The runs of {self.family.noun} and of {family.noun} cannot be judged together.")
            each_runs_tables.append(self._analysis.tables(run))
            notes += self._analysis.notes(run)
        if not each_runs_tables:
            raise RecoError("There is no run to judge.")
        self.tables = {
            name: pd.concat([tables[name] for tables in each_runs_tables], join="inner", ignore_index=True)
            for name in each_runs_tables[0]
        }
        self.events = len(each_runs_tables)
        self.notes = list(dict.fromkeys(notes))
        self.rates = self._analysis.rates
        self.figures = self._analysis.figures(self.tables)

    def _histogram(self, against: str) -> Any:
        import hist

        edges, label = self._analysis.axes[against]
        return hist.Hist(hist.axis.Variable(edges, name=against, label=label))

    def _fit_table(self, name: str, min_pt: float = 0.0) -> pd.DataFrame:
        if name not in self.tables:
            raise RecoError(f"The fits of {self.family.noun} are not compared with truth.")
        return self.tables[name][self.tables["fitted"].pt > min_pt] if min_pt else self.tables[name]

    def rate(self, name: str | None = None, against: str | None = None) -> Rate:
        """One of `rates` against pt, eta or phi; by default the efficiency against pt.

        Against eta and phi, only the particles above the rate's `min_pt` count.
        """
        name = next(iter(self.rates), "") if name is None else name
        _check_name("rate", name, self.rates)
        definition = self.rates[name]
        against = definition.axes[0] if against is None else against
        _check_name("axis", against, definition.axes)
        rows, passed = definition.outcomes(self.tables, against)
        return Rate(self._histogram(against).fill(rows[against][passed]), self._histogram(against).fill(rows[against]))

    def vertex_efficiency(self) -> Rate:
        """Of the collisions with no other within 0.3 mm, those with a vertex within 0.1 mm, against their tracks."""
        if "vertex_efficiency" not in self.rates:
            raise RecoError(self._analysis.no_vertices)
        return self.rate("vertex_efficiency")

    def resolution(self, parameter: str = "pt", against: str = "pt") -> Any:
        """Half of the central 68% of fit - truth; for pt, as a share of the true pt. NaN in a bin with few tracks."""
        residuals = self._fit_table("residuals")
        fitted = self.tables["fitted"]
        _check_name("parameter", parameter, residuals.columns)
        _check_name("axis", against, [name for name in self._analysis.axes if name in fitted])
        widths = self._histogram(against)
        groups = residuals[parameter].groupby(pd.cut(fitted[against], widths.axes[0].edges, right=False), observed=False)
        widths[...] = groups.agg(half_width).where(groups.size() >= FEWEST_FOR_A_WIDTH).to_numpy(float)
        return widths

    def pull(self, parameter: str, min_pt: float = 0.0) -> Any:
        """(fit - truth) / error, for a fitted parameter: of a helix d0, z0, phi, cot_theta or q_over_pt."""
        import hist

        pulls = self._fit_table("pulls", min_pt)
        _check_name("parameter", parameter, pulls.columns)
        axis = hist.axis.Regular(40, -LARGEST_PULL, LARGEST_PULL, name=parameter, label=f"pull of {parameter}")
        return hist.Hist(axis).fill(pulls[parameter])

    def pull_moments(self, min_pt: float = 0.0) -> pd.DataFrame:
        """For each parameter: the pulls' mean and width within ±5, the share outside that, and the width of them all."""
        return _moments(self._fit_table("pulls", min_pt))

    def vertex_pull_moments(self) -> pd.DataFrame:
        """The same for x, y and z of the vertices that are neither fake, split nor merged."""
        if "vertices" not in self.tables:
            raise RecoError(self._analysis.no_vertices)
        return _moments(self.tables["vertices"][["x", "y", "z"]].dropna())

    def __repr__(self) -> str:
        lines = [f"{name:18} {value:.4f}" for name, value in self.figures.items() if np.isfinite(value)]
        return "\n".join(lines + [f"({note})" for note in self.notes])
