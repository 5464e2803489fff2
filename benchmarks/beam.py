"""Tracks and vertices with the beam off the z axis, which the chain is not told: python benchmarks/beam.py [--on gpu]

Each beam gets the same collisions, but their particles cross other modules and scatter differently.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

import reco

BEAMS = [(0, 0), (0.5, 0), (0, -2), (5, 0), (-3.5, 3.6), (1, -4.9, 0.002, -0.001)]
FIGURES = ["efficiency", "efficiency_soft", "fake_rate", "vertex_efficiency", "vertex_fake_rate", "vertex_split_rate"]


def judged(beam, options):
    seeds = range(options.seed, options.seed + options.events)
    with ThreadPoolExecutor() as pool:
        events = list(pool.map(lambda seed: reco.simulate(collisions=options.collisions, seed=seed, beam=beam), seeds))
    chain = reco.chain("silicon", pixels_only=options.pixels_only)
    runs = [chain.run(event, options.on) for event in events]
    found = reco.qa.performance(runs)
    lines = pd.concat(pd.DataFrame({axis: run.columns("beam")[axis] for axis in "xy"}) for run in runs)
    row = {name: found.figures[name] for name in FIGURES}
    row["beam error [um]"] = 1e3 * ((lines - list(beam[:2])) ** 2).mean(axis=None) ** 0.5
    return row | {f"pull {axis}": width for axis, width in found.vertex_pull_moments().full_width.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--on", default="auto")
    parser.add_argument("--collisions", type=int, default=200)
    parser.add_argument("--events", type=int, default=8)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--pixels-only", action="store_true")
    options = parser.parse_args()
    print(pd.DataFrame({str(beam): judged(beam, options) for beam in BEAMS}).T.round(4).to_string())


if __name__ == "__main__":
    main()
