"""An output replaces only an earlier output of its own kind, unless it is told to."""

import os
import shutil
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
from folders import STORED

import reco
from reco.barrel.frame_file import is_barrel_with_digits, is_compressed_frame
from reco.cli import main
from reco.tpc.files import TpcCompression

HITS = pd.DataFrame({"event_id": [1], "hit_id": [1], "x": [30.0], "y": [0.0], "z": [0.0]})


def users_file(path):
    """In the format that its name promises, as far as users' tools write that."""
    if path.suffix == ".root":
        with uproot.recreate(path) as file:
            file.mktree("hits", {name: values.to_numpy() for name, values in HITS.items()})
    elif path.suffix == ".parquet":
        HITS.to_parquet(path)
    else:
        HITS.to_csv(path, index=False)
    return path.read_bytes()


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet", "out.root", "out.reco"])
def test_a_users_file_is_replaced_only_on_request_and_our_own_always(finished, tmp_path, name):
    path = tmp_path / name
    write = finished.save if path.suffix == ".reco" else lambda path, **options: reco.write(finished, path, **options)
    before = users_file(path)
    with pytest.raises(reco.RecoError, match="overwrite=True"):
        write(path)
    assert path.read_bytes() == before
    write(path, overwrite=True)
    assert path.read_bytes() != before
    write(path)
    path.write_bytes(b"")  # as mktemp leaves it
    write(path)
    assert path.stat().st_size


@pytest.mark.parametrize("name", ["version-1.csv", "version-1.parquet", "version-1.root", "version-1.reco"])
def test_what_an_earlier_release_wrote_is_our_own(finished, tmp_path, name):
    path = Path(shutil.copy(STORED / name, tmp_path))
    finished.save(path) if path.suffix == ".reco" else reco.write(finished, path)
    assert path.read_bytes() != (STORED / name).read_bytes()


def test_results_that_a_user_has_added_to_or_cut_down_are_theirs(finished, tmp_path):
    reco.write(finished, tmp_path / "out.root")
    with uproot.update(tmp_path / "out.root") as file:
        file["pt"] = np.histogram([1.0, 2.0])
    reco.write(finished, tmp_path / "all.parquet")
    ak.to_parquet(ak.from_parquet(tmp_path / "all.parquet")[["event_id", "tracks"]], tmp_path / "out.parquet")
    for name in ("out.root", "out.parquet"):
        with pytest.raises(reco.RecoError, match="not a file of results"):
            reco.write(finished, tmp_path / name)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("run unreadable.csv --out b.csv", "b.csv"),
        (f"compress {STORED.name}/version-1.tpcz --out b.tpcz", "b.tpcz"),
        ("decompress unreadable.csv --out b.parquet", "b.parquet"),
        ("mark . --out b.csv", "b.csv"),
        ("simulate --events 2 --out .", "event000000002-hits.csv"),
        ("simulate --events 2 --out .", "event000000002-truth.csv.gz"),
        ("simulate tpc --events 2 --out .", "frame000000002.parquet"),
        ("simulate barrel --events 2 --out .", "frame000000002.barrel"),
    ],
)
def test_each_command_refuses_before_it_works(tmp_path, monkeypatch, capsys, command, name):
    monkeypatch.chdir(tmp_path)
    Path("unreadable.csv").write_text("no table")
    Path(STORED.name).symlink_to(STORED)
    before = users_file(Path(name))
    assert main(command.split()) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert Path(name).read_bytes() == before and len(os.listdir()) == 3


def test_a_job_may_replace_anything_on_request_but_an_input(event, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("pixels.csv").write_text("ch0,ch1\n1,1\n")
    users_file(Path("out.parquet"))
    assert main("run pixels.csv --out out.parquet --overwrite".split()) == 0
    assert ak.num(ak.from_parquet("out.parquet").clusters).tolist() == [1]
    pd.DataFrame(event.detector.modules).assign(bz=2).to_csv("modules.csv")
    modules = Path("modules.csv").read_bytes()
    for command in ("run pixels.csv --out pixels.csv", "run pixels.csv --detector modules.csv --out modules.csv"):
        assert main([*command.split(), "--overwrite"]) == 2 and "is an input" in capsys.readouterr().err
    assert Path("modules.csv").read_bytes() == modules


def test_a_file_that_appears_during_the_work_is_kept(finished, tmp_path):
    def runs():
        yield finished
        (tmp_path / "out.csv").write_text("precious")

    with pytest.raises(reco.RecoError, match="overwrite"):
        reco.write(runs(), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "precious"


@pytest.mark.slow
def test_simulated_events_and_decompressed_clusters_replace_their_like(tmp_path):
    simulate = ["simulate", "--collisions", "1", "--out", str(tmp_path)]
    decompress = ["decompress", str(STORED / "version-1.tpcz"), "--on", "cpu", "--out", str(tmp_path / "clusters.parquet")]
    assert [main(command) for command in (simulate, simulate, decompress, decompress)] == [0] * 4


def test_a_barrels_digits_and_its_compressed_frame_are_two_kinds():
    assert TpcCompression().is_compressed(STORED / "version-1.tpcz")
    assert is_compressed_frame(STORED / "version-1.barrel") and not is_barrel_with_digits(STORED / "version-1.barrel")
