"""The TPC's figures: python benchmarks/tpc.py speed|physics|bits|scaling [--on gpu] [--collisions 30]

Frames are minimum-bias Pb-Pb at 50 kHz. Times are from digits on the host to products on the host.
"""

import argparse
import contextlib
import threading
import time

import pandas as pd

import reco
from reco.debug.differences import regrouped
from reco.engine import places
from reco.plot.arena import layout_of
from reco.qa.timing import event_times


def frame_of(options, seed, collisions=None):
    began = time.perf_counter()
    frame = reco.simulate("tpc", collisions=collisions or options.collisions, multiplicity="Pb-Pb", seed=seed)
    print(f"{frame}, simulated in {time.perf_counter() - began:.1f} s")
    return frame


@contextlib.contextmanager
def device_memory(on):
    """A list of the bytes in use on a GPU, read every millisecond."""
    used, done = [], threading.Event()

    def watch():
        import cupy

        cupy.get_default_memory_pool().free_all_blocks()
        while not used or not done.wait(1e-3):
            free, total = cupy.cuda.runtime.memGetInfo()
            used.append(total - free)

    if on.startswith("gpu"):
        threading.Thread(target=watch).start()
        while not used:
            time.sleep(0.01)
    try:
        yield used
    finally:
        done.set()


def speed(options):
    frame, chain = frame_of(options, options.seed), reco.chain("tpc")
    with device_memory(options.on) as used:
        chain.run(frame, options.on), chain.run(frame, options.on)
    times, run = event_times(chain, frame, options.on, options.repeats), chain.run(frame, options.on)
    clusters, layout = len(run.columns("hits")["z"]), layout_of(run)
    print(f"{clusters:,} clusters, {len(run['tracks']):,} tracks, digest {run.digest()}, on {places.place(options.on).hardware}")
    print(f"{times.median():.1f} ms ({times.min():.1f} to {times.max():.1f}): {clusters / times.median() / 1e3:.3f} million/s")
    print(f"Bytes for each cluster: {chain.pool.bytes / clusters:.0f} in the arena, with its headroom")
    print(f"Without headroom: {layout.bytes / clusters:.0f} with reuse, {layout.bytes_without_reuse / clusters:.0f} without")
    if options.on.startswith("gpu"):
        print(f"The most that the driver saw in use, in the first run too: {(max(used) - used[0]) / clusters:.0f}")
        launches = pd.DataFrame(chain.start(frame, options.on).finish().launches).set_index("step").seconds * 1e3
        print(f"Kernels alone: {launches.sum():.1f} ms\n{launches.nlargest(12).round(1).to_string()}")


def physics(options):
    chain, seeds = reco.chain("tpc"), range(options.seed, options.seed + options.repeats)
    found = reco.qa.performance(chain.run(frame_of(options, seed), options.on) for seed in seeds)
    print(
        found, found.pull_moments().round(3), f"{found.rate('efficiency', 'eta').total.sum():,.0f} findable primaries", sep="\n"
    )


def bits(options):
    frame = frame_of(options, options.seed)
    for name, rule in (("exact", {}), ("fast maths", {"math": "fast"}), ("first comer", {"association": "first-comer"})):
        runs = [reco.chain("tpc", **rule).run(frame, on) for on in ("cpu", options.on)]
        labels = [run.columns("assignments")["track"] for run in runs]
        moved, same = regrouped(*labels).sum(), runs[0].digest() == runs[1].digest()
        print(f"{name}: {moved:,} of {len(labels[0]):,} clusters ({moved / len(labels[0]):.5%}) differ; the same digest: {same}")


def scaling(options):
    """The short frame's digits ten times over, so that the occupancy is the same."""
    short = frame_of(options, options.seed)
    digits = pd.DataFrame(short.tables[reco.tpc.Digits])
    tenfold = pd.concat(digits.assign(time=digits.time + k * short.bins) for k in range(10))
    for frame in (short, type(short)(dict(tenfold), short.detector, bins=10 * short.bins)):
        times = event_times(chain := reco.chain("tpc"), frame, options.on, options.repeats)
        print(f"{frame}: {times.median():.1f} ms, {chain.pool.bytes / 1e6:,.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", choices=["speed", "physics", "bits", "scaling"])
    parser.add_argument("--on", default=reco.device() if reco.device() == "gpu" else "cpu")
    for name, default in (("collisions", 30), ("seed", 101), ("repeats", 5)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    globals()[given.figures](given)
