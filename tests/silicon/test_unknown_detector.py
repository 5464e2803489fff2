"""What the input does not state is derived from all of it, or asked for. It is never guessed from a name or from one event."""

import numpy as np
import pandas as pd
import pytest

import reco
from reco.silicon.reading import infer_layers
from reco.tracking.field import TRACKML_FIELD

IDS = ["volume_id", "layer_id", "module_id"]
MUONS = 40


@pytest.fixture(scope="module")
def modules(event):
    """With only the columns that TrackML's format has."""
    return pd.DataFrame(event.detector.modules).loc[:, :"pitch_v"]


@pytest.fixture(scope="module")
def gun():
    """One muon in each event."""
    rng = np.random.default_rng(1)
    muons = {"pt": rng.uniform(1, 5, MUONS), "eta": rng.uniform(-2, 2, MUONS), "phi": rng.uniform(-3, 3, MUONS)}
    made = reco.simulate(muons=muons, noise=0)
    event = made.as_points()
    table = pd.DataFrame({name: event.points[name].to_numpy().astype(float) for name in "xyz"})
    table[IDS] = pd.DataFrame(made.detector.modules)[IDS].to_numpy()[event.points.module]
    table["event_id"] = pd.factorize(made.truth.hits["particle_id"][event.cell_hits])[0]
    return table.assign(hit_id=table.index + 1)


def test_another_detector_is_asked_for_its_field(gun, modules, tmp_path):
    gun.to_csv(tmp_path / "run1-hits.csv")
    modules.to_csv(tmp_path / "mine.csv")
    for detector in (None, tmp_path / "mine.csv"):
        with pytest.raises(reco.RecoError, match="does not say what the magnetic field is"):
            reco.read(tmp_path / "run1-hits.csv", detector, event=0)
        assert reco.read(tmp_path / "run1-hits.csv", detector, field=3.8, event=0).detector.field.bz == 3.8
    with pytest.raises(reco.RecoError, match="mine.csv does not say what the magnetic field is"):
        reco.simulate(tmp_path / "mine.csv")


@pytest.mark.parametrize("with_modules", [True, False])
def test_trackml_is_known_by_its_geometry_and_is_told_from_acts(data, with_modules):
    def read(folder):
        hits = pd.read_csv(data(f"{folder}/event000000001-hits.csv.gz"))
        return reco.read(hits, data(f"{folder}/detectors.csv.gz") if with_modules else None)

    assert read("trackml-small").detector.field == TRACKML_FIELD
    with pytest.raises(reco.RecoError, match="does not say what the magnetic field is"):
        read("acts")


def test_a_module_table_gets_no_tube_of_trackmls_and_its_units_count(modules, tmp_path):
    def detector(table):
        table.to_csv(tmp_path / "mine.csv")
        return reco.chain(tmp_path / "mine.csv").detector

    stated = detector(modules.assign(**{"bz [kG]": 38, "pipe_radius [cm]": 2.5, "material [%]": 1.5}))
    assert stated.field.bz == pytest.approx(3.8) and np.allclose(stated.modules["material"], 0.015)
    assert stated.tubes["radius"].tolist() == [25]
    with pytest.raises(reco.RecoError, match="look like centimetres"):
        detector(modules.assign(bz=2, **{name: modules[name] / 10 for name in ("cx", "cy", "cz")}))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"ch0": [1], "ch1": [1], "time [ns]": [25]}, "it must count .* and it holds ns"),
        ({"x [cm]": [3.5], "y [cm]": [0], "z [cm]": [0], "error_u": [0.001]}, "does not state the unit of error_u"),
    ],
)
def test_a_unit_is_not_passed_over(table, message):
    with pytest.raises(reco.RecoError, match=message):
        reco.read(table, field=2)


@pytest.mark.slow
@pytest.mark.parametrize("ids", [IDS, []])
@pytest.mark.parametrize("most_points", [100, infer_layers.MOST_POINTS])
def test_a_particle_gun_loses_no_track(gun, ids, most_points, monkeypatch):
    monkeypatch.setattr(infer_layers, "MOST_POINTS", most_points)
    events = list(reco.read_all(gun[["event_id", *"xyz", *ids]], field=2))
    assert (len({event.detector for event in events}) == 1) == (len(gun) <= most_points)
    chains = {detector: reco.chain(detector) for detector in {event.detector for event in events[:8]}}
    assert [len(chains[event.detector].run(event, "cpu")["tracks"]) for event in events[:8]] == [1] * 8


@pytest.mark.slow
@pytest.mark.parametrize("most_points", [100, infer_layers.MOST_POINTS])
def test_every_way_to_read_gives_the_same_event(gun, tmp_path, most_points, monkeypatch):
    monkeypatch.setattr(infer_layers, "MOST_POINTS", most_points)
    table = gun[["event_id", *"xyz"]]
    for rest, rows in table.groupby(table.event_id % 5):
        rows[::-1].to_parquet(tmp_path / f"run{rest}.parquet")
    (tmp_path / "damaged.csv").write_text("x,y,z\n1,2,three\n")
    from_files, from_table = (reco.read(source, field=2, event=7) for source in (tmp_path, table))
    in_turn = list(reco.read_all(table, field=2))[7]
    assert from_files.detector == from_table.detector == in_turn.detector
    assert from_files.points.tolist() == from_table.points.tolist() == in_turn.points.tolist()


@pytest.mark.slow
def test_a_job_derives_layers_from_all_its_files(gun, tmp_path):
    gun = gun.assign(event_id=gun.event_id % 8)
    for number, rows in gun.groupby("event_id"):
        rows.drop(columns="event_id").to_csv(tmp_path / f"muon{number:02d}.csv")
    report = reco.run_files(tmp_path / "*.csv", tmp_path / "out.parquet", on="cpu", field=2)
    events = list(reco.read_all(gun, field=2))
    chain = reco.chain(events[0].detector)
    assert report.digests == {event.number: chain.run(event, "cpu").digest() for event in events}


@pytest.mark.parametrize("rows", ["event_id < 3", "abs(z) < 5", "event_id < 0"])
def test_too_sparse_an_input_is_refused(gun, rows):
    with pytest.raises(reco.RecoError, match="too sparse to derive layers|no point to derive layers"):
        reco.read(gun.query(rows).drop(columns="event_id"), field=2)


def test_bare_modules_are_counted_over_all_files(tmp_path):
    for layer in (1, 2):
        pd.DataFrame({"layer": [layer], "module": 7, "col": 1, "row": 1}).to_csv(tmp_path / f"run{layer}.csv")
    assert [event.cells.module.tolist() for event in reco.read_all(tmp_path)] == [[0], [1]]


def test_a_number_that_two_events_share_chooses_neither(tmp_path):
    for name in ("a.csv", "b.csv"):
        pd.DataFrame({"event": [4], "col": 1, "row": 1}).to_csv(tmp_path / name)
    with pytest.raises(reco.RecoError, match="Several events have the number 4, in .*a.csv and .*b.csv"):
        reco.read(tmp_path, event=4)


def test_a_name_like_trackmls_does_not_hide_the_tables_beside_it(gun, tmp_path):
    for number, name in enumerate(("run0-hits.csv", "run1.csv")):
        gun.loc[gun.event_id == number, [*"xyz"]].to_csv(tmp_path / name)
    (tmp_path / "notes.txt").write_text("x, y and z are in mm")
    assert [event.number for event in reco.read_all(tmp_path, "silicon")] == [0, 1]
