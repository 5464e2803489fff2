"""Reading, writing and the command line."""

import gzip
import shutil

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot

import reco
from reco.cli import main
from reco.io.output import write_event


@pytest.fixture(scope="module")
def plain(event, tmp_path_factory):
    folder = write_event(event, tmp_path_factory.mktemp("plain")).parent
    for path in folder.glob("*.gz"):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    return folder


@pytest.fixture
def prefix(plain, tmp_path):
    return shutil.copytree(plain, tmp_path / "in [1]") / "event000000003"


def rewrite(prefix, part, change):
    path = prefix.with_name("detectors.csv" if part == "detectors" else f"{prefix.name}-{part}.csv")
    path.write_bytes(change(path.read_text()).encode())


def each_row(change):
    return lambda text: "\n".join(change(row, line) for row, line in enumerate(text.splitlines())) + "\n"


def field_set(row, column, value):
    return each_row(lambda k, line: ",".join(value if (k, c) == (row, column) else f for c, f in enumerate(line.split(","))))


HABITS = {
    "as written": lambda text: text,
    "Excel": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "German": lambda text: text.replace(",", ";").replace(".", ","),
    "typographic minus": lambda text: text.replace(",-", ",\N{MINUS SIGN}"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", "  "),
    "loud header": each_row(lambda row, line: line if row else line.upper().replace(",", " , ")),
    "index and extra column": each_row(lambda row, line: f"{row or ''},{line},note"),
    "title and gaps": lambda text: "Run 7, Monday\n# by me\n\n" + text.replace("\n", "\n\n", 3) + "# the end\n\n",
    "quoted": each_row(lambda _, line: '"' + line.replace(",", '","') + '"'),
    "whole numbers as floats": each_row(lambda row, line: line.replace(",", ".0,", 1) if row else line),
    "rows reversed": lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_file_as_people_save_it_gives_the_same_digest(prefix, finished, habit):
    for part in ("hits", "cells", "detectors"):
        rewrite(prefix, part, HABITS[habit])
    event = reco.read(prefix)
    assert reco.chain(event.detector).run(event, "cpu").digest() == finished.digest()


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("cells", field_set(0, 2, "chan"), r"cells.csv lacks the column ch1"),
        ("cells", field_set(5, 3, "NaN"), r"cells.csv, column value, row 5 \(line 6\): 'NaN' is not a finite number"),
        ("cells", field_set(5, 3, ""), r"cells.csv, column value, row 5 .*missing"),
        ("cells", field_set(2, 1, "9999"), r"cells.csv, column ch0, row 2 .*9999 is outside its module"),
        ("cells", field_set(2, 2, "-1"), r"cells.csv, column ch1, row 2 .*-1 is outside its module"),
        ("cells", field_set(2, 2, "1.5"), r"column ch1, row 2 .*not a whole number"),
        ("cells", field_set(3, 0, "999999"), r"column hit_id, row 3 .*no hit 999999"),
        ("cells", field_set(3, 3, "1,5"), r"row 3 .*only 4 columns"),
        ("cells", field_set(3, 3, "1,5,6"), r"not every row does.*line 4"),
        ("cells", lambda text: "", "no header line"),
        ("cells", lambda text: text.encode("utf-16-le").decode("latin-1"), "not UTF-8"),
        ("hits", field_set(4, 1, "nan"), r"hits.csv, column x, row 4 "),
        ("hits", field_set(4, 0, "1"), r"hits.csv, column hit_id, row 4 .*earlier row"),
        ("hits", field_set(4, 0, "1.2345678901234567e18"), r"column hit_id, row 4 .*lost digits"),
        ("hits", field_set(4, 6, "99999"), r"column module_id, row 4 .*no module 99999"),
        ("hits", field_set(4, 3, "5000"), r"row 4 .*far from its module"),
        ("detectors", field_set(1, 19, "0"), r"detectors.csv, column pitch_u, row 1 .*positive"),
    ],
)
def test_damage_is_named_by_file_column_and_row(prefix, part, change, message):
    rewrite(prefix, part, change)
    with pytest.raises(reco.RecoError, match=message):
        reco.read(prefix)


