"""Who bid for a cluster, and which rule decided."""

from __future__ import annotations

import numpy as np
import pandas as pd

from reco.debug.cuts import Cut
from reco.engine.run import Run
from reco.engine.table import Access
from reco.qa.explanations import Contest
from reco.silicon.truth.searches import Search, holders, searches
from reco.tracking.association import ACCEPTED, BIDDING, REJECTED, UNUSABLE, Claims, Owners, Standings, remaining_quality
from reco.tracking.first_comer import Arrivals


def contest_of(search: Search, candidate: int) -> tuple[str, int, Cut | None]:
    """The step that settled a candidate's fate, how many hits it had lost by then, and the rule that made it give up."""
    candidates = search.columns("candidates")
    listed = search.columns("candidate_hits")
    step = next(s for s in search.writing(Standings) if search.written(s, Standings)["status"][candidate] != BIDDING)
    rows = candidates["first_hit"][candidate] + np.arange(candidates["n_hits"][candidate])
    inquiry = search.inquiry(step)
    hits = listed["hit"][rows]
    if claims := search.read(step, Claims):
        kept = claims["best_bid"][hits] == search.written(step, Standings)["bid"][candidate]
    else:
        kept = owners["candidate"][hits] < 0 if (owners := search.read(step, Owners)) else np.ones(len(hits), bool)
    if search.columns(Standings)["status"][candidate] == ACCEPTED or not hasattr(inquiry.tables, "rules"):
        return step.name, int((~kept).sum()), None
    layers = listed["layer"][rows][kept]
    quality = search.columns("qualities")["quality"][candidate]
    inquiry.ask(remaining_quality, quality, len(hits), int(kept.sum()), int(np.count_nonzero(np.diff(layers, prepend=-1))))
    return step.name, int((~kept).sum()), inquiry.deciding


def track_of(search: Search, candidate: int) -> int:
    """The row that an accepted candidate has among the final tracks."""
    return int(search.whole.columns("assignments")["track"][search.columns(Owners)["candidate"] == candidate].max())


def silicon_contest(run: Run, cluster: int) -> Contest:
    tracks = run.columns("assignments")["track"]
    passes = searches(run)
    bids = [_bids(search, cluster) for search in passes]
    all_bids = pd.concat([some for some in bids if len(some)] or bids[:1])
    decision = (
        f"on no track, since all {len(all_bids)} candidate(s) that hold it gave up" if len(all_bids) else "no candidate holds it"
    )
    for search, some in zip(passes, bids, strict=True):
        if (owner := search.columns(Owners)["candidate"][cluster]) >= 0:
            decision = _decision(search, cluster, some.index.to_numpy(), owner)
            if tracks[cluster] < 0 and "residuals" in run:
                decision += (
                    f"; but drop_outliers took it off, for a chi-square of {run.columns('residuals')['chi2'][cluster]:.4g}"
                )
    return Contest(cluster, int(tracks[cluster]), decision, all_bids)


def _bids(search: Search, cluster: int) -> pd.DataFrame:
    candidates = search.columns("candidates")
    owner = search.columns(Owners)["candidate"][cluster]
    rows = holders(candidates, search.columns("candidate_hits")["hit"] == cluster)
    columns = {"pass": search.name.removesuffix(" pass")} if search.name else {}
    bids = pd.DataFrame(columns | {"hits": candidates["n_hits"][rows]}, pd.Index(rows, name="candidate"))
    bids["quality"], bids["last_bid"] = (search.columns(table)["quality"][rows] for table in ("qualities", "standings"))
    bids.loc[bids.quality == np.float32(UNUSABLE), ["quality", "last_bid"]] = np.nan
    bids["outcome"] = [_outcome(search, int(row), row == owner) for row in rows]
    return bids.sort_values("quality", ascending=False, kind="stable")


def _outcome(search: Search, candidate: int, owns: bool) -> str:
    step, lost, cut = contest_of(search, candidate)
    if search.columns(Standings)["status"][candidate] != REJECTED:
        outcome = f"track {track_of(search, candidate)} since {step}"
        return outcome if owns else f"{outcome}, without this cluster"
    if cut is None:
        is_unusable = search.columns("qualities")["quality"][candidate] == np.float32(UNUSABLE)
        return "ruled out by its fit" if is_unusable else f"gave up in {step}"
    return f"gave up in {step} with {lost} hit(s) lost: {cut.name} is {cut.threshold:g}, and it had {cut.value:.3g}"


def _decision(search: Search, cluster: int, rows: np.ndarray, owner: int) -> str:
    step = next(step for step in search.writing(Owners) if search.written(step, Owners)["candidate"][cluster] >= 0)
    before = search.read(step, Standings) or search.written(step, Standings)
    rivals = [row for row in rows if row != owner and before["status"][row] == BIDDING]
    won = f"candidate {owner} (track {track_of(search, owner)}) got it in {step.name}"
    if search.name:
        won += f" of the {search.name}"
    if not rivals:
        return f"{won}, as the only bidder left" if len(rows) > 1 else f"{won}, as the only bidder"
    rival = max(rivals, key=lambda row: before["bid"][row])
    own = before["quality"][owner]
    other = before["quality"][rival]
    if any(Arrivals in step.kernel.tables(Access.OUT) for step in search.steps):
        length, other_length = before["bid"][[owner, rival]] >> 32
        if length > other_length:
            return f"{won}, by the teaching rule: {length} free hits against candidate {rival}'s {other_length}"
        return f"{won}, by the teaching rule: it is as long as candidate {rival}, and its thread came first"
    if own == other:
        return f"{won}, in a tie with candidate {rival} at quality {own:.8g}, by its lower row"
    how = "higher quality" if own > other else "a higher bid, with quality"
    return f"{won}, by {how} {own:.8g} against candidate {rival}'s {other:.8g}"
