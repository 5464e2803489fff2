"""A job on Dask workers. Each takes a few files at a time, and leaves its partial results in the folder that all share."""

from __future__ import annotations

import itertools
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reco.distributed.clusters import client_for, import_dask
from reco.distributed.job import Failed, Job, Result, without_tables
from reco.distributed.packing import unpacked
from reco.engine import places
from reco.engine.errors import RecoError
from reco.engine.places import Placement

FILES_IN_A_GROUP = 8  # times the batch, at most; a worker that dies loses only the events that it has not finished
GROUPS_FOR_A_WORKER = 4  # at least, so that all finish at about the same time

_one_group_at_a_time = threading.Lock()  # a group has lanes of its own, which fill the worker


class GroupReport(NamedTuple):
    """What a worker says of a group of files."""

    results: list[Result]
    warnings: list[str]


class PackedJob:
    """Each worker unpacks it once, and keeps its chains and their pools until Dask drops it."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._job: Job | None = None

    def __reduce__(self) -> tuple:
        return PackedJob, (self.content,)

    def job(self) -> Job:
        if self._job is None:
            self._job = unpacked(self.content)
        return self._job


def share_of_machine(name: str, worker: int, workers: int) -> str:
    """The place for one worker of a local cluster: a GPU of its own while they last, or some of the cores."""
    if name not in ("auto", "cpu", "gpu"):
        return name
    if places.place(name).kind == "cpu":
        cores = places.place("cpu").usual_lanes
        return f"cpu:{max(cores // workers, 1)}"
    gpus = next(count for count in itertools.count(1) if places.gpu_problem(count))
    return f"gpu:{worker % gpus}"


def _run_group(job: PackedJob, origins: list[Path], on: Placement, local_workers: int | None) -> GroupReport | RecoError:
    """On a worker. An error is returned, since Dask would log one that is raised."""
    with _one_group_at_a_time, warnings.catch_warnings(record=True) as caught:
        try:
            if local_workers:
                rules = {"*": "auto", **on} if isinstance(on, Mapping) else {"*": on}
                worker = import_dask().get_worker().name
                on = {steps: share_of_machine(name, worker, local_workers) for steps, name in rules.items()}
            results = list(map(without_tables, job.job().results(origins, on)))
        except RecoError as error:
            return RecoError(str(error))
        return GroupReport(results, [str(warning.message) for warning in caught])


def _wait_for(future: Any) -> GroupReport | None:
    """None if Dask gave the group up, because its workers died."""
    distributed = import_dask()
    try:
        report = future.result()
    except distributed.KilledWorker:
        return None
    except (OSError, distributed.CancelledError) as error:
        raise RecoError(f"Lost the cluster: {error}. Run the job again to resume it.") from error
    if isinstance(report, RecoError):
        raise report
    return report


def _reports(groups: list[Sequence[Path]], submit: Callable[[Sequence[Path]], Any]) -> Iterator[GroupReport]:
    """Dask also gives up on groups that only waited at the workers that died. So a file is blamed only if it ran alone."""
    futures = deque(map(submit, groups))
    while futures:
        report = _wait_for(futures[0])
        if report is None:
            break
        futures.popleft()
        yield report
    # Fetch and drop all others first: Dask would compute again what a dying worker held, and the file would not be alone.
    later_groups = groups[len(groups) - len(futures) :]
    later_reports = [_wait_for(futures.popleft()) for _ in later_groups]
    for group, report in zip(later_groups, later_reports, strict=True):
        if report is not None:
            yield report
            continue
        for origin in group:
            yield _wait_for(submit([origin])) or GroupReport([Failed(str(origin), "every worker that took it died.")], [])


def _groups(origins: Sequence[Path], workers: int, batch: int) -> list[Sequence[Path]]:
    even_share = len(origins) // (GROUPS_FOR_A_WORKER * max(workers, 1))
    size = max(min(even_share, FILES_IN_A_GROUP * batch), 1)
    return [origins[first : first + size] for first in range(0, len(origins), size)]


def results_from_workers(
    job: Job, origins: Sequence[Path], on: Placement, scheduler: Any, workers: int | None
) -> Generator[Result, None, None]:
    """In the order of the input. Dask gives a dead worker's group to another, which finds the events that were finished."""
    with client_for(scheduler, workers) as client:
        packed_job = client.submit(PackedJob, job.packed(), pure=False)

        def submit(group: Sequence[Path]) -> Any:
            return client.submit(_run_group, packed_job, [path.absolute() for path in group], on, workers, pure=False)

        for report in _reports(_groups(origins, len(client.nthreads()), job.batch), submit):
            for message in report.warnings:
                warnings.warn(message, stacklevel=1)
            yield from report.results
