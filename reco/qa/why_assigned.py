"""Who bid for a cluster, and which rule decided."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from reco.engine.cuts import Cut, Inquiry
from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.engine.steps import Step
from reco.engine.table import Access, Columns, Table
from reco.tracking.association import ACCEPTED, BIDDING, REJECTED, Claims, Owners, Standings, remaining_quality
from reco.tracking.first_comer import Arrivals


class Contest(NamedTuple):
    cluster: int
    track: int  # or -1
    decision: str
    bids: pd.DataFrame  # by candidate: its hits, first quality, last bid's quality, and what became of it

    def __repr__(self) -> str:
        return f"Cluster {self.cluster}: {self.decision}." + f"\n{self.bids}" * bool(len(self.bids))


def _written(run: Run, step: Step, table: type[Table]) -> Columns:
    return run.store.on_host(next(version for version in step.writes if version.table is table))


def _steps_writing(run: Run, table: type[Table]) -> list[Step]:
    return [step for step in run.chain.steps if any(version.table is table for version in step.writes)]


def contest_of(run: Run, candidate: int) -> tuple[str, int, Cut | None]:
    """The step that settled a candidate's fate, how many hits it had lost by then, and the rule that made it give up."""
    candidates, listed = run.columns("candidates"), run.columns("candidate_hits")
    step = next(s for s in _steps_writing(run, Standings) if _written(run, s, Standings)["status"][candidate] != BIDDING)
    rows = candidates["first_hit"][candidate] + np.arange(candidates["n_hits"][candidate])
    inquiry, hits = Inquiry(run, step), listed["hit"][rows]
    if any(version.table is Claims for version in step.reads):
        claims = run.store.on_host(next(version for version in step.reads if version.table is Claims))
        kept = claims["best_bid"][hits] == _written(run, step, Standings)["bid"][candidate]
    else:
        owners = [version for version in step.reads if version.table is Owners]
        kept = run.store.on_host(owners[0])["candidate"][hits] < 0 if owners else np.ones(len(hits), bool)
    if run.columns(Standings)["status"][candidate] == ACCEPTED or not hasattr(inquiry.tables, "rules"):
        return step.name, int((~kept).sum()), None
    layers = listed["layer"][rows][kept]
    quality = run.columns("qualities")["quality"][candidate]
    inquiry.ask(remaining_quality, quality, len(hits), int(kept.sum()), int(np.count_nonzero(np.diff(layers, prepend=-1))))
    return step.name, int((~kept).sum()), inquiry.deciding


def why_assigned(run: Run, cluster: int) -> Contest:
    """The candidates that held a cluster, and the rule that chose among them. It needs `chain.start(event).finish()`."""
    if not run.done:
        raise RecoError("Only a finished run knows who gets a cluster: finish() it first.")
    tracks, candidates = run.columns("assignments")["track"], run.columns("candidates")
    if not 0 <= cluster < len(tracks):
        raise RecoError(f"There is no cluster {cluster}: the event has {len(tracks):,}, numbered from 0.")
    rows = np.searchsorted(candidates["first_hit"], np.flatnonzero(run.columns("candidate_hits")["hit"] == cluster), "right") - 1
    standings, owner = run.columns(Standings), run.columns(Owners)["candidate"][cluster]
    bids = pd.DataFrame(
        {
            "hits": candidates["n_hits"][rows],
            "quality": run.columns("qualities")["quality"][rows],
            "last_bid": standings["quality"][rows],
        },
        pd.Index(rows, name="candidate"),
    )
    bids["outcome"] = [_outcome(run, int(row), row == owner) for row in rows]
    bids.loc[bids.quality < -1e38, ["quality", "last_bid"]] = np.nan
    bids = bids.sort_values("quality", ascending=False, kind="stable")
    return Contest(cluster, int(tracks[cluster]), _decision(run, cluster, rows, owner, tracks[cluster]), bids)


def _outcome(run: Run, candidate: int, owns: bool) -> str:
    step, lost, cut = contest_of(run, candidate)
    if run.columns(Standings)["status"][candidate] != REJECTED:
        return f"track {run.columns('track_numbers')['start'][candidate]} since {step}" + ", without this cluster" * (not owns)
    if cut is None:
        return "ruled out by its fit" if run.columns("qualities")["quality"][candidate] < -1e38 else f"gave up in {step}"
    return f"gave up in {step} with {lost} hit(s) lost: {cut.name} is {cut.threshold:g}, and it had {cut.value:.3g}"


def _decision(run: Run, cluster: int, rows: np.ndarray, owner: int, track: int) -> str:
    if owner < 0:
        return f"on no track, since all {len(rows)} candidate(s) that hold it gave up" if len(rows) else "no candidate holds it"
    step = next(step for step in _steps_writing(run, Owners) if _written(run, step, Owners)["candidate"][cluster] >= 0)
    before = run.store.on_host(next(version for version in step.reads if version.table is Standings))
    rivals = [row for row in rows if row != owner and before["status"][row] == BIDDING]
    won = f"candidate {owner} (track {track}) got it in {step.name}"
    if not rivals:
        return f"{won}, as the only bidder" + " left" * (len(rows) > 1)
    rival = max(rivals, key=lambda row: before["bid"][row])
    own, other = before["quality"][owner], before["quality"][rival]
    if any(Arrivals in step.kernel.tables(Access.OUT) for step in run.chain.steps):
        length, other_length = before["bid"][[owner, rival]] >> 32
        if length > other_length:
            return f"{won}, by the teaching rule: {length} free hits against candidate {rival}'s {other_length}"
        return f"{won}, by the teaching rule: it is as long as candidate {rival}, and its thread came first"
    if own == other:
        return f"{won}, in a tie with candidate {rival} at quality {own:.8g}, by its lower row"
    how = "higher quality" if own > other else "a higher bid, with quality"
    return f"{won}, by {how} {own:.8g} against candidate {rival}'s {other:.8g}"
