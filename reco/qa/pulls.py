"""Compare fitted parameters with truth, in units of the fit's own errors."""

import numpy as np
import pandas as pd

from reco.engine.run import Run
from reco.qa.matching import match

PARAMETERS = ("d0", "z0", "phi", "cot_theta", "q_over_pt")
PROMPT_RADIUS = 0.1  # mm: so near the beam, a particle's first direction is that at its closest approach


def pulls(run: Run) -> pd.DataFrame:
    """(fit - truth) / error for each matched track of a particle from the beam line, by track."""
    true, tracks = match(run).particles, run.columns("tracks")
    true = true[(true.track >= 0) & (np.hypot(true.vx, true.vy) < PROMPT_RADIUS)]
    true = true[tracks["ok"][true.track] == 1]
    fit = {name: values[true.track].astype(float) for name, values in tracks.items()}
    ahead, left = true.vx * np.cos(true.phi) + true.vy * np.sin(true.phi), true.vy * np.cos(true.phi) - true.vx * np.sin(true.phi)
    residuals = [
        fit["d0"] - left,
        fit["z0"] - (true.vz - ahead * np.sinh(true.eta)),
        (fit["phi"] - true.phi + np.pi) % (2 * np.pi) - np.pi,
        np.sinh(fit["eta"]) - np.sinh(true.eta),
        fit["q"] / fit["pt"] - true.q / true.pt,
    ]
    errors = np.sqrt(np.diagonal(fit["covariance"], axis1=1, axis2=2))
    return pd.DataFrame(np.transpose(residuals) / errors, pd.Index(true.track), PARAMETERS)
