"""A reconstruction lab: clustering, track finding and fitting from one source, with the same bits on CPU and GPU."""

import importlib
from types import ModuleType

from reco import barrel, tpc
from reco.alone import associate, cluster, fit
from reco.debug.check import check
from reco.debug.compare import compare
from reco.distributed import run_files
from reco.engine.errors import RecoError
from reco.engine.places import device
from reco.io.barrel_file import compress
from reco.io.chains import chain
from reco.io.checkpoints import load
from reco.io.events import read, read_all
from reco.io.output import write
from reco.sim.simulate import simulate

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
# These load when first used, so that a script does not pay for widgets and plots.
_LAZY_PARTS = ("course", "kernels", "lab", "plot", "qa", "tables")


def __dir__() -> list[str]:
    return [*__all__, *_LAZY_PARTS]


def __getattr__(name: str) -> ModuleType:
    if name in _LAZY_PARTS:
        return importlib.import_module(f"reco.{name}")
    raise AttributeError(f"module 'reco' has no attribute {name!r}")
