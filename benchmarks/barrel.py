"""The barrel's figures: python benchmarks/barrel.py physics|bits|traffic|speed|amdahl|truth... [--on gpu] [--collisions 10]

Frames are minimum-bias Pb-Pb at 50 kHz. `traffic` traces the driver's copies with PyTorch's profiler, and needs a GPU.
"""

import argparse
import functools
import json
import re
import tempfile
from pathlib import Path

import pandas as pd

import reco
from reco.barrel.truth.matching import MATCHES
from reco.engine import places
from reco.qa.costs import usual_placements
from reco.qa.timing import event_times


@functools.lru_cache(1)
def frame_of(seed, collisions):
    print(frame := reco.simulate("barrel", collisions=collisions, multiplicity="Pb-Pb", seed=seed), flush=True)
    return frame


@functools.cache
def stored(seed, collisions, on):
    data = reco.compress(reco.chain("barrel", workflow="synchronous").run(frame_of(seed, collisions), on))
    print(f"Compressed to {len(data):,} bytes")
    return reco.read(data)


def workflows(options):
    yield "from digits", reco.chain("barrel"), frame_of(options.seed, options.collisions)
    yield "asynchronous", reco.chain("barrel", workflow="asynchronous"), stored(options.seed, options.collisions, options.on)


def physics(options):
    chain, seeds = reco.chain("barrel"), range(options.seed, options.seed + options.repeats)
    found = reco.qa.performance(chain.run(frame_of(seed, options.collisions), options.on) for seed in seeds)
    print(found, found.pull_moments(0.5).round(3), sep="\n")
    print({match: int(found.rate(f"{match}_efficiency", "eta").total.sum()) for match in MATCHES}, "primaries")


def bits(options):
    for name, chain, frame in workflows(options):
        for on in ("cpu", options.on, options.on, options.on, {"*": "cpu", "tpc": options.on}, {"*": options.on, "tpc": "cpu"}):
            print(f"{name}, on {on}: {chain.run(frame, on).digest()}", flush=True)


def traffic(options):
    """The first run goes kernel by kernel, and so fetches row counts. The second captures the graph that the third replays."""
    from torch.profiler import ProfilerActivity, profile

    for name, chain, frame in workflows(options):
        for which in ("first", "second", "third"):
            with profile(activities=[ProfilerActivity.CUDA]) as profiler:
                chain.run(frame, options.on)
            with tempfile.TemporaryDirectory() as folder:
                profiler.export_chrome_trace(path := str(Path(folder) / "trace.json"))
                spans = pd.json_normalize(json.loads(Path(path).read_text())["traceEvents"])
            kernels, down = spans[spans.cat == "kernel"], spans[spans.name.str.contains("DtoH") & (spans.cat == "gpu_memcpy")]
            early, late = (down["args.bytes"][(down.ts > kernels.ts.max()) == after] for after in (False, True))
            print(
                f"{name}, {which} run: {len(kernels)} kernels. Copies to the host before the last of them: {len(early)}, "
                f"of at most {max(early, default=0):,.0f} bytes. After it: {len(late)}, of {late.sum():,.0f} bytes in all."
            )


def speed(options):
    for name, chain, frame in workflows(options):
        times, run = event_times(chain, frame, options.on, options.repeats), chain.run(frame, options.on)
        print(
            f"{name}: {times.median():.1f} ms on {places.place(options.on).hardware}, in {chain.pool.bytes / 1e6:,.0f} MB\n{run}"
        )
        costs = reco.qa.kernel_costs(chain, frame, options.on).ms
        print(costs.groupby([step.scope or "rest" for step in chain.steps], sort=False).sum().round(2).to_dict())
        print(costs[[step.scope != "tpc" for step in chain.steps]].nlargest(8).round(2).to_dict(), flush=True)


def amdahl(options):
    for name, chain, frame in workflows(options):
        table = reco.qa.amdahl(chain, frame, usual_placements(chain.start(frame, options.on)), options.repeats)
        print(name, table.assign(ratio=table.measured / table.predicted).round(3).to_string(), sep="\n", flush=True)


def resident(which):
    """In GB: VmRSS now, or its peak VmHWM. This needs Linux."""
    return int(re.search(rf"{which}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def truth(options):
    """The memory that matching a frame to its truth takes."""
    chain, frame = reco.chain("barrel"), frame_of(options.seed, options.collisions)
    run = chain.run(frame, options.on)
    chain.pool.release()
    print(f"Simulating and reconstructing the frame take {resident('VmHWM'):.2f} GB at their peak.")
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = resident("VmRSS")
    reco.qa.performance(run)
    held = frame.bytes + frame.tpc.truth.labels.nbytes
    print(
        f"Matching takes {resident('VmHWM') - before:.2f} GB more than {before:.2f} GB, of which the frame is {held / 1e9:.2f}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="+", choices=["physics", "bits", "traffic", "speed", "amdahl", "truth"])
    parser.add_argument("--on", default=reco.device() if reco.device() == "gpu" else "cpu")
    for name, default in (("collisions", 10), ("seed", 301), ("repeats", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    for figure in given.figures:
        globals()[figure](given)
