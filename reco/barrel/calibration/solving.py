"""Solve the calibration's equations.

A Gaussian prior keeps the map smooth. Its width is the one that explains the residuals best, so a chamber without distortions
gets a map of nearly zeros. Few tracks cannot tell that chamber from one with small distortions. So the errors are averaged over
all the widths that the residuals allow.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from reco.barrel.calibration.sums import MAX_SLOPE, NODES, TIMING, Sums
from reco.tpc.calibration import COMPONENTS, Calibration
from reco.tpc.detector import Tpc

SMOOTHNESS = (0.6, 2.0, 1.5)  # the prior's correlation lengths: a share of the radii, rad, and a share of the slopes
LEAST_MODE = 3e-5  # of the prior's variances, as a share of the largest. Those below are left out.
PRIOR_WIDTHS = np.geomspace(0.01, 30, 36)  # mm
FREE = 1e3  # mm: the prior's width for the velocity and the offset
FIXED = 1e-9  # mm


class Solution(NamedTuple):
    """The errors are statistical. change: how far the step moved the hits, as an RMS in mm."""

    calibration: Calibration
    velocity_error: float
    offset_error: float
    shift_errors: np.ndarray
    change: float


def starting_point(tpc: Tpc) -> Calibration:
    """The detector's velocity and time offset, and its map, if it has any, on the nodes that are fitted."""
    corner = np.hypot(tpc.rows["x"][-1], tpc.rows["pads"][-1] * tpc.rows["pad_width"][-1] / 2)
    radii = (float(tpc.rows["x"][0]), round(float(corner), 2))
    empty = Calibration(tpc.velocity, 0.0, radii, MAX_SLOPE, np.zeros((2, *NODES, len(COMPONENTS))))
    if tpc.calibration is None:
        return empty
    shifts = tpc.calibration.interpolated(*empty.positions()).reshape(empty.shifts.shape)
    return empty.replace(time_offset=tpc.calibration.time_offset, shifts=shifts.round(3))


@functools.cache
def smooth_modes() -> np.ndarray:
    """The prior for one side and component, as columns of values on the nodes, each with a weight of variance 1."""
    n_radii, n_azimuths, n_slopes = NODES
    around = np.exp(2j * np.pi * np.arange(n_azimuths) / n_azimuths)
    modes = np.ones((1, 1))
    for nodes, length in zip((np.linspace(0, 1, n_radii), around, np.linspace(0, 1, n_slopes)), SMOOTHNESS, strict=True):
        distance = np.sqrt(5) * np.abs(nodes[:, None] - nodes) / length
        variances, vectors = linalg.eigh((1 + distance + distance**2 / 3) * np.exp(-distance))  # Matérn's covariance
        modes = np.kron(modes, vectors * np.sqrt(variances))
    variances = np.sum(modes**2, axis=0)
    return modes[:, variances > LEAST_MODE * variances.max()]


def _in_modes(rows: np.ndarray) -> np.ndarray:
    """From a column for each node to one for each mode."""
    modes = smooth_modes()
    return (rows.reshape(-1, len(modes)) @ modes).reshape(len(rows), -1)


def _as_shifts(values: np.ndarray) -> np.ndarray:
    return np.moveaxis(values.reshape(len(COMPONENTS), 2, *NODES), 0, -1)


def solve(sums: Sums, fits_offset: bool) -> Solution:
    old = sums.calibration
    half = sums.half_matrix()
    start = np.append(np.zeros(TIMING), np.moveaxis(old.shifts, -1, 0))
    target = half @ start + start @ half - sums.gradient()

    # The equations for the modes, with the velocity and the offset eliminated, and then diagonalised.
    timing_prior = np.diag([FREE**-2, (FREE if fits_offset else FIXED) ** -2])
    timing_covariance = np.linalg.inv(half[:TIMING, :TIMING] + half[:TIMING, :TIMING].T + timing_prior)
    coupling = _in_modes(half[:TIMING, TIMING:])
    to_timing = timing_covariance @ coupling
    in_modes = _in_modes(_in_modes(half[TIMING:, TIMING:]).T)
    strengths, directions = linalg.eigh(in_modes + in_modes.T - coupling.T @ to_timing, driver="evd")
    pulls = directions.T @ (_in_modes(target[None, TIMING:])[0] - to_timing.T @ target[:TIMING])

    variances = 1 / (np.maximum(strengths, 0) + PRIOR_WIDTHS[:, None] ** -2)
    evidence = np.sum(pulls**2 * variances + np.log(variances / PRIOR_WIDTHS[:, None] ** 2), axis=1)
    variance = variances[evidence.argmax()]
    weights = directions @ (variance * pulls)
    longer, shorter = timing_covariance @ target[:TIMING] - to_timing @ weights
    modes = smooth_modes()
    new = old.replace(  # rounded, since CPUs differ in the last bits
        drift_velocity=round(float(old.drift_velocity * (1 + longer / sums.drift_length)), 8),
        time_offset=round(float(old.time_offset + shorter / old.drift_velocity), 1) + 0.0,
        shifts=_as_shifts(weights.reshape(-1, modes.shape[1]) @ modes.T).round(3),
    )

    spread = _spread(directions, variances, pulls, evidence)
    longer_error, shorter_error = np.sqrt(np.diag(timing_covariance) + np.sum((to_timing @ spread) ** 2, axis=1))
    return Solution(
        new,
        float(new.drift_velocity * longer_error / sums.drift_length),
        float(shorter_error / new.drift_velocity),
        _as_shifts(np.linalg.norm(modes @ spread.reshape(-1, modes.shape[1], spread.shape[1]), axis=2)),
        _change(new, longer, shorter, sums),
    )


def _spread(directions: np.ndarray, variances: np.ndarray, pulls: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Independent errors of the modes, as columns: those for a given width, and how far each width moves the solution.

    variances: for each width and direction. evidence: twice the logarithm of each width's likelihood.
    """
    chances = special.softmax(evidence / 2 + np.log(PRIOR_WIDTHS))  # the step from a width to the next grows with it
    moves = np.sqrt(chances)[:, None] * (variances - variances[evidence.argmax()]) * pulls
    return np.hstack([directions * np.sqrt(chances @ variances), directions @ moves.T])


def _change(new: Calibration, longer: float, shorter: float, sums: Sums) -> float:
    *_, z = nodes = new.positions()
    moved = new.corrections(*nodes, sums.drift_length) - sums.calibration.corrections(*nodes, sums.drift_length)
    moved[:, 2] += np.sign(z) * (shorter - longer * (1 - np.abs(z) / sums.drift_length))
    return float(np.sqrt(np.average(np.sum(moved**2, axis=1), weights=sums.node_tracks.ravel())))
