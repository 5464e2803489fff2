"""Time a chain, from its input on the host to its products on the host. Reading files is left out."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from reco.engine.chain import Chain
from reco.engine.errors import RecoError
from reco.engine.event import Event
from reco.engine.places import Placement
from reco.engine.stream import AHEAD

WARM_UP_RUNS = 2  # the first compiles and sizes the buffers; on a GPU the second captures the graph


def listed(events: Event | Sequence[Event]) -> list[Event]:
    if not (found := [events] if isinstance(events, Event) else list(events)):
        raise RecoError("There are no events to time.")
    return found


def event_times(chain: Chain, events: Event | Sequence[Event], on: Placement, repeats: int) -> pd.Series:
    """In ms, for `chain.run` on each of the events in turn."""
    times = []
    events = listed(events)
    warm_up = len(events) - 1 + WARM_UP_RUNS
    for event in itertools.islice(itertools.cycle(events), warm_up + repeats):
        began = time.perf_counter()
        chain.run(event, on)
        times.append(1e3 * (time.perf_counter() - began))
    return pd.Series(times[warm_up:], name="ms")


def event_rate(
    chain: Chain, events: Event | Sequence[Event], on: Placement = "auto", seconds: float = 2, **switches: Any
) -> float:
    """Events a second, when `chain.stream` takes them in turn for about so long. Filling and draining its lanes counts."""
    events = listed(events)
    switches = {"progress": False} | switches
    in_flight = (switches.get("lanes") or chain.usual_lanes(on)) * switches.get("batch", 1)

    def rotating(least: int, until: float) -> Iterator[Event]:
        for number, event in enumerate(itertools.cycle(events)):
            if number >= least and number % in_flight == 0 and time.perf_counter() > until:
                return
            yield event

    def rate(least: int, seconds: float) -> float:
        began = time.perf_counter()
        return sum(1 for _ in chain.stream(rotating(least, began + seconds), on, **switches)) / (time.perf_counter() - began)

    rate(len(events), 0)  # compiles, and sizes the buffers
    list(chain.stream(rotating(AHEAD * in_flight + switches.get("batch", 1), 0), on, **switches))  # fills the pools
    return rate(len(events), seconds)


def rungs(lanes: int, batch: int) -> dict[str, dict[str, Any]]:
    return {
        "no pool": {"lanes": 1, "pool": False},
        "pool": {"lanes": 1, "graph": False},
        "graph": {"lanes": 1},
        f"{lanes} lanes": {"lanes": lanes},
        f"{lanes} lanes, batches of {batch}": {"lanes": lanes, "batch": batch},
    }


def ladder(
    chain: Chain, events: Sequence[Event], on: Placement = "auto", lanes: int | None = None, batch: int = 8, seconds: float = 1
) -> pd.Series:
    """Events a second, as one switch of `chain.stream` is added to another. Only a GPU has graphs and batches."""
    has_graphs = chain.placed(on).is_one_graph
    steps = rungs(lanes or chain.usual_lanes(on), batch)
    shown = {label: switches for label, switches in steps.items() if has_graphs or not (label == "graph" or "batch" in switches)}
    return pd.Series(
        {label: event_rate(chain, events, on, seconds, **switches) for label, switches in shown.items()}, name="events/s"
    )
