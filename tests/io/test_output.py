"""Results for other tools, and that writing loses nothing."""

import json
import os
import subprocess
import sys

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot

import reco
from reco.cli import main
from reco.io.output import Output
from reco.io.records import Block, Record

WITHOUT_RECO = """
import sys, awkward as ak, numpy as np, uproot, vector
sys.modules["reco"] = None
vector.register_awkward()
for tracks in ak.from_parquet("out.parquet").tracks[0], ak.with_name(uproot.open("out.root:tracks").arrays(), "Momentum3D"):
    assert np.allclose(tracks.px, tracks.pt * np.cos(tracks.phi)) and tracks[0].deltaR(tracks[1]) > 0
    print(np.asarray(tracks.covariance).shape[1:], tracks.hit_ids.type.content)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Events 3 and 4, and between them an empty one."""
    folder, chain = tmp_path_factory.mktemp("out"), reco.chain("silicon")
    runs = [chain.run(reco.simulate(collisions=n, seed=seed, noise=n / 100), "cpu") for n, seed in ((10, 3), (0, 9), (2, 4))]
    for name in ("out.parquet", "out.root", "out.csv.gz"):
        reco.write(runs, folder / name)
    return folder


def test_parquet_and_root_hold_the_same_tables_for_every_event(folder, finished):
    events, file = ak.from_parquet(folder / "out.parquet"), uproot.open(folder / "out.root")
    assert events.event_id.tolist() == [3, 9, 4] and events.digest[0] == finished.digest()
    assert file["events"].arrays().tolist() == events[["event_id", "source", "source_event_id", "digest", "provenance"]].tolist()
    for name in ("clusters", "hits", "tracks", "assignments", "vertices", "input"):
        tree = file[name].arrays()
        assert [tree[tree.event_id == number][events[name].fields].tolist() for number in (3, 9, 4)] == events[name].tolist()
        shared = [field for field in events[name].fields if name != "input" and field != "hit_ids"]
        assert name == "input" or events[name][0][shared].tolist() == finished[name][shared].tolist()


def test_no_branch_has_a_type_that_pyroot_takes_for_characters(folder, finished):
    file = uproot.open(folder / "out.root")
    types = {name for tree in file.values(filter_classname="TTree") for name in tree.typenames().values()}
    assert not [name for name in types if "int8" in name or "int16" in name]
    assert np.asarray(finished["tracks"].q).dtype == np.int8 and file["tracks/q"].typename == "int32_t"
    assert set(file["tracks/q"].array(library="np")) == {-1, 1}


def test_units_and_provenance(folder):
    events = ak.from_parquet(folder / "out.parquet")
    assert events.attrs == json.loads(str(uproot.open(folder / "out.root")["reco"]))
    assert events.attrs["reco_format"] == 2 and events.attrs["units"]["tracks"]["pt"] == "GeV"
    made = json.loads(events.provenance[0])
    assert made["versions"]["reco-lab"] == reco.__version__ and made["settings"]["doublets.min_pt"] == 0.5
    assert made["places"]["fit"][0].startswith("cpu") and made["field"]["bz"] == 2


def test_the_submission_lists_each_hit_once_and_agrees_with_the_hit_lists(folder, event):
    table, tracks = pd.read_csv(folder / "out.csv.gz"), ak.from_parquet(folder / "out.parquet").tracks[0]
    assert list(table) == ["event_id", "hit_id", "track_id"] and table.track_id.min() == 0
    table = table.query("event_id == 3")
    assert table.hit_id.tolist() == event.hit_ids.tolist()
    assert table.query("track_id > 0").groupby("track_id").hit_id.agg(list).tolist() == ak.sort(tracks.hit_ids).tolist()


@pytest.mark.slow
def test_the_files_open_without_reco_and_tracks_are_vectors(folder, finished):
    printed = subprocess.run([sys.executable, "-c", WITHOUT_RECO], cwd=folder, capture_output=True, text=True)
    assert printed.stdout.splitlines() == ["(5, 5) var * int64"] * 2, printed.stderr
    tracks = finished["tracks"]
    assert np.allclose(tracks.pz, tracks.pt * np.sinh(tracks.eta), rtol=1e-4, atol=1e-6)


def test_clusters_alone_can_be_written(tmp_path):
    (tmp_path / "pixels.csv").write_text("event,col,row\n5,1,1\n5,1,2\n6,9,9\n")
    assert main(["run", str(tmp_path / "pixels.csv"), "--out", str(tmp_path / "out.root")]) == 0
    assert uproot.open(tmp_path / "out.root")["clusters"].arrays(["event_id", "size"], how=tuple)[1].tolist() == [2, 1]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.root"])
def test_a_failure_in_a_later_event_keeps_the_old_file(finished, tmp_path, name):
    (path := tmp_path / name).write_text("precious")
    with pytest.raises(reco.RecoError, match="Only runs can be written"):
        reco.write([finished, "no run"], path, overwrite=True)
    assert path.read_text() == "precious" and os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.root", "out.reco"])
def test_a_full_disk_keeps_the_old_file(finished, tmp_path, name):
    resource = pytest.importorskip("resource")
    (path := tmp_path / name).write_text("precious")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, before[1]))
    try:
        with pytest.raises(reco.RecoError, match="Cannot write .*too large"):
            finished.save(path, overwrite=True) if name.endswith("reco") else reco.write(finished, path, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert path.read_text() == "precious" and os.listdir(tmp_path) == [name]


@pytest.mark.slow
def test_a_kill_keeps_the_old_file(tmp_path):
    (path := tmp_path / "out.csv").write_text("precious")
    script = (
        "import os, sys, reco\ndef runs():\n yield reco.chain('silicon').run(reco.simulate(collisions=1), 'cpu')\n os._exit(9)\n"
    )
    assert (
        subprocess.run([sys.executable, "-c", f"{script}reco.write(runs(), sys.argv[1], overwrite=True)", path]).returncode == 9
    )
    assert path.read_text() == "precious"


def test_no_output_replaces_an_input_under_any_name(tmp_path):
    pd.DataFrame({"ch0": [1], "ch1": [1]}).to_parquet(path := tmp_path / "in.parquet")
    os.link(path, link := tmp_path / "link.parquet")
    event = reco.read(path).with_cells([0])
    run = reco.chain(event.detector).run(event, "cpu")
    for attempt in (lambda: reco.write(run, path), lambda: reco.write([run], link, overwrite=True), lambda: run.save(path)):
        with pytest.raises(reco.RecoError, match="is an input"):
            attempt()


def test_a_block_keeps_its_numbers_only_if_they_lie_beside_those_of_all_earlier_blocks():
    output = Output("out.parquet")

    def ids(*numbers):
        block = Block(np.array(numbers), np.array(numbers))
        return output.admit(Record({"source_event_id": numbers[0]}, {"units": {}}, {}, block)).block.event_id.tolist()

    assert [ids(20, 29), ids(0, 9), ids(40, 49), ids(10, 19)] == [[20, 29], [0, 9], [40, 49], [10, 19]]
    with pytest.warns(UserWarning, match="Event numbers repeat"):
        assert [ids(29, 30), ids(30, 40), ids(3, 4), ids(30, 39)] == [[50, 51], [52, 53], [54, 55], [30, 39]]
