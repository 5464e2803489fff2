"""Saving a run between two kernels, and going on with it."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from folders import STORED

import reco
from reco import kernels as rk
from reco import tables


@rk.kernel(over=tables.SortedCells)
def cut_charges(i: int, cells: tables.SortedCells, found: rk.InOut[tables.Roots]) -> None:
    if cells.charge[i] < 5.0:
        found.count[i] = 0


@pytest.fixture(scope="module")
def half(chain, event, tmp_path_factory):
    chain.start(event, "cpu").until("clustering").save(path := tmp_path_factory.mktemp("saved") / "half.reco")
    return path


def edited(path, folder, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy := folder / "edited.reco", "w") as new:
        members = {name: old.read(name) for name in old.namelist()}
        for name, content in (members | change(members)).items():
            new.writestr(name, content)
    return copy


@pytest.mark.slow
def test_a_run_goes_on_from_every_kernel_in_another_place(tmp_path, device):
    event = reco.simulate(collisions=1, noise=0)
    chain = reco.chain(event.detector, pixels_only=True, settings={"doublets.min_pt": 0.3})
    run, path = chain.start(event, "cpu"), tmp_path / "run.reco"
    while not run.done:
        run.step().save(path)
        run = reco.load(path, on=device if run.position % 2 else "cpu")
    assert run.digest() == chain.run(event, "cpu").digest() and len(run["tracks"]) > 10
    assert {launch.place for launch in run.launches} == {"cpu", device}


def test_a_loaded_run_is_a_whole_run(half, finished, on, tmp_path):
    run = reco.load(half, on)
    assert run.next.name == "locate_hits" and run.finish().digest() == finished.digest()
    assert reco.qa.match(run).summary() == reco.qa.match(finished).summary()
    assert run.until("sorting").finish().digest() == finished.digest()
    reco.write(run, tmp_path / "out.root")


@pytest.mark.parametrize("form", ["words", "points", "bare pixels", "derived detector"])
def test_every_form_of_event_is_saved(event, tmp_path, form):
    event = {
        "words": event.as_words,
        "points": event.as_points,
        "bare pixels": lambda: reco.read(event.cells),
        "derived detector": lambda: reco.read(event.as_points().points[["x", "y", "z"]], field=2.0),
    }[form]()
    chain = reco.chain(event.detector)
    (run := chain.run(event, "cpu")).save(tmp_path / "run.reco")
    loaded = reco.load(tmp_path / "run.reco")
    assert loaded.digest() == run.digest() == chain.run(loaded.event, "cpu").digest()
    assert loaded.event.hit_clusters(loaded).tolist() == event.hit_clusters(run).tolist()


def test_after_a_change_of_chain_tables_open_and_going_on_says_why_not(chain, event, tmp_path):
    own = chain.replace("cut_charges", cut_charges)
    (run := own.start(event, "cpu").until("following")).save(path := tmp_path / "own.reco")
    loaded = reco.load(path)
    assert loaded.tables == run.tables and loaded["candidates"].tolist() == run["candidates"].tolist()
    assert loaded.event.cells.tolist() == event.cells.tolist()
    with pytest.raises(reco.RecoError, match="cannot go on: the chain has gained the setting clustering.min_charge"):
        loaded.finish()
    assert reco.load(path, "cpu", chain=own).step()["candidate_fits"].tolist() == run.step()["candidate_fits"].tolist()


def test_a_changed_kernel_is_named(half, monkeypatch):
    monkeypatch.setattr("reco.pixels.hits.BENT_SLOPE", 0.6)
    with pytest.raises(reco.RecoError, match="cannot go on: the kernel locate_hits has changed"):
        reco.load(half).step()


def test_a_checkpoint_of_version_1_opens():
    """It need not go on, since kernels may have changed."""
    saved = reco.load(STORED / "version-1.reco", "cpu")
    assert saved.position == 12 and saved.event.number == 7 and saved.event.truth.particles["q"].tolist() == [-1]
    assert saved["clusters"].charge.tolist() == pytest.approx([13.15, 7.33, 12.19, 9.77])
    assert reco.chain(saved.event.detector).run(saved.event, "cpu")["tracks"].pt.tolist() == [pytest.approx(1, rel=0.1)]


@pytest.mark.parametrize("use", [reco.qa.performance, reco.plot.event, reco.compress, lambda run: reco.write(run, "out.csv")])
def test_what_needs_an_outdated_checkpoints_chain_says_how_to_get_a_run(use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(reco.RecoError, match=r"a chain can run on its \.event"):
        use(reco.load(STORED / "version-1.reco", "cpu"))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_no_code_from_the_file(half, tmp_path, monkeypatch):
    np.save(pickled := io.BytesIO(), np.array([Trap(tmp_path / "sprung")]))
    path = edited(half, tmp_path, lambda _: {"event/input/ch0.npy": pickled.getvalue()})
    monkeypatch.setattr(
        "reco.engine.archive._checksum", lambda *_: json.loads(zipfile.ZipFile(half).read("manifest.json"))["checksum"]
    )
    with pytest.raises(reco.RecoError, match="allow_pickle"):
        reco.load(path)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda members: {"manifest.json": '{"reco_checkpoint": 2}'}, "format version 2"),
        (lambda members: {"event/input/ch0.npy": members["event/input/ch1.npy"]}, "checksum is wrong"),
        (lambda members: {"manifest.json": members["manifest.json"].replace(b"exact", b"fast")}, "checksum is wrong"),
    ],
)
def test_a_newer_or_edited_file_is_refused(half, tmp_path, change, message):
    with pytest.raises(reco.RecoError, match=f"edited.reco: .*{message}"):
        reco.load(edited(half, tmp_path, change))


def test_a_loaded_run_refuses_what_is_no_place(chain, event, tmp_path):
    chain.start(event, "cpu").save(path := tmp_path / "start.reco")
    with pytest.raises(reco.RecoError, match="no place 3"):
        reco.load(path, on=3)
