"""Many files to one output. A bad event does not stop the others, and an interrupted job resumes."""

from __future__ import annotations

import contextlib
import shutil
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reco.engine.chain import Chain
from reco.engine.errors import RecoError
from reco.engine.files import PathLike, refuse_inputs, refuse_special
from reco.engine.places import Placement
from reco.engine.progress import event_bar
from reco.engine.remote.connection import dask_distributed
from reco.io import chains
from reco.io.detectors import DetectorLike
from reco.io.origins import are_paths, files_of, find_origins
from reco.io.output import Output
from reco.io.request import ColumnNames, Request, Units
from reco.jobs.cluster import results_from_workers
from reco.jobs.job import Done, Failed, Job, Result
from reco.jobs.parts import folder_for, read_record

NOT_WORTH_RESUMING = 2  # events


class Report(NamedTuple):
    digests: dict[int, str]  # of the events that were written, by their numbers
    failed: dict[str, str]  # why each of the others was not
    resumed: int  # how many were left from an interrupted job

    def __repr__(self) -> str:
        resumed = f", {self.resumed:,} of them from before" * bool(self.resumed)
        return f"<{len(self.digests):,} event(s) written{resumed}; {len(self.failed):,} failed>"


def run_job(
    job: Job,
    inputs: Any,
    on: Placement,
    scheduler: Any,
    workers: int | None,
    tell: Callable[[Result], None],
    progress: bool,
) -> Report:
    """tell: hears of each event in turn. But a job's only event, if it fails, is raised as it is."""
    if not are_paths(inputs):
        raise RecoError(f"A job reads files, and not a {type(inputs).__name__}. For events, use chain.stream and reco.write.")
    origins, output = find_origins(inputs), job.output
    refuse_special(output.path)
    refuse_inputs(output.path, (file for origin in origins for file in files_of(origin)))
    if scheduler is None and workers is None:
        results = job.results(origins, on)
    else:
        dask_distributed()
        results = results_from_workers(job.packed(), origins, on, job.batch, scheduler, workers)
    parts, digests, failed, resumed = list[Path](), dict[int, str](), dict[str, str](), 0
    untold, folder = list[Result](), folder_for(output.path)
    try:
        with contextlib.closing(results), event_bar(len(origins) if len(origins) > 1 else None, progress) as bar:
            for result in results:
                if isinstance(result, Done):
                    about = output.admit(result.part.heading).event
                    digests[about["event_id"]], resumed = about["digest"], resumed + result.resumed
                    parts.append(result.part.path)
                else:
                    failed[result.name] = result.message
                untold.append(result)
                while untold and (parts or len(failed) > 1):
                    tell(untold.pop(0))
                bar.update()
        if failed and not parts:
            raise RecoError(*failed.values() if len(failed) == 1 else [f"All {len(failed):,} events failed."])
        output.write(map(read_record, parts))
    except RecoError:
        if len(list(folder.glob("*.npz"))) <= NOT_WORTH_RESUMING:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)
    return Report(digests, failed, resumed)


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
    detector, field, columns, units, cells: as in `read`.
    """

    def tell(result: object) -> None:
        if isinstance(result, Failed):
            warnings.warn(f"{result.name} is left out: {result.message}", stacklevel=4)

    if not (isinstance(chain, Chain) or callable(chain)):
        raise RecoError(f"chain is a chain, or a function from a detector to one, and not a {type(chain).__name__}.")
    job = Job(Output(out), Request.checked(detector, field, columns, units, cells), chain, None, lanes, batch)
    return run_job(job, inputs, on, scheduler, workers, tell, progress)
