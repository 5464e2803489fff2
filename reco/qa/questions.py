"""One entry for each question about a run, whatever its detector."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import pandas as pd

from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.qa import matching
from reco.qa.performance import Performance
from reco.qa.pulls import residuals
from reco.qa.tpc_matching import match_tpc
from reco.qa.tpc_performance import TpcPerformance, tpc_residuals
from reco.qa.tpc_why import TpcDetective, tpc_contest
from reco.qa.verdict import Verdict
from reco.qa.why_assigned import Contest, silicon_contest
from reco.qa.why_lost import Detective
from reco.tpc.event import TpcEvent


def is_tpc(run: object) -> bool:
    return isinstance(run, Run) and isinstance(run.event, TpcEvent)


def match(run: Run) -> Any:
    """Tracks against true particles. In silicon they match if their common hits are more than half of each.

    In a TPC a track needs 90% of its clusters from one particle, as in ALICE.
    """
    return match_tpc(run) if is_tpc(run) else matching.match(run)


def performance(runs: Run | Iterable[Run]) -> Performance:
    """Judge finished runs against their events' truth. They are taken one at a time, so a generator saves memory."""
    rest = iter(runs if isinstance(runs, Iterable) else [runs])
    if (first := next(rest, None)) is None:
        raise RecoError("There is no run to judge.")
    return (TpcPerformance if is_tpc(first) else Performance)(itertools.chain([first], rest))


def pulls(run: Run, min_pt: float = 0.0) -> pd.DataFrame:
    """(fit - truth) / error for each matched track of a particle from the beam line, by track."""
    true, gaps, errors = (tpc_residuals if is_tpc(run) else residuals)(run, match(run).particles)
    return (gaps / errors)[true.pt > min_pt]


def detective(run: Run) -> Any:
    """Keep one to ask about many particles of the same run."""
    if not run.done:
        raise RecoError("Only a finished run knows which particles are lost: finish() it first.")
    return TpcDetective(run) if is_tpc(run) else Detective(run)


def why_lost(run: Run, particle_id: int) -> Verdict:
    """The kernel and the cut that lost a particle, with value and threshold. It needs `chain.start(event).finish()`."""
    return detective(run).why_lost(particle_id)


def why_assigned(run: Run, cluster: int) -> Contest:
    """The candidates that held a cluster, and the rule that chose among them. It needs `chain.start(event).finish()`."""
    if not run.done:
        raise RecoError("Only a finished run knows who gets a cluster: finish() it first.")
    if not 0 <= cluster < (clusters := len(run.columns("assignments")["track"])):
        raise RecoError(f"There is no cluster {cluster}: the event has {clusters:,}, numbered from 0.")
    return (tpc_contest if is_tpc(run) else silicon_contest)(run, cluster)
