"""A reconstruction lab: clustering, track finding and fitting from one source, with the same bits on CPU and GPU."""

import importlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from reco import barrel, tpc
from reco.alone import associate, cluster, fit
from reco.barrel.chains import barrel_chain
from reco.barrel.detector import Barrel
from reco.engine.chain import Chain
from reco.engine.check import check
from reco.engine.checkpoint import Stranded
from reco.engine.compare import compare
from reco.engine.errors import RecoError, unknown
from reco.engine.files import PathLike
from reco.engine.places import Placement, device
from reco.engine.run import Run
from reco.io.barrel_file import compress
from reco.io.checkpoints import open_checkpoint
from reco.io.detectors import DetectorLike, read_detector
from reco.io.events import read, read_all
from reco.io.output import Output, write
from reco.io.request import ColumnNames, Request, Units
from reco.jobs import Report, run_job
from reco.jobs.job import Failed, Job
from reco.silicon import FITS, SEEDINGS, silicon_chain
from reco.silicon.readout import BareModules
from reco.sim.simulate import simulate
from reco.tpc.chains import WORKFLOWS, tpc_chain
from reco.tpc.dedx import BY_BITS
from reco.tpc.detector import Tpc

__version__ = "0.1.0"
__all__ = [
    "RecoError",
    "associate",
    "barrel",
    "chain",
    "check",
    "cluster",
    "compare",
    "compress",
    "device",
    "fit",
    "load",
    "read",
    "read_all",
    "run_files",
    "simulate",
    "tpc",
    "write",
]
ASSOCIATION_RULES = ("total-order", "first-comer")


def __getattr__(name: str) -> ModuleType:
    """These parts load when first used, so that a script does not pay for widgets and plots."""
    if name in ("course", "kernels", "lab", "plot", "qa", "tables"):
        return importlib.import_module(f"reco.{name}")
    raise AttributeError(f"module 'reco' has no attribute {name!r}")


def chain(
    detector: DetectorLike | BareModules,
    *,
    pixels_only: bool = False,
    seeding: str = "automaton",
    fit: str = "kalman",
    math: str = "exact",
    association: str = "total-order",
    charge_bits: int = 32,
    workflow: str = "tracking",
    settings: Mapping[str, float] | None = None,
    memory_limit: int | None = None,
    limits: bool = True,
    products: Sequence[str] | None = None,
    specialise: bool = False,
) -> Chain:
    """The chain that reconstructs a detector's events.

    pixels_only: ignore the strips, and search the pixels in a single pass.
    seeding: "middle-hit" makes triplet seeds as ATLAS does. "truth" cheats, to show what the later steps achieve.
    fit: "broken-line" takes the Kalman filter's place in the final fit.
    math: "exact" gives the same bits everywhere; "fast" lets each compiler round in its own way.
    association: "first-comer" is a teaching rule that depends on thread order, on purpose.
    charge_bits: 16 makes a TPC's dE/dx sort its charges as 16-bit integers.
    workflow: a TPC's "synchronous" chain also encodes its clusters; the "asynchronous" one starts from a compressed frame.
    settings: such as {"doublets.min_pt": 0.5}. `chain.settings` lists them all.
    memory_limit: the most bytes that a run's tables may take in one memory; by default what is free there.
    limits: False goes on with an event so crowded that it may take hours.
    products: tables such as ["clusters"]. Only the kernels and transfers that they need are run.
    specialise: compile the settings and the small geometry tables into the kernels. Each new value then recompiles.
    """
    for what, value, known in (
        ("seeding", seeding, SEEDINGS),
        ("fit", fit, FITS),
        ("workflow", workflow, WORKFLOWS),
        ("association rule", association, ASSOCIATION_RULES),
    ):
        if not isinstance(value, str) or value not in known:
            raise unknown(what, value, known)
    described = detector if isinstance(detector, BareModules) else read_detector(detector)
    silicon: dict[str, Any] = {"pixels_only": bool(pixels_only), "seeding": seeding, "fit": fit}
    in_tpc: dict[str, Any] = {"charge_bits": charge_bits, "workflow": workflow}
    common: dict[str, Any] = {"math": math, "settings": settings, "memory_limit": memory_limit, "limits": limits}
    common |= {"specialise": specialise, "options": {"association": association}}
    first_comer = association == "first-comer"
    if charge_bits not in list(BY_BITS):
        raise RecoError(f"charge_bits is 16 or 32, not {charge_bits!r}.")
    in_tpc["charge_bits"] = int(charge_bits)
    if isinstance(described, Barrel):
        if seeding == "truth":
            raise RecoError(f"Truth seeding is for a silicon detector alone, and {described.name} is a whole barrel.")
        common["options"] |= silicon | in_tpc
        its = silicon_chain(described.its, first_comer=first_comer, **silicon)
        built = barrel_chain(described, its, tpc_chain(described.tpc, first_comer=first_comer, **in_tpc), **common)
    elif isinstance(described, Tpc):
        if silicon != {"pixels_only": False, "seeding": "automaton", "fit": "kalman"}:
            raise RecoError(f"pixels_only, seeding and fit are for silicon detectors, and {described.name} is a TPC.")
        common["options"] |= in_tpc
        built = tpc_chain(described, first_comer=first_comer, **in_tpc, **common)
    elif (charge_bits, workflow) != (32, "tracking"):
        raise RecoError(f"charge_bits and workflow are for a TPC, and {described.name} is a silicon detector.")
    else:
        common["options"] = silicon | common["options"]
        built = silicon_chain(described, first_comer=first_comer, **silicon, **common)
    return built if products is None else built.only(*[products] if isinstance(products, str) else products)


_built_in_chain = chain


def load(path: PathLike, on: Placement = "auto", *, chain: Chain | None = None) -> Run | Stranded:
    """Open a checkpoint from `run.save`, as a run that goes on from where it stood. No code from the file is run.

    chain: the run's chain, if it had kernels of your own. The saved settings apply to it.
    If the chain has changed since, the event and the tables still open, and going on raises an error that says why.
    """
    return open_checkpoint(path, on, chain, _built_in_chain)


def run_files(
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    chain: Chain | Callable[[Any], Chain] = chain,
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
