"""A barrel's frames to and from files, and what is refused."""

import shutil

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
from folders import ROOT

import reco
from reco import cli

DESCRIPTION = (ROOT / "data" / "barrel.toml").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def compressed(barrel_run):
    return reco.compress(barrel_run)


@pytest.mark.slow
def test_the_asynchronous_chain_goes_from_a_compressed_frame_to_the_same_tracks(barrel_run, compressed, device):
    stored = reco.read(compressed)
    run = reco.chain("barrel", workflow="asynchronous").run(stored, "cpu" if device == "emulated" else device)
    assert run.chain.find("tpc")[0].processor == "tpc_decoding" and "tpc_digits" not in run
    assert run.digest() == barrel_run.digest() and stored.truth is None
    assert len(compressed) < 6 * len(barrel_run["tpc_clusters"]) + 200_000


@pytest.mark.slow
def test_from_the_command_line_to_root_and_parquet(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in (
        "simulate barrel --collisions 1 --multiplicity 10 --rate 500 --seed 5 --out raw",
        "compress raw/frame000000005.barrel --out stored.barrel --on cpu",
        "run raw --out raw.root --on cpu",
        "run stored.barrel --out stored.parquet --on cpu",
    ):
        assert cli.main(line.split()) == 0, capsys.readouterr()
    stored, root = ak.from_parquet("stored.parquet")[0], uproot.open("raw.root")
    assert stored.event_id == 5 and stored.digest == root["events"]["digest"].array()[0]
    timed = stored.tracks[stored.tracks.has_tof & stored.tracks.has_its]
    assert len(timed) and root["tracks"]["beta"].array().tolist() == stored.tracks.beta.tolist()
    assert (stored.tof.bunch[timed.tof_hit] * 50).tolist() == timed.t0.tolist()
    assert ak.all(ak.num(stored.its_tracks.hits[timed.its_track]) >= 3)
    assert cli.main("compress raw/frame000000005.barrel --out stored.tpcz".split()) == 2
    assert "must end in .barrel" in capsys.readouterr().err


def test_a_frame_of_version_1_opens():
    frame = reco.read(ROOT / "tests" / "stored" / "version-1.barrel")
    tracks = reco.chain(frame.detector).run(frame, "cpu")["tracks"]
    assert frame.number == 7 and tracks.detectors.tolist() == [15] and tracks.pt[0] == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:900] + bytes(50) + data[950:]])
def test_a_damaged_frame_is_refused_by_name(compressed, tmp_path, damage):
    (path := tmp_path / "torn.barrel").write_bytes(damage(compressed))
    with pytest.raises(reco.RecoError, match="torn.barrel"):
        reco.read(path)


def test_a_checkpoint_goes_on_with_its_truth(barrel_run, barrel_chain, tmp_path):
    frame = barrel_run.event.without("tpc")
    barrel_chain.start(frame, "cpu").until("its_soft_doublets").save(tmp_path / "half.reco")
    loaded = reco.load(tmp_path / "half.reco", "cpu")
    assert loaded.finish().digest() == barrel_chain.run(frame, "cpu").digest()
    assert np.array_equal(loaded.event.truth.trd, frame.truth.trd) and reco.qa.match(loaded).particles.track.max() > 10


@pytest.mark.slow
def test_an_outdated_checkpoint_gives_each_detectors_tables(barrel_run, tmp_path):
    barrel_run.save(tmp_path / "run.reco")
    outdated = reco.load(tmp_path / "run.reco", "cpu", chain=reco.chain("barrel", pixels_only=True))
    assert "cannot go on" in repr(outdated)
    for name in ("its", "tpc"):
        assert outdated.part(name)["tracks"].hits.tolist() == barrel_run[f"{name}_tracks"].hits.tolist()
        assert outdated.part(name).event.detector == barrel_run.part(name).event.detector


def test_a_barrels_description_gives_the_beam(tmp_path):
    (tmp_path / "mine.toml").write_text(DESCRIPTION + "\n[beam]\nx = -1.5\nslope_y = 0.001\n")
    settings = reco.chain(tmp_path / "mine.toml").settings
    assert [settings[f"its_beam.{name}"].value for name in ("x", "y", "slope_y")] == pytest.approx([-1.5, 0, 0.001])


