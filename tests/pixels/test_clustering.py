import awkward as ak
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

import reco
from reco import kernels as rk
from reco.engine.event import typed_columns
from reco.pixels.sorting import SORTING, WINDOW, Cells, Sensors, SortedCells


def scipy_labels(module, ch0, ch1, reach=(1, 1)):
    points = np.stack([10.0 * np.asarray(module), np.divide(ch0, reach[0] + 0.5), np.divide(ch1, reach[1] + 0.5)], axis=1)
    return components_of(points)


def components_of(points):
    pairs = KDTree(points).query_pairs(1.0, p=np.inf, output_type="ndarray")
    return connected_components(coo_array((np.ones(len(pairs)), pairs.T), shape=(len(points),) * 2), directed=False)[1]


def same_partition(one, other):
    return len(set(zip(one.tolist(), other.tolist(), strict=True))) == len(set(one.tolist())) == len(set(other.tolist()))


CELLS = st.lists(
    st.tuples(st.integers(0, 2), st.integers(0, 12), st.integers(0, 12), st.integers(1, 9)), min_size=1, max_size=150
)


@pytest.mark.slow
@given(cells=CELLS, reach=st.tuples(st.integers(0, 2), st.integers(0, 3)))
def test_clusters_are_scipys_components_with_numpys_centroids(cells, reach, on):
    module, ch0, ch1, charge = np.array(cells).T
    labels, clusters = reco.cluster(ch0, ch1, charge, module, reach=reach, on=on)
    assert same_partition(labels, scipy_labels(module, ch0, ch1, reach))
    largest = {cell[:3]: cell[3] for cell in sorted(cells)}
    label_of = {cell[:3]: label for cell, label in zip(cells, labels, strict=True)}
    for label, found in enumerate(clusters.tolist()):
        own = np.array([(*address, q) for address, q in largest.items() if label_of[address] == label])
        assert (found["module"], found["size"], found["charge"]) == (own[0, 0], len(own), own[:, 3].sum())
        assert [found["ch0"], found["ch1"]] == pytest.approx(np.average(own[:, 1:3], 0, own[:, 3]), abs=1e-5)


@pytest.mark.parametrize("reach", [(1, 1, 0), (0, 2, 1), (2, 0, 2), (2, 3, 0)])
@pytest.mark.parametrize("corner", [(0, 0), (65536 - 12, 65536 - 80)])
def test_quiet_and_crowded_modules_with_times_have_scipys_partition(reach, corner, on):
    rng = np.random.default_rng(2)
    module = np.repeat(np.arange(5), [20, 100, 300, 800, 2000])
    ch0, ch1, time = rng.integers(0, (12, 80, 8), (len(module), 3)).T
    points = np.stack([10 * module, ch0, ch1, time], axis=1) / (np.array([0, *reach]) + 0.5)
    labels, _ = reco.cluster(corner[0] + ch0, corner[1] + ch1, module=module, time=time, reach=reach, on=on)
    assert same_partition(labels, components_of(points))


@pytest.mark.parametrize("last_size", [1, WINDOW, WINDOW + 1, 3 * WINDOW])
def test_buckets_of_any_size_are_sorted_by_address_then_charge(last_size, on):
    rng = np.random.default_rng(3)
    sizes = [*range(1, 2 * WINDOW + 3), last_size]
    module = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    ch0, ch1, time, charge = rng.integers(0, (3, 4, 2, 2), (len(module), 4)).T  # in one corner, and so in one bucket
    cells = typed_columns(Cells, {"module": module, "ch0": ch0, "ch1": ch1, "time": time, "charge": charge})
    channels = np.full(len(sizes), 65536)
    sensors = typed_columns(Sensors, {"channels0": channels, "channels1": channels, "masked": 0 * channels})
    chain = rk.Chain([SORTING], inputs=[Cells, Sensors], products=[SortedCells])
    found = chain.start(rk.Event({Cells: cells, Sensors: sensors}), on).finish().columns(SortedCells)

    order = np.lexsort((-charge, time, ch1, ch0, module))
    addresses = np.stack([module, ch0, ch1, time], axis=1)[order]
    assert np.array_equal(found["cell"], order)
    assert all(np.array_equal(found[name], values[order]) for name, values in cells.items())
    assert np.array_equal(found["duplicate"], np.append(False, (addresses[1:] == addresses[:-1]).all(axis=1)))


