"""The figures against truth, checked by plain counting."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import reco


@pytest.fixture(scope="module")
def poor(chain):
    """With short tracks, so that there are fakes, duplicates and lost particles to count."""
    settings = {"following.max_holes": 1, "following.max_hit_chi2": 1.0, "soft_following.max_hit_chi2": 1.0}
    return chain.with_settings(settings | {"clustering.min_charge": 8.0}).run(reco.simulate(collisions=30, seed=4), "cpu")


@pytest.mark.slow
def test_the_summary_is_what_plain_counting_gives(poor):
    particles, hits = (pd.DataFrame(columns) for columns in poor.event.truth)
    labels = list(zip(poor.event.hit_tracks(poor).tolist(), hits.particle_id, strict=True))
    common, lengths, sizes = Counter(labels), Counter(track for track, _ in labels), Counter(hits.particle_id)
    pure = [(t, p) for (t, p), count in common.items() if t >= 0 and p and 2 * count > lengths[t]]
    matched = {(t, p) for t, p in pure if 2 * common[t, p] > sizes[p]}
    tracks = {track for track, length in lengths.items() if track >= 0 and length >= 3}
    pt, size = np.hypot(particles.px, particles.py), particles.particle_id.map(sizes)
    eta, found = np.abs(np.arcsinh(particles.pz / pt)), particles.particle_id.isin([p for t, p in matched if t in tracks])
    expected = {
        "efficiency": found[(pt > 0.9) & (eta < 4) & (size >= 3)].mean(),
        "efficiency_soft": found[(pt > 0.2) & (eta < 4) & (size >= 3)].mean(),
        "fake_rate": len(tracks - {t for t, _ in matched}) / len(tracks),
        "duplicate_rate": (len(pure) - len({p for _, p in pure})) / len(tracks),
        "efficiency_long": found[(pt > 1) & (eta < 2.5) & (size >= 7)].mean(),
        "trackml_score": hits.weight[[label in matched for label in labels]].sum() / hits.weight.sum(),
    }
    assert all(0 < value < 1 for value in expected.values()) and (poor.event.hit_clusters(poor) < 0).any()
    assert reco.qa.match(poor).summary() == pytest.approx(expected)


@pytest.mark.slow
def test_rates_add_up_over_events_and_have_binomial_intervals(poor, finished):
    both, alone = reco.qa.performance(run for run in (poor, finished)), [reco.qa.performance(run) for run in (poor, finished)]
    for name in ("efficiency", "fake_rate", "duplicate_rate"):
        rate = both.rate(name, "phi")
        assert rate.passed == alone[0].rate(name, "phi").passed + alone[1].rate(name, "phi").passed
        assert rate.passed.sum() / rate.total.sum() == pytest.approx(both.figures[name.replace("ency", "ency_soft")])
        exact = binomtest(int(rate.passed[3]), int(rate.total[3])).proportion_ci(0.95)
        assert rate.interval(0.95)[:, 3] == pytest.approx(tuple(exact))
    assert both.pull("d0").sum(flow=True) == len(reco.qa.pulls(poor)) + len(reco.qa.pulls(finished))
    assert both.resolution("d0")[0.2j] > 2 * both.resolution("d0")[1j]
    with pytest.raises(reco.RecoError, match="Did you mean 'fake_rate'"):
        both.rate("fakerate")
