"""Lanes, graphs and batches give each event what it gets alone."""

import copy
import functools
import gc
import itertools
import threading
import time

import numpy as np
import psutil
import pytest
import toy
from graph_stand_in import StandIn
from hardware import GPU
from toy import Copies, Numbers, Picked, Repeats, Results, chain_of, numbers

import reco
from reco import RecoError
from reco import kernels as rk
from reco.engine import batching, places, provenance, staging
from reco.engine.timeline import Span, Timeline

COPYING = toy.count_copies, rk.Scan(Repeats), toy.fill_copies
OFFSET = 1.0


@pytest.fixture
def stand_in(monkeypatch):
    made, usual = StandIn(), places.place
    monkeypatch.setattr(places, "place", lambda name: made if name == made.name else usual(name))
    return made


@pytest.fixture(params=["stand-in", GPU])
def graphs(request):
    """A place that has graphs."""
    return request.getfixturevalue("stand_in").name if request.param == "stand-in" else request.param


@pytest.fixture(scope="module")
def events():
    return [reco.simulate(collisions=n, seed=seed) for seed, n in enumerate([2, 1, 6, 0, 3, 1, 2, 5])]


@pytest.fixture(scope="module")
def digests(events, pixel_chain):
    return [pixel_chain.start(event, "cpu").finish().digest() for event in events]


@pytest.mark.slow
@pytest.mark.parametrize(
    "switches", [{}, {"lanes": 3}, {"lanes": 1, "batch": 5}, {"batch": 3}, {"graph": False}, {"pool": False}], ids=str
)
def test_every_switch_leaves_each_event_its_digest(graphs, switches, events, digests):
    chain = reco.chain("silicon", pixels_only=True)
    assert [run.digest() for run in chain.stream(events, graphs, **switches)] == digests
    again = list(chain.stream(events, graphs, **switches))
    assert [run.digest() for run in again] == digests
    assert {run.graph_result is not None for run in again} == {switches.get("graph", True) and switches.get("pool", True)}


def test_lanes_share_host_and_device(device, events, digests, pixel_chain):
    stream = pixel_chain.stream(iter(events), {"*": device, "fit": "cpu"}, lanes=3, timeline=True)
    assert [run.digest() for run in stream] == digests
    spans = stream.timeline.table()
    kernels = spans[spans.task == "kernel"]
    assert kernels.groupby("item").name.apply(list).tolist() == [[step.name for step in pixel_chain.steps]] * len(events)
    assert set(kernels[kernels.place == "cpu"].name) == {"fit_candidates"} and set(spans.task) == {"kernel", "upload", "download"}
    assert spans.lane.nunique() > 1 and (spans.sort_values("began").groupby("lane").ended.diff().dropna() >= 0).all()
    assert len(reco.plot.lanes(stream).axes[0].collections) >= 8


def test_a_batch_is_one_launch_and_an_event_that_outgrows_it_is_whole(stand_in):
    chain = chain_of(*COPYING, toy.pick, products=[Copies, Picked])
    list(chain.stream([numbers([3, 4])], stand_in.name))
    assert len(list(chain.stream([numbers([2, 1])] * 12, stand_in.name, batch=6))) == 12 and stand_in.replays == 2


def test_events_of_any_size_in_batches(graphs):
    chain = chain_of(*COPYING, toy.pick, products=[Copies, Picked])
    inputs = [
        np.full(rows, count) for rows, count in [(5, 1), (5, 900), (0, 0), (3, 2), (9000, 2), (5, 1), (2, 30_000), (1, 1)] * 2
    ]
    for counts, run in zip(inputs, chain.stream(map(numbers, inputs), graphs, lanes=2, batch=3), strict=True):
        expected = np.repeat(np.arange(len(counts)), counts)
        assert np.array_equal(run.columns(Copies)["source"], expected)
        assert np.array_equal(np.sort(run.columns(Picked)["row"]), expected) and np.all(run.columns(Picked)["turn"] == 7)


