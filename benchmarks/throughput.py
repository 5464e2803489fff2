"""The figures that `reco bench` does not give: python benchmarks/throughput.py fit clustering cores flat [--event PREFIX]"""

import argparse
import itertools
import time

import numpy as np
import pandas as pd
import psutil
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import reco
from reco import kernels as rk
from reco import tables
from reco.engine import places
from reco.qa.timing import event_times
from reco.tracking.fit import REFIT

FITTED, FITTED_HITS = 2**20, 10


def fit(options):
    """The chain's own refit, with material and the field map, on the last ten hits of simulated tracks."""
    event = reco.simulate(collisions=200)
    run = reco.chain(event.detector).run(event, options.on)
    tracks, hits = run.columns("tracks"), run.columns("hits")
    ends = (tracks["first_hit"] + tracks["n_hits"])[tracks["n_hits"] >= FITTED_HITS]
    rows = run.columns("track_hits")["hit"][(np.resize(ends, FITTED)[:, None] - np.arange(FITTED_HITS, 0, -1)).ravel()]
    starts = FITTED_HITS * np.arange(FITTED)
    lists = {"count": np.full(FITTED, FITTED_HITS), "start": starts, "candidate": 0 * starts}
    own_hits = {tables.Hits: {n: v[rows] for n, v in hits.items()}, tables.TrackHits: {"hit": np.arange(len(rows))}}
    shared_hits = {tables.Hits: hits, tables.TrackHits: {"hit": rows}}
    for name, given in (("each with hits of its own", own_hits), ("sharing one event's hits", shared_hits)):
        given = rk.Event(given | {tables.TrackLists: lists})
        for math in ("exact", "fast"):
            chain = rk.Chain(
                [REFIT], inputs=list(given.tables), constants=run.chain.constants, products=[tables.Tracks], math=math
            )
            ms = reco.qa.kernel_costs(chain, given, options.on).ms.sum()
            print(f"{FITTED:,} tracks, {name}, {math} maths: {1e6 * ms / FITTED:.2f} ns a track")


def with_scipy(cells):
    """Sort, look up each cell's four earlier neighbours, label, and take sizes and centres."""
    key = cells["module"].astype(np.int64) << 34 | (cells["ch0"].astype(np.int64) + 1) << 17 | cells["ch1"].astype(np.int64) + 1
    key, pairs = key[order := np.argsort(key)], []
    for step in (0, 1, 2**17 - 1, 2**17, 2**17 + 1):
        found = np.searchsorted(key, key - step)
        pairs.append((touching := np.flatnonzero((key[found] == key - step) & (found < np.arange(len(key)))), found[touching]))
    one, other = map(np.concatenate, zip(*pairs, strict=True))
    count, labels = connected_components(coo_array((np.ones(len(one), bool), (one, other)), (len(key),) * 2), directed=False)
    charge = cells["charge"][order]
    return count, [
        np.bincount(labels, weights) for weights in (None, charge, *(charge * cells[n][order] for n in ("ch0", "ch1")))
    ]


def clustering(options):
    event = reco.read(options.event)
    chain, times = reco.chain(event.detector, products=["clusters"]), []
    for _ in range(9):
        began = time.perf_counter()
        count, _ = with_scipy(event.tables[tables.Cells])
        times.append((1e3 * (time.perf_counter() - began), event_times(chain, event, "cpu:1", 1)[0]))
    scipy, ours = np.median(times, axis=0)
    print(f"SciPy: {count:,} clusters in {scipy:.1f} ms. reco: {len(chain.run(event, 'cpu')['clusters']):,} in {ours:.1f} ms")
    print(f"{scipy / ours:.2f} times as fast, on one thread")


def cores(options):
    event = reco.read(options.event)
    events = [event.with_cells(np.random.default_rng(seed).random(len(event.cell_hits)) > 1e-3) for seed in range(2)]
    chain, many = reco.chain(event.detector), places.place("cpu").cores
    one, shared = 1e3 / event_times(chain, events, "cpu:1", 2).mean(), reco.qa.event_rate(chain, events, "cpu", options.seconds)
    print(f"One thread: {one:.2f} events/s. {many} lanes: {shared:.2f}, or {shared / one:.1f} times as many")


def flat(options):
    events, used = [reco.simulate(collisions=50, seed=seed, raw=True) for seed in range(4)], {}
    chain, memory = reco.chain(events[0].detector, pixels_only=True), places.place(options.on).memory
    for number, _ in enumerate(chain.stream(itertools.islice(itertools.cycle(events), 12_001), options.on, progress=False)):
        if number % 2000 == 0:
            used[number] = psutil.Process().memory_info().rss / 1e6, memory.available() / 1e6
    print(pd.DataFrame.from_dict(used, "index", columns=["MB of this process", f"MB free in {memory.name} memory"]).round())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="+", choices=["fit", "clustering", "cores", "flat"])
    parser.add_argument("--on", default="auto")
    parser.add_argument("--event", help="TrackML's, for clustering and cores")
    parser.add_argument("--seconds", type=float, default=10)
    given = parser.parse_args()
    for name in given.figures:
        globals()[name](given)
