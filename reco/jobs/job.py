"""The work of a job on one machine: lanes read events, reconstruct them, and leave a part for each."""

from __future__ import annotations

import functools
import hashlib
import itertools
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reco.engine import places, provenance
from reco.engine.chain import Chain
from reco.engine.errors import DeviceFault, OutOfMemory, RecoError, within_memory
from reco.engine.lane import Lane
from reco.engine.places import Placement
from reco.engine.remote.connection import packed
from reco.engine.run import Run
from reco.engine.stream import Lanes, batches, checked_switches
from reco.io.events import pending_in
from reco.io.origins import files_of
from reco.io.output import Output
from reco.io.request import Request
from reco.io.unpack import reading
from reco.jobs.parts import Part, find_part, folder_for, write_part

CHAINS_KEPT = 4  # a table of points may bring a new detector with each event


class Task(NamedTuple):
    name: str
    path: Path  # of its part
    read: Callable[[], Any]


class Done(NamedTuple):
    part: Part
    resumed: bool


class Failed(NamedTuple):
    name: str
    message: str


Result = Done | Failed


class Job:
    def __init__(
        self,
        output: Output,
        request: Request,
        chain: Chain | Callable[[Any], Chain],
        summary: Callable[[Run], str] | None,
        lanes: int | None,
        batch: int,
    ) -> None:
        self.output, self.request, self.chain, self.summary = output, request._replace(lenient=True), chain, summary
        self.lanes, self.batch = lanes, checked_switches(1 if lanes is None else lanes, batch).batch
        self._chains: list[tuple[Any, Chain, str]] = []

    @functools.cached_property
    def _lock(self) -> threading.Lock:
        return threading.Lock()

    def packed(self) -> bytes:
        chain: Any = self.chain
        own = [*chain.kernels, *itertools.chain(*chain.alternatives.values())] if isinstance(chain, Chain) else []
        return packed(self, own)

    def results(self, origins: Sequence[Path], on: Placement) -> Generator[Result, None, None]:
        """In the order of the input."""
        rules = places.completed(on)
        distinct = {places.place(name) for name in (rules.values() if isinstance(rules, Mapping) else [rules])}
        groups = batches(itertools.chain.from_iterable(map(self._tasks, origins)), self.batch)
        first = list(itertools.islice(groups, self.lanes or sum(place.usual_lanes for place in distinct)))
        lanes = Lanes(checked_switches(max(len(first), 1), self.batch))  # a lone event gets all the cores
        assert self._lock
        for results in lanes.map(functools.partial(self._work, on), itertools.chain(first, groups)):
            yield from results

    def _tasks(self, origin: Path) -> Iterator[Task | Failed]:
        """A part's name stands for the input as it is now, and for how it is read."""
        index = -1
        try:
            with within_memory("read the input"), reading(origin):
                files = [(str(file.absolute()), file.stat().st_size, file.stat().st_mtime_ns) for file in files_of(origin)]
                known = str(origin.absolute()), files, self.request._replace(last_read={}), provenance.versions()
                for index, (number, read) in enumerate(pending_in(origin, self.request)):
                    key = hashlib.sha256(repr((known, index)).encode()).hexdigest()[:24]
                    yield Task(f"event {number} of {origin}", folder_for(self.output.path) / f"{key}.npz", read)
        except RecoError as error:
            yield Failed(f"{origin}" + f", after {index + 1} event(s)" * (index >= 0), str(error))

    def _chain(self, detector: Any) -> tuple[Chain, str]:
        with self._lock:
            if not (found := next((kept for kept in self._chains if kept[0] == detector), None)):
                chain = self.chain if isinstance(self.chain, Chain) else self.chain(detector)
                found = detector, chain, provenance.configuration_hash(chain)
                self._chains = [found, *self._chains][:CHAINS_KEPT]
        return found[1:]

    def _resumed(self, part: Part | None) -> Done | None:
        """The same input gives the same detector. So once a chain has a part's configuration, its event need not be read."""
        return Done(part, True) if part and any(part.configuration == kept[2] for kept in self._chains) else None

    def _work(self, on: Placement, lane: Lane, tasks: list[Task | Failed]) -> list[Result]:
        results, waiting = dict[int, Result](), dict[tuple[Chain, str], list[tuple[int, Task, Any]]]()
        for index, task in enumerate(tasks):
            if isinstance(task, Failed):
                results[index] = task
            elif done := self._resumed(part := find_part(task.path)):
                results[index] = done
            elif isinstance(event := self._attempt(lane, task, task.read), Failed):
                results[index] = event
            elif (chain := self._chain(event.detector)) and (done := self._resumed(part)):
                results[index] = done
            else:
                waiting.setdefault(chain, []).append((index, task, event))
        for (chain_, configuration), members in waiting.items():
            chain_.placed(on)  # a mistake in the placement is no event's fault
            for (index, task, _), run in zip(members, self._runs(lane, chain_, members, on), strict=True):
                results[index] = run if isinstance(run, Failed) else self._leave_part(task, run, configuration)
        return [results[index] for index in range(len(tasks))]

    def _runs(self, lane: Lane, chain: Chain, members: list[tuple[int, Task, Any]], on: Placement) -> list[Any]:
        """If a batch fails, its events run alone, to find the one at fault."""
        runs = self._attempt(lane, members[0][1], lambda: list(lane.runs(chain, [event for *_, event in members], on)))
        if not isinstance(runs, Failed):
            return runs
        return [runs] if len(members) == 1 else [self._runs(lane, chain, [member], on)[0] for member in members]

    def _attempt(self, lane: Lane, task: Task, work: Callable[[], Any]) -> Any:
        try:
            with within_memory("read the input"):
                return work()
        except RecoError as error:
            if isinstance(error, DeviceFault) or (isinstance(error, OutOfMemory) and lane.switches.lanes > 1):
                raise
            return Failed(task.name, str(error))

    def _leave_part(self, task: Task, run: Run, configuration: str) -> Done:
        with within_memory(f"write {self.output.path}"):
            summary = self.summary(run) if self.summary else ""
            return Done(write_part(task.path, self.output.record(run), configuration, summary), False)
