"""The whole silicon chain with a beam off the z axis, against the simulation's truth."""

import sys

import numpy as np
import pytest
from folders import ROOT

import reco
from reco.cli import main
from reco.plot.marks import positions
from reco.silicon.display.marks import helices

BEAM = (-3.0, 4.0, 0.001, -0.0005)
DESCRIPTION = (ROOT / "data/silicon.toml").read_text()


@pytest.fixture(scope="module")
def shifted():
    return reco.simulate(collisions=30, seed=5, beam=BEAM)


def line_of(run):
    beam = run["beam"][0]
    return beam.x, beam.y, beam.slope_x, beam.slope_y


@pytest.mark.slow
@pytest.mark.parametrize("pixels_only", [False, True])
def test_a_beam_5_mm_off_is_measured_and_costs_no_tracks(shifted, chain, pixel_chain, pixels_only):
    assert shifted.detector.beam is None
    run = (pixel_chain if pixels_only else chain).run(shifted, "cpu")
    assert run["beam"].measured[0] == 1 and run["beam"].given[0] == 0
    assert line_of(run)[:2] == pytest.approx(BEAM[:2], abs=0.015) and line_of(run)[2:] == pytest.approx(BEAM[2:], abs=3e-4)
    found = reco.qa.performance(run)
    assert found.figures["efficiency"] > 0.985 and found.figures["efficiency_soft"] > 0.975
    assert found.figures["vertex_efficiency"] > 0.85 and found.figures["vertex_split_rate"] == 0
    assert found.pull_moments().width[["d0", "z0", "phi"]].between(0.9, 1.2).all()


@pytest.mark.slow
def test_tracks_are_drawn_from_the_beam(shifted, chain):
    run = chain.run(shifted, "cpu")
    tracks = run.columns("tracks")
    rows = np.flatnonzero((tracks["vertex"] >= 0) & (tracks["pt"] > 1))
    line = helices(run, rows, "tracks", "blue")
    starts = line.xyz[np.unique(line.rows, return_index=True)[1]]
    vertices = positions(run.columns("vertices"))[tracks["vertex"][rows]]
    assert np.median(np.linalg.norm(starts - vertices, axis=1)) < 0.2


def test_a_beam_on_the_command_line_may_begin_with_a_minus(tmp_path):
    assert main(["simulate", "--collisions", "1", "--beam", "-3,4", "--out", str(tmp_path)]) == 0
    assert np.median(reco.read(tmp_path).truth.particles["vx"]) == pytest.approx(-3, abs=0.06)


@pytest.mark.slow
def test_an_event_does_not_depend_on_the_beam_of_its_neighbours(shifted, event, chain, on):
    alone = [chain.run(one, "cpu").digest() for one in (event, shifted)]
    assert [run.digest() for run in chain.stream([event, shifted] * 2, on, batch=2, progress=False)] == alone * 2


@pytest.mark.slow
def test_a_given_beam_is_used_and_survives_a_checkpoint(shifted, tmp_path):
    run = reco.chain("silicon", beam=BEAM).run(shifted, "cpu")
    assert line_of(run) == tuple(np.float32(BEAM)) and (run["beam"].given[0], run["beam"].measured[0]) == (1, 0)
    assert reco.qa.performance(run).figures["efficiency_soft"] > 0.975
    run.save(tmp_path / "run.reco")
    assert reco.load(tmp_path / "run.reco", "cpu").chain.run(shifted, "cpu").digest() == run.digest()


@pytest.mark.slow
def test_a_description_gives_the_beam_also_through_its_module_table(tmp_path):
    described = tmp_path / "mine.toml"
    described.write_text(DESCRIPTION + "\n[beam]\nx = -1.5\nslope_y = 0.001\n")
    assert main(["simulate", str(described), "--collisions", "1", "--events", "2", "--out", str(tmp_path / "events")]) == 0
    event = reco.read(tmp_path / "events", event=2)
    assert np.median(event.truth.particles["vx"]) == pytest.approx(-1.5, abs=0.06)
    run = reco.chain(event.detector).run(event, "cpu")
    assert line_of(run) == pytest.approx((-1.5, 0, 0, 0.001)) and run["beam"].given[0] == 1 and len(run["vertices"]) == 1
    assert reco.chain(event.detector, beam={"y": 2}).settings["beam.x"].value == 0


@pytest.mark.parametrize("beam", [1.0, "1,2", (1, 2, 3), (np.nan, 0), (0, 500), {"z": 1}, ("a", "b")])
def test_a_bad_beam_is_refused(beam):
    for call in (reco.chain, reco.simulate):
        with pytest.raises(reco.RecoError, match="beam"):
            call("silicon", beam=beam)


def test_the_simulator_explains_a_number_of_muons_and_a_lack_of_memory(monkeypatch):
    with pytest.raises(reco.RecoError, match="muons is a dict"):
        reco.simulate(muons=50)
    with pytest.raises(reco.RecoError, match="collisions must be a whole number"):
        reco.simulate(collisions=True)
    monkeypatch.setattr(sys.modules["reco.silicon.simulation.digitise"], "deposits", lambda *_: np.empty(2**50))
    with pytest.raises(reco.RecoError, match="too little memory"):
        reco.simulate(collisions=1)
