import numpy as np
import pandas as pd
import pytest

import reco
from reco.io.resources import shipped
from reco.silicon.simulation.transport import transport
from reco.silicon.truth.matching import labelled_hits
from reco.tracking.generator import collide


@pytest.mark.slow
def test_the_seed_decides_the_event():
    one, again, other = (reco.simulate(collisions=2, seed=seed).cells.tolist() for seed in (1, 1, 2))
    assert one == again != other


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_last_bits_do_not_decide_which_modules_are_crossed(event, seed):
    """NumPy rounds differently on different CPUs, and a seed should give the same event on each."""
    particles = collide(30, np.random.default_rng(seed))
    nudged = particles | {name: np.nextafter(particles[name], np.inf) for name in ("px", "pz")}
    one, other = (transport(given, event.detector, np.random.default_rng(seed))[0] for given in (particles, nudged))
    assert np.array_equal(one.module, other.module) and np.array_equal(one.particle, other.particle)


def test_hits_lie_where_truth_says_within_their_errors(finished):
    truth = pd.DataFrame(finished.event.truth.hits).merge(labelled_hits(finished)).query("particle_id != 0")
    hits = finished.columns("hits")
    miss = np.stack([hits[axis][truth.cluster] - truth[f"t{axis}"] for axis in "xyz"], axis=1)
    ratio = np.linalg.norm(miss, axis=1) / np.sqrt(hits["covariance"][truth.cluster][:, [0, 3, 5]].sum(axis=1))
    assert 0.6 < np.median(ratio) < 1.1 and np.quantile(ratio, 0.95) < 2.5


def test_a_positive_muon_turns_clockwise_with_the_textbook_radius_and_loses_energy():
    truth = pd.DataFrame(reco.simulate(muons={"pt": 10, "q": 1, "eta": 0.2}, noise=0, dead_modules=0).truth.hits)
    last = truth.iloc[np.argmax(truth.tx)]
    assert last.ty == pytest.approx(-(last.tx**2) / (2 * 10 / (0.3 * 2) * 1000), rel=0.05)
    assert 0.001 < 10 * np.cosh(0.2) - np.linalg.norm([last.tpx, last.tpy, last.tpz]) < 0.02


@pytest.mark.slow
def test_spectrum_noise_and_dead_modules():
    event = reco.simulate(collisions=40, seed=4, noise=0.5, dead_modules=0.3)
    particles, hits = event.truth
    assert 0.45 < np.hypot(particles["px"], particles["py"]).mean() < 0.6
    assert np.count_nonzero(hits["particle_id"] == 0) == pytest.approx(0.5 * 0.7 * len(event.detector), rel=0.1)
    assert len(reco.simulate(collisions=3, dead_modules=1).cells) == 0


def test_layers_and_pairs_follow_from_the_modules(event):
    layers, pairs = event.detector.layout[:2]
    assert layers["across"][layers["barrel"] == 1] == pytest.approx([35, 70, 115, 165, 270, 400, 550], abs=2)
    layers, pairs = event.detector.pixel_layout[:2]
    assert layers["across"][11] == pytest.approx(400)
    assert {(0, 1, 0), (0, 2, 1), (1, 11, 0), (11, 12, 0), (11, 13, 1)} <= set(zip(*pairs.values(), strict=True))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "reads version 1, not 2"),
        ("staves = 13", "stave = 13", "Did you mean 'staves'"),
        ("width = 19.2", "width = 0", "width must be a positive length"),
    ],
)
def test_a_faulty_description(tmp_path, old, new, message):
    (tmp_path / "mine.toml").write_text((shipped("data") / "silicon.toml").read_text().replace(old, new))
    with pytest.raises(reco.RecoError, match=f"mine.toml.*{message}"):
        reco.simulate(tmp_path / "mine.toml")


@pytest.mark.parametrize(
    "arguments", [{"collisions": -1}, {"seed": 1.5}, {"field": 0}, {"detector": "nothing"}, {"muons": {"pt": 0}}]
)
def test_bad_arguments(arguments):
    with pytest.raises(reco.RecoError):
        reco.simulate(**arguments)
