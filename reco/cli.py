"""The command line. An error that the user can mend is one line, and exit status 2."""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import os
import platform
import shutil
import signal
import subprocess
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import reco
from reco.engine import places
from reco.engine.backends import cache
from reco.engine.chain import MATH_MODES, Chain
from reco.engine.errors import RecoError, about, within_memory
from reco.engine.files import refuse_inputs, whole_file
from reco.engine.places import Placement
from reco.engine.run import Run
from reco.io.detectors import read_detector
from reco.io.events import COMPRESSED
from reco.io.resources import PACKAGE, shipped
from reco.io.simulated import write_event
from reco.io.tpc_tables import write_clusters, write_frame
from reco.qa import performance
from reco.qa.timing import event_times, kernel_times
from reco.silicon import FITS, SEEDINGS
from reco.silicon.decoding import WORD_KINDS
from reco.tpc.detector import Tpc
from reco.tpc.event import TimeFrame

PACKAGES = ("numpy", "numba", "awkward", "hist", "jupyterlab", "ipywidgets", "numba-cuda", "cupy", "cupy-cuda12x", "cupy-cuda13x")
TOUR = "01-tour.ipynb"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RecoError(f"{message}. See: {self.prog} --help")


def placement(text: str) -> Placement:
    """`gpu`, or `cpu,fit=gpu`."""
    parts = (part.rpartition("=") for part in text.replace(" ", "").split(","))
    rules = {name or "*": place for name, _, place in parts}
    for name in rules.values():
        places.place(name)
    return rules


