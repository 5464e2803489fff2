"""A job from start to end: many files to one output. A bad event does not stop the others, and an interrupted job resumes."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reco.distributed.job import Done, Failed, Job, Result
from reco.distributed.job_on_workers import results_from_workers
from reco.distributed.partial_results import folder_for, locked_folder
from reco.engine.chain import Chain
from reco.engine.errors import RecoError
from reco.engine.files import PathLike, refuse_inputs
from reco.engine.places import Placement
from reco.engine.progress import event_bar
from reco.io import chains
from reco.io.columns import ColumnNames, Units
from reco.io.detectors import DetectorLike
from reco.io.events import Reader
from reco.io.output import Output
from reco.io.paths import are_paths, files_of, find_inputs


class Report(NamedTuple):
    digests: dict[int, str]  # of the events that were written, by their event_id
    failed: dict[str, str]  # why each of the others was not
    resumed: int  # how many were left from an interrupted job

    def __repr__(self) -> str:
        resumed = f", {self.resumed:,} of them from before" if self.resumed else ""
        return f"<{len(self.digests):,} event(s) written{resumed}; {len(self.failed):,} failed>"


def _checked_origins(job: Job, inputs: Any) -> list[Path]:
    """Where the events are, once it is certain that the output replaces nothing that it must not."""
    if not are_paths(inputs):
        raise RecoError(f"A job reads files, and not a {type(inputs).__name__}. For events, use chain.stream and reco.write.")
    origins = find_inputs(inputs)
    output = job.output
    if output.holds_results():  # of an earlier job, which a folder or a pattern may name along with the inputs
        origins = [origin for origin in origins if os.path.realpath(origin) != os.path.realpath(output.path)] or origins
    refuse_inputs(output.path, (file for origin in origins for file in files_of(origin)))
    refuse_inputs(output.path, job.reader.detector_files)
    output.refuse_foreign()
    return origins


def _admitted(
    results: Iterable[Result], output: Output, tell: Callable[[Result], None], done: list[Done], failed: list[Failed]
) -> Iterator[Done]:
    """Give each finished event its event_id, tell of each result, and add it to `done` or `failed`. If none is done, raise."""
    untold: list[Result] = []
    for result in results:
        if isinstance(result, Done):
            heading = output.admit(result.partial.heading)
            result = result._replace(partial=result.partial._replace(heading=heading))
            done.append(result._replace(tables=None))
        else:
            failed.append(result)
        untold.append(result)
        if done or len(failed) > 1:  # until then the failure may be of the job's only event, which is raised and not told
            while untold:
                tell(untold.pop(0))
        if isinstance(result, Done):
            yield result
    if failed and not done:
        raise RecoError(failed[0].message if len(failed) == 1 else f"All {len(failed):,} events failed.")


def run_job(
    job: Job,
    inputs: Any,
    on: Placement,
    scheduler: Any,
    workers: int | None,
    tell: Callable[[Result], None],
    progress: bool = True,
) -> Report:
    """tell: is called with each event's result, in the order of the input."""
    origins = _checked_origins(job, inputs)
    job.reader = job.reader.over(origins)
    if scheduler is None and workers is None:
        results = job.results(origins, on, in_processes=True)
    else:
        job.reader.derive_now(origins)
        results = results_from_workers(job, origins, on, scheduler, workers)
    done: list[Done] = []
    failed: list[Failed] = []
    total = len(origins) if len(origins) > 1 else None
    with locked_folder(job.output.path), contextlib.closing(results), event_bar(total, progress) as bar:

        def tell_and_count(result: Result) -> None:
            try:
                tell(result)
            except OSError as error:  # such as a closed pipe, for which the output is not to blame
                raise RecoError(f"Cannot report on the job: {error.strerror or error}.") from error
            bar.update()

        admitted = _admitted(results, job.output, tell_and_count, done, failed)
        job.output.write_packed(map(Done.record, admitted), folder_for(job.output.path))
    events = [result.partial.heading.event for result in done]
    return Report(
        digests={event["event_id"]: event["digest"] for event in events},
        failed={failure.name: failure.message for failure in failed},
        resumed=sum(result.resumed for result in done),
    )


def run_files(
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    chain: Chain | Callable[[Any], Chain] = chains.chain,
    on: Placement = "auto",
    *,
    lanes: int | None = None,
    batch: int = 1,
    scheduler: Any = None,
    workers: int | None = None,
    progress: bool = True,
    overwrite: bool = False,
    detector: DetectorLike | None = None,
    field: float | None = None,
    columns: ColumnNames | None = None,
    units: Units | None = None,
    cells: bool = True,
) -> Report:
    """What `reco run` does: reconstruct all events of the inputs into one file. If it was interrupted, it resumes.

    An event that fails gives a warning and an entry in the report's `failed`, and the others are written.
    chain: a chain, or a function from a detector to its chain.
    lanes, batch: on each machine, as in `chain.stream`.
    scheduler: a Dask scheduler's address, or a `Client`. Its workers must see the inputs and the output's folder.
    workers: start that many on this machine instead, each with its own GPU or its share of the cores.
    overwrite: replace `out` even if it holds something other than earlier results. An input is never replaced.
    detector, field, columns, units, cells: as in `read`.
    """

    def warn_of_failure(result: Result) -> None:
        if isinstance(result, Failed):
            warnings.warn(f"{result.name} is left out: {result.message}", stacklevel=1)

    if not (isinstance(chain, Chain) or callable(chain)):
        raise RecoError(f"chain is a chain, or a function from a detector to one, and not a {type(chain).__name__}.")
    reader = Reader(detector, field, columns, units, cells, chain)
    job = Job(Output(out, overwrite), reader, chain, None, lanes, batch)
    return run_job(job, inputs, on, scheduler, workers, warn_of_failure, progress)
