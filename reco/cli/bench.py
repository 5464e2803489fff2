"""`reco bench`."""

from __future__ import annotations

import argparse
import itertools
from typing import Any

import numpy as np

import reco
from reco.cli.options import chain_for, how_to_read, one_event
from reco.engine.chain import Chain
from reco.qa.costs import kernel_costs
from reco.qa.timing import event_rate, event_times, ladder

LEFT_OUT = 1e-3  # the share of its cells that each copy of an event lacks
BUSY_ROUNDS = 6  # for each lane


def events_to_time(options: argparse.Namespace) -> list[Any]:
    """If the input has too few, copies that each lack other cells fill up, so that no cache knows the next one."""
    if options.input is None:
        events = [one_event(options, seed, for_timing=True) for seed in range(1, options.events + 1)]
    elif options.events == 1 or options.event is not None:
        events = [one_event(options)]
    else:
        events = list(itertools.islice(reco.read_all(options.input, **how_to_read(options)), options.events))
    for seed, event in zip(range(len(events), options.events), itertools.cycle(list(events))):
        events.append(event.thinned(LEFT_OUT, seed))
    events = [event.as_words() for event in events] if options.raw else events
    return [event.pinned() for event in events] if options.pinned else events


def _time_the_stream(chain: Chain, events: list[Any], options: argparse.Namespace, clusters: float) -> bool:
    """Whether all digests were right. They are taken in a pass of their own, since hashing is slower than a GPU."""
    lanes = options.lanes or chain.usual_lanes(options.on)
    switches = {"lanes": lanes, "batch": options.batch, "pool": options.pool, "graph": options.graph}
    if options.ladder:
        print(
            ladder(chain, events, options.on, lanes, options.batch if options.batch > 1 else 8, options.seconds)
            .round(1)
            .to_string()
        )
    rate = event_rate(chain, events, options.on, options.seconds, **switches)
    cluster_rate = f", {rate * clusters / 1e6:.3g} million clusters/s" if clusters else ""
    memory = f"{chain.pool.bytes / 1e6:,.0f} MB"
    print(f"On {lanes} lane(s) in batches of {options.batch}: {rate:,.1f} events/s{cluster_rate}, in {memory}")
    rounds = list(itertools.islice(itertools.cycle(events), max(len(events), lanes * options.batch)))
    digests = [run.digest() for run in chain.stream(rounds, options.on, **switches)]
    for place in (place.name for place in chain.placed(options.on).distinct if place.kind == "gpu"):
        for count in (2, BUSY_ROUNDS):  # the first captures graphs with time stamps
            timed = chain.stream(rounds[: lanes * options.batch] * count, options.on, timeline=True, **switches)
            sum(1 for _ in timed)
        print(f"{place} has a kernel running {timed.timeline.busy(place):.1%} of the time")
    if chain.math != "exact":
        return True
    same = digests == list(itertools.islice(itertools.cycle([chain.run(event, "cpu").digest() for event in events]), len(rounds)))
    print(f"{'Every' if same else 'NOT every'} digest equals that of its event alone on cpu")
    return same


def bench_command(options: argparse.Namespace) -> int:
    events = events_to_time(options)
    chain = chain_for(events[0], options)
    if options.kernels:
        print(kernel_costs(chain, events[0], options.on).round(3).to_string(), end="\n\n")
    times = event_times(chain, events, options.on, options.repeats)
    run = chain.run(events[0], options.on)
    hardware = " and ".join(dict.fromkeys(place.hardware for place in run.places))
    spread = f"{times.min():.2f} to {times.max():.2f}, {len(times)} runs"
    print(f"{events[0]} and {len(events) - 1} more" if len(events) > 1 else events[0])
    print(f"On {hardware}, {chain.math} maths, digest {run.digest()}")
    print(f"Alone, from input on the host to products on the host: median {times.median():.2f} ms ({spread})")
    print(f"The tables share {chain.pool.bytes / 1e6:,.0f} MB")
    clusters = 0.0
    counted = events[0].detector.family.counted_table
    if counted in run.tables:
        clusters = float(np.mean([len(chain.run(event, options.on).columns(counted)["z"]) for event in events]))
        print(f"{clusters:,.0f} clusters, {clusters / times.mean() / 1e3:.3g} million a second")
    streams = options.lanes or options.batch > 1 or options.ladder or not (options.pool and options.graph)
    return int(bool(streams) and not _time_the_stream(chain, events, options, clusters))
