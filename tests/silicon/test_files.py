"""Events in TrackML's format, as people save and damage them."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

import reco
from reco.cli import main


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
    "columns reversed": each_row(lambda _, line: ",".join(line.split(",")[::-1])),
    "NumPy's header": lambda text: "# " + text.replace(",", " "),
    "header in a comment too": lambda text: f"# {text.splitlines()[0]}\n{text}",
    "decimal commas in quotes": each_row(lambda _, line: '"' + line.replace(",", '","').replace(".", ",") + '"'),
    "old Mac": lambda text: text.replace("\n", "\r"),
    "rows reversed": lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
}


@pytest.mark.slow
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
        ("hits", field_set(4, 0, "1.23457e+06"), r"column hit_id, row 4 .*lost digits"),
        ("hits", lambda text: text[:300].rpartition("\n")[0] + "\n" + text, r"column hit_id, row \d .*'hit_id' is not a"),
        ("hits", lambda text: text[:2000] + "\0" * 50 + text[2000:], r"line \d+ holds zero bytes"),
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


@pytest.mark.slow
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


@pytest.mark.parametrize("name", ["event000000003", "event000000003-truth.csv", ".", "event*", "event00000000?", "*"])
def test_an_event_is_named_by_prefix_file_folder_or_pattern(trackml_folder, event, name):
    found = reco.read(trackml_folder / name)
    assert found.number == 3 and found.cells.tolist() == event.cells.tolist() and len(found.truth.hits["hit_id"]) > 3000


@pytest.mark.slow
def test_without_cells_the_chain_starts_at_hits(prefix, event, on):
    chosen = reco.read(prefix, cells=False)
    prefix.with_name(f"{prefix.name}-cells.csv").unlink()
    found = reco.read(prefix)
    chain = reco.chain(found.detector)
    run = chain.run(found, on)
    assert chain.steps[0].name == "place_points" and reco.qa.match(run).summary()["trackml_score"] > 0.92
    assert run.digest() == chain.run(chosen, "cpu").digest() == chain.run(event.as_points(), "cpu").digest()


def test_without_a_detector_layers_are_derived_from_the_hits(prefix, event):
    prefix.with_name("detectors.csv").unlink()
    with pytest.warns(UserWarning, match="Starting from the hits"):
        found = reco.read(prefix, field=2.0)
    derived, true = found.detector.layout.layers, event.detector.layout.layers
    assert derived["barrel"].tolist() == true["barrel"].tolist() and derived["strips"].tolist() == true["strips"].tolist()
    assert np.allclose(derived["across"], true["across"], atol=2)
    figures = reco.qa.match(reco.chain(found.detector).run(found, "cpu")).summary()
    assert figures["efficiency_soft"] > 0.97 and figures["fake_rate"] < 0.01


def test_a_cells_file_that_was_cut_short_gives_a_warning(prefix, tmp_path, capsys):
    rewrite(prefix, "cells", lambda text: "\n".join(text.splitlines()[:500]))
    assert main(["run", str(prefix), "--out", str(tmp_path / "out.csv")]) == 0
    assert re.search(r"^reco: warning: .*cells.csv has nothing for [\d,]+ of", capsys.readouterr().err, re.MULTILINE)


def test_hits_in_centimetres(prefix, event):
    path = prefix.with_name(f"{prefix.name}-hits.csv")
    hits = pd.read_csv(path)
    hits.assign(**{name: hits[name] / 10 for name in "xyz"}).to_csv(path, index=False)
    with pytest.raises(reco.RecoError, match="hits.csv, column x, y, z, row 1 .*look like centimetres"):
        reco.read(prefix)
    assert reco.read(prefix, units="cm").cells.tolist() == event.cells.tolist()


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("particles", field_set(2, 0, "4.5036E+15"), "particles.csv, column particle_id, row 2 .*lost digits"),
        ("truth", field_set(2, 0, "1"), "truth.csv, column hit_id, row 2 .*earlier row"),
    ],
)
def test_damaged_truth_is_named_when_it_is_needed(prefix, part, change, message):
    rewrite(prefix, part, change)
    event = reco.read(prefix)
    with pytest.raises(reco.RecoError, match=message):
        assert event.truth


def test_the_small_trackml_sample_with_sparse_ids_and_an_index_column(data):
    event = reco.read(data("trackml-small/event000000001"))
    assert len(event.hit_ids) == 5527 and len(reco.chain(event.detector).run(event)["tracks"]) > 300
