"""Where a TPC's hits lie in space. In a time frame that depends on when their collision is taken to have been."""

from __future__ import annotations

import numpy as np

from reco.engine.run import Run
from reco.tpc.detector import Tpc

TIME_STEP = 20.0  # mm of drift


def sides(run: Run, rows: np.ndarray | slice) -> np.ndarray:
    detector: Tpc = run.event.detector
    return np.where(run.columns("hits")["pad_row"][rows] < detector.sectors * detector.n_rows, 1.0, -1.0)


def hit_positions(run: Run, rows: np.ndarray, t0: float = 0.0) -> np.ndarray:
    """For a collision at t0, in ns."""
    hits, detector = run.columns("hits"), run.event.detector
    z = hits["z"][rows] + sides(run, rows) * detector.drift_velocity * t0 * detector.is_continuous
    return detector.positions(hits["pad_row"][rows], hits["local_x"][rows], hits["local_y"][rows], z)


def in_the_gas(run: Run, t0: float) -> np.ndarray:
    """For each hit, whether a collision at t0 can have made it."""
    detector = run.event.detector
    height = sides(run, slice(None)) * run.columns("hits")["z"] + detector.drift_velocity * t0
    return (height > -TIME_STEP) & (height < detector.drift_length + TIME_STEP) | (not detector.is_continuous)


def busiest_time(run: Run) -> float:
    """The t0 for which the gas holds the most hits."""
    detector = run.event.detector
    if not detector.is_continuous or "hits" not in run:
        return 0.0
    drifted = detector.drift_length - sides(run, slice(None)) * run.columns("hits")["z"]
    span = int(detector.drift_length / TIME_STEP)
    so_far = np.cumsum(np.bincount((drifted.clip(0) / TIME_STEP).astype(int), minlength=span + 1))
    return float(np.argmax(so_far[span:] - so_far[:-span]) * TIME_STEP / detector.drift_velocity)


def chamber_lines(detector: Tpc, view: str) -> np.ndarray:
    """The sectors' outlines; from the side, the two drift volumes."""
    inner, outer, end = detector.rows["x"][0], detector.rows["x"][-1], detector.drift_length
    if view == "rz":
        return np.array([[(inner, 0, 0), (inner, 0, z), (outer, 0, z), (outer, 0, 0), (inner, 0, 0)] for z in (-end, end)])
    x = np.tile([inner, outer, outer, inner, inner], detector.sectors)
    y = x * np.tan(np.pi / detector.sectors) * np.tile([-1, -1, 1, 1, -1], detector.sectors)
    pad_rows = np.repeat(np.arange(detector.sectors) * detector.n_rows, 5)
    return np.concatenate([detector.positions(pad_rows, x, y, 0 * x + z).reshape(-1, 5, 3) for z in (-end, end)])
