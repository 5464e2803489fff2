"""Compression's figures: python benchmarks/compression.py size speed round_trip [--on gpu] [--collisions 30]

Frames are minimum-bias Pb-Pb at 50 kHz. `size` needs the package zstandard.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import reco
from reco.engine import places
from reco.engine.event import Event
from reco.qa.timing import event_times
from reco.tpc.charge_map import Frame
from reco.tpc.compression import codec
from reco.tpc.compression.container import Container


def seconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return np.median(times)


def size(run, options):
    import zstandard

    clusters = len(run["clusters"])
    files = {"lossless": reco.tpc.compress(run), "rounded": reco.tpc.compress(run, rounding=True)}
    sizes = {name: len(data) for name, data in files.items()}
    sizes["rounded, without loopers"] = len(reco.tpc.compress(run, rounding=True, drop_loopers=True))
    columns = dict(reco.tpc.decompress(files["rounded"], options.on).tables[reco.tpc.Clusters])
    word = columns.pop("time_and_flags")
    columns |= {"time": word & 0xFFFFFF, "flags": (word >> 24).astype(np.uint8)}
    helped = columns | {"time": np.diff(columns["time"], prepend=np.uint32(0))}
    planes = [plane for values in helped.values() for plane in values.view(np.uint8).reshape(clusters, -1).T]
    with ThreadPoolExecutor() as pool:
        for name, parts in (
            ("zstd -19, rounded columns", columns.values()),
            ("the same, with time differences and byte planes", planes),
        ):
            sizes[name] = sum(pool.map(lambda part: len(zstandard.ZstdCompressor(19, threads=4).compress(part.tobytes())), parts))
    for name, length in sizes.items():
        share = sizes["rounded"] / length
        print(f"{name}: {8 * length / clusters:.2f} bits, {12 * clusters / length:.3f} times; rounded is {share:.3f} of it")


def speed(run, options):
    container = Container(data := reco.tpc.compress(run, rounding=True))
    numbers, clusters = range(len(container.sizes)), container.clusters / 1e6

    def report(name, time):
        print(f"{name}: {1e3 * time:,.1f} ms, {clusters / time:,.1f} million clusters/s")

    chunks = []
    report("Entropy decoding, one thread", seconds(lambda: chunks.extend(map(container.chunk, numbers)), 1))
    report("Entropy decoding, a pool of threads", seconds(lambda: list(ThreadPoolExecutor().map(container.chunk, numbers)), 1))
    whole, chain = Event(codec.joined(chunks) | {Frame: {"bins": [container.bins]}}), codec.decoder(container.detector)
    for on in dict.fromkeys(["cpu:1", "cpu", options.on]):
        report(
            f"Track model and ordering, host to host, on {places.place(on).hardware}",
            event_times(chain, whole, on, 3).median() / 1e3,
        )
    list(stream := chain.stream([whole] * 11, options.on, lanes=1, timeline=True, progress=False))
    spans = stream.timeline.table().query("item >= 2")
    for name, median in spans.groupby(["task", "item"]).seconds.sum().groupby("task").median().items():
        report(f"  its {name}", median)
    print((1e3 * spans.query("task == 'kernel'").groupby("name").seconds.median()).nlargest(6).round(2).to_string())
    for lanes in (1, 2, 4, 6):
        report(
            f"In chunks on {lanes} lane(s), host to host, checked",
            seconds(lambda n=lanes: codec.decode_chunks(container, chunks.__getitem__, options.on, n), 7),
        )
    report("All of decompress", seconds(lambda: reco.tpc.decompress(data, options.on), 1))
    report("All of compress", seconds(lambda: reco.tpc.compress(run, rounding=True), 1))
    event = codec.open_compressed(data)
    report(
        "The asynchronous chain, after entropy decoding",
        event_times(reco.chain(event.detector), event, options.on, 3).median() / 1e3,
    )


def round_trip(run, options):
    files = {on: reco.tpc.compress(run, on=on) for on in ("cpu", options.on)}
    print(f"The same bytes from {' and '.join(files)}: {len(set(files.values())) == 1}")
    for encoder, data in files.items():
        for on in files:
            frame = reco.tpc.decompress(data, on)
            same = reco.chain(frame.detector).run(frame, options.on).digest() == run.digest()
            print(f"From {encoder} to {on}, the same clusters and tracks: {same}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="+", choices=["size", "speed", "round_trip"])
    parser.add_argument("--on", default=reco.device() if reco.device() == "gpu" else "cpu")
    for name, default in (("collisions", 30), ("seed", 101)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    frame = reco.simulate("tpc", collisions=given.collisions, multiplicity="Pb-Pb", seed=given.seed)
    finished = reco.chain("tpc").run(frame, given.on)
    print(finished)
    for name in given.figures:
        globals()[name](finished, given)
