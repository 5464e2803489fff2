"""Many events in flight: lanes work side by side, and the results come in the order of the input."""

from __future__ import annotations

import itertools
import numbers
import queue
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any, TypeVar

from reco.engine.errors import OutOfMemory, RecoError
from reco.engine.event import Event
from reco.engine.lane import Lane, Switches
from reco.engine.places import Placement
from reco.engine.progress import event_bar
from reco.engine.run import Run
from reco.engine.timeline import Timeline

if TYPE_CHECKING:
    from reco.engine.chain import Chain

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_LANES, MOST_IN_BATCH = 256, 4096
AHEAD = 2  # items for each lane, so that none waits for a slow neighbour or for the reader
PATIENCE = 0.05  # s; on Windows only a wait that ends lets Ctrl-C through


def checked_switches(lanes: Any, batch: Any = 1, pool: bool = True, graph: bool = True) -> Switches:
    for name, value, most in (("lanes", lanes, MOST_LANES), ("batch", batch, MOST_IN_BATCH)):
        if not (isinstance(value, numbers.Integral) and 1 <= int(value) <= most):
            raise RecoError(f"{name} is a whole number from 1 to {most}, not {value!r}.")
    return Switches(int(lanes), int(batch), bool(pool), bool(graph))


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """If the source fails, what it gave before still comes out."""
    batch = []
    try:
        for item in items:
            batch.append(item)
            if len(batch) == size:
                yield batch
                batch = []
    except Exception:
        yield from filter(None, [batch])
        raise
    yield from filter(None, [batch])


class Lanes:
    """While one lane waits for a device, the others use the host."""

    def __init__(self, switches: Switches, timeline: Timeline | None = None) -> None:
        self.switches = switches
        self._lanes = [Lane(number, switches, timeline) for number in range(switches.lanes)]
        self._free = queue.SimpleQueue[Lane]()
        for lane in self._lanes:
            self._free.put(lane)

    def map(self, work: Callable[[Lane, Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
        """work(lane, item) for each item, in order. It is done again with fewer lanes if memory runs out."""

        def in_a_lane(number: int, item: Item) -> Result:
            lane = self._free.get()
            try:
                lane.item = number
                return work(lane, item)
            finally:
                self._free.put(lane)

        def submit(number: int, item: Item) -> tuple[int, Item, Future, int]:
            return number, item, threads.submit(in_a_lane, number, item), self.switches.lanes

        def oldest() -> Result:
            while True:
                number, item, future, lanes = window[0]
                while wait([future], PATIENCE).not_done:
                    pass
                if lanes == 1 or not isinstance(future.exception(), OutOfMemory):
                    return window.popleft()[2].result()
                future.exception().__traceback__ = None  # type: ignore[union-attr]  # it holds the failed run's tables
                wait([future for _, _, future, _ in window])
                self._narrow(lanes // 2)
                window[0] = submit(number, item)

        window, threads = deque[tuple[int, Item, Future, int]](), ThreadPoolExecutor(self.switches.lanes, "reco-lane")
        source = iter(items)
        try:
            for number in itertools.count():
                try:
                    item = next(source)
                except StopIteration:
                    break
                except Exception:
                    while window:  # what was read before the failure comes before it
                        yield oldest()
                    raise
                window.append(submit(number, item))
                while window and (len(window) >= AHEAD * self.switches.lanes or window[0][2].done()):
                    yield oldest()
            while window:
                yield oldest()
        finally:
            for lane in self._lanes:
                lane.closed = True
            threads.shutdown(wait=False, cancel_futures=True)

    def _narrow(self, count: int) -> None:
        """While all lanes are idle."""
        for pool in {pool for lane in self._lanes for pool in lane.pools}:
            pool.release()
        if count < self.switches.lanes:
            warnings.warn(f"There is too little memory for {self.switches.lanes} lanes. Going on with {count}.", stacklevel=1)
            self.switches, self._free = self.switches._replace(lanes=count), queue.SimpleQueue[Lane]()
            for lane in self._lanes[:count]:
                lane.switches = self.switches
                self._free.put(lane)


class Stream:
    """An iterator of finished runs, from `chain.stream`. `timeline` fills as it goes, if it was asked for."""

    def __init__(
        self, chain: Chain, events: Iterable[Event], on: Placement, switches: Switches, timeline: bool, progress: bool
    ) -> None:
        if not isinstance(events, Iterable) or isinstance(events, str):
            raise RecoError(f"A stream takes many events, as a list or from reco.read_all, and not a {type(events).__name__}.")
        self.timeline = Timeline()
        self._lanes = Lanes(switches, self.timeline if timeline else None)
        self._runs = _runs(chain, events, on, self._lanes, progress)

    @property
    def lanes(self) -> int:
        """How many are open. There are fewer than at first if memory ran out."""
        return self._lanes.switches.lanes

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Run:
        return next(self._runs)

    def close(self) -> None:
        """Stop the lanes. Dropping the stream does so too."""
        self._runs.close()


def _runs(chain: Chain, events: Iterable[Event], on: Placement, lanes: Lanes, progress: bool) -> Generator[Run, None, None]:
    def work(lane: Lane, batch: list[Event]) -> tuple[list[Run], RecoError | None]:
        finished = list[Run]()
        try:
            finished.extend(lane.runs(chain, batch, on))
        except OutOfMemory:
            raise
        except RecoError as error:
            return finished, error
        return finished, None

    results = lanes.map(work, batches(events, lanes.switches.batch))
    try:
        with event_bar(len(events) if isinstance(events, Sized) else None, progress) as bar:
            for finished, error in results:
                bar.update(len(finished))
                yield from finished
                if error:
                    raise error
    finally:
        results.close()
