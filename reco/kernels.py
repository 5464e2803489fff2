"""All that it takes to write a kernel: `from reco import kernels as rk`. Built-in tables are in `reco.tables`."""
# ruff: noqa: F401

from reco.engine.array_step import gpu_step, host_step
from reco.engine.chain import Chain
from reco.engine.event import Event
from reco.engine.kernel import Scan, block_kernel, kernel
from reco.engine.primitives import (
    append,
    atomic_add,
    atomic_cas,
    atomic_max,
    atomic_min,
    atomic_or,
    barrier,
    count_bits,
    fma,
    local,
    shared,
    sqrt,
)
from reco.engine.steps import Processor
from reco.engine.table import Appended, InOut, Out, Ranges, Settings, Table, Total, column, setting
from reco.parallel.maths import PI, asin, asinh, atan2, exp, hypot, log, ordered_bits, sin_cos, wrap_angle
from reco.parallel.union_find import find_root