def setting(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    return name, float(value)


def names(text: str) -> dict[str, str | None] | list[str]:
    """`x=posX,y=posY`, or `x,y,z`."""
    parts = [part.strip() for part in text.split(",")]
    pairs = [part.partition("=") for part in parts]
    if len({equals for _, equals, _ in pairs}) > 1:
        raise ValueError(text)
    return {ours.strip(): theirs.strip() or None for ours, _, theirs in pairs} if "=" in text else parts


def units(text: str) -> Any:
    """`cm`, or `z=cm,error_u=um`."""
    return names(text) if "=" in text else text


def multiplicity(text: str) -> str | float:
    return text if text[:1].isalpha() else float(text)


def how_to_read(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("detector", "field", "columns", "units", "cells")}


def chain_for(event: Any, options: argparse.Namespace, workflow: str = "tracking") -> Chain:
    return reco.chain(
        event.detector,
        workflow=workflow,
        pixels_only=options.pixels_only,
        seeding=options.seeding,
        fit=options.fit,
        math=options.math,
        association=options.association,
        charge_bits=options.charge_bits,
        settings=dict(options.set),
        limits=options.limits,
    )


def one_event(options: argparse.Namespace) -> Any:
    if options.input is None:
        detector = read_detector(options.detector or "silicon", options.field)
        usual = None if isinstance(detector, Tpc) else options.silicon_collisions
        collisions = usual if options.collisions is None else options.collisions
        return reco.simulate(detector, collisions=collisions, multiplicity=options.multiplicity)
    return reco.read(options.input, event=options.event, **how_to_read(options))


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


def compare_command(options: argparse.Namespace) -> int:
    event = one_event(options)
    comparison = reco.compare(chain_for(event, options), event, options.on, options.against)
    print(comparison)
    if not comparison.identical:
        print(f"Kernels that differ on identical input: {', '.join(comparison.causes)}.")
    return 0 if comparison.identical else 1


def simulate_command(options: argparse.Namespace) -> int:
    for seed in range(options.seed, options.seed + options.events):
        given = {name: getattr(options, name) for name in ("collisions", "multiplicity", "rate", "field")}
        event = reco.simulate(options.detector, seed=seed, **given)
        if isinstance(event, TimeFrame):
            if options.raw:
                raise RecoError("--raw is for silicon detectors.")
            print(f"{write_frame(event, options.out)}: {len(event.digits):,} digits")
        else:
            print(f"{write_event(event, options.out, raw=options.raw)}: {len(event.cell_hits):,} cells")
    return 0


def compress_command(options: argparse.Namespace) -> int:
    if options.out.suffix.lower() != COMPRESSED:
        raise RecoError(f"A compressed frame's name ends in {COMPRESSED}, and {options.out.name} does not.")
    event = reco.read(options.input, event=options.event, **how_to_read(options))
    refuse_inputs(options.out, event.sources)
    run = chain_for(event, options, workflow="synchronous" if isinstance(event.detector, Tpc) else "tracking").run(
        event, options.on
    )
    data = reco.tpc.compress(run, rounding=options.rounding, drop_loopers=options.drop_loopers)
    with whole_file(options.out) as partial:
        partial.write_bytes(data)
    clusters = len(run.columns("clusters")["row"])
    print(
        f"{options.out}: {clusters:,} clusters in {len(data):,} bytes, {12 * clusters / len(data):.2f} times smaller than packed"
    )
    return 0


def decompress_command(options: argparse.Namespace) -> int:
    refuse_inputs(options.out, [options.input])
    if options.out.suffix.lower() != ".parquet":
        raise RecoError(f"Clusters are written as Parquet, so {options.out.name} must end in .parquet.")
    with about(options.input):
        frame = reco.tpc.decompress(options.input.read_bytes(), options.on, lanes=options.lanes)
    write_clusters(frame, options.out)
    print(f"{options.out}: {len(frame.clusters):,} clusters")
    return 0


def bench_command(options: argparse.Namespace) -> int:
    event = one_event(options)
    chain = chain_for(event, options)
    times, run = event_times(chain, event, options.on, options.repeats), chain.run(event, options.on)
    if options.kernels:
        print(kernel_times(chain, event, options.on, min(options.repeats, 5)).round(3).to_string(), end="\n\n")
    hardware = " and ".join(dict.fromkeys(place.hardware for place in run.places))
    spread = f"{times.min():.2f} to {times.max():.2f}, {len(times)} runs"
    print(f"{event}\nOn {hardware}, {chain.math} maths, digest {run.digest()}")
    print(f"Input on the host to products on the host: median {times.median():.2f} ms ({spread})")
    if isinstance(event.detector, Tpc):
        print(f"{len(run.columns('assignments')['track']) / times.median() / 1e3:.3g} million clusters a second")
    print(f"The tables share {chain.pool.bytes / 1e6:.0f} MB")
    return 0


def doctor_command(options: argparse.Namespace) -> int:
    print(f"reco {reco.__version__}, Python {platform.python_version()}, {platform.platform()}")
    installed = {
        found.name.lower().replace("_", "-"): found.version for found in importlib.metadata.distributions() if found.name
    }
    print(", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed))
    print(f"Kernel cache: {cache.directory()}\ncpu: {places.place('cpu').hardware}")
    print(f"gpu: {places.gpu_problem() or places.place('gpu').hardware}")
    event = reco.simulate(collisions=5)
    comparison = reco.compare(reco.chain(event.detector), event, "cpu", reco.device())
    print(f"A small event on cpu and on {reco.device()}: {'the same bits' if comparison.identical else comparison.first}")
    return 0 if comparison.identical else 1


def lab_command(options: argparse.Namespace) -> int:
    if not importlib.util.find_spec("jupyterlab"):
        raise RecoError("The lab needs JupyterLab. Install it with: pip install jupyterlab")
    notebooks = shipped("notebooks")
    folder = options.folder or (Path("reco-notebooks") if notebooks.parent == PACKAGE else notebooks)
    for source in notebooks.rglob("*.ipynb"):
        if not (copy := folder / source.relative_to(notebooks)).exists():  # never over a reader's own work
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
    print("Reconstructing the sample once, so that the kernels are compiled.", flush=True)
    event = reco.simulate()
    for place in ("cpu", reco.device()):
        print(reco.chain(event.detector).run(event, place), flush=True)
    opening = [f"--ServerApp.root_dir={folder.resolve()}", f"--LabApp.default_url=/lab/tree/{TOUR}"]
    before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for JupyterLab, which asks before it stops
    try:
        return subprocess.call([sys.executable, "-m", "jupyterlab", *opening, *options.jupyter])
    finally:
        signal.signal(signal.SIGINT, before)


def mark_command(options: argparse.Namespace) -> int:
    from reco.course.marking import mark_folder, write_marks

    if options.out and options.out.suffix.lower() != ".csv":
        raise RecoError(f"Marks are written as CSV, so {options.out.name} must end in .csv.")
    marks = mark_folder(options.folder, options.timeout)
    print(marks.groupby("notebook", sort=False).passed.agg(passed="sum", of="size").to_string())
    if options.out:
        write_marks(marks, options.out)
    return 0


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parser() -> Parser:
    top = Parser(prog="reco", description=reco.__doc__)
    top.add_argument("--version", action="version", version=f"reco {reco.__version__}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(action: object, name: str, about: str, reconstructs_on: str | None = None) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=about, description=about)
        sub.set_defaults(action=action)
        if reconstructs_on:
            sub.add_argument("--detector", help="a file or a built-in name; by default detectors.csv beside the event")
            sub.add_argument("--field", type=float, metavar="TESLA", help="a uniform Bz in place of the detector's own")
            about_places = "cpu, cpu:1, gpu, emulated, python or auto; or rules such as cpu,fit=gpu (default: %(default)s)"
            sub.add_argument("--on", type=placement, default=reconstructs_on, metavar="PLACE", help=about_places)
            sub.add_argument("--pixels-only", action="store_true", help="ignore the strips")
            about_seeds = "truth cheats, to show what the later steps achieve (default: %(default)s)"
            sub.add_argument("--seeding", choices=SEEDINGS, default="automaton", help=about_seeds)
            sub.add_argument("--fit", choices=list(FITS), default="kalman", help="the final fit (default: %(default)s)")
            sub.add_argument("--math", choices=MATH_MODES, default="exact")
            about_rules = "first-comer is a teaching rule that depends on thread order"
            sub.add_argument("--association", choices=reco.ASSOCIATION_RULES, default="total-order", help=about_rules)
            sub.add_argument("--charge-bits", type=int, choices=(16, 32), default=32, help="of the charges in a TPC's dE/dx")
            sub.add_argument(
                "--set", type=setting, action="append", default=[], metavar="NAME=VALUE", help="such as doublets.min_pt=0.5"
            )
            sub.add_argument("--no-limits", dest="limits", action="store_false", help="go on with an event that may take hours")
            about_columns = "what a table calls our columns, as in x=posX,y=posY; or without a header all names, as in x,y,z"
            sub.add_argument("--columns", type=names, metavar="NAMES", help=about_columns)
            sub.add_argument("--units", type=units, help="of all lengths, as in cm; or of some, as in z=cm,error_u=um")
            sub.add_argument("--from-hits", dest="cells", action="store_false", help="start from hits, even if there are cells")
        return sub

    run = command(run_command, "run", "Reconstruct events, and judge them if they have truth.", "auto")
    run.add_argument("input", nargs="+", help="an event's prefix, one of its files, a table, a folder or a pattern")
    run.add_argument("--out", type=Path, required=True, metavar="FILE", help=".csv (a TrackML submission), .parquet or .root")
    compare = command(compare_command, "compare", "Run in two places. The exit status is 1 if they differ.", "cpu")
    compare.add_argument("--against", type=placement, metavar="PLACE", help="default: gpu if there is one, else emulated")
    bench = command(bench_command, "bench", "Time the chain.", "auto")
    bench.add_argument("--repeats", type=positive, default=20)
    bench.add_argument("--kernels", action="store_true", help="also time each kernel")
    for sub, collisions in ((compare, 50), (bench, 200)):
        sub.add_argument("input", nargs="?", help="an event; by default a simulated one")
        sub.add_argument("--event", type=int, metavar="NUMBER", help="which one, if the input holds several")
        sub.add_argument("--collisions", type=int, help=f"in that simulated event (default: {collisions}; in a TPC, 3)")
        sub.set_defaults(silicon_collisions=collisions)
    simulate = command(simulate_command, "simulate", "Write simulated events in TrackML's format, or a TPC's digits.")
    simulate.add_argument("detector", nargs="?", default="silicon", help="a file or a built-in name (default: silicon)")
    simulate.add_argument("--collisions", type=int, help="default: 50; in a TPC, 3")
    for sub in (compare, bench, simulate):
        about_tracks = "of a TPC's simulated collisions: primaries for each unit of eta, or pp, Pb-Pb or central"
        sub.add_argument("--multiplicity", type=multiplicity, help=about_tracks)
    simulate.add_argument("--rate", type=float, metavar="KHZ", help="of a TPC's collisions (default: 50)")
    simulate.add_argument("--seed", type=int, default=1, help="of the first event, and its number")
    simulate.add_argument("--events", type=positive, default=1)
    simulate.add_argument("--field", type=float, metavar="TESLA")
    simulate.add_argument("--raw", action="store_true", help="write raw words in place of cells")
    simulate.add_argument("--out", type=Path, required=True, metavar="FOLDER")
    compress = command(compress_command, "compress", "Reconstruct a TPC's time frame, and store its clusters.", "auto")
    compress.add_argument("input", help="a table of digits, with --detector")
    compress.add_argument("--event", type=int, metavar="NUMBER", help="which frame, if the input holds several")
    compress.add_argument("--rounding", action="store_true", help="keep four significant bits of charges, and three of widths")
    compress.add_argument("--drop-loopers", action="store_true", help="leave out very soft tracks and loopers' later legs")
    decompress = command(decompress_command, "decompress", "Write a compressed frame's clusters as a table.")
    decompress.add_argument("input", type=Path, help=f"a {COMPRESSED} file. `reco run` takes one too.")
    decompress.add_argument("--on", default="auto", metavar="PLACE")
    decompress.add_argument("--lanes", type=positive, default=4, help="chunks in flight (default: %(default)s)")
    for sub, ending in ((compress, COMPRESSED), (decompress, ".parquet")):
        sub.add_argument("--out", type=Path, required=True, metavar="FILE", help=ending)
    command(doctor_command, "doctor", "Say what works on this machine, and test it.")
    mark = command(mark_command, "mark", "Mark a folder of students' notebooks. It runs their code with your rights.")
    mark.add_argument("folder", type=Path)
    mark.add_argument("--out", type=Path, metavar="FILE", help="a CSV file with a row for each notebook and exercise")
    mark.add_argument("--timeout", type=positive, default=300, metavar="SECONDS", help="for each cell (default: %(default)s)")
    lab = command(lab_command, "lab", "Open JupyterLab on the tour. Other options go to JupyterLab.")
    lab.add_argument("--folder", type=Path, help="where to keep your copy of the notebooks")
    return top


def say(message: object) -> None:
    print(f"reco: {' '.join(str(message).splitlines())}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options, others = parser().parse_known_args(arguments)
        if others and options.command != "lab":
            raise RecoError(f"unrecognised arguments: {' '.join(others)}. See: reco {options.command} --help")
        options.jupyter = others
        if options.command == "compare":
            options.against = options.against or reco.device()
        with warnings.catch_warnings(), within_memory("go on"):
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            return options.action(options)
    except (RecoError, OSError) as error:
        say(error)
        return 2
    except KeyboardInterrupt:
        sys.stdout.flush()
        os._exit(130)  # without waiting for a thread that is compiling or in a long kernel
