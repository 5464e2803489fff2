"""A job on Dask workers. Each takes a few files at a time, and leaves its parts in the folder that all share."""

from __future__ import annotations

import contextlib
import itertools
import logging
import numbers
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from reco.engine import places
from reco.engine.errors import RecoError
from reco.engine.places import Placement
from reco.engine.remote.connection import connect, dask_distributed, unpacked
from reco.jobs.job import Failed, Result

LOOPBACK = "127.0.0.1"
IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"  # the client ends its workers in good order
MOST_WORKERS = 1024
FILES_IN_A_TASK = 8  # times the batch, at most; a worker that dies loses only the events that it has not finished
TASKS_FOR_A_WORKER = 4  # at least, so that all finish at about the same time

Outcome = tuple[list[Result], list[str]]  # of a task, with its warnings

_one_task = threading.Lock()  # a task has lanes of its own, which fill the worker


class Parcel:
    """A packed job. Each worker opens it once, and keeps its chains and their pools until Dask drops it."""

    def __init__(self, content: bytes) -> None:
        self.content, self._job = content, None

    def __reduce__(self) -> tuple:
        return Parcel, (self.content,)

    def job(self) -> Any:
        self._job = self._job or unpacked(self.content)
        return self._job


def own_share(name: str, worker: int, workers: int) -> str:
    """Of this machine, for one worker of a local cluster: a GPU of its own while they last, or some of the cores."""
    if name not in ("auto", "cpu", "gpu"):
        return name
    if places.place(name).kind == "cpu":
        return f"cpu:{max(places.place('cpu').usual_lanes // workers, 1)}"
    return f"gpu:{worker % next(count for count in itertools.count(1) if places.gpu_problem(count))}"


def _task(parcel: Parcel, origins: list[Path], on: Placement, local_workers: int) -> Outcome | RecoError:
    """An error is returned, since Dask would log one that is raised."""
    with _one_task, warnings.catch_warnings(record=True) as caught:
        try:
            if local_workers:
                rules, worker = on if isinstance(on, Mapping) else {"*": on}, dask_distributed().get_worker().name
                on = {what: own_share(name, worker, local_workers) for what, name in {"*": "auto", **rules}.items()}
            return list(parcel.job().results(origins, on)), [str(warning.message) for warning in caught]
        except RecoError as error:
            return RecoError(str(error))


@contextlib.contextmanager
def _client(scheduler: Any, workers: Any) -> Iterator[Any]:
    distributed = dask_distributed()
    if workers is None:
        with (
            contextlib.nullcontext(scheduler) if isinstance(scheduler, distributed.Client) else connect(str(scheduler)) as client
        ):
            yield client
        return
    if scheduler is not None:
        raise RecoError("Give either a scheduler or a number of local workers, not both.")
    if not (isinstance(workers, numbers.Integral) and 1 <= int(workers) <= MOST_WORKERS):
        raise RecoError(f"workers is a whole number from 1 to {MOST_WORKERS}, not {workers!r}.")
    addresses = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0", "scheduler_kwargs": {"dashboard": False}}
    sizes = {"n_workers": workers, "threads_per_worker": 1, "memory_limit": 0}
    with distributed.LocalCluster(**addresses, **sizes, silence_logs=logging.CRITICAL, preload=[IGNORE_CTRL_C]) as cluster:
        with distributed.Client(cluster, set_as_default=False) as client:
            yield client


def _outcome(future: Any) -> Outcome | None:
    """None if Dask gave the task up, because its workers died."""
    try:
        outcome = future.result()
    except dask_distributed().KilledWorker:
        return None
    except (OSError, dask_distributed().CancelledError) as error:
        raise RecoError(f"Lost the cluster: {error}. Run the job again to resume it.") from error
    if isinstance(outcome, RecoError):
        raise outcome
    return outcome


def _outcomes(groups: list[Sequence[Path]], submit: Callable[[Sequence[Path]], Any]) -> Iterator[Outcome]:
    """Dask also gives up on tasks that only waited at the workers that died. So a file is blamed only if it ran alone."""
    futures = deque(map(submit, groups))
    while futures and (outcome := _outcome(futures[0])):
        futures.popleft()
        yield outcome
    # Fetch and drop all others first: Dask would compute again what a dying worker held, and the file would not be alone.
    rest = [_outcome(futures.popleft()) for _ in range(len(futures))]
    for group, outcome in zip(groups[len(groups) - len(rest) :], rest, strict=True):
        if outcome:
            yield outcome
        else:
            for origin in group:
                yield _outcome(submit([origin])) or ([Failed(str(origin), "every worker that took it died.")], [])


def results_from_workers(
    job: bytes, origins: Sequence[Path], on: Placement, batch: int, scheduler: Any, workers: int | None
) -> Generator[Result, None, None]:
    """In the order of the input. Dask gives a dead worker's task to another, which finds the parts that were finished."""
    with _client(scheduler, workers) as client:
        parcel = client.submit(Parcel, job, pure=False)

        def submit(group: Sequence[Path]) -> Any:
            return client.submit(_task, parcel, [path.absolute() for path in group], on, workers or 0, pure=False)

        size = max(min(len(origins) // (TASKS_FOR_A_WORKER * len(client.nthreads()) or 1), FILES_IN_A_TASK * batch), 1)
        for results, messages in _outcomes([origins[first : first + size] for first in range(0, len(origins), size)], submit):
            for message in messages:
                warnings.warn(message, stacklevel=1)
            yield from results
