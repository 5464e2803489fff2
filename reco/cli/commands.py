"""What each command does, but for `run` and `bench`."""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import platform
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import reco
from reco.barrel.detector import Barrel
from reco.barrel.event import BarrelFrame
from reco.cli.options import chain_for, how_to_read, one_event
from reco.engine import places
from reco.engine.compile import cache
from reco.engine.errors import RecoError, about
from reco.engine.files import refuse_foreign, refuse_inputs, whole_file
from reco.io.barrel_file import ENDING, barrel_frame_path, is_barrel_with_digits, is_compressed_frame, write_barrel_frame
from reco.io.detectors import AnyDetector, read_detector
from reco.io.paths import COMPRESSED
from reco.io.resources import PACKAGE, shipped
from reco.io.tpc_tables import frame_path, is_table_of_clusters, is_table_of_digits, write_clusters, write_frame
from reco.silicon.event import SiliconEvent
from reco.silicon.reading.simulated import refuse_foreign_files, write_event
from reco.tpc.detector import Tpc

PACKAGES = ("numpy", "numba", "awkward", "hist", "jupyterlab", "ipywidgets", "numba-cuda", "cupy", "cupy-cuda12x", "cupy-cuda13x")
TOUR = "01-tour.ipynb"


def compare_command(options: argparse.Namespace) -> int:
    event = one_event(options)
    comparison = reco.compare(chain_for(event, options), event, options.on, options.against)
    print(comparison)
    if not comparison.identical:
        print(f"Kernels that differ on identical input: {', '.join(comparison.causes)}.")
    return 0 if comparison.identical else 1


def refuse_foreign_event(detector: AnyDetector, folder: Path, number: int, overwrite: bool) -> None:
    """Raise if a simulated event of this number would replace a file that is not from a simulated event."""
    kind = "a simulated event"
    if isinstance(detector, Barrel):
        refuse_foreign(barrel_frame_path(folder, number), kind, is_barrel_with_digits, overwrite)
    elif isinstance(detector, Tpc):
        refuse_foreign(frame_path(folder, number), kind, is_table_of_digits, overwrite)
    else:
        refuse_foreign_files(folder, number, overwrite)


def simulate_command(options: argparse.Namespace) -> int:
    seeds = range(options.seed, options.seed + options.events)
    detector = read_detector(options.detector)
    for seed in seeds:
        refuse_foreign_event(detector, options.out, seed, options.overwrite)
    for seed in seeds:
        given = {name: getattr(options, name) for name in ("collisions", "multiplicity", "rate", "field", "beam")}
        event = reco.simulate(options.detector, seed=seed, **given)
        if isinstance(event, SiliconEvent):
            print(f"{write_event(event, options.out, raw=options.raw)}: {len(event.cell_hits):,} cells")
        elif options.raw:
            raise RecoError("--raw is for silicon detectors.")
        elif isinstance(event, BarrelFrame):
            print(f"{write_barrel_frame(event, options.out)}: {len(event.its.cell_hits):,} cells, {event.tpc.rows:,} digits")
        else:
            print(f"{write_frame(event, options.out)}: {event.rows:,} digits")
    return 0


def compress_command(options: argparse.Namespace) -> int:
    ending = ENDING if options.input.lower().endswith(ENDING) else COMPRESSED
    if options.out.suffix.lower() != ending:
        raise RecoError(f"This compressed frame's name must end in {ending}, and {options.out.name} does not.")
    event = reco.read(options.input, event=options.event, **how_to_read(options))
    if isinstance(event, BarrelFrame) != (ending == ENDING):
        raise RecoError(f"To compress a barrel's frame, name its {ENDING} file itself.")
    refuse_inputs(options.out, event.sources)
    refuse_foreign(options.out, "a compressed frame", is_compressed_frame, options.overwrite)
    chain = chain_for(event, options, workflow="tracking" if isinstance(event, SiliconEvent) else "synchronous")
    run = chain.run(event, options.on)
    data = reco.compress(run, rounding=options.rounding, drop_loopers=options.drop_loopers)
    with whole_file(options.out) as partial:
        partial.write_bytes(data)
    if isinstance(event, BarrelFrame):
        print(f"{options.out}: all four detectors in {len(data):,} bytes")
        return 0
    clusters = len(run.columns("clusters")["row"])
    print(
        f"{options.out}: {clusters:,} clusters in {len(data):,} bytes, {12 * clusters / len(data):.2f} times smaller than packed"
    )
    return 0


def decompress_command(options: argparse.Namespace) -> int:
    refuse_inputs(options.out, [options.input])
    if options.out.suffix.lower() != ".parquet":
        raise RecoError(f"Clusters are written as Parquet, so {options.out.name} must end in .parquet.")
    refuse_foreign(options.out, "a table of clusters", is_table_of_clusters, options.overwrite)
    with about(options.input):
        frame = reco.tpc.decompress(options.input.read_bytes(), options.on, lanes=options.lanes)
    write_clusters(frame, options.out)
    print(f"{options.out}: {len(frame.clusters):,} clusters")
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
    from reco.course.marking import is_table_of_marks, mark_folder, write_marks

    if options.out:
        if options.out.suffix.lower() != ".csv":
            raise RecoError(f"Marks are written as CSV, so {options.out.name} must end in .csv.")
        refuse_foreign(options.out, "a table of marks", is_table_of_marks, options.overwrite)
    marks = mark_folder(options.folder, options.timeout)
    print(marks.groupby("notebook", sort=False).passed.agg(passed="sum", of="size").to_string())
    if options.out:
        write_marks(marks, options.out)
    return 0
