"""All that it takes to write a kernel: `from reco import kernels as rk`. Built-in tables are in `reco.tables`."""

from reco.engine.array_step import gpu_step, host_step
from reco.engine.chain import Chain
from reco.engine.event import Event
from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import append, atomic_add, atomic_cas, atomic_max, atomic_min, fma, local, sqrt
from reco.engine.steps import Processor
from reco.engine.table import Appended, InOut, Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.maths import PI, asin, asinh, atan2, hypot, log, ordered_bits, sin_cos, wrap_angle

__all__ = [
    *("Appended", "Chain", "Event", "InOut", "Out", "Processor", "Ranges", "Scan", "Settings", "Table", "Total"),
    *("column", "gpu_step", "host_step", "kernel", "setting"),
    *("append", "atomic_add", "atomic_cas", "atomic_max", "atomic_min", "fma", "local", "sqrt"),
    *("PI", "asin", "asinh", "atan2", "hypot", "log", "ordered_bits", "sin_cos", "wrap_angle"),
]