def test_a_graphs_timeline_has_each_kernel_between_its_transfers(graphs):
    chain = chain_of(toy.scale, toy.add_one)
    chain.run(numbers(np.ones(10**5)), graphs)
    list(stream := chain.stream([numbers(np.ones(10**5))], graphs, timeline=True))
    assert [span.name for span in stream.timeline] == ["input", "scale", "add_one", "results"]
    times = [time for span in stream.timeline for time in span[-2:]]
    assert (
        times == pytest.approx(sorted(times), abs=2e-5)
        and 0 < times[0] < times[-1] < time.perf_counter() - stream.timeline.origin
    )


def test_busy_counts_overlapping_kernels_once():
    timeline = Timeline()
    timeline += [Span(0, 0, "kernel", "k", "gpu", *times) for times in [(1, 4), (2, 3), (3, 5), (8, 11)]]
    timeline += [Span(0, 0, "upload", "u", "gpu", 0, 20), Span(0, 0, "kernel", "k", "cpu", 0, 20)]
    assert timeline.busy("gpu") == pytest.approx(0.7)


def test_a_graph_notices_a_redefined_constant(graphs, monkeypatch):
    @rk.kernel(over=Numbers)
    def offset(i: int, given: Numbers, results: rk.Out[Results]) -> None:
        results.y[i] = given.x[i] + OFFSET

    chain = chain_of(offset)
    assert [chain.run(numbers([1]), graphs)["results"].y[0] for _ in range(3)] == [2] * 3
    before = provenance.configuration_hash(chain)
    monkeypatch.setitem(globals(), "OFFSET", 5.0)
    assert chain.run(numbers([1]), graphs)["results"].y[0] == 6 and provenance.configuration_hash(chain) != before


@pytest.mark.parametrize("batch", [1, 4])
def test_what_came_before_a_failure_comes_out_first(batch):
    def unreadable():
        yield from map(numbers, [[1], [2], [3]])
        raise RecoError("unreadable")

    too_large = map(numbers, [[1], [2], [3], [2.0**30] * 5, [4]])
    for events, message in ((unreadable(), "unreadable"), (too_large, "5,368,709,120 rows")):
        seen = []
        with pytest.raises(RecoError, match=message):
            seen.extend(len(run[Copies]) for run in chain_of(*COPYING, products=[Copies]).stream(events, "cpu", batch=batch))
        assert seen == [1, 2, 3]


def test_an_endless_source_is_read_only_a_little_ahead_and_the_lanes_end():
    counter = itertools.count()
    stream = chain_of(toy.scale).stream((numbers([n]) for n in counter), "cpu", lanes=3, batch=2)
    assert [run["results"].y[0] for run in itertools.islice(stream, 50)] == list(range(0, 100, 2))
    assert next(counter) <= 50 + 2 * 3 * 2
    del stream
    for thread in [thread for thread in threading.enumerate() if thread.name.startswith("reco-lane")]:
        thread.join(5)
        assert not thread.is_alive()


@pytest.mark.slow
def test_memory_is_flat(graphs):
    chain, event, used = chain_of(toy.scale, toy.add_one), numbers(np.ones(20_000)), []
    for number, _ in enumerate(chain.stream(itertools.repeat(event, 3000), graphs, lanes=2, batch=2)):
        if number in (500, 2999):
            gc.collect()
            used.append(psutil.Process().memory_info().rss)
    assert used[1] - used[0] < 20e6 and len(chain.pool.graphs) <= 2  # keeping each result would take 250 MB


def test_too_little_memory_closes_lanes_and_then_is_an_error():
    running, room = [], [2]

    @rk.host_step(over=Numbers)
    def slow(given: Numbers, results: rk.Out[Results]) -> None:
        running.append(None)
        time.sleep(0.02)
        crowded = len(running) > room[0]
        running.pop()
        if crowded:
            raise MemoryError
        results.y = given.x

    stream = chain_of(slow).stream([numbers([n]) for n in range(20)], "cpu", lanes=8)
    with pytest.warns(UserWarning, match="too little memory for . lanes"):
        assert [run["results"].y[0] for run in stream] == list(range(20))
    assert stream.lanes == 2
    room[0] = 0
    with pytest.warns(UserWarning), pytest.raises(RecoError, match="too little memory to run slow"):
        list(chain_of(slow).stream([numbers([1])] * 3, "cpu", lanes=2))


