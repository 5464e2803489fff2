"""A TPC's input, output, checkpoints, description and command line."""

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot

import reco
from reco import cli
from reco.io.resources import shipped


@pytest.fixture(scope="module")
def points(tpc_run):
    """The first collision's hits, at their true z."""
    hits, detector = tpc_run.columns("hits"), tpc_run.event.detector
    particles, labels, _ = reco.qa.match(tpc_run)
    shift = np.where(hits["pad_row"] < 18 * 152, 1, -1) * detector.drift_velocity * particles.t0[0]
    xyz = detector.positions(hits["pad_row"], hits["local_x"], hits["local_y"], hits["z"] + shift)
    return pd.DataFrame(xyz[np.isin(labels[:, 0], particles.query("collision == 0").index)].round(3), columns=list("xyz"))


def test_points_start_at_tracking_in_any_order_and_unit(points, tpc_run, tmp_path):
    points.to_csv(tmp_path / "points.csv", index=False)
    event = reco.read(tmp_path / "points.csv", detector="tpc")
    run = (chain := reco.chain(event.detector)).run(event)
    long = run["tracks"][(run["tracks"].n_hits > 100) & (abs(run["tracks"].d0) < 10) & (run["tracks"].pt > 0.3)]
    assert chain.processors[0].name == "grid" and np.median(long.z0) == pytest.approx(
        tpc_run.event.truth.particles["vz"][0], abs=3
    )
    assert chain.run(reco.read(points.sample(frac=1, random_state=1), detector="tpc")).digest() == run.digest()
    with pytest.raises(reco.RecoError, match="row 1: .* look like centimetres"):
        reco.read(points / 10, detector="tpc")
    reco.write(run, tmp_path / "tracks.csv")
    assert pd.read_csv(tmp_path / "tracks.csv").track_id.max() == len(run["tracks"])
    reco.write(run, tmp_path / "tracks.parquet")
    written = ak.from_parquet(tmp_path / "tracks.parquet")[0].tracks
    assert written.hit_ids[0].tolist() == event.hit_ids[run["tracks"].hits[0].to_numpy()].tolist()
    run.save(tmp_path / "points.reco")
    assert reco.load(tmp_path / "points.reco").digest() == run.digest()


@pytest.mark.parametrize(
    "change, message",
    [
        ({"pad": 66}, "column pad, row 1: 66 is outside its row"),
        ({"row": 152}, "column row, row 1: 152 does not lie"),
        ({"sector": -1}, "column sector, row 1"),
        ({"time": 2**18}, "column time, row 1"),
        ({"adc": 2.5}, "column adc, row 1: '2.5' is not a whole number"),
    ],
)
def test_a_bad_digit_is_named(change, message):
    with pytest.raises(reco.RecoError, match=message):
        reco.read(pd.DataFrame([{"sector": 0, "row": 0, "pad": 0, "time": 0, "adc": 9} | change]), detector="tpc")


@pytest.mark.slow
def test_from_the_command_line_to_files_that_open_without_reco(tpc_run, tmp_path, capsys):
    assert cli.main(["simulate", "tpc", "--collisions", "2", "--multiplicity", "15", "--seed", "3", "--out", str(tmp_path)]) == 0
    (written,) = map(str, tmp_path.glob("*.parquet"))
    for name in ("out.parquet", "out.root"):
        assert cli.main(["run", written, "--detector", "tpc", "--on", "cpu", "--out", str(tmp_path / name)]) == 0
    assert tpc_run.digest() in capsys.readouterr().out
    assert ak.from_parquet(tmp_path / "out.parquet").tracks[0].hits.tolist() == tpc_run["tracks"].hits.tolist()
    assert uproot.open(tmp_path / "out.root")["tracks"]["dedx"].array().tolist() == tpc_run["tracks"].dedx.tolist()
    for wrong, message in (
        (["--out", "a.parquet"], "Name its detector"),
        (["--detector", "tpc", "--out", "a.csv"], "has no hits"),
    ):
        assert cli.main(["run", written, *wrong[:-1], str(tmp_path / wrong[-1])]) == 2 and message in capsys.readouterr().err


@pytest.mark.slow
def test_a_checkpoint_goes_on_with_its_truth(tpc_chain, frame, tpc_run, tmp_path):
    tpc_chain.start(frame, "emulated").until("linking").save(tmp_path / "half.reco")
    run = reco.load(tmp_path / "half.reco", "cpu").finish()
    assert run.digest() == tpc_run.digest() and np.array_equal(run.event.truth.labels, frame.truth.labels)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("first_x = 979.75", "first_x = 900", "row 17 overlaps"),
        ("rows = 12,", "rows = 30,", "170 rows"),
        ("pad_width = 4.16", "pad_width = 0.416", "row 0 has 664 pads"),
        ("sectors = 18", "sectors = 2", "sectors must lie"),
        ('kind = "tpc"', 'kind = "tcp"', "no kind 'tcp'"),
        ("continuous = true", "", "continuous is missing"),
    ],
)
def test_a_bad_description_is_refused(old, new, message, tmp_path):
    (tmp_path / "own.toml").write_text((shipped("data") / "tpc.toml").read_text().replace(old, new))
    with pytest.raises(reco.RecoError, match=message):
        reco.chain(tmp_path / "own.toml")


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: reco.simulate("tpc", collisions=2000, multiplicity=1e5, rate=500), "needs about [0-9,]+ MB"),
        (lambda: reco.simulate("tpc", collisions=100, rate=0.1), "time bins, and the limit"),
        (lambda: reco.simulate("tpc", multiplicity="PbPb"), "Did you mean 'Pb-Pb'"),
        (lambda: reco.simulate("tpc", raw=True), "raw does not apply"),
        (lambda: reco.simulate(multiplicity=5), "multiplicity does not apply"),
        (lambda: reco.chain("tpc", pixels_only=True), "for a silicon detector"),
    ],
)
def test_what_cannot_work_is_refused_at_once(call, message):
    with pytest.raises(reco.RecoError, match=message):
        call()


def test_a_frame_that_cannot_fit_is_refused_before_any_kernel(frame):
    with pytest.raises(reco.RecoError, match="needs about [0-9]+ MB of host memory, and the limit is 5 MB"):
        reco.chain("tpc", memory_limit=5_000_000).start(frame, "cpu")
