"""Why track following missed a particle's hits: its own code runs again in Python, and is watched."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from reco.debug.cuts import Cut, Inquiry, Threshold
from reco.engine.memory import HOST
from reco.engine.places.python import TableView, in_python
from reco.engine.steps import Step
from reco.engine.table import Access
from reco.qa.explanations import LossCause
from reco.silicon.following import extension, hit_search
from reco.silicon.truth.lost_seed import named
from reco.silicon.truth.searches import Search
from reco.tracking.kalman import INWARDS, OUTWARDS

ANY_CHI2 = 1e20


def lost_in_following(search: Search, candidate: int, own: list[int]) -> LossCause:
    """`own` are the particle's rows of the binned hits, from the inside out."""
    binned = search.columns("binned_hits")
    followed = search.columns("candidates")
    first = followed["first_hit"][candidate]
    count = followed["n_hits"][candidate]
    held = search.columns("candidate_hits")["hit"][first : first + count]
    missed = [row for row in own if binned["hit"][row] not in held]
    outwards = search.step("follow_outwards")
    inwards = search.step("follow_inwards")
    if not missed:
        return LossCause(
            outwards.name, f"its candidate {candidate} finds all its free hits, but they are too few among the others"
        )
    for step, direction in ((outwards, OUTWARDS), (inwards, INWARDS)):
        if causes := _misses(search, step, direction, candidate, missed):
            return causes[0]
    last = np.flatnonzero(binned["hit"] == held[-1])[0]
    if beyond := [row for row in missed if binned["r"][row] > binned["r"][last]]:
        return LossCause(
            outwards.name, f"its candidate {candidate} ends at {named(search, last)}, short of {named(search, beyond[0])}"
        )
    return LossCause(
        search.step("collect_hits", "copy_true_seeds").name, f"its candidate {candidate} skips {named(search, missed[0])}"
    )


def _arguments(search: Search, step: Step) -> list[Any]:
    """What the kernel was given. The tables that it writes are copies."""
    views = []
    for parameter, version in zip(step.kernel.parameters, step.reads, strict=True):
        if parameter.access is Access.READ:
            views.append(Inquiry.view(search.run, version))
        else:
            buffer = HOST.copy_in(version.table, search.run.store.on_host(version))
            views.append(TableView(parameter, buffer))
    return step.kernel.arguments(views)


def _misses(search: Search, step: Step, direction: int, candidate: int, missed: list[int]) -> list[LossCause]:
    search_layer = in_python(hit_search.search_layer)
    score_again = in_python(hit_search.score_again)
    takes_next_hit = in_python(hit_search.takes_next_hit)
    hit_score = in_python(hit_search.hit_score)
    causes = []
    tables, growing = _arguments(search, step)
    hits, binned, _, _, cuts = tables.search

    def deciding(chi2: float, score: float, is_overlap: bool) -> Cut | None:
        least = "min_overlap_score" if is_overlap else "min_hit_score"
        name, value = ("max_hit_chi2", chi2) if chi2 > cuts.max_hit_chi2 else (least, score)
        fails = name != least or score <= getattr(cuts, least)
        return Cut(f"{step.processor}.{name}", float(value), float(getattr(cuts, name)), "") if fails else None

    def explain(layer: int, n_taken: int, n_listed: int, helix: Any, covariance: Any, shortlist: Any) -> None:
        """For the missed hits of a layer: at its first search, and when the track takes no more hits there."""
        takes_one = takes_next_hit(n_taken, n_listed, shortlist, cuts)
        if takes_one and n_taken > 0:
            return
        for row in (row for row in missed if binned.layer[row] == layer):
            seen: list[Cut] = []
            no_cut = copy.copy(cuts)
            no_cut.max_hit_chi2 = Threshold(Cut("", np.nan, ANY_CHI2, ""), seen)  # it only notes the value
            score = hit_score(row, helix, covariance, hits, binned, no_cut)
            reason = f"it misses {named(search, row)}"
            if cut := deciding(seen[-1].value if seen else np.inf, score, n_taken > 0):
                causes.append(LossCause(step.name, reason, *cut))
            elif takes_one and score < shortlist.scores[0]:
                rival = f"the score of {named(search, shortlist.rows[0])}"
                causes.append(LossCause(step.name, reason, rival, float(score), float(shortlist.scores[0])))
            else:
                causes.append(LossCause(step.name, f"{reason}, which lies outside the search window"))

    def watched_search(first_layer_slice: int, layer: int, helix: Any, covariance: Any, shortlist: Any, group: Any) -> int:
        n_listed = search_layer(first_layer_slice, layer, helix, covariance, shortlist, group)
        explain(layer, 0, n_listed, helix, covariance, shortlist)
        return n_listed

    def watched_scoring(n_taken: int, n_listed: int, helix: Any, covariance: Any, shortlist: Any, group: Any) -> int:
        n_listed = score_again(n_taken, n_listed, helix, covariance, shortlist, group)
        explain(binned.layer[shortlist.rows[0]], n_taken, n_listed, helix, covariance, shortlist)
        return n_listed

    watched = {hit_search.search_layer: watched_search, hit_search.score_again: watched_scoring}
    with np.errstate(all="ignore"):
        in_python(extension.follow, watched)(candidate, direction, tables, growing)
    return causes
