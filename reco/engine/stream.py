"""Many events in flight: lanes work side by side, and the results come in the order of the input."""

from __future__ import annotations

import itertools
import queue
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple, TypeVar

from reco.engine.definition import ChainDefinition
from reco.engine.errors import RecoError
from reco.engine.event import Event
from reco.engine.lane import Lane, StreamOptions
from reco.engine.places import Placement
from reco.engine.progress import event_bar
from reco.engine.run import Run
from reco.engine.timeline import Timeline

Item = TypeVar("Item")
Result = TypeVar("Result")
AHEAD = 2  # items for each lane, so that none waits for a slow neighbour or for the reader
PATIENCE = 0.05  # s; on Windows only a wait that ends lets Ctrl-C through


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """The items in lists of `size`. If the source fails, what it gave before still comes out."""
    batch = []
    try:
        for item in items:
            batch.append(item)
            if len(batch) == size:
                yield batch
                batch = []
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


class Submitted(NamedTuple):
    """An item whose result has not been handed out yet."""

    number: int
    item: Any
    future: Future
    options: StreamOptions  # as they were when it was submitted


class Lanes:
    """Several lanes side by side. While one waits for a device, the others use the host."""

    def __init__(self, options: StreamOptions, timeline: Timeline | None = None) -> None:
        self.options = options
        self._lanes = [Lane(number, options, timeline) for number in range(options.lanes)]
        self._open(options.lanes)

    def map(self, work: Callable[[Lane, Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
        """work(lane, item) for each item, in order. It is done again with fewer lanes if memory runs out."""
        threads = ThreadPoolExecutor(self.options.lanes, "reco-lane")
        in_flight: deque[Submitted] = deque()

        def submit(number: int, item: Item) -> Submitted:
            return Submitted(number, item, threads.submit(self._in_a_free_lane, work, number, item), self.options)

        source = iter(items)
        try:
            for number in itertools.count():
                try:
                    item = next(source)
                except StopIteration:
                    break
                except Exception:
                    while in_flight:  # what was read before the failure comes before it
                        yield self._oldest_result(in_flight, submit)
                    raise
                in_flight.append(submit(number, item))
                while in_flight and (len(in_flight) >= AHEAD * self.options.lanes or in_flight[0].future.done()):
                    yield self._oldest_result(in_flight, submit)
            while in_flight:
                yield self._oldest_result(in_flight, submit)
        finally:
            for lane in self._lanes:
                lane.closed = True
            threads.shutdown(wait=False, cancel_futures=True)

    def _in_a_free_lane(self, work: Callable[[Lane, Item], Result], number: int, item: Item) -> Result:
        lane = self._free.get()
        try:
            lane.item = number
            return work(lane, item)
        finally:
            self._free.put(lane)

    def _oldest_result(self, in_flight: deque[Submitted], submit: Callable[[int, Any], Submitted]) -> Any:
        while True:
            oldest = in_flight[0]
            while wait([oldest.future], PATIENCE).not_done:
                pass
            error: Any = oldest.future.exception()
            if not oldest.options.retries(error):
                return in_flight.popleft().future.result()
            error.__traceback__ = None  # it holds the failed run's tables
            wait([submitted.future for submitted in in_flight])
            self._free_memory(oldest.options.lanes // 2)
            in_flight[0] = submit(oldest.number, oldest.item)

    def _free_memory(self, lanes: int) -> None:
        """Empty the pools, and go on with at most that many lanes. All lanes must be idle."""
        for pool in {pool for lane in self._lanes for pool in lane.pools}:
            pool.release()
        if lanes < self.options.lanes:
            warnings.warn(f"There is too little memory for {self.options.lanes} lanes. Going on with {lanes}.", stacklevel=1)
            self._open(lanes)

    def _open(self, lanes: int) -> None:
        self.options = self.options._replace(lanes=lanes)
        self._free: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        for lane in self._lanes[:lanes]:
            lane.options = self.options
            self._free.put(lane)


class Stream:
    """An iterator of finished runs, from `chain.stream`. `timeline` fills as it goes, if it was asked for."""

    def __init__(
        self,
        chain: ChainDefinition,
        events: Iterable[Event],
        on: Placement,
        options: StreamOptions,
        timeline: bool,
        progress: bool,
    ) -> None:
        if not isinstance(events, Iterable) or isinstance(events, str):
            raise RecoError(f"A stream takes many events, as a list or from reco.read_all, and not a {type(events).__name__}.")
        self.timeline = Timeline()
        self._lanes = Lanes(options, self.timeline if timeline else None)
        self._runs = _runs(chain, events, on, self._lanes, progress)

    @property
    def lanes(self) -> int:
        """How many are open. There are fewer than at first if memory ran out."""
        return self._lanes.options.lanes

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Run:
        return next(self._runs)

    def close(self) -> None:
        """Stop the lanes. Dropping the stream does so too."""
        self._runs.close()


def _runs(
    chain: ChainDefinition, events: Iterable[Event], on: Placement, lanes: Lanes, progress: bool
) -> Generator[Run, None, None]:
    def work(lane: Lane, batch: list[Event]) -> tuple[list[Run], RecoError | None]:
        finished = list[Run]()
        try:
            finished.extend(lane.runs(chain, batch, on))
        except RecoError as error:
            if lane.options.retries(error):
                raise
            return finished, error
        return finished, None

    results = lanes.map(work, batches(events, lanes.options.batch))
    try:
        with event_bar(len(events) if isinstance(events, Sized) else None, progress) as bar:
            for finished, error in results:
                bar.update(len(finished))
                yield from finished
                if error:
                    raise error
    finally:
        results.close()
