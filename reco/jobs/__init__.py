"""Many files to one output. A bad event does not stop the others, and an interrupted job resumes."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from reco.engine.errors import RecoError
from reco.engine.files import refuse_inputs, refuse_special
from reco.engine.places import Placement
from reco.engine.remote.connection import dask_distributed
from reco.engine.stream import progress_bar
from reco.io.events import are_paths, files_of, find_origins
from reco.jobs.cluster import results_from_workers
from reco.jobs.job import Done, Job, Result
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
        with contextlib.closing(results), progress_bar(origins if len(origins) > 1 else None, progress) as bar:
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
