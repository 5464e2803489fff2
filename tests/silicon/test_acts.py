"""ACTS's own CSV output, from make_acts_sample.py: 20 pions of 1 to 5 GeV in 2 T."""

import shutil

import numpy as np
import pandas as pd
import pytest
from folders import STORED

import reco

SAMPLE = STORED / "acts"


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


def table(folder, name, number=0):
    return pd.read_csv(folder / f"event{number:09d}-{name}.csv.gz")


def distances_to_acts(event, theirs):
    run = reco.chain(event.detector).start(event, "cpu").until("hits")
    hits, rows = run.columns("hits"), event.hit_clusters(run)
    return np.linalg.norm([hits[name][rows] - theirs[f"global_{name}"] for name in "xyz"], axis=0)


@pytest.mark.slow
@pytest.mark.parametrize(("axis", "added"), [(0, 40), (1, 3), (0, -1)])
def test_a_grid_need_not_span_its_module(folder, axis, added):
    """Every other module gets channels added before its first, or loses its first."""
    before = distances_to_acts(reco.read(folder, field=2.0), theirs := table(folder, "measurements"))
    cells = table(folder, "cells")
    cells.loc[(cells.geometry_id // 256) % 2 == 0, f"channel{axis}"] += added
    cells.to_csv(folder / "event000000000-cells.csv.gz", index=False)
    assert np.allclose(distances_to_acts(reco.read(folder, field=2.0), theirs), before, atol=1e-3)


def test_the_stock_digitisation(data):
    folder = data("acts-stock/detectors.csv.gz").parent
    event = reco.read(folder, field=2.0)
    on_disks = ~np.isin(table(folder, "measurements").geometry_id.to_numpy() >> 56, (8, 13, 17))
    distance = distances_to_acts(event, table(folder, "measurements"))
    assert np.quantile(distance[on_disks], 0.9) < 0.05
    assert np.allclose(np.unique(event.detector.pitch.round(5)), [0.05, 0.08, 0.12, 1.2, 10.4, 10.8])


@pytest.mark.slow
@pytest.mark.parametrize("cells", [True, False])
def test_pitches_come_from_all_events(folder, cells):
    whole = reco.read(folder, field=2.0, cells=cells).detector
    for name in ("cells", "measurements"):
        all_rows = table(folder, name)
        for number, rows in all_rows.groupby(all_rows.measurement_id // 100):
            rows.to_csv(folder / f"event{number:09d}-{name}.csv.gz", index=False)
    assert [event.detector == whole for event in reco.read_all(folder, field=2.0, cells=cells)] == [True] * 3
    assert reco.read(folder, field=2.0, cells=cells, event=2).detector == whole


def test_cells_that_fit_no_grid_are_refused(folder):
    cells = table(folder, "cells")
    cells.assign(channel0=7).to_csv(folder / "event000000000-cells.csv.gz", index=False)
    with pytest.raises(reco.RecoError, match="do not show where its channels lie"):
        reco.read(folder, field=2.0)
    assert len(reco.read(folder, field=2.0, cells=False).points) == 248


def test_a_strip_that_measures_one_axis_is_as_long_as_its_module(folder):
    theirs = table(folder, "measurements")
    theirs.loc[theirs.geometry_id.to_numpy() >> 56 == 17, ["local1", "var_local1"]] = 0
    theirs.to_csv(folder / "event000000000-measurements.csv.gz", index=False)
    modules = pd.DataFrame(reco.read(folder, field=2.0, cells=False).detector.modules)
    assert set(modules.query("volume_id == 17").pitch_v) == {108}


def test_what_is_missing_is_named(folder):
    with pytest.raises(reco.RecoError, match="does not say what the magnetic field is"):
        reco.read(folder)
    with pytest.raises(reco.RecoError, match="is ACTS's geometry"):
        reco.simulate(folder / "detectors.csv.gz")
    next(folder.glob("*measurements*")).unlink()
    with pytest.raises(reco.RecoError, match="simulated hits, which are truth"):
        reco.read(folder, field=2.0)
