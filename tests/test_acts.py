"""ACTS's own CSV output, from make_acts_sample.py: 20 pions of 1 to 5 GeV in 2 T."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import reco

SAMPLE = Path(__file__).with_name("stored") / "acts"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "acts")


def assert_finds_the_pions(event):
    run = reco.chain(event.detector).run(event, "cpu")
    particles = reco.qa.match(run).particles
    assert len(particles) == len(run["tracks"]) == 20 and (particles.track >= 0).all()
    tracks = run["tracks"][particles.track.to_numpy()]
    assert np.allclose(tracks.pt.to_numpy(), particles.pt, rtol=0.08) and tracks.q.tolist() == particles.q.tolist()
    return run


def test_cells_give_the_measurements_of_acts():
    event = reco.read(SAMPLE, field=2.0)
    run, modules = assert_finds_the_pions(event), pd.DataFrame(event.detector.modules)
    for volume, pitches in {8: (0.04, 0.1), 9: (0.05, 0.075), 13: (0.1, 1.5), 14: (0.2, 2.0), 17: (0.12, 9.0)}.items():
        assert np.allclose(modules.query(f"volume_id == {volume}")[["pitch_u", "pitch_v"]], pitches)
    theirs, hits = pd.read_csv(SAMPLE / "event000000000-measurements.csv.gz"), run["hits"][event.hit_clusters(run)]
    distance = np.linalg.norm([np.asarray(hits[name]) - theirs[f"global_{name}"] for name in "xyz"], axis=0)
    assert np.median(distance) < 0.005


@pytest.mark.parametrize("missing", [["*cells*"], ["*cells*", "detectors*"]])
def test_measurements_alone_are_enough(folder, missing):
    for pattern in missing:
        next(folder.glob(pattern)).unlink()
    assert assert_finds_the_pions(reco.read(folder / "event000000000", field=2.0)).chain.steps[0].name == "place_points"


def test_what_is_missing_is_named(folder):
    with pytest.raises(reco.RecoError, match="does not say what the magnetic field is"):
        reco.read(folder)
    with pytest.raises(reco.RecoError, match="is ACTS's geometry"):
        reco.simulate(folder / "detectors.csv.gz")
    next(folder.glob("*measurements*")).unlink()
    with pytest.raises(reco.RecoError, match="simulated hits, which are truth"):
        reco.read(folder, field=2.0)
