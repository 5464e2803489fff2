"""One digest, however a real event is run: repeats, thread counts, shuffled input, and a hand-over after each kernel.

python benchmarks/same_bits.py PREFIX [--pixels-only]
"""

import sys

import numpy as np

import reco


def main(prefix, *options):
    event = reco.read(prefix)
    chain, device = reco.chain(event.detector, pixels_only="--pixels-only" in options), reco.device()
    shuffled = event.with_cells(np.random.default_rng(1).permutation(len(event.cell_hits)))

    def handed_over(first, second):
        run = chain.start(event, first).finish()
        for position in reversed(range(1, len(chain.steps))):  # going back leaves the earlier kernels' tables as they were
            yield run.go_to(position).move(second).finish()

    ways = {
        f"{device}, 20 repeats": (chain.run(event, device) for _ in range(20)),
        "cpu with 1, 2 and all threads": (chain.run(event, place) for place in ("cpu:1", "cpu:2", "cpu")),
        "emulated in 2 orders": (chain.run(event, f"emulated:{seed}") for seed in (1, 2)),
        "shuffled input": (chain.run(shuffled, place) for place in ("cpu", device)),
        f"cpu to {device} after each kernel": handed_over("cpu", device),
        f"{device} to cpu after each kernel": handed_over(device, "cpu"),
    }
    seen = set()
    for way, runs in ways.items():
        digests = [run.digest() for run in runs]
        print(f"{way:40} {len(digests):3} runs: {' '.join(set(digests))}", flush=True)
        seen.update(digests)
    return len(seen) != 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
