"""Plain tables of pixels and points, from files and objects."""

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow
import pytest
import uproot

import reco
from reco.cli import main

IDS = ["volume_id", "layer_id", "module_id"]


@pytest.fixture(scope="module")
def points(event):
    found = event.as_points()
    table = pd.DataFrame({"hit_id": found.hit_ids[found.cell_hits]} | {name: found.points[name] for name in "xyz"})
    return table.astype(dict.fromkeys("xyz", float)).assign(
        **{name: event.detector.modules[name][found.points.module] for name in IDS}
    )


def same_input(found, expected):
    """Then the digest is the same too."""
    (table,) = expected.tables
    equal = [np.array_equal(values, found.tables[table][name]) for name, values in expected.tables[table].items()]
    return all(equal) and found.detector == expected.detector


def saved(path, write):
    write(path)
    return path


def root_file(path, make, columns):
    with uproot.recreate(path) as file:
        getattr(file, make)("dir/hits", columns)
    return path


def arrays(table):
    return {name: values.to_numpy() for name, values in table.items()}


FORMS = {
    "pandas": lambda table, _: table,
    "pandas with an index": lambda table, _: table.set_index("hit_id").sample(frac=1, random_state=1),
    "pandas of text": lambda table, _: table.astype(str),
    "dict": lambda table, _: arrays(table),
    "structured array": lambda table, _: table.to_records(),
    "Awkward": lambda table, _: ak.zip(arrays(table)),
    "Awkward with one entry": lambda table, _: ak.zip(arrays(table))[np.newaxis],
    "Arrow": lambda table, _: pyarrow.table(table),
    "CSV": lambda table, folder: saved(folder / "t.csv", table.to_csv),
    "gzipped TSV": lambda table, folder: saved(folder / "t.tsv.gz", lambda path: table.to_csv(path, sep="\t", decimal=",")),
    "named like a part": lambda table, folder: saved(folder / "my-measurements.csv", table.to_csv),
    "Parquet": lambda table, folder: saved(folder / "t.parquet", table.to_parquet),
    "TTree": lambda table, folder: root_file(folder / "t.root", "mktree", arrays(table)),
    "RNTuple": lambda table, folder: f"{root_file(folder / 't.root', 'mkrntuple', arrays(table))}:dir/hits",
    "units in the header": lambda table, _: table.assign(x=table.x / 10, z=table.z / 1000).rename(
        columns={"x": "X [cm]", "z": "z_m"}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_points_in_any_form(points, event, tmp_path, form):
    found, expected = reco.read(FORMS[form](points, tmp_path), "silicon"), event.as_points()
    assert same_input(found, expected)
    assert found.hit_ids[found.cell_hits].tolist() == points.hit_id.tolist()


@pytest.fixture(scope="module")
def located(points):
    return reco.read(points.drop(columns=IDS), "silicon")


def test_points_without_ids_find_their_modules(points, located, event):
    """Not quite all: the built-in disks' innermost modules lie in one plane, and overlap."""
    modules = pd.Series(located.points.module.to_numpy(), located.hit_ids[located.cell_hits])[points.hit_id].to_numpy()
    assert np.mean(event.detector.modules["module_id"][modules] == points.module_id) > 0.95
    assert event.detector.modules["layer_id"][modules].tolist() == points.layer_id.tolist()


def test_points_find_trackmls_own_modules(data):
    by_id = reco.read(data("trackml-small/event000000001"), cells=False)
    assert same_input(reco.read(by_id.points[["x", "y", "z"]], by_id.detector), by_id)


def test_cupy_arrays(gpu, points, located):
    import cupy

    xyz, expected = cupy.asarray(points[["x", "y", "z"]].to_numpy()), located
    assert same_input(reco.read(xyz, "silicon", columns=["x", "y", "z"]), expected)
    assert same_input(reco.read(dict(zip("xyz", xyz.T, strict=True)), "silicon"), expected)


def test_columns_and_units_are_named_by_the_user(points, located, tmp_path):
    theirs, expected = pd.DataFrame({"a": points.x / 10, "pos[1]": points.y / 10, "x": points.z / 10}), located
    assert same_input(reco.read(theirs, "silicon", columns={"x": "a", "y": "pos[1]", "z": "x"}, units="cm"), expected)
    assert same_input(reco.read(theirs.to_numpy(), "silicon", columns=["x", "y", "z"], units="cm"), expected)
    np.savetxt(path := tmp_path / "bare.txt", theirs, header="from Monday")
    assert same_input(reco.read(path, "silicon", columns=["x", "y", "z"], units="cm"), expected)
    options = ["--columns", "x,y,z", "--units", "x=cm,y=cm,z=cm", "--detector", "silicon", "--out", str(tmp_path / "out.parquet")]
    assert main(["run", str(path), *options]) == 0
    assert ak.from_parquet(tmp_path / "out.parquet").digest[0] == reco.chain(expected.detector).run(expected, "cpu").digest()


@pytest.mark.parametrize("kept", [["volume_id", "layer_id"], []])
def test_points_without_a_detector_find_the_same_tracks_in_any_order(points, finished, kept):
    table = points[["hit_id", "x", "y", "z", *kept]]
    found = reco.read(table, field=2.0)
    assert same_input(reco.read(table[::-1], field=2.0), found) and len(found.detector.layout.layers["barrel"]) == 27

    def tracks(run):
        groups = pd.Series(run.event.hit_ids).groupby(run.event.hit_tracks(run))
        return {frozenset(hits) for track, hits in groups if track >= 0}

    assert len(tracks(reco.chain(found.detector).run(found, "cpu")) & tracks(finished)) > 0.9 * len(tracks(finished))


def test_stated_errors_reach_the_hits(points):
    found = reco.read(points.assign(error_u=30, error_v=40), "silicon", units={"error_u": "um", "error_v": "um"})
    covariance = reco.chain(found.detector).start(found, "cpu").step().columns("hits")["covariance"]
    assert np.allclose(covariance[:, [0, 3, 5]].sum(axis=1), 0.05**2, rtol=1e-3)


def test_pixels_by_row_or_by_ids(event):
    assert same_input(reco.read(event.cells, "silicon"), event)
    cells = {"Column": event.cells.ch0, "Row": event.cells.ch1, "ToT": event.cells.charge}
    assert same_input(
        reco.read(cells | {name: event.detector.modules[name][event.cells.module] for name in IDS}, "silicon"), event
    )


def test_pixels_without_a_detector_are_only_clustered(tmp_path):
    found = reco.read({"module": [7, 7, 7, 2], "col": [1, 2, 9, 1], "row": [4, 4, 4, 4]})
    clusters = reco.chain(found.detector).run(found, "cpu")["clusters"]
    assert clusters[["module", "size"]].tolist() == [{"module": 2, "size": 1}, {"module": 7, "size": 2}, {"module": 7, "size": 1}]


def test_recorded_frames_without_a_header(data):
    events = reco.read_all(data("timepix/data00?.txt"), columns=["ch0", "ch1", "charge"])
    assert [len(reco.chain(found.detector).run(found, "cpu")["clusters"]) for found in events] == [34, 42]


@pytest.mark.parametrize("form", ["column", "Awkward", "Parquet", "TTree", "RNTuple"])
def test_a_table_of_several_events(points, tmp_path, form):
    counts, numbers = [1000, 0, len(points) - 1000], np.array([2**60 + 1, 4, 2**60 + 2])
    lists = {name: ak.unflatten(points[name].to_numpy(), counts) for name in "xyz"} | {"event": numbers}
    source = {
        "column": lambda: points.assign(event=np.repeat(numbers, counts)),
        "Awkward": lambda: ak.Array(lists),
        "Parquet": lambda: saved(tmp_path / "t.parquet", lambda path: ak.to_parquet(ak.Array(lists), path)),
        "TTree": lambda: root_file(tmp_path / "t.root", "mktree", lists),
        "RNTuple": lambda: root_file(tmp_path / "t.root", "mkrntuple", lists),
    }[form]()
    ids = IDS if form == "column" else []
    expected = {number: count for number, count in zip(numbers, counts, strict=True) if count or form != "column"}
    assert {found.number: len(found.points) for found in reco.read_all(source, "silicon")} == expected
    assert same_input(reco.read(source, "silicon", event=2**60 + 2), reco.read(points[1000:][["x", "y", "z", *ids]], "silicon"))
    with pytest.raises(reco.RecoError, match="holds several events"):
        reco.read(source, "silicon")


def scaled(table, factor):
    return table.assign(**{name: table[name] * factor for name in "xyz"})


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: scaled(t, 0.1), {"detector": "silicon"}, "row 1: .*look like centimetres"),
        (lambda t: scaled(t, 0.001).drop(columns=IDS), {"detector": "silicon"}, "row 1: .*look like metres"),
        (lambda t: scaled(t, 0.1), {"field": 2}, r"row \d+: .*look like centimetres"),
        (lambda t: scaled(t, 1000), {"field": 2}, "column x, row 1: .*Check the units"),
        (lambda t: t, {}, "does not say what the magnetic field is"),
        (lambda t: t.assign(layer_id=1), {"field": 2}, "column layer_id, row 1: .*neither a barrel nor a disk"),
        (lambda t: t.assign(y=t.y.mask(t.index == 6)), {"field": 2}, "column y, row 7: the value is missing"),
        (lambda t: t.assign(hit_id=t.hit_id // 2 * 0), {"field": 2}, "column hit_id, row 2: an earlier row"),
        (lambda t: t.assign(hit_id=t.hit_id + 2.0**60), {"field": 2}, "column hit_id, row 1: .*lost digits"),
        (lambda t: t.assign(hit_id=np.float32(t.hit_id + 2**24)), {"field": 2}, "column hit_id, row 1: .*lost digits"),
        (lambda t: t.assign(module_id=9999), {"detector": "silicon"}, "row 1: .*no module 9999 in volume 1 and layer 1"),
        (lambda t: t.drop(columns="z"), {}, "lacks the column z. It has: hit_id, x, y,"),
        (lambda t: t.assign(X=0), {}, "two columns named x"),
        (lambda t: t.rename(columns={"x": "x [ft]"}), {}, r"column x \[ft\]: There is no unit 'ft'"),
        (lambda t: t.rename(columns={"x": "x_mm"}), {"units": "cm"}, "its name says mm, but the units given say cm"),
        (lambda t: t, {"columns": {"error_u": "du"}}, "lacks the column du"),
        (lambda t: t.to_numpy(), {}, "columns="),
        (lambda t: arrays(t) | {"x": [1.0]}, {}, "differ in length"),
        (lambda t: {"ch0": [1], "ch1": [1], "adc": [1], "tot": [1]}, {}, "both adc and tot"),
        (lambda t: {"ch0": [1], "ch1": [-1]}, {}, "column ch1, row 1: -1 is outside"),
        (lambda t: {"ch0": [1], "ch1": [1]}, {"detector": "silicon"}, "lacks the columns volume_id, layer_id, module_id"),
        (lambda t: 7, {}, "not a int"),
    ],
)
def test_doubt_and_damage_are_named(points, change, options, message):
    with pytest.raises(reco.RecoError, match=message):
        reco.read(change(points), **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [("x\ty\tz\n1,200\t0\t0\n", "'1,200' may be a decimal or thousands"), ("x;y;z\n1,5;0;0\n1.200;0;0\n", "also has points")],
)
def test_an_ambiguous_comma_is_not_guessed(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(reco.RecoError, match=rf"t.csv, column x, row 1 \(line 2\): .*{message}"):
        reco.read(tmp_path / "t.csv", field=2)


def test_a_root_file_with_two_trees_must_be_told_which(points, tmp_path):
    with uproot.recreate(path := tmp_path / "t.root") as file:
        file["a"], file["b"] = arrays(points), arrays(points[:5])
    with pytest.raises(reco.RecoError, match="holds 2 trees: a, b"):
        reco.read(path, "silicon")
    assert len(reco.read(f"{path}:b", "silicon").points) == 5


@pytest.mark.parametrize(("name", "runs"), [("run", list("baabb")), ("run_number", [8, 7, 7, 8, 8])])
def test_events_of_different_runs_stay_apart(name, runs, tmp_path):
    table = pd.DataFrame({name: runs, "event": [1, 1, 2, 1, 1], "ch0": range(5), "ch1": 0})
    table.to_csv(tmp_path / "pixels.csv", index=False)
    table.to_parquet(tmp_path / "pixels.parquet")
    for source in (table, tmp_path / "pixels.csv", tmp_path / "pixels.parquet"):
        events = [(event.number, event.cells.ch0.tolist()) for event in reco.read_all(source)]
        assert events == [(1, [1]), (2, [2]), (1, [0, 3, 4])]


@pytest.mark.parametrize("detector, x", [("silicon", 35.0), ("tpc-run1", 1200.0)])
def test_a_hit_id_may_recur_in_another_run_but_not_in_one_event(detector, x):
    table = pd.DataFrame({"run": [7, 8], "event": 1, "hit_id": 5, "x": x, "y": x / 6, "z": [10.0, 20.0]})
    assert [event.hit_ids.tolist() for event in reco.read_all(table, detector)] == [[5], [5]]
    with pytest.raises(reco.RecoError, match="an earlier row has the hit_id 5"):
        reco.read(table.assign(run=7), detector)
