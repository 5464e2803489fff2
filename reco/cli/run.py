"""`reco run`."""

from __future__ import annotations

import argparse
import functools
import sys

from tqdm import tqdm

import reco
from reco.cli.options import how_to_build, how_to_read, say
from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.io.output import Output
from reco.io.request import Request
from reco.jobs import run_job
from reco.jobs.job import Failed, Job, Result
from reco.qa import performance
from reco.silicon.decoding import WORD_KINDS


def summary(run: Run) -> str:
    tables = [table for table in ("clusters", "tracks", "vertices") if table in run]
    counts = ", ".join(f"{run.store.rows(run.version(table).size):,} {table}" for table in tables)
    where = " and ".join(dict.fromkeys(place.name for place in run.places))
    lines = [f"{counts or 'finished'} on {where}, digest {run.digest()}"]
    if "word_counts" in run:
        kinds = zip(run.columns("word_counts")["words"], WORD_KINDS, strict=True)
        lines.append("Raw words: " + ", ".join(f"{count:,} {kind}" for count, kind in kinds))
    try:
        if "tracks" in run and "products" not in run.chain.options and getattr(run.event, "truth", None):
            lines += repr(performance(run)).splitlines()
    except RecoError as error:  # the tracks do not depend on truth, so they are still worth writing
        lines.append(f"No summary against truth: {error}")
    return "\n  ".join(lines)


def tell(result: Result) -> None:
    with tqdm.external_write_mode():
        if isinstance(result, Failed):
            say(f"{result.name} is left out: {result.message}")
        else:
            print(
                f"event {result.part.heading.event['event_id']}{', from before' * result.resumed}: {result.part.summary}".rstrip(
                    ": "
                )
            )


def run_command(options: argparse.Namespace) -> int:
    """The exit status is 1 if the output lacks an event."""
    request, chain = Request.checked(**how_to_read(options)), functools.partial(reco.chain, **how_to_build(options))
    job = Job(Output(options.out), request, chain, summary, options.lanes, options.batch)
    report = run_job(job, options.input, options.on, options.scheduler, options.workers, tell, sys.stderr.isatty())
    if report.failed:
        say(f"{options.out} holds {len(report.digests):,} event(s), and lacks {len(report.failed):,}.")
    return int(bool(report.failed))