def test_each_detectors_own_file_gives_the_same_frame(barrel_run, tmp_path):
    frame = barrel_run.event
    tof = pd.DataFrame(frame.readings("tof")).astype({axis: float for axis in "xyz"})
    tof.assign(z=tof.z / 10).rename(columns={"z": "Z [cm]", "bunch": "Bunch"}).to_csv(tmp_path / "tof.csv", sep=";", index=False)
    pd.DataFrame(frame.readings("trd")).to_parquet(tmp_path / "trd.parquet")
    pd.DataFrame(barrel_run.columns("its_cells")).to_csv(tmp_path / "its.csv.gz", index=False)
    files = {"its": tmp_path / "its.csv.gz", "trd": tmp_path / "trd.parquet", "tof": tmp_path / "tof.csv"}
    read, same = reco.read(files, "barrel"), frame.without("tpc")
    assert all(
        np.array_equal(values, read.tables[table][name]) for table in same.tables for name, values in same.tables[table].items()
    )
    assert set(files.values()) < set(read.sources)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("tof", {"time": 51.0}, "tof: column time, row 0: 51.0 does not lie between 0 and the 50 ns"),
        ("tof", {"bunch": -1}, "is negative"),
        ("tof", {"bunch": 10**8}, "at most 4,096"),
        ("trd", {"slope": 1e3}, "trd: column slope"),
        ("trd", {"x": 1.0, "y": 1.0}, "lies on no chamber"),
        ("trd", {"z": np.nan}, "missing"),
        ("trd", {"bunch": 0.5}, "not a whole number"),
    ],
)
def test_bad_readings_are_refused(barrel_run, name, change, message):
    with pytest.raises(reco.RecoError, match=message):
        reco.read({name: pd.DataFrame(barrel_run.event.readings(name)).assign(**change)}, "barrel")


def test_what_is_no_barrels_frame_is_refused(barrel_run, frame):
    for source, message in (
        ({"ITS": None}, "a dict with"),
        (pd.DataFrame({"x": [1.0]}), "a dict with"),
        ({"its": frame}, "its: "),
    ):
        with pytest.raises(reco.RecoError, match=message):
            reco.read(source, "barrel")
    with pytest.raises(reco.RecoError, match="another detector or field"):
        reco.read({"tpc": frame}, "barrel", field=0.2)
    with pytest.raises(reco.RecoError, match="Choose from: its, tpc, trd, tof"):
        barrel_run.event.without("emcal")
    with pytest.raises(reco.RecoError, match="Truth seeding"):
        reco.chain("barrel", seeding="truth")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('tpc = "tpc"', 'tpc = "tpc-run1"', "tpc: a barrel's TPC must be continuous"),
        ('its = "its"', 'its = "nowhere.toml"', "no detector file"),
        ("x = 3780", "x = 378", "no room for even one pad"),
        ("x = 3780", "x = 3500", "around each other"),
        ("3002, 3128", "3128, 3002", r"\[trd\]: x lists up to 6 layers"),
        ("bunch_spacing = 50", "bunch_spacing = 5", "ambiguous"),
        ("pad_width", "pad_wide", "Did you mean 'pad_width'"),
    ],
)
def test_a_bad_description_is_refused(tmp_path, old, new, message):
    (path := tmp_path / "mine.toml").write_text(DESCRIPTION.replace(old, new), encoding="utf-8")
    with pytest.raises(reco.RecoError, match=message):
        reco.chain(path)


def test_a_barrel_of_your_own(tmp_path):
    shutil.copy(ROOT / "data" / "its.toml", tmp_path / "inner.toml")
    changes = {
        'its = "its"': 'its = "inner.toml"',
        "field = 0.5": "field = -0.4",
        "3380, 3506, 3632": "3500",
        "spacing = 50": "spacing = 25",
    }
    text = DESCRIPTION
    for old, new in changes.items():
        text = text.replace(old, new)
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
    frame = reco.simulate(
        tmp_path / "mine.toml", muons={"pt": 1, "phi": np.linspace(-3, 3, 30), "eta": 0.3}, noise=0, rate=500, on="cpu"
    )
    tracks = reco.chain(frame.detector).run(frame, "cpu")["tracks"]
    whole = tracks[tracks.detectors == 15]
    assert (
        len(whole) > 20
        and set(whole.q.tolist()) == {1}
        and ak.all(abs(whole.pt - 1) < 0.04)
        and ak.all(whole.tracklets[:, 4:] < 0)
    )


def test_the_unit_of_a_time_of_flight_counts():
    x = reco.chain("barrel").detector.tof.centres[0]
    frame = reco.read({"tof": {"x": x[:1], "y": x[1:2], "z": x[2:], "bunch": [0], "time [ps]": [12_500]}}, "barrel")
    assert frame.tof.time.tolist() == [12.5]
