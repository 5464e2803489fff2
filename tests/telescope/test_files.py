import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
from telescopes import COARSE, FINE, crooked, row_of, telescope

import reco
from reco import RecoError
from reco.cli import main
from reco.io.detectors import read_detector
from reco.telescope import reading, save_description


@pytest.fixture(scope="module")
def small():
    return reco.simulate("telescope", events=30, noisy_pixels=0)


def digest(block):
    return reco.chain(block.detector).run(block, "cpu").digest()


def test_a_saved_description_is_the_same_telescope(tmp_path):
    detector = crooked(alignment_error=0.01, first_channel=1).misaligned().with_plane(1, masked=((3, 4),), alignment_error=0.0)
    save_description(detector, tmp_path / "mine.toml")
    saved = read_detector(tmp_path / "mine.toml")
    assert saved == detector
    with pytest.raises(RecoError, match="is an input"):
        save_description(saved.misaligned(), tmp_path / "mine.toml", overwrite=True)
    (tmp_path / "other.toml").write_text('kind = "telescope"')
    with pytest.raises(RecoError, match="exists"):
        save_description(saved, tmp_path / "other.toml")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pitch": [250, 50]}, "plane 1: .* 50 µm is 0.05"),
        ({"rotation": [0, 0, 90]}, "looks like degrees"),
        ({"rotation": [1.5708, 0, 0]}, "along the beam"),
        ({"channels": [80]}, "must list 2 numbers"),
        ({"z": 0}, "planes 0 and 1 are less than"),
        ({"role": "dut"}, "needs 3 planes besides"),
        ({"masked": [[80, 0]]}, "no pixel"),
        ({"materail": 0.01}, "material"),
        ({"alignment_error": 50}, "mm from 0 to 10"),
    ],
)
def test_a_wrong_description_is_refused(change, message):
    with pytest.raises(RecoError, match=message):
        telescope([COARSE | {"z": 0}, COARSE | {"z": 10} | change, COARSE | {"z": 20}])
    with pytest.raises(RecoError, match=message):
        telescope([COARSE | {"z": z} for z in (0, 10, 20)]).with_plane(1, **change)


@pytest.mark.parametrize("beam", [{"momentum": 5000}, {"momentum": 5, "mass": 139.6}])
def test_a_beam_in_mev_is_refused(beam):
    with pytest.raises(RecoError, match=f"{list(beam)[-1]} is in GeV"):
        telescope([COARSE | {"z": z} for z in (0, 10, 20)], **beam)


@pytest.mark.parametrize("family", ["telescope", "silicon"])
def test_only_a_detector_is_saved_as_a_description(family, tmp_path):
    with pytest.raises(RecoError, match="not a str"):
        getattr(reco, family).save_description(family, tmp_path / "new.toml")


def test_a_table_as_people_save_it_gives_the_same_result(small, tmp_path):
    table = small.to_pandas().sample(frac=1, random_state=1)
    table = table.assign(ch0=table.ch0 + 1, ch1=table.ch1 + 1, frame=np.arange(len(table)) % 16)
    names = {"event": "Trigger ID", "plane": "Layer", "ch0": "Column", "ch1": "Row", "charge": "ToT"}
    table.rename(columns=names).to_csv(tmp_path / "run7.csv", sep=";", index=False, lineterminator="\r\n")
    assert digest(reco.read(tmp_path / "run7.csv", small.detector.replace(first_channel=1))) == digest(small)


@pytest.mark.parametrize("ending", ["root", "parquet"])
def test_an_entry_of_lists_is_an_event(small, tmp_path, ending):
    table = small.to_pandas()
    lists = {name: ak.unflatten(table[name].to_numpy(), np.bincount(table.event)) for name in ("plane", "ch0", "ch1", "charge")}
    path = tmp_path / f"run.{ending}"
    if ending == "root":
        with uproot.recreate(path) as file:
            file.mktree("pixels", {name: values.type.content for name, values in lists.items()}).extend(lists)
    else:
        ak.to_parquet(ak.Array(lists), path)
    assert digest(reco.read(path, "telescope")) == digest(small)


def test_clusters_made_elsewhere_give_the_tracks_of_their_pixels(small):
    run = reco.chain(small.detector).run(small, "cpu")
    clusters = run.columns("clusters")
    hits = run.columns("hits")
    table = pd.DataFrame(
        {"event": hits["event"], "plane": hits["plane"], "mean_column": clusters["ch0"], "mean_row": clusters["ch1"]}
    )
    block = reco.read(table, "telescope")
    tracks = reco.chain(block.detector).run(block, "cpu")["tracks"]
    assert sorted(tracks.x.tolist()) == sorted(run["tracks"].x.tolist())
    assert digest(reco.read(table.sample(frac=1, random_state=1), "telescope")) == digest(block)


