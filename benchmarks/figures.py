"""Physics figures and times for events of one detector, and optionally a peer's time for each in the same run.

    python benchmarks/figures.py PREFIX ... [--field T] [--pixels-only] [--peer "COMMAND {event} {out}"]

The peer writes a submission to {out}, and the last number that it prints is its time in seconds.
"""

import argparse
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import reco
from reco.qa.timing import event_times


def peer_seconds(command, prefix):
    with tempfile.TemporaryDirectory() as folder:
        words = [word.format(event=prefix, out=Path(folder) / "peer.csv") for word in shlex.split(command)]
        printed = subprocess.run(words, check=True, capture_output=True, text=True).stdout
    return float(re.findall(r"\d+\.?\d*", printed)[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("events", nargs="+")
    parser.add_argument("--field", type=float)
    parser.add_argument("--pixels-only", action="store_true")
    parser.add_argument("--seeding", default="automaton")
    parser.add_argument("--fit", default="kalman")
    parser.add_argument("--from-hits", dest="cells", action="store_false")
    parser.add_argument("--peer")
    given = parser.parse_args()
    events = [reco.read(prefix, field=given.field, cells=given.cells) for prefix in given.events]
    chain = reco.chain(events[0].detector, pixels_only=given.pixels_only, seeding=given.seeding, fit=given.fit)
    for prefix, event in zip(given.events, events, strict=True):
        seconds = event_times(chain, event, "cpu:1", 5).median() / 1e3
        line = f"{Path(prefix).name}: {seconds:.3f} s on one thread"
        if given.peer:
            line += f"; the peer takes {(peer := peer_seconds(given.peer, prefix)):.2f} s, {peer / seconds:.1f} times as long"
        print(line, flush=True)
    found = reco.qa.performance(chain.run(event) for event in events)
    print(found, "Pulls:", found.pull_moments().round(3), "Above 1 GeV:", found.pull_moments(1.0).round(3), sep="\n")
    print("Vertices:", found.vertex_pull_moments().round(3), sep="\n")


if __name__ == "__main__":
    main()
