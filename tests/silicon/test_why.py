import numpy as np
import pytest

import reco
from reco import kernels as rk
from reco import tables
from reco.qa import why_assigned, why_lost
from reco.silicon.truth.why_lost import SiliconLossAnalysis

MUON = reco.simulate(muons={"pt": 1.0, "eta": 0.4, "phi": 1.0, "z0": 40.0}, noise=0, dead_modules=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "threshold", "kernel", "value"),
    [
        ("doublets.min_pt", 2.0, "count_doublets", pytest.approx(1.0, rel=0.2)),
        ("doublets.max_z0", 10.0, "count_doublets", pytest.approx(40.0, abs=1)),
        ("triplets.min_pt", 3.0, "count_triplets", pytest.approx(1.0, rel=0.2)),
        ("triplets.max_kink", 0.0, "count_junctions", None),
        ("candidates.min_score", 500.0, "nominate_paths", None),
        ("fit.max_chi2", 0.0, "fit_candidates", None),
        ("association.min_layers", 9, "claim_hits", None),
        ("association.min_quality", 500.0, "claim_hits", None),
    ],
)
@pytest.mark.parametrize("prefixes", [[""], ["", "soft_", "displaced_"]], ids=["pixels", "three passes"])
def test_a_cut_that_is_tightened_gets_the_blame(prefixes, setting, threshold, kernel, value):
    chain = reco.chain(MUON.detector, pixels_only=len(prefixes) == 1)
    run, particle = chain.start(MUON, "cpu").finish(), MUON.truth.particles["particle_id"][0]
    assert why_lost(run, particle).kernel is None
    verdict = why_lost(run.change({prefix + setting: threshold for prefix in prefixes}), particle)
    assert (verdict.kernel.split("#")[0], verdict.cut, verdict.threshold) == (kernel, prefixes[-1] + setting, threshold)
    assert (verdict.value > threshold) == (".max_" in setting) and value in (None, verdict.value)


@pytest.mark.parametrize(("setting", "threshold"), [("following.max_hit_chi2", 0.0), ("following.min_hit_score", 100.0)])
def test_a_cut_of_track_following_gets_the_blame(setting, threshold):
    chain = reco.chain(MUON.detector, seeding="truth", settings={setting: threshold, "association.min_quality": 1e3})
    verdict = why_lost(chain.start(MUON, "cpu").finish(), MUON.truth.particles["particle_id"][0])
    assert (verdict.kernel, verdict.cut, verdict.threshold) == ("follow_outwards", setting, threshold)
    assert "(layer 3)" in verdict.reason and (verdict.value > threshold) == (".max_" in setting)


@pytest.fixture(scope="module")
def busy():
    return reco.simulate(collisions=60, seed=5)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"pixels_only": True}, {"seeding": "middle-hit"}, {"seeding": "truth"}], ids=str)
def test_every_lost_particle_gets_a_verdict(options, busy):
    chain = reco.chain("silicon", **options)
    loss_analysis = SiliconLossAnalysis(chain.start(busy, "cpu").finish())
    lost = loss_analysis.matches.particles.query("track < 0")
    kernels = {loss_analysis.why_lost(particle).kernel for particle in lost.index}
    assert len(kernels) > 2 and kernels <= {step.name for step in chain.steps}


@rk.kernel(over=tables.Candidates)
def round_qualities(i: int, qualities: rk.InOut[tables.Qualities]) -> None:
    if qualities.quality[i] > 0.0:
        qualities.quality[i] = 10.0 * float(int(0.1 * qualities.quality[i]))


@pytest.mark.parametrize(
    ("rule", "words"), [("total-order", ["its lower row", "higher quality", "only bidder"]), ("first-comer", ["came first"])]
)
def test_a_clusters_contest_lists_its_bidders_and_the_rule(rule, words, crowded):
    chain = reco.chain("silicon", pixels_only=True, association=rule).insert(round_qualities, after="fit")
    run = chain.start(crowded, "cpu").finish()
    holders, decisions = run["candidates"].hits.tolist(), ""
    for cluster in np.flatnonzero(run.columns("assignments")["track"] >= 0)[::60]:
        contest = why_assigned(run, cluster)
        assert sorted(contest.bids.index) == [row for row, hits in enumerate(holders) if cluster in hits]
        assert cluster in run["tracks"].hits[contest.track].tolist()
        decisions += contest.decision
    assert all(word in decisions for word in words)


@pytest.mark.slow
def test_a_clusters_contest_names_its_track_in_any_pass(finished):
    tracks = finished.columns("assignments")["track"]
    decisions = {cluster: why_assigned(finished, cluster).decision for cluster in np.flatnonzero(tracks >= 0)[::25]}
    assert all(f"(track {tracks[cluster]})" in decision for cluster, decision in decisions.items())
    assert all(any(f"{name} pass" in decision for decision in decisions.values()) for name in ("stiff", "soft", "displaced"))


def test_a_contest_shows_as_a_table_and_names_stay_text(finished):
    contest = why_assigned(finished, int(np.argmax(finished.columns("assignments")["track"])))
    page = contest._replace(decision="<i>x</i>", bids=contest.bids.assign(outcome="<i>y</i>"))._repr_html_()
    assert "<table" in page and "&lt;i&gt;x" in page and "&lt;i&gt;y" in page and "<i>" not in page
