"""Tune the chain's settings by coordinate search, on many events of several detectors at once.

    python benchmarks/tune.py [--pixels-only] --simulated 4 PREFIX[:FIELD] ...

Each kind of event weighs the same, so that no single file decides. It prints the settings to put into the source.
"""

import argparse
from collections import defaultdict

import numpy as np
import pandas as pd

import reco
from reco.silicon.truth.matching import match

FAKE_COST = 1.5  # efficiency that one would give for a fake rate that is lower by the same amount
LEAST_GAIN = 1.5e-4  # below this, a change fits noise
STEPS = {
    "association.min_quality": 1.0,
    "association.lost_hit_cost": 1.0,
    "association.max_lost_share": 0.08,
    "fit.chi2_weight": 0.05,
    "fit.max_chi2": 8.0,
    "candidates.min_score": 1.5,
    "candidates.overlap_weight": 0.25,
    "candidates.max_overlap_chi2": 8.0,
    "triplets.hole_cost": 1.0,
    "triplets.displaced_share": 0.03,
    "triplets.typical_d0": 1.5,
    "triplets.beam_length": 15.0,
    "binning.free_share": 0.08,
    "binning.same_length_share": 0.1,
    "following.hole_cost": 1.0,
    "following.min_hit_score": 1.0,
    "following.min_overlap_score": 1.0,
    "following.max_hit_chi2": 10.0,
}
SUMMARY = ("efficiency", "efficiency_soft", "fake_rate")


def figures(runs, settings):
    """The mean efficiency, soft efficiency and fake rate of each kind of event."""
    return {
        kind: pd.DataFrame(match(run.change(settings)).summary() for run in some)[list(SUMMARY)].mean().to_numpy()
        for kind, some in runs.items()
    }


def merit(runs, settings):
    try:
        return np.mean([values @ [1.0, 0.5, -FAKE_COST] for values in figures(runs, settings).values()])
    except reco.RecoError:  # outside a setting's limits
        return -np.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("events", nargs="*")
    parser.add_argument("--simulated", type=int, default=4)
    parser.add_argument("--pixels-only", action="store_true")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the settings with this in their names")
    parser.add_argument("--sweeps", type=int, default=2)
    arguments = parser.parse_args()
    events = [reco.simulate(collisions=200, seed=100 + seed) for seed in range(arguments.simulated)]
    for prefix, _, field in (name.partition(":") for name in arguments.events):
        events.append(reco.read(prefix, field=float(field) if field else None))
    runs = defaultdict(list)
    for event in events:
        runs[event.detector].append(reco.chain(event.detector, pixels_only=arguments.pixels_only).start(event).finish())

    settings = runs[events[0].detector][0].chain.settings
    steps = {
        name: STEPS[key] for name in settings for key in STEPS if name.endswith(key) and arguments.only in name
    }  # of each pass
    values = {name: settings[name].value for name in steps}
    best = merit(runs, {})
    for name in list(steps) * arguments.sweeps:
        for direction in (1, -1):
            while (tried := merit(runs, {name: (value := round(values[name] + direction * steps[name], 6))})) > best + LEAST_GAIN:
                best, values[name] = tried, value
        kinds = {detector.name: found.round(4).tolist() for detector, found in figures(runs, {name: values[name]}).items()}
        print(f"{name} = {values[name]:g}: {kinds}", flush=True)


if __name__ == "__main__":
    main()
