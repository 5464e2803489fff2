"""Compare fitted parameters with truth."""

from typing import Any

import numpy as np
import pandas as pd

from reco.engine.run import Run
from reco.qa.true_beam import is_prompt
from reco.tracking.physics import CURVATURE_PER_TESLA

PARAMETERS = ("d0", "z0", "phi", "cot_theta", "q_over_pt")


def true_perigee(true: pd.DataFrame, bz: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The d0, z0 and phi of particles' helices, where they pass closest to the z axis."""
    curvature = -CURVATURE_PER_TESLA * bz * true.q / true.pt
    ahead = -true.vx * np.cos(true.phi) - true.vy * np.sin(true.phi)  # the axis, as the particle sees it
    left = true.vx * np.sin(true.phi) - true.vy * np.cos(true.phi)
    turn = np.arctan2(curvature * ahead, 1 - curvature * left)
    d0 = (curvature * (ahead**2 + left**2) - 2 * left) / (1 + np.hypot(curvature * ahead, 1 - curvature * left))
    return d0, true.vz + np.sinh(true.eta) * turn / curvature, true.phi + turn


def residuals(run: Run, particles: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """By track, for the matched particles from the beam line: truth, fit - truth, and the fit's errors."""
    tracks = run.columns("tracks")
    true = particles[(particles.track >= 0) & is_prompt(particles)].set_index("track")
    true = true[tracks["ok"][true.index] == 1]
    fit = {name: values[true.index].astype(float) for name, values in tracks.items()}
    detector: Any = run.event.detector
    d0, z0, phi = true_perigee(true, detector.field.on_axis(true.vz))
    gaps = [
        fit["d0"] - d0,
        fit["z0"] - z0,
        (fit["phi"] - phi + np.pi) % (2 * np.pi) - np.pi,
        np.sinh(fit["eta"]) - np.sinh(true.eta),
        fit["q"] / fit["pt"] - true.q / true.pt,
    ]
    errors = np.sqrt(np.diagonal(fit["covariance"], axis1=1, axis2=2))
    return true, pd.DataFrame(np.transpose(gaps), true.index, PARAMETERS), pd.DataFrame(errors, true.index, PARAMETERS)