def test_a_batch_that_does_not_fit_goes_event_by_event(stand_in):
    stand_in.memory.free = 10**5
    runs = list(chain_of(toy.scale).stream([numbers([n]) for n in range(100)], stand_in.name, lanes=1, batch=100))
    assert [run["results"].y[0] for run in runs] == list(range(0, 200, 2))
    assert not any(run.graph_result for run in runs[:50])


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [([], {"lanes": 0}, "lanes is a whole"), ([], {"batch": 1.5}, "batch is a whole"), (numbers([1]), {}, "takes many events")],
)
def test_bad_streams(given, options, message):
    with pytest.raises(RecoError, match=message):
        chain_of(toy.scale).stream(given, "cpu", **options)


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 3])
def test_staging_in_threads_and_pinned_events_change_nothing(graphs, batch, events, digests, monkeypatch):
    pixel_chain = reco.chain("silicon", pixels_only=True)
    monkeypatch.setattr(staging, "SHARE_ALONE", 10_000)
    monkeypatch.setattr(staging, "SHARE_IN_A_STREAM", 10_000)
    monkeypatch.setattr(staging, "usable_cores", lambda: 4)
    monkeypatch.setattr(staging, "_copiers", functools.cache(staging.Copiers))
    pinned = [copy.copy(event.pinned()) for event in events]
    for event in pinned:
        event.is_pinned = True  # also for the stand-in
    for given in (events, events, pinned):
        runs = list(pixel_chain.stream(given, graphs, lanes=1, batch=batch))
        assert [run.digest() for run in runs] == digests
    assert all(run.graph_result for run in runs)


@pytest.mark.parametrize(("free", "lanes", "batch"), [(10**12, 4, 64), (50e6, 4, 4), (3e6, 4, 1), (1.2e6, 2, 1)])
def test_lanes_and_batches_suit_the_free_memory(stand_in, free, lanes, batch):
    stand_in.memory.free = free
    event = numbers(np.arange(40_000))  # its tables take 0.4 MB, and its results half of that
    stream = chain_of(toy.scale).stream([event] * 70, stand_in.name)
    assert [run["results"].y[-1] for run in stream] == [79_998] * 70
    assert (stream.lanes, stream.batch) == (lanes, batch)


def test_large_events_after_a_small_one_are_not_read_far_ahead(stand_in, monkeypatch):
    monkeypatch.setattr(batching, "FULL_BATCH_INPUT", 10_000)
    stream = chain_of(toy.scale).stream([numbers([1])] + [numbers(np.ones(1000))] * 20, stand_in.name)
    assert [len(run["results"]) for run in stream] == [1] + [1000] * 20
    assert stream.batch == 3


@pytest.mark.parametrize("batch", [None, 50])
def test_a_slow_source_does_not_wait_for_a_batch_to_fill(stand_in, batch):
    given = []

    def slow():
        for n in range(12):
            given.append(n)
            yield numbers([n])
            time.sleep(2 * batching.FILL_SECONDS)

    stream = chain_of(toy.scale).stream(slow(), stand_in.name, batch=batch)
    assert next(stream)["results"].y[0] == 0 and given == [0]
    assert [run["results"].y[0] for run in stream] == list(range(2, 24, 2))
    assert stream.batch == 1


def test_only_the_tables_that_are_read_are_downloaded(stand_in):
    chain = chain_of(toy.count_copies, rk.Scan(Repeats), toy.fill_copies, products=[Repeats, Copies])
    events = [numbers([100_000])] * 20
    for run in chain.stream(events, stand_in.name):
        assert run["repeats"].count[0] == 100_000 and "copies" in run and "100,000 copies" in repr(run)
    assert 0 < stand_in.downloaded < run.columns(Copies)["source"].nbytes < stand_in.downloaded


def test_kept_runs_stay_whole_and_few_of_them_stay_on_the_gpu(graphs):
    chain = chain_of(toy.scale)
    kept = [chain.run(numbers([n] * 1000), graphs) for n in range(10)]
    held = chain.pool.bytes
    kept += [chain.run(numbers([n] * 1000), graphs) for n in range(10, 30)]
    assert chain.pool.bytes == held
    chain.pool.release()
    list(chain.stream([numbers([-1] * 1000)] * 9, graphs))
    assert [set(run.columns(Results)["y"]) for run in kept] == [{2 * n} for n in range(30)]
    assert not kept[1].columns(Results)["y"].flags.writeable
