"""A long job reads and records its events in a pool of processes. Its lanes then need Python's lock only to reconstruct.

The processes take a second or two to start. Until then, and whenever one of them fails, a lane does that work itself.
So results and error messages do not depend on them.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from reco.distributed import process_pool
from reco.distributed.packing import packed
from reco.distributed.partial_results import Recorder, Stored
from reco.distributed.process_pool import ProcessPool
from reco.distributed.read_ahead import stored_bytes
from reco.engine.checkpoint import PlaceOnRecord
from reco.engine.memory import HOST
from reco.engine.run import Run
from reco.engine.state import Launch
from reco.engine.table import Columns
from reco.family import FAMILIES
from reco.io.columns import PendingEvent
from reco.io.events import Reader

FEWEST_PROCESSES = 4  # fewer threads than that hardly wait for each other
PROCESSES_PER_LANE = 1.25  # a process is idle while its next event is being sent
MEMORY_PER_PROCESS = 10**9  # bytes that must be free; one that works on TrackML events takes a quarter of that
# A job is long if its input has that many files, or that many bytes.
LONG_JOB_FILES = 32
LONG_JOB_BYTES = 100 * 10**6
IMPORTS = (
    "awkward",
    "cloudpickle",
    "fsspec.implementations.memory",
    "pyarrow.parquet",
    "reco.io.arrays",
    "vector.backends.awkward",
)


class SharedState:
    """What a job's events have in common, as its first finished run shows it. made: the provenance of that run."""

    def __init__(self, run: Run, made: dict[str, Any], reader: Reader, recorder: Recorder) -> None:
        self.reader = reader
        self.recorder = recorder
        self.made = made
        self.chain = run.chain
        self.places = [PlaceOnRecord(place.name, place.hardware) for place in run.ran_on]
        self.launches = [Launch(step.name, place.name, 0, None) for step, place in zip(run.chain.steps, self.places, strict=True)]
        self._detector = run.event.detector
        self._known = [*run.event.tables, self._detector]

    def packed(self) -> bytes:
        with contextlib.suppress(RuntimeError):  # a lane has added to some cache meanwhile
            return packed(self, self.chain.kernels)
        return packed(self, self.chain.kernels)

    def key_of(self, thing: Any) -> int | None:
        """The input's tables may be classes of the user's script. A detector is larger than its events."""
        if isinstance(thing, type):
            return self._known.index(thing) if thing in self._known[:-1] else None
        if thing is not None and type(thing) is type(self._detector) and _labelled(thing) == _labelled(self._detector):
            return len(self._known) - 1
        return None

    def with_key(self, key: int) -> Any:
        return self._known[key]


def _labelled(detector: Any) -> tuple:
    """With what results say of it, which equal detectors need not share."""
    return detector, detector.name, detector.sources, detector.facts()


class FinishedRun(Run):
    """The results of a run in another process. It has no place here, so it can only be looked at."""

    def __init__(self, shared: SharedState, event: Any, results: list[Columns]) -> None:
        self.chain = shared.chain
        self.event = event
        self.keeps_history = False
        self.graph_result = None
        self._lasting_digest = None
        self.places = self.restored = list(shared.places)
        self.launches = shared.launches
        for version, columns in zip(self.chain.results(), results, strict=True):
            self.store.give(version, columns)


def _read(shared: SharedState, origin: Path) -> list[tuple[int, Any]]:
    return [(number, make()) for number, make in shared.reader.events_in(origin)]


def _as_pending(number: int, event: Any) -> PendingEvent:
    return PendingEvent(number, lambda: event)


def _store(shared: SharedState, event: Any, results: list[Columns], path: Path, configuration: str) -> Stored:
    return shared.recorder.store(FinishedRun(shared, event, results), shared.made, path, configuration)


def _family_modules() -> list[str]:
    """A reader asks each family whether it knows a file."""
    return [listed.partition(":")[0] for listed in FAMILIES.values() if isinstance(listed, str)]


def _is_long(origins: Sequence[Path]) -> bool:
    return len(origins) >= LONG_JOB_FILES or sum(map(stored_bytes, origins)) >= LONG_JOB_BYTES


class JobProcesses:
    """`events_in` and `store` give None if the lane must do the work itself."""

    def __init__(self) -> None:
        self._pool: ProcessPool | None = None
        self._shared: SharedState | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple:
        return JobProcesses, ()

    @contextlib.contextmanager
    def running(self, origins: Sequence[Path], lanes: int) -> Iterator[bool]:
        """It gives whether the job gets processes."""
        size = min(int(PROCESSES_PER_LANE * lanes), HOST.available() // MEMORY_PER_PROCESS)
        if process_pool.IS_POSSIBLE and size >= FEWEST_PROCESSES and _is_long(origins):
            with contextlib.suppress(OSError):  # the system allows no more processes or open files
                self._pool = ProcessPool(size, [*IMPORTS, *_family_modules()])
        try:
            yield self._pool is not None
        finally:
            with self._lock:
                pool, self._pool = self._pool, None
            if pool:
                pool.close()

    def learn_from(self, run: Run, made: dict[str, Any], reader: Reader, recorder: Recorder) -> None:
        """By the first finished run, the reader has derived what it must from the whole input."""
        with self._lock:
            if self._pool and not self._shared:
                self._shared = SharedState(run, made, reader, recorder)
                self._pool.share(self._shared)

    def events_in(self, origin: Path) -> list[PendingEvent] | None:
        pool = self._pool
        events = pool.call(_read, origin) if pool else None
        return events and [_as_pending(number, event) for number, event in events]

    def store(self, run: Run, made: dict[str, Any], path: Path, configuration: str) -> Stored | None:
        pool, shared = self._pool, self._shared
        if not (pool and shared and pool.takes(_store) and run.chain is shared.chain and made == shared.made):
            return None
        return pool.call(_store, run.event, [run.columns(version.table) for version in run.chain.results()], path, configuration)
