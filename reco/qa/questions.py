"""One entry for each question about a run, whatever its detector."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import pandas as pd

from reco.barrel.event import BarrelFrame
from reco.barrel.truth.matching import match_barrel
from reco.barrel.truth.performance import BarrelPerformance, combined_residuals
from reco.barrel.truth.why import BarrelDetective
from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.qa.performance import Performance
from reco.qa.pulls import residuals
from reco.qa.verdict import Verdict
from reco.silicon.truth import matching
from reco.silicon.truth.why_assigned import Contest, silicon_contest
from reco.silicon.truth.why_lost import Detective
from reco.tpc.event import TpcEvent
from reco.tpc.truth.matching import match_tpc
from reco.tpc.truth.performance import TpcPerformance, tpc_residuals
from reco.tpc.truth.why import TpcDetective, tpc_contest


class Judge(NamedTuple):
    """How one kind of detector answers each question."""

    match: Callable[[Run], Any]
    performance: type[Performance]
    residuals: Callable[[Run, pd.DataFrame], tuple[pd.DataFrame, ...]]
    detective: Callable[[Run], Any]
    contest: Callable[[Run, int], Contest]


SILICON = Judge(matching.match, Performance, residuals, Detective, silicon_contest)
OTHERS = {
    TpcEvent: Judge(match_tpc, TpcPerformance, tpc_residuals, TpcDetective, tpc_contest),
    BarrelFrame: Judge(match_barrel, BarrelPerformance, combined_residuals, BarrelDetective, tpc_contest),
}


def _judge(run: object) -> Judge:
    return next((judge for kind, judge in OTHERS.items() if isinstance(getattr(run, "event", None), kind)), SILICON)


def match(run: Run) -> Any:
    """Tracks against true particles. In silicon they match if their common hits are more than half of each.

    In a TPC a track needs 90% of its clusters from one particle, as in ALICE. A barrel's track has its TPC track's particle.
    """
    return _judge(run).match(run)


def performance(runs: Run | Iterable[Run]) -> Performance:
    """Judge finished runs against their events' truth. They are taken one at a time, so a generator saves memory."""
    rest = iter(runs if isinstance(runs, Iterable) else [runs])
    if (first := next(rest, None)) is None:
        raise RecoError("There is no run to judge.")
    return _judge(first).performance(itertools.chain([first], rest))


def pulls(run: Run, min_pt: float = 0.0) -> pd.DataFrame:
    """(fit - truth) / error for each matched track of a particle from the beam line, by track."""
    true, gaps, errors = _judge(run).residuals(run, match(run).particles)
    return (gaps / errors)[true.pt > min_pt]


def detective(run: Run) -> Any:
    """Keep one to ask about many particles of the same run."""
    if not run.done:
        raise RecoError("Only a finished run knows which particles are lost: finish() it first.")
    return _judge(run).detective(run)


def why_lost(run: Run, particle_id: int) -> Verdict:
    """The kernel and the cut that lost a particle, with value and threshold. It needs `chain.start(event).finish()`."""
    return detective(run).why_lost(particle_id)


def why_assigned(run: Run, cluster: int) -> Contest:
    """The candidates that held a cluster, and the rule that chose among them. It needs `chain.start(event).finish()`."""
    if not run.done:
        raise RecoError("Only a finished run knows who gets a cluster: finish() it first.")
    if isinstance(run.event, BarrelFrame):
        raise RecoError('Each detector has clusters of its own: ask about run.part("its") or run.part("tpc").')
    if not 0 <= cluster < (clusters := len(run.columns("assignments")["track"])):
        raise RecoError(f"There is no cluster {cluster}: the event has {clusters:,}, numbered from 0.")
    return _judge(run).contest(run, cluster)
