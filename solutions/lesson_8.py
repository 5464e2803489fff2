"""Solutions to lesson 8, How the hardware sees a kernel."""

import numpy as np

from reco import kernels as rk
from reco.course.tables import Doubled, Gains, Profiles, Values, Weighted, Workers
from reco.tables import Layers, PhiBins, SortedCells


@rk.kernel(over=Workers)
def double_values(i: int, workers: Workers, values: Values, doubled: rk.Out[Doubled]) -> None:
    for k in range(i, len(values), len(workers)):
        doubled.x[k] = 2.0 * values.x[k]


@rk.kernel(over=SortedCells)
def apply_gains(i: int, cells: SortedCells, gains: Gains, weighted: rk.Out[Weighted]) -> None:
    weighted.charge[i] = cells.charge[i] * gains.gain[cells.module[i]]


@rk.block_kernel(over=Layers, threads=64)
def phi_profile(i: int, thread: int, threads: int, bins: PhiBins, profiles: rk.Out[Profiles]) -> None:
    tally = rk.shared(16, np.int32)
    for k in range(thread, 16, threads):
        tally[k] = 0
    rk.barrier()  # nobody adds before all is cleared
    for k in range(thread, 1024, threads):
        rk.atomic_add(tally, k // 64, bins.count[1024 * i + k])
    rk.barrier()  # nobody reads before all is added
    for k in range(thread, 16, threads):
        profiles.hits[i, k] = tally[k]