def test_a_file_is_read_whole_in_blocks_or_by_event(small, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_ROWS", 300)
    table = small.to_pandas().assign(event=lambda table: 2**40 + 3 * table.event)
    whole = reco.read(table, "telescope")
    blocks = list(reco.read_all(table, "telescope"))
    assert len(blocks) > 2
    assert np.concatenate([block.numbers for block in blocks]).tolist() == whole.numbers.tolist() == sorted(set(table.event))
    assert digest(reco.read(table, "telescope", event=2**40 + 12)) == digest(whole[4])
    assert len(reco.read(pd.concat([table.assign(run=1), table.assign(run=2)]), "telescope")) == 2 * len(whole)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"plane": [0, 3]}, "column plane, row 2: there is no plane 3, only 0 to 2"),
        ({"ch0": [1, 1024]}, "row 2: 1024 is outside plane 1, which has 0 to 1023. They seem to count from 1"),
        ({"ch1": [-3.5, 2]}, "row 1: -3.5 is outside plane 0"),
        ({"charge": [1, -1]}, "cannot be a charge"),
        ({"ch0": [1, np.nan]}, "missing"),
    ],
)
def test_a_row_that_cannot_exist_is_named(change, message):
    with pytest.raises(RecoError, match=message):
        reco.read({"plane": [0, 1], "ch0": [5, 6], "ch1": [7, 8]} | change, row_of(FINE, [0, 10, 20]))


def test_clusters_that_seem_to_count_from_one_are_read_as_they_are():
    with pytest.warns(UserWarning, match="first_channel = 1"):
        block = reco.read({"plane": [0, 1], "ch0": [1.5, 1024], "ch1": [7, 8]}, row_of(FINE, [0, 10, 20]))
    assert block.rows["ch0"].tolist() == [1.5, 1024]


@pytest.mark.slow
def test_results_hold_each_event_as_if_it_had_run_alone(small, tmp_path):
    chain = reco.chain(small.detector)
    for ending in ("parquet", "root", "csv"):
        reco.write([chain.run(block, "cpu") for block in small.split(20)], tmp_path / f"out.{ending}")
    events = ak.from_parquet(tmp_path / "out.parquet")
    tree = uproot.open(tmp_path / "out.root")["tracks"].arrays()
    submission = pd.read_csv(tmp_path / "out.csv")
    assert events.event_id.tolist() == list(range(30))
    for number in (0, 11, 29):
        alone = chain.run(small[number], "cpu")
        for name in ("tracks.x", "tracks.hits", "residuals.hit", "residuals.track", "assignments.track", "clusters.module"):
            table, column = name.split(".")
            assert events[number][table][column].tolist() == alone[table][column].tolist()
        assert tree.x[tree.event_id == number].tolist() == alone["tracks"].x.tolist()
        assert submission.track_id[submission.event_id == number].tolist() == (alone.event.hit_tracks(alone) + 1).tolist()
    assert reco.chain("telescope", config=tmp_path / "out.parquet").settings.keys() == chain.settings.keys()


def test_a_checkpoint_keeps_the_events_their_mask_and_their_truth(block, run, tmp_path):
    part = run.chain.start(block[5:9], "cpu").until("triplets")
    part.save(tmp_path / "run.reco")
    loaded = reco.load(tmp_path / "run.reco", "cpu")
    assert loaded.event.noisy.equals(block.noisy)
    assert loaded.event.truth.particles["event"].tolist() == np.repeat([5, 6, 7, 8], 20).tolist()
    assert digest(loaded.event) == part.finish().digest()


@pytest.mark.parametrize("content", ["cells", "particles"])
def test_a_simulated_run_of_a_later_version_is_refused(tmp_path, content):
    assert main(["simulate", "telescope", "--events", "2", "--seed", "1", "--out", str(tmp_path)]) == 0
    path = tmp_path / f"run000001-{content}.csv"
    table = pd.read_csv(path)
    assert set(table.reco_format) == {1}
    table.assign(reco_format=2).to_csv(path, index=False)
    with pytest.raises(reco.RecoError, match=f"{content}.csv.*version 2 needs a newer release"):
        reco.read(tmp_path, "telescope")


@pytest.mark.slow
def test_the_commands_simulate_runs_and_reconstruct_them(tmp_path, capsys):
    folder = str(tmp_path / "in")
    for seed in "12":
        assert main(["simulate", "telescope", "--events", "50", "--tracks", "1", "--seed", seed, "--out", folder]) == 0
    assert main(["run", folder, "--detector", "telescope", "--on", "cpu", "--out", str(tmp_path / "out.root")]) == 0
    assert "efficiency         1.0000" in capsys.readouterr().out
    file = uproot.open(tmp_path / "out.root")
    events = file["events"].arrays()
    assert events.event_id.tolist() == list(range(100))
    assert events.source_event_id.tolist() == 2 * list(range(50))
    assert events.source[-1] == "run000002-cells.csv"
    second = reco.chain("telescope").run(reco.simulate("telescope", events=50, tracks=1, seed=2), "cpu")["tracks"]
    tracks = file["tracks"].arrays()
    assert (tracks.event_id[-len(second) :] - 50).tolist() == second.event.tolist()
    assert tracks.x[-len(second) :].tolist() == second.x.tolist()
