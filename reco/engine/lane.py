"""A lane takes events through a chain for speed, a batch at a time. It is one host thread, and on a GPU one stream."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from reco.engine.errors import OutOfMemory, RecoError, within_memory
from reco.engine.event import Event
from reco.engine.graph import Graph, Shape
from reco.engine.places import Placement
from reco.engine.run import Run
from reco.engine.timeline import Span, Timeline

if TYPE_CHECKING:
    from reco.engine.chain import Chain
    from reco.engine.pool import Pool


class Switches(NamedTuple):
    lanes: int = 1
    batch: int = 1
    pool: bool = True
    graph: bool = True


class Lane:
    def __init__(self, number: int = 0, switches: Switches | None = None, timeline: Timeline | None = None) -> None:
        self.number, self.switches, self.timeline = number, switches or Switches(), timeline
        self.item, self.closed = 0, False
        self.pools: set[Pool] = set()  # that it has drawn on

    def note(self, task: str, name: str, place: str, began: float, ended: float) -> None:
        if self.closed:
            raise RecoError("The stream was closed.")
        if (timeline := self.timeline) is not None:
            timeline.append(Span(self.number, self.item, task, name, place, began - timeline.origin, ended - timeline.origin))

    @contextlib.contextmanager
    def on_host(self, name: str) -> Iterator[None]:
        """Work outside the chain, for the timeline."""
        began = time.perf_counter()
        yield
        self.note("host", name, "host", began, time.perf_counter())

    def run(self, chain: Chain, event: Event, on: Placement) -> Run:
        return next(self.runs(chain, [event], on))

    def runs(self, chain: Chain, events: Sequence[Event], on: Placement) -> Iterator[Run]:
        """Finished, and in order. They are at most a batch."""
        if not (runs := [Run(chain, event, on, history=False) for event in events]):
            return
        chain, places = runs[0].chain, runs[0].placement.distinct
        self.pools.add(chain.pool)
        if self.timeline is not None:
            self.timeline.hardware |= {place.name: place.hardware for place in places}
        as_graph = self.switches.graph and self.switches.pool and runs[0].placement.is_one_graph
        as_graph = as_graph and all(event.is_on_host for event in events)
        while runs:
            if as_graph:
                self._replay([run for run in runs if not run.replayed])
            if not runs[0].replayed:
                self._step_through(runs[0], in_arena=self.switches.pool and not as_graph)
                if as_graph:
                    chain.pool.learn(runs[0])
            yield runs.pop(0)
            while runs and runs[0].replayed:
                yield runs.pop(0)

    def _replay(self, runs: Sequence[Run]) -> None:
        """Finish those that fit the graph."""
        chain, switches = runs[0].chain, self.switches
        if not (blueprint := chain.pool.blueprint(chain)):
            return
        gpu: Any = runs[0].places[0]
        shape = Shape(switches.batch, self.timeline is not None, alone=switches.lanes == switches.batch == 1)
        try:
            with within_memory("run the graph"), gpu.in_lane(switches) as queue:
                graph = chain.pool.take_graph(blueprint, gpu, shape) or Graph(blueprint, gpu, queue, shape)
                replays = graph.replay([run.event for run in runs], queue, self.note)
        except OutOfMemory:
            if switches.lanes > 1:
                raise
            return  # without headroom, and one at a time, they may still fit
        if all(replays):  # else its memory is needed now
            chain.pool.hand_back(graph)
        for run, replay in zip(runs, replays, strict=True):
            run.replayed = replay

    def _step_through(self, run: Run, in_arena: bool) -> None:
        store, pool = run.store, run.chain.pool
        with contextlib.ExitStack() as stack:
            for place in run.placement.distinct:
                stack.enter_context(place.in_lane(self.switches))
            if in_arena:
                store.arena = pool.take_arena(run.chain)
                store.arena.open()
            store.note = self.note
            run.finish()
        if store.arena:
            pool.hand_back(store.arena)
        store.arena = store.note = None
