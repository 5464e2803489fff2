"""From the paths of particles through sensors to cells with charge, in thousands of electrons."""

from __future__ import annotations

import numpy as np
import pandas as pd

from reco.silicon.detector import SiliconDetector
from reco.silicon.simulation.transport import Crossings

CHARGE_PER_MM = 80.0
DEPOSIT_LENGTH = 0.01  # mm of path between deposits of charge
LONGEST_PATH = 10.0  # mm
DEPOSIT_SPREAD = 0.6  # of a deposit's logarithm: its long tail stands in for Landau's
DIFFUSION = 0.005  # mm
ELECTRONIC_NOISE = 0.1
THRESHOLD = 0.8
# Thinner and finer cells than these collect less charge, and get quieter electronics.
USUAL_THICKNESS = 0.15  # mm
USUAL_PITCH = 0.05  # mm
ADDRESS = ["time", "module", "ch0", "ch1"]


def deposits(crossings: Crossings, slices: np.ndarray, detector: SiliconDetector, rng: np.random.Generator) -> pd.DataFrame:
    """Small deposits along each path, which drift to the nearest cell. That shares the charge."""
    # Each path, in its module's frame.
    axes = detector.axes[crossings.module]
    thickness = detector.modules["module_t"][crossings.module]
    middle = np.einsum("nij,nj->ni", axes, crossings.position - detector.centres[crossings.module])
    direction = np.einsum("nij,nj->ni", axes, crossings.momentum) / np.linalg.norm(crossings.momentum, axis=1, keepdims=True)
    length = np.minimum(thickness / np.abs(direction[:, 2]), LONGEST_PATH)
    count = np.ceil(length / DEPOSIT_LENGTH).astype(int)
    first_deposit = np.cumsum(count) - count

    # From here on there is a row for each deposit.
    hit = np.repeat(np.arange(len(count)), count)
    number_on_path = np.arange(len(hit)) - first_deposit[hit]
    from_middle = ((number_on_path + 0.5) / count[hit] - 0.5) * length[hit]
    place = middle[hit, :2] + from_middle[:, None] * direction[hit, :2] + rng.normal(0, DIFFUSION, (len(hit), 2))
    module = crossings.module[hit]
    channel = np.floor((place + detector.half_size[module]) / detector.pitch[module]).astype(int)
    fluctuation = rng.lognormal(-(DEPOSIT_SPREAD**2) / 2, DEPOSIT_SPREAD, len(hit))  # its mean is 1
    charge = CHARGE_PER_MM * (length / count)[hit] * fluctuation
    table = pd.DataFrame({"hit": hit, "module": module, "ch0": channel[:, 0], "ch1": channel[:, 1], "charge": charge})
    table["time"] = slices[hit]
    is_on_module = ((channel >= 0) & (channel < detector.channels[module])).all(axis=1)
    return table[is_on_module]


def noise_cells(
    per_module: float, n_slices: int, first_hit: int, detector: SiliconDetector, rng: np.random.Generator
) -> pd.DataFrame:
    counts = rng.poisson(per_module, n_slices * len(detector))
    time, module = np.divmod(np.repeat(np.arange(len(counts)), counts), len(detector))
    ch0, ch1 = rng.integers(detector.channels[module]).T
    charge = THRESHOLD + rng.exponential(2 * THRESHOLD, len(module))
    hit = first_hit + np.arange(len(module))
    return pd.DataFrame({"hit": hit, "module": module, "ch0": ch0, "ch1": ch1, "charge": charge, "time": time})


def digitise(
    crossings: Crossings,
    slices: np.ndarray,
    n_slices: int,
    detector: SiliconDetector,
    noise: float,
    dead: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """The cells over threshold. `hit` is the crossing that gave each the most charge; noise is numbered after those.

    slices: each crossing's time slice.
    """
    from_particles = deposits(crossings, slices, detector, rng)
    from_noise = noise_cells(noise, n_slices, len(slices), detector, rng)
    signals = pd.concat([from_particles, from_noise])
    shares = signals[~dead[signals.module]].groupby([*ADDRESS, "hit"], as_index=False).charge.sum()
    cells = shares.sort_values("charge", kind="stable").groupby(ADDRESS, as_index=False).agg({"hit": "last", "charge": "sum"})
    scale = np.minimum(detector.modules["module_t"] / USUAL_THICKNESS, detector.pitch.min(axis=1) / USUAL_PITCH)
    scale = np.minimum(scale, 1)[cells.module]
    cells["charge"] = (cells.charge + scale * rng.normal(0, ELECTRONIC_NOISE, len(cells))).round(2)
    return cells[cells.charge >= scale * THRESHOLD]
