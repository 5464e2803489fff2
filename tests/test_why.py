import numpy as np
import pytest

import reco
from reco import kernels as rk
from reco import tables
from reco.qa.why_assigned import why_assigned
from reco.qa.why_lost import Detective, why_lost


@pytest.mark.parametrize(
    ("setting", "threshold", "kernel", "value"),
    [
        ("doublets.min_pt", 2.0, "count_doublets", pytest.approx(1.0, rel=0.2)),
        ("doublets.max_z0", 10.0, "count_doublets", pytest.approx(40.0, abs=1)),
        ("triplets.min_pt", 3.0, "count_triplets", pytest.approx(1.0, rel=0.2)),
        ("triplets.max_kink", 0.0, "count_triplets", None),
        ("candidates.min_score", 500.0, "nominate_paths", None),
        ("fit.max_chi2", 0.0, "fit_candidates", None),
        ("association.min_layers", 5, "claim_hits", 4),
        ("association.min_quality", 500.0, "claim_hits", None),
    ],
)
def test_a_cut_that_is_tightened_gets_the_blame(chain, setting, threshold, kernel, value):
    event = reco.simulate(muons={"pt": 1.0, "eta": 0.4, "phi": 1.0, "z0": 40.0}, noise=0, dead_modules=0)
    run, particle = chain.start(event, "cpu").finish(), event.truth.particles["particle_id"][0]
    assert why_lost(run, particle).kernel is None
    verdict = why_lost(run.change({setting: threshold}), particle)
    assert (verdict.kernel, verdict.cut, verdict.threshold) == (kernel, setting, threshold)
    assert (verdict.value > threshold) == (".max_" in setting) and value in (None, verdict.value)


def test_every_lost_particle_gets_a_verdict(chain):
    detective = Detective(chain.start(reco.simulate(collisions=60, seed=5), "cpu").finish())
    lost = detective.matches.particles.query("track < 0")
    kernels = {detective.why_lost(particle).kernel for particle in lost.index}
    assert len(kernels) > 2 and kernels <= {step.name for step in chain.steps}


@rk.kernel(over=tables.Candidates)
def round_qualities(i: int, qualities: rk.InOut[tables.Qualities]) -> None:
    if qualities.quality[i] > 0.0:
        qualities.quality[i] = float(int(qualities.quality[i]))


@pytest.mark.parametrize(
    ("rule", "words"), [("total-order", ["its lower row", "higher quality", "only bidder"]), ("first-comer", ["came first"])]
)
def test_a_clusters_contest_lists_its_bidders_and_the_rule(event, rule, words):
    run = reco.chain(event.detector, association=rule).insert(round_qualities, after="fit").start(event, "cpu").finish()
    holders, decisions = run["candidates"].hits.tolist(), ""
    for cluster in np.flatnonzero(run.columns("assignments")["track"] >= 0)[::20]:
        contest = why_assigned(run, cluster)
        assert sorted(contest.bids.index) == [row for row, hits in enumerate(holders) if cluster in hits]
        assert cluster in run["tracks"].hits[contest.track].tolist()
        decisions += contest.decision
    assert all(word in decisions for word in words)
