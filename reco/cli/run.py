"""`reco run`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

import reco
from reco.cli.options import chain_for, how_to_read
from reco.engine.errors import RecoError
from reco.engine.files import refuse_inputs
from reco.engine.run import Run
from reco.qa import performance
from reco.silicon.decoding import WORD_KINDS


def report(name: str, run: Run) -> str:
    tables = [table for table in ("clusters", "tracks", "vertices") if table in run]
    counts = ", ".join(f"{run.store.rows(run.version(table).size):,} {table}" for table in tables)
    where = " and ".join(dict.fromkeys(place.name for place in run.places))
    lines = [f"{name}: {counts} on {where}, digest {run.digest()}"]
    if "word_counts" in run:
        kinds = zip(run.columns("word_counts")["words"], WORD_KINDS, strict=True)
        lines.append("Raw words: " + ", ".join(f"{count:,} {kind}" for count, kind in kinds))
    try:
        if "tracks" in run and getattr(run.event, "truth", None):
            lines += repr(performance(run)).splitlines()
    except RecoError as error:  # the tracks do not depend on truth, so they are still worth writing
        lines.append(f"No summary against truth: {error}")
    return "\n  ".join(lines)


def run_command(options: argparse.Namespace) -> int:
    def runs() -> Iterator[Run]:
        chain = None
        for event in reco.read_all(options.input, **how_to_read(options)):
            refuse_inputs(options.out, event.sources)
            if chain is None or chain.detector != event.detector:
                chain = chain_for(event, options)
            run = chain.run(event, options.on)
            print(report(f"event {event.number}", run))
            yield run

    reco.write(runs(), options.out)
    return 0
