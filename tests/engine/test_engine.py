"""Buffers, settings and signatures, on toy kernels."""

import gc
import weakref

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from toy import Copies, Numbers, Picked, Repeats, Results, chain_of, numbers

import reco
from reco import RecoError
from reco import kernels as rk

COPYING = toy.count_copies, rk.Scan(Repeats), toy.fill_copies


@pytest.mark.slow
@given(counts=st.lists(st.integers(0, 40), max_size=700))
def test_count_scan_fill_is_numpys_repeat(counts, on):
    run = chain_of(*COPYING, products=[Copies]).run(numbers(counts), on)
    assert run["copies"].source.tolist() == np.repeat(np.arange(len(counts)), counts).tolist()


def test_buffers_grow_and_shrink_between_events(on):
    chain = chain_of(*COPYING, toy.pick, products=[Copies, Picked])
    for rows, count in [(5, 1), (5, 1), (5, 900), (5, 900), (300_000, 2), (300_000, 2), (0, 0), (3, 2)]:
        run = chain.run(numbers(np.full(rows, count)), on)
        expected = np.repeat(np.arange(rows), count)
        assert np.array_equal(run.columns(Copies)["source"], expected)
        assert np.array_equal(np.sort(run.columns(Picked)["row"]), expected)
        assert np.all(run.columns(Picked)["turn"] == 7)


@pytest.mark.parametrize(("kernels", "table"), [(COPYING, Copies), ((toy.pick,), Picked)])
def test_the_memory_limit_names_table_demand_and_limit(kernels, table, on):
    chain = chain_of(*kernels, products=[table], memory_limit=100_000)
    for _ in range(2):
        assert len(chain.run(numbers([3, 4]), on)[table]) == 7
    with pytest.raises(RecoError, match=rf"{table.table_name} needs 50,000 rows \([\d,]+ bytes\).*limit is 100,000 bytes"):
        chain.run(numbers([25_000, 25_000]), on)


def test_a_total_beyond_32_bits_is_counted_exactly(on):
    with pytest.raises(RecoError, match="copies needs 5,368,709,120 rows"):
        chain_of(*COPYING, products=[Copies]).run(numbers([2.0**30] * 5), on)


def test_an_update_can_be_undone(on):
    run = chain_of(toy.scale, toy.add_one, toy.add_one).start(numbers([1, 2]), on).finish()
    assert run["results"].y.tolist() == [4, 6]
    assert run.back()["results"].y.tolist() == [3, 5]
    assert run.finish()["results"].y.tolist() == [4, 6]


def test_results_outlive_the_next_run_and_cannot_be_changed(on):
    chain = chain_of(toy.scale, toy.add_one)
    runs = [chain.run(numbers([x]), on) for x in range(4)]
    assert [run["results"].y[0] for run in runs] == [1, 3, 5, 7]
    with pytest.raises(ValueError, match="read-only"):
        runs[3].columns(Results)["y"][0] = 0


def test_the_event_is_a_copy_of_its_input(on):
    values = np.ones(2, np.float32)
    event = numbers(values)
    values[:] = 5
    assert chain_of(toy.scale).run(event, on)["results"].y.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"toy.factr": 1}, "Did you mean 'toy.factor'"),
        ({"toy.factor": 11}, "between 0 and 10 mm"),
        ({"toy.factor": float("nan")}, "between 0 and 10 mm"),
        ({"toy.factor": "3"}, "must be a number"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(RecoError, match=message):
        chain_of(toy.scale, settings=settings)


def test_a_chain_out_of_order_is_refused():
    with pytest.raises(RecoError, match="add_one needs the table results, but no earlier kernel writes it"):
        chain_of(toy.add_one, toy.scale)
    with pytest.raises(RecoError, match="repeats is not scanned"):
        chain_of(toy.count_copies, toy.fill_copies, products=[Copies])


def test_a_signature_must_name_tables():
    with pytest.raises(RecoError, match="argument numbers of untyped must be annotated"):

        @rk.kernel(over=Numbers)
        def untyped(i, numbers):
            pass


@pytest.mark.parametrize(("columns", "message"), [({}, "source of copies is missing"), ({"source": [1.5]}, "1.5, in row 0")])
def test_input_that_would_lose_something_is_refused(columns, message):
    with pytest.raises(RecoError, match=message):
        rk.Event({Copies: columns})


def test_the_second_run_on_a_gpu_is_one_graph(gpu):
    event = reco.simulate(collisions=100)
    chain = reco.chain(event.detector)
    finished = chain.start(event, "cpu").finish()
    chain.run(event, gpu)
    run = chain.run(event, gpu)
    assert all(launch.seconds is None for launch in run.launches)
    assert {transfer.reason for transfer in run.transfers} == {"input", "result"}
    assert run.digest() == finished.digest()
    assert 0 < chain.pool.bytes < sum(buffer.bytes for copies in finished.store.copies.values() for buffer in copies.values())


@pytest.mark.slow
def test_a_chains_memory_goes_with_the_chain(on):
    chain = chain_of(toy.count_copies, rk.Scan(toy.Repeats), toy.fill_copies, products=[toy.Copies])
    for _ in range(2):
        chain.run(numbers([1]), on)
    assert chain.pool.bytes and not chain.with_settings().pool.bytes
    pool = weakref.ref(chain.pool)
    del chain
    gc.collect()
    assert pool() is None