def test_the_widest_reach_does_not_cross_a_modules_edge(on):
    ch0, ch1, module = np.array([(0, 65535, 0), (1, 0, 0), (65535, 65535, 0), (0, 0, 1), (64, 64, 1)]).T
    assert reco.cluster(ch0, ch1, module=module, reach=(64, 64), on=on).labels.tolist() == [0, 1, 2, 3, 3]


def spiral(turns):
    steps = [step for turn in range(turns) for step in [1j**turn] * (2 * turn + 2)]
    path = np.cumsum(steps).round() + (2 * turns + 2) * (1 + 1j)
    return path.real.astype(int), path.imag.astype(int)


SHAPES = {
    "flood": (np.indices((200, 250)).reshape(2, -1), 1),
    "separate": (2 * np.indices((100, 100)).reshape(2, -1), 10_000),
    "spiral": (spiral(150), 1),
    "far corners": (([0, 0, 1, 65535, 65534], [0, 65535, 0, 65535, 65534]), 3),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_hard_shapes_in_shuffled_order(shape, on):
    cells, expected = SHAPES[shape]
    ch0, ch1 = np.random.default_rng(1).permutation(np.array(cells), axis=1)
    clusters = reco.cluster(ch0, ch1, on=on).clusters
    assert (len(clusters), ak.sum(clusters["size"])) == (expected, len(ch0))


def test_awkward_input_and_huge_module_numbers():
    modules = [2**62 + 1, 2**62, 2**62 + 1]
    labels, clusters = reco.cluster(ak.Array([1, 1, 2]), ak.Array([1, 1, 1]), module=ak.Array(modules), on="cpu")
    assert labels.tolist() == [1, 0, 1] and clusters.module.tolist() == [2**62, 2**62 + 1]


def test_cupy_input(gpu):
    import cupy

    labels, clusters = reco.cluster(cupy.array([1, 9, 2]), cupy.array([1, 1, 1]), on=gpu)
    assert isinstance(labels, cupy.ndarray) and labels.tolist() == [0, 1, 0] and len(clusters) == 2


def test_no_cells(on):
    labels, clusters = reco.cluster([], [], on=on)
    assert len(labels) == len(clusters) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, -1], [1, 1]), "ch0 of cells cannot hold -1, in row 1"),
        (([1, 70_000], [1, 1]), "cannot hold 70000"),
        (([1, 2], [1]), "ch1 has 1 values where 2 are needed"),
        (([1], [1], [np.nan]), "charge must be finite"),
        (([1], [1], [-2.0]), "charge, row 0"),
        ((["a"], [1]), "flat array of numbers"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(reco.RecoError, match=message):
        reco.cluster(*arguments, on="cpu")


def test_trackml_has_scipys_partition(data, on):
    event = reco.read(data("trackml/event000021000"))
    cells = {name: np.asarray(event.cells[name]) for name in ("module", "ch0", "ch1")}
    run = reco.chain(event.detector).start(event, on).until("clustering")
    assert len(run["clusters"]) == 125_266
    assert same_partition(run.columns("cell_clusters")["cluster"], scipy_labels(**cells))


def test_timepix_frames(data):
    frames = [np.loadtxt(data(f"timepix/data00{k}.txt")).T for k in (0, 1)]
    assert [len(reco.cluster(*frame, on="cpu").clusters) for frame in frames] == [34, 42]


def test_the_test_beams_own_clusters_and_centroids(data, on):
    hits, theirs = (pd.read_csv(data(f"testbeam/fei4-{name}.csv.gz")) for name in ("hits", "clusters"))
    ours = reco.cluster(
        hits.column, hits.row, hits.charge + 1, hits.event_number, time=hits.frame, reach=(1, 2, 2), on=on
    ).clusters
    found = pd.DataFrame({name: np.asarray(ours[name], float) for name in ("module", "size", "ch0", "ch1")})
    expected = theirs[["event_number", "n_hits", "mean_column", "mean_row"]].set_axis(found.columns, axis=1)
    found, expected = (table.round(3).sort_values(list(table)).to_numpy() for table in (found, expected))
    assert len(found) == 7_796 and np.abs(found - expected).max() < 2e-3