def test_a_cut_off_gzip_file(prefix):
    path = prefix.with_name(f"{prefix.name}-cells.csv")
    path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes())[:5000])
    path.unlink()
    with pytest.raises(reco.RecoError, match="Cannot read .*cells.csv.gz"):
        reco.read(prefix)


def test_an_event_without_rows(prefix, tmp_path):
    for part in ("hits", "cells"):
        rewrite(prefix, part, lambda text: text.splitlines()[0])
    for name in ("out.csv", "out.parquet", "out.root"):
        assert main(["run", str(prefix), "--out", str(tmp_path / name)]) == 0
    assert (tmp_path / "out.csv").read_text().split() == ["event_id,hit_id,track_id"]


def test_identifiers_beyond_53_bits_stay_exact_and_truth_is_not_read(prefix, event, finished, tmp_path):
    for part in ("hits", "cells"):
        rewrite(
            prefix,
            part,
            each_row(lambda row, line: f"{2**62 - int(line.split(',')[0])},{line.split(',', 1)[1]}\n" if row else line),
        )
    rewrite(prefix, "truth", lambda text: "nonsense")
    assert main(["run", str(prefix), "--out", str(tmp_path / "out.csv")]) == 0
    written = pd.read_csv(tmp_path / "out.csv").set_index("hit_id")
    assert written.track_id[2**62 - event.hit_ids].tolist() == (event.hit_tracks(finished) + 1).tolist()
    assert set(written.event_id) == {3}


def test_parquet_and_root_hold_every_event(finished, tmp_path):
    folder = str(tmp_path / "events")
    assert main(["simulate", "--collisions", "10", "--seed", "3", "--events", "2", "--out", folder]) == 0
    for name in ("out.parquet", "out.root"):
        assert main(["run", folder, "--on", "cpu,fit=emulated", "--out", str(tmp_path / name)]) == 0
    events, tree = ak.from_parquet(tmp_path / "out.parquet"), uproot.open(tmp_path / "out.root")["events"].arrays()
    assert events.event_id.tolist() == tree.event_id.tolist() == [3, 4]
    assert events.attrs["reco_format"] == 1 and events.digest[0] == finished.digest()
    assert events.tracks[0].tolist() == finished["tracks"].tolist()
    assert np.array_equal(tree.tracks_covariance[0], finished.columns("tracks")["covariance"].ravel())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "{prefix}", "missing", "--out", "{out}"], "no file missing-hits.csv"),
        (["run", "{prefix}", "--out", "{out}.txt"], "End it with one of"),
        (["run", "{prefix}", "--out", "{prefix}-hits.csv"], "is an input"),
        (["run", "{prefix}", "--out", "{out}", "--on", "tpu"], "no place 'tpu'"),
        (["run", "{prefix}", "--out", "{out}", "--field", "0"], "field must be"),
        (["run", "{prefix}", "--out", "{out}", "--set", "doublets.min_pt=-1"], "must lie between"),
        (["run", "{prefix}"], "required: --out"),
        (["simulate", "--field", "1", "--collisions", "0", "--out", "{prefix.parent}"], "another detector or field"),
    ],
)
def test_an_error_is_one_line_and_status_2_and_loses_no_file(prefix, tmp_path, capsys, arguments, message):
    out = tmp_path / "out.csv"
    out.write_text("precious")
    assert main([argument.format(prefix=prefix, out=out) for argument in arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and out.read_text() == "precious"


def test_compare_bench_and_doctor(prefix, capsys):
    assert main(["compare", str(prefix), "--on", "cpu", "--against", "emulated"]) == 0
    assert "not a GPU" in capsys.readouterr().out
    assert main(["compare", str(prefix), "--against", "emulated", "--association", "first-comer"]) == 1
    assert "First difference: kernel claim_hits_first_comer" in capsys.readouterr().out
    assert main(["bench", str(prefix), "--repeats", "2", "--kernels"]) == main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert "fit_tracks" in printed and "median" in printed and "the same bits" in printed


def test_the_small_trackml_sample_with_sparse_ids_and_an_index_column(data):
    event = reco.read(data("trackml-small/event000000001"))
    assert len(event.hit_ids) == 5527 and len(reco.chain(event.detector).run(event)["tracks"]) > 300
