"""A job's work on one machine: lanes read events, reconstruct them, and leave a partial result for each."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reco.distributed.job_in_processes import JobProcesses
from reco.distributed.packing import packed
from reco.distributed.partial_results import ENDING, PartialResult, Recorder, find_partial_result, folder_for, read_record
from reco.distributed.read_ahead import opened_ahead
from reco.engine import places, provenance
from reco.engine.batching import batches
from reco.engine.chain import Chain
from reco.engine.cores import usable_cores
from reco.engine.errors import DeviceFault, RecoError, Unreachable, within_memory
from reco.engine.lane import Lane, checked_options
from reco.engine.places import Placement
from reco.engine.places.base import Place
from reco.engine.run import Run
from reco.engine.stream import Lanes
from reco.io.events import Reader
from reco.io.output import Output
from reco.io.packed_records import PackedRecord, PackedTables
from reco.io.paths import files_of
from reco.io.unpack import reading

MOST_LANES_FOR_A_GPU = 16  # with more, they would only wait for Python's lock
CHAINS_KEPT = 4  # a table of points may bring a new detector with each event


class Task(NamedTuple):
    """An event that is not read yet."""

    name: str
    result_path: Path
    read: Callable[[], Any]


class HashedChain(NamedTuple):
    chain: Chain
    configuration: str


class Ready(NamedTuple):
    """An event that is read, and not reconstructed yet."""

    task: Task
    event: Any
    chain: HashedChain


class Done(NamedTuple):
    partial: PartialResult
    resumed: bool
    tables: PackedTables | None = None  # the partial result's, if they are still in memory

    def record(self) -> PackedRecord:
        return read_record(self.partial) if self.tables is None else PackedRecord(self.partial.heading, self.tables)


class Failed(NamedTuple):
    name: str
    message: str


Result = Done | Failed


def without_tables(result: Result) -> Result:
    return result._replace(tables=None) if isinstance(result, Done) else result


class ChainCache:
    """The chains of the detectors that were met last. The lanes share it."""

    def __init__(self, chain: Chain | Callable[[Any], Chain]) -> None:
        self.chain = chain
        self._kept: deque[tuple[Any, HashedChain]] = deque(maxlen=CHAINS_KEPT)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple:
        return ChainCache, (self.chain,)  # a worker begins with an empty one

    def chain_for(self, detector: Any) -> HashedChain:
        with self._lock:
            for known_detector, hashed in self._kept:
                if known_detector == detector:
                    return hashed
            chain = self.chain if isinstance(self.chain, Chain) else self.chain(detector)
            hashed = HashedChain(chain, provenance.configuration_hash(chain))
            self._kept.appendleft((detector, hashed))
            return hashed

    def has_configuration(self, configuration: str) -> bool:
        with self._lock:
            return any(hashed.configuration == configuration for _, hashed in self._kept)


def _ends_the_batch(error: RecoError, lane: Lane) -> bool:
    """Whether no event is to blame: the GPU or a server is lost, or the lanes will try again when there are fewer of them."""
    return isinstance(error, DeviceFault | Unreachable) or lane.options.retries(error)


class Job:
    """How to read, reconstruct and record each event. It can travel to a worker.

    summary: gives the text that is printed for a finished event.
    """

    def __init__(
        self,
        output: Output,
        reader: Reader,
        chain: Chain | Callable[[Any], Chain],
        summary: Callable[[Run], str] | None,
        lanes: int | None,
        batch: int,
    ) -> None:
        self.output = output
        self.reader = reader
        self.lanes = lanes
        self.batch = checked_options(1 if lanes is None else lanes, batch).batch or 1
        self._chains = ChainCache(chain)
        self._recorder = Recorder(output.path, summary)
        self._processes = JobProcesses()
        self._folder = folder_for(output.path)

    def packed(self) -> bytes:
        chain = self._chains.chain
        kernels = [*chain.kernels, *itertools.chain(*chain.alternatives.values())] if isinstance(chain, Chain) else []
        return packed(self, kernels)

    def results(self, origins: Sequence[Path], on: Placement, in_processes: bool = False) -> Generator[Result, None, None]:
        """For each event, in the order of the input. in_processes: a long job may start some, to read and record its events."""
        most_lanes, reconstructing = (self.lanes, self.lanes) if self.lanes else _usual_lanes(on)
        work = functools.partial(self._work, on, threading.Semaphore(reconstructing))
        with self._processes.running(origins, most_lanes if in_processes else 0) as are_starting:
            # The processes wait for the first finished run. Beside threads that read, it would take several times as long.
            for some in (origins[:1], origins[1:]) if are_starting else (origins,):
                yield from self._results_in_lanes(some, work, most_lanes)

    def _results_in_lanes(self, origins: Sequence[Path], work: Callable[..., list[Result]], most_lanes: int) -> Iterator[Result]:
        with contextlib.closing(opened_ahead(self._tasks, origins, most_lanes)) as tasks:
            all_batches = batches(tasks, lambda batch, _: len(batch) == self.batch)
            # No more lanes than batches, so that a lone event gets all the cores.
            first_batches = list(itertools.islice(all_batches, most_lanes))
            lanes = Lanes(checked_options(max(len(first_batches), 1), self.batch))
            for results in lanes.map(work, itertools.chain(first_batches, all_batches)):
                yield from results

    def _tasks(self, origin: Path, is_small: bool) -> Iterator[Task | Failed]:
        """A partial result's name is a hash of the input as it is now, and of how it is read."""

        def result_path(index: int) -> Path:
            key = hashlib.sha256(repr((identity, index)).encode()).hexdigest()[:24]
            return self._folder / f"{key}{ENDING}"

        count = 0
        try:
            with within_memory("read the input"), reading(origin):
                files = [(str(file.absolute()), file.stat().st_size, file.stat().st_mtime_ns) for file in files_of(origin)]
                identity = (str(origin.absolute()), files, self.reader, provenance.versions())
                events = self._processes.events_in(origin) if is_small and not result_path(0).exists() else None
                for number, read in events or self.reader.events_in(origin):
                    yield Task(f"event {number} of {origin}", result_path(count), read)
                    count += 1
        except RecoError as error:
            yield Failed(f"{origin}, after {count} event(s)" if count else str(origin), str(error))

    def _work(self, on: Placement, turns: threading.Semaphore, lane: Lane, tasks: list[Task | Failed]) -> list[Result]:
        """Load a batch, and reconstruct together those of its events that share a chain."""
        results: dict[int, Result] = {}
        groups: dict[HashedChain, dict[int, Ready]] = defaultdict(dict)
        for index, task in enumerate(tasks):
            loaded = task if isinstance(task, Failed) else self._load(task, lane)
            if isinstance(loaded, Ready):
                groups[loaded.chain][index] = loaded
            else:
                results[index] = loaded
        for hashed, group in groups.items():
            hashed.chain.placed(on)  # raises here for a mistake in the placement, which is no event's fault
            finished = self._reconstruct(list(group.values()), lane, on, turns)
            results.update(zip(group, finished, strict=True))
        return [results[index] for index in range(len(tasks))]

    def _load(self, task: Task, lane: Lane) -> Done | Failed | Ready:
        """Take the partial result of an interrupted job if it was made by the same chain, and otherwise read the event."""
        earlier = find_partial_result(task.result_path)
        # The hash covers the detector, and the same input gives the same detector. So the event need not be read.
        if earlier and self._chains.has_configuration(earlier.configuration):
            return Done(earlier, resumed=True)
        try:
            with within_memory("read the input"):
                event = task.read()
        except RecoError as error:
            if _ends_the_batch(error, lane):
                raise
            return Failed(task.name, str(error))
        hashed = self._chains.chain_for(event.detector)
        if earlier and earlier.configuration == hashed.configuration:
            return Done(earlier, resumed=True)
        return Ready(task, event, hashed)

    def _reconstruct(self, group: list[Ready], lane: Lane, on: Placement, turns: threading.Semaphore) -> list[Result]:
        """If a group fails, its events run one by one, to find the one at fault."""
        try:
            with turns, within_memory("reconstruct the event"):
                runs = list(lane.runs(group[0].chain.chain, [ready.event for ready in group], on))
        except RecoError as error:
            if _ends_the_batch(error, lane):
                raise
            if len(group) == 1:
                return [Failed(group[0].task.name, str(error))]
        else:
            return [self._store(ready, run) for ready, run in zip(group, runs, strict=True)]
        return [self._reconstruct([ready], lane, on, turns)[0] for ready in group]

    def _store(self, ready: Ready, run: Run) -> Done:
        with within_memory(f"write {self.output.path}"):
            path, configuration = ready.task.result_path, ready.chain.configuration
            made = self._recorder.output.provenance.of(run)
            self._processes.learn_from(run, made, self.reader, self._recorder)
            stored = self._processes.store(run, made, path, configuration) or self._recorder.store(run, made, path, configuration)
        return Done(stored.partial, resumed=False, tables=stored.tables)


def _places(on: Placement) -> set[Place]:
    rules = places.completed(on)
    return set(map(places.place, rules.values() if isinstance(rules, Mapping) else [rules]))


def _usual_lanes(on: Placement) -> tuple[int, int]:
    """How many lanes there are, and how many of them reconstruct at a time.

    With a GPU, reading and writing take far longer than reconstruction. So each core gets a lane, and they take turns on the GPU.
    """
    used = _places(on)
    reconstructing = sum(place.usual_lanes for place in used)
    if any(place.has_graphs for place in used):
        return max(reconstructing, min(usable_cores(), MOST_LANES_FOR_A_GPU)), reconstructing
    return reconstructing, reconstructing
