"""The commands and their options."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import NoReturn

import reco
from reco.cli import commands as actions
from reco.cli.bench import bench_command
from reco.cli.options import family_options, multiplicity, names, placement, positive, setting, units
from reco.cli.run import run_command
from reco.engine.definition import MATH_MODES
from reco.engine.errors import RecoError
from reco.io.options import numbers


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RecoError(f"{message}. See: {self.prog} --help")


def _add_family_options(command: argparse.ArgumentParser) -> None:
    """One that is not given stays None, so that each family has its own default."""
    for name, option in family_options().items():
        flag = "--" + name.replace("_", "-")
        meaning = option.meaning.replace("%", "%%")
        if isinstance(option.default, bool):
            command.add_argument(flag, action=argparse.BooleanOptionalAction, help=meaning)
        elif option.default is None:
            command.add_argument(flag, type=option.parse or str, choices=option.choices or None, help=meaning)
        else:
            parse = option.parse or type(option.default)
            command.add_argument(flag, type=parse, choices=option.choices or None, help=f"{meaning} (default: {option.default})")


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
            about_places = (
                "cpu, cpu:1, gpu, emulated, python, auto or a Dask address; or rules such as cpu,fit=gpu (default: %(default)s)"
            )
            sub.add_argument("--on", type=placement, default=reconstructs_on, metavar="PLACE", help=about_places)
            _add_family_options(sub)
            sub.add_argument("--math", choices=MATH_MODES, default="exact")
            sub.add_argument(
                "--set", type=setting, action="append", default=[], metavar="NAME=VALUE", help="such as doublets.min_pt=0.5"
            )
            sub.add_argument("--no-limits", dest="limits", action="store_false", help="go on with an event that may take hours")
            sub.add_argument("--specialise", action="store_true", help="compile the settings and the geometry into the kernels")
            about_columns = "what a table calls our columns, as in x=posX,y=posY; or without a header all names, as in x,y,z"
            sub.add_argument("--columns", type=names, metavar="NAMES", help=about_columns)
            sub.add_argument("--units", type=units, help="of all lengths, as in cm; or of some, as in z=cm,error_u=um")
            sub.add_argument("--from-hits", dest="cells", action="store_false", help="start from hits, even if there are cells")
        return sub

    run = command(run_command, "run", "Reconstruct events, and judge them if they have truth.", "auto")
    run.add_argument("input", nargs="+", help="an event's prefix, one of its files, a table, a folder or a pattern")
    run.add_argument("--out", type=Path, required=True, metavar="FILE", help=".csv (a TrackML submission), .parquet or .root")
    run.add_argument("--scheduler", metavar="ADDRESS", help="share the files among this Dask scheduler's workers")
    run.add_argument("--workers", type=positive, metavar="N", help="or among so many on this machine, one for each GPU")
    compare = command(actions.compare_command, "compare", "Run in two places. The exit status is 1 if they differ.", "cpu")
    compare.add_argument("--against", type=placement, metavar="PLACE", help="default: gpu if there is one, else emulated")
    bench = command(bench_command, "bench", "Time the chain.", "auto")
    bench.add_argument("--repeats", type=positive, default=20)
    bench.add_argument("--kernels", action="store_true", help="also time each kernel")
    bench.add_argument("--raw", action="store_true", help="start from raw words")
    bench.add_argument("--pinned", action="store_true", help="start from events in pinned host memory")
    bench.add_argument("--events", type=positive, default=1, help="how many different ones to take in turn")
    bench.add_argument("--ladder", action="store_true", help="the rate of a stream, as one switch is added to another")
    bench.add_argument("--no-pool", dest="pool", action="store_false", help="ask the driver afresh for each table's memory")
    bench.add_argument("--no-graph", dest="graph", action="store_false", help="launch the kernels one by one")
    bench.add_argument("--seconds", type=float, default=2, help="for each rate (default: %(default)s)")
    for sub in (run, bench):
        sub.add_argument("--lanes", type=positive, help="events, or batches, in flight")
        sub.add_argument("--batch", type=positive, default=1, help="events that share each launch on a GPU")
    for sub in (run, bench, compare):
        sub.add_argument("--products", type=names, metavar="TABLES", help="such as clusters,hits: run only what they need")
    for sub, collisions in ((compare, 50), (bench, 200)):
        sub.add_argument("input", nargs="?", help="an event; by default a simulated one")
        sub.add_argument("--event", type=int, metavar="NUMBER", help="which one, if the input holds several")
        sub.add_argument("--collisions", type=int, help=f"in that simulated event (default: {collisions}; in a time frame, 3)")
    simulate = command(actions.simulate_command, "simulate", "Write simulated events in TrackML's format, or time frames.")
    simulate.add_argument("detector", nargs="?", default="silicon", help="a file or a built-in name (default: silicon)")
    simulate.add_argument("--collisions", type=int, help="default: 50; in a time frame, 3")
    for sub in (compare, bench, simulate):
        about_tracks = "of a time frame's simulated collisions: primaries for each unit of eta, or pp, Pb-Pb or central"
        sub.add_argument("--multiplicity", type=multiplicity, help=about_tracks)
    simulate.add_argument("--rate", type=float, metavar="KHZ", help="of a time frame's collisions (default: 50)")
    simulate.add_argument("--seed", type=int, default=1, help="of the first event, and its number")
    simulate.add_argument("--events", type=positive, default=1)
    simulate.add_argument("--field", type=float, metavar="TESLA")
    about_beam = "the beam line in mm, as in --beam=-0.5,1.2; or with its slopes, X,Y,DX/DZ,DY/DZ"
    simulate.add_argument("--beam", type=numbers, metavar="X,Y", help=about_beam)
    simulate.add_argument("--raw", action="store_true", help="write raw words in place of cells")
    simulate.add_argument("--out", type=Path, required=True, metavar="FOLDER")
    compress = command(actions.compress_command, "compress", "Reconstruct a time frame, and store its TPC's clusters.", "auto")
    compress.add_argument("input", help="a table of digits, with --detector; or a .barrel file")
    compress.add_argument("--event", type=int, metavar="NUMBER", help="which frame, if the input holds several")
    compress.add_argument("--rounding", action="store_true", help="keep four significant bits of charges, and three of widths")
    compress.add_argument("--drop-loopers", action="store_true", help="leave out very soft tracks and loopers' later legs")
    decompress = command(actions.decompress_command, "decompress", "Write a compressed frame's clusters as a table.")
    decompress.add_argument("input", type=Path, help="a .tpcz file. `reco run` takes one too.")
    decompress.add_argument("--on", default="auto", metavar="PLACE")
    decompress.add_argument("--lanes", type=positive, default=4, help="chunks in flight (default: %(default)s)")
    for sub, ending in ((compress, ".tpcz, or .barrel for a barrel"), (decompress, ".parquet")):
        sub.add_argument("--out", type=Path, required=True, metavar="FILE", help=ending)
    command(actions.doctor_command, "doctor", "Say what works on this machine, and test it.")
    mark = command(actions.mark_command, "mark", "Mark a folder of students' notebooks. It runs their code with your rights.")
    mark.add_argument("folder", type=Path)
    mark.add_argument("--out", type=Path, metavar="FILE", help="a CSV file with a row for each notebook and exercise")
    mark.add_argument("--timeout", type=positive, default=300, metavar="SECONDS", help="for each cell (default: %(default)s)")
    for sub in (run, simulate, compress, decompress, mark):
        sub.add_argument("--overwrite", action="store_true", help="replace a file even if this command did not write it")
    lab = command(actions.lab_command, "lab", "Open JupyterLab on the tour. Other options go to JupyterLab.")
    lab.add_argument("--folder", type=Path, help="where to keep your copy of the notebooks")
    return top
