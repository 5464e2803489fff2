"""A user's own chain without a detector, with examples/clue.py; and their own tables in a detector's chain."""

import runpy
import shutil
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow
import pytest
import uproot
from scipy.spatial.distance import cdist
from toy import Numbers, Picked, Results, add_one, chain_of, pick, scale

import reco
from reco import RecoError, tables
from reco import kernels as rk
from reco.cli import main

CLUE = Path(__file__).parents[1] / "examples" / "clue.py"


@pytest.fixture(scope="module")
def clue():
    return runpy.run_path(str(CLUE))["chain"]


def blobs(seed, points=200):
    """On a grid of eighths, so that distances and densities tie, and are exact."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(-8, 8, (5, 2)) + [[512, 0], [0, 0], [0, 0], [0, 0], [0, 0]]  # one wraps around the tiles
    x, y = np.round(8 * (centres[rng.integers(0, 5, points)] + rng.standard_t(3, (points, 2)))).T / 8
    return {"x": x, "y": y, "w": rng.integers(1, 3, points)}


def plain_clue(x, y, w, dc=1, rhoc=5, outlier=2):
    distances = cdist(np.c_[x, y], np.c_[x, y])
    rho = 0.5 * (distances <= dc) @ w + 0.5 * w
    order = np.argsort(rho, kind="stable")
    rank = np.argsort(order)
    distances[(rank <= rank[:, None]) | (distances > outlier * dc)] = np.inf
    is_seed = (rho >= rhoc) & (distances.min(axis=1) > dc)
    labels = np.where(is_seed, np.cumsum(is_seed) - 1, -1)
    for i in order[::-1]:
        if not is_seed[i] and distances[i].min() < np.inf:
            labels[i] = labels[distances[i].argmin()]
    return labels.tolist()


def test_clue_gives_the_labels_of_its_definition(clue, on):
    for seed, cuts in enumerate([{}, {"dc": 0.5, "rhoc": 3, "outlier": 3.5}]):
        points = blobs(seed)
        run = clue.with_settings({f"clue.{name}": value for name, value in cuts.items()}).run(points, on)
        assert run["labels"].cluster.tolist() == plain_clue(**points, **cuts)
        assert min(run["labels"].cluster) == -1 < 3 < max(run["labels"].cluster)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("c++"), reason="this machine has no C++ compiler")
def test_an_original_in_cpp_differs_only_by_rounding(monkeypatch):
    monkeypatch.syspath_prepend(CLUE.parent)
    comparison = runpy.run_path(str(CLUE.with_name("port_and_original.py")))["comparison"]
    assert (comparison.first.column, comparison.first.kind, comparison.moved_share) == ("rho", "rounding", 0)


def test_columns_come_in_any_container(clue):
    points = blobs(1)
    frame = pd.DataFrame(points, index=np.arange(200)[::-1]).assign(note="text")
    forms = [frame, frame.to_records(), ak.Array(points), {"points": points}, {clue.inputs[0]: frame}, clue.event(points)]
    forms += [ak.Array([points])[0], pyarrow.table(points)]
    assert {run.digest() for run in clue.stream(forms, "cpu")} == {clue.run(points, "cpu").digest()}


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: chain_of(scale).run(np.ones(3)), "numbers takes named columns"),
        (lambda: chain_of(scale).run({"y": [1]}), "x of numbers is missing. There are: y"),
        (lambda: chain_of(scale).run(ak.Array({"x": [1, None]})), "none missing"),
        (lambda: chain_of(scale).run({"x": np.ma.masked_equal([1, 2], 2)}), "no value in row 1"),
        (lambda: chain_of(scale).stream(pd.DataFrame({"x": [1]})), "many events"),
        (lambda: rk.Chain([scale], inputs=[Numbers], products=[Results]), "list of processors"),
        (lambda: chain_of(scale, products=Results), "list of table classes"),
        (lambda: chain_of(scale, products=["results"]), "subclasses of rk.Table"),
        (lambda: chain_of(scale).insert(weigh), "with constants="),
        (lambda: chain_of(scale).insert(constants={Numbers: {"x": [1]}}), "comes from the detector or the event"),
        (lambda: rk.Event({"x": [1]}), "by its class"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(RecoError, match=message):
        call()


class Weights(rk.Table):
    weight = rk.column(np.float32, "A factor.", shape=(2,))


class Weighted(rk.Table):
    value = rk.column(np.float32, "The number times each weight.", "cm", shape=(2,))


@rk.kernel(over=Numbers)
def weigh(i: int, numbers: Numbers, weights: Weights, weighted: rk.Out[Weighted]) -> None:
    for k in range(2):
        weighted.value[i, k] = weights.weight[0, k] * numbers.x[i]


WEIGHTS = {Weights: {"weight": [[2, 3]]}}  # whole numbers, which must be converted


def test_insert_takes_constants_and_products():
    plain = chain_of(scale)
    kept = plain.insert(weigh, constants=WEIGHTS)
    product = kept.insert(weigh, constants={Weights: {"weight": [[4, 5]]}}, products=[Weighted])
    runs = [chain.run({"x": [1, 2]}, "cpu") for chain in (plain, kept, product)]
    assert runs[1]["weighted"].value.tolist() == [[2, 3], [4, 6]]
    assert runs[2]["weighted"].value.tolist() == [[4, 5], [8, 10]]
    assert runs[0].digest() == runs[1].digest() != runs[2].digest()
    assert "weighted" not in plain.insert(weigh, constants=WEIGHTS, products=[]).run({"x": [1]}, "cpu")


def test_insert_takes_processors():
    more = rk.Processor("more", [add_one])
    chain = chain_of(scale).insert(more).insert(more)
    assert chain.run({"x": [1]}, "cpu")["results"].y.tolist() == [3]


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_results_are_written_in_every_format(tmp_path):
    chain = chain_of(scale).insert(weigh, constants=WEIGHTS)
    runs = list(chain.stream([{"x": [1, 2]}, {"x": []}, {"x": [3]}], "cpu"))
    for ending in ("parquet", "root", "csv", "csv"):  # its own CSV file may be replaced
        reco.write(runs, tmp_path / f"out.{ending}")
    events = ak.from_parquet(tmp_path / "out.parquet")
    assert events.event_id.tolist() == [0, 1, 2]
    assert events.digest.tolist() == [run.digest() for run in runs]
    assert events.weighted.value.tolist() == [[[2, 3], [4, 6]], [], [[6, 9]]]
    with uproot.open(tmp_path / "out.root") as file:
        assert file["results"].arrays(["event_id", "y"], how=tuple)[1].tolist() == [2, 4, 6]
    flat = pd.read_csv(tmp_path / "out.csv")
    assert flat[["event_id", "results.y", "weighted.value_1"]].to_numpy().tolist() == [[0, 2, 3], [0, 4, 6], [2, 6, 9]]
    assert set(flat.reco_format) == {1} and "reco_format" not in repr(reco.read_results(tmp_path / "out.csv"))
    flat.assign(reco_format=2).to_csv(tmp_path / "later.csv", index=False)
    with pytest.raises(RecoError, match="later.csv.*version 2, which needs a newer release"):
        reco.read_results(tmp_path / "later.csv")


def test_an_unordered_table_is_written_in_a_fixed_order(tmp_path):
    run = chain_of(pick, products=[Picked]).run({"x": np.ones(50)}, "emulated:1")
    reco.write(run, tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").row.tolist() == list(range(50)) != run["picked"].row.tolist()
    with pytest.raises(RecoError, match="tables with the same rows"):
        reco.write(chain_of(scale, pick, products=[Results, Picked]).run({"x": [1]}, "cpu"), tmp_path / "out.csv")


class BestTracks(rk.Table):
    first_hit = rk.column(np.int32, "Named as a column that the built-in tracks do not write.")


@rk.kernel(over=tables.Tracks)
def note_first_hits(i: int, tracks: tables.Tracks, best: rk.Out[BestTracks]) -> None:
    best.first_hit[i] = tracks.first_hit[i]


@pytest.mark.slow
def test_an_inserted_table_is_written_or_warned_of(pixel_chain, event, tmp_path):
    run = pixel_chain.insert(note_first_hits).run(event, "cpu")
    reco.write(run, tmp_path / "out.parquet")
    assert ak.from_parquet(tmp_path / "out.parquet").best_tracks.first_hit[0].tolist() == run["tracks"].first_hit.tolist()
    with pytest.warns(UserWarning, match="For best_tracks, write .parquet"):
        reco.write(run, tmp_path / "out.csv")


def test_a_checkpoint_opens_with_and_without_its_chain(clue, tmp_path):
    run = clue.start(blobs(1), "cpu").until("measure_density")
    run.save(tmp_path / "run.reco")
    without = reco.load(tmp_path / "run.reco")
    assert without["densities"].rho.tolist() == run["densities"].rho.tolist()
    assert reco.load(tmp_path / "run.reco", "cpu", chain=clue).finish().digest() == clue.run(without.event, "cpu").digest()


def test_a_file_is_read_in_the_units_that_the_table_declares(tmp_path):
    chain = rk.Chain([rk.Processor("toy", [scale])], inputs=[Weighted], products=[Results], constants={Numbers: {"x": [1]}})
    (tmp_path / "in.csv").write_text("value_0 [mm],Value 1\n20,3\n")
    assert reco.read(tmp_path / "in.csv", chain=chain).table(Weighted)["value"].tolist() == [[2, 3]]
    assert np.allclose(reco.read(tmp_path / "in.csv", chain=chain, units="mm").table(Weighted)["value"], [[2, 0.3]])


@pytest.mark.slow
def test_the_command_line_runs_a_chain_from_a_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that the command's addition is undone
    events = {7: blobs(1), 9: blobs(2)}
    table = pd.concat([pd.DataFrame(points).assign(event=number) for number, points in events.items()])
    table.rename(columns={"w": "energy"}).to_csv("points.csv", index=False)
    command = ["run", "points.csv", "--on", "cpu", "--set", "clue.rhoc=7", "--out", "labels.parquet", "--chain"]
    assert main([*command, f"{CLUE}:chain", "--columns", "w=energy"]) == 0
    written = ak.from_parquet("labels.parquet")
    assert written.event_id.tolist() == [7, 9]
    assert written.labels.cluster.tolist() == [plain_clue(**points, rhoc=7) for points in events.values()]
    for ending, message in [
        ([f"{CLUE}:chain"], "lacks the column w"),
        ([f"{CLUE}:chian"], "Did you mean 'chain'"),
        ([f"{CLUE}:Points"], "must be a chain"),
        (["no_such_module:chain"], "Cannot import no_such_module"),
        ([f"{CLUE}:chain", "--pixels-only"], "--pixels-only does not go with --chain"),
    ]:
        assert main([*command, *ending]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.slow
def test_results_are_compared_by_their_clusters_and_drawn(clue, tmp_path):
    points = blobs(1)
    reco.write(clue.run(points, "cpu"), tmp_path / "labels.parquet")
    labels = np.array(plain_clue(**points))
    renumbered = np.where(labels < 0, -1, labels.max() - labels)
    assert reco.compare(tmp_path / "labels.parquet", {"cluster": renumbered}).outcome == "reordered"
    merged = reco.compare({"cluster": np.where(labels == 1, 0, labels)}, tmp_path / "labels.parquet")
    assert merged.verdict.startswith("Different: 0 clusters lost, 0 gained, 1 split")
    assert merged.moved_share == np.isin(labels, [0, 1]).mean()
    assert reco.plot.table(tmp_path / "labels.parquet").axes[0].collections[0].get_offsets()[:, 1].tolist() == labels.tolist()
    assert reco.plot.table(pd.DataFrame(points), x="w", y="x").axes[0].get_xlabel() == "w"


def test_any_table_can_be_drawn(clue):
    points = blobs(1)
    run = clue.start(points, "cpu").until("find_higher")
    higher = run.columns("links")["higher"]
    dots, arrows = reco.plot.table(run, "points").axes[0].collections
    assert np.array_equal(dots.get_offsets(), np.c_[points["x"], points["y"]])
    assert np.array_equal(dots.get_array(), run.columns("densities")["rho"])
    assert np.array_equal(arrows.X + arrows.U, points["x"][higher[higher >= 0]])

    labels = run.finish().columns("labels")["cluster"]
    colours = reco.plot.table(run, "labels").axes[0].collections[0].get_facecolors()
    assert len(np.unique(np.c_[labels, colours], axis=0)) == len(np.unique(labels))
    assert reco.plot.table(run, "points", "x", "y", "rho", arrows="higher").axes[0].get_zlabel() == "rho"
    assert reco.plot.table(run, "points", colour="w", image=True).axes[0].collections[0].get_array().sum() == points["w"].sum()
    pixels = reco.plot.table(run, "labels", image=True).axes[0].collections[0].get_array().reshape(-1, 4)
    assert {tuple(pixel) for pixel in pixels if pixel[3]} <= set(map(tuple, colours))
    assert reco.plot.table(run, "tiles", colour="count", image=(512, 512)).axes[0].images[0].get_array().sum() == 200
    assert all(reco.plot.table(run, name).axes for name in run.tables)
    for options, message in [({"colour": "rh0"}, "no column"), ({"arrows": "rho"}, "does not hold rows"), ({"x": "x"}, "both")]:
        with pytest.raises(RecoError, match=message):
            reco.plot.table(run, "points", **options)
