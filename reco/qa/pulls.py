"""Compare fitted parameters with truth."""

import numpy as np
import pandas as pd

from reco.engine.run import Run

PARAMETERS = ("d0", "z0", "phi", "cot_theta", "q_over_pt")
PROMPT_RADIUS = 0.1  # mm: so near the beam, a particle's first direction is that at its closest approach


def residuals(run: Run, particles: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """By track, for the matched particles from the beam line: truth, fit - truth, and the fit's errors."""
    tracks = run.columns("tracks")
    true = particles[(particles.track >= 0) & (np.hypot(particles.vx, particles.vy) < PROMPT_RADIUS)].set_index("track")
    true = true[tracks["ok"][true.index] == 1]
    fit = {name: values[true.index].astype(float) for name, values in tracks.items()}
    ahead, left = true.vx * np.cos(true.phi) + true.vy * np.sin(true.phi), true.vy * np.cos(true.phi) - true.vx * np.sin(true.phi)
    gaps = [
        fit["d0"] - left,
        fit["z0"] - (true.vz - ahead * np.sinh(true.eta)),
        (fit["phi"] - true.phi + np.pi) % (2 * np.pi) - np.pi,
        np.sinh(fit["eta"]) - np.sinh(true.eta),
        fit["q"] / fit["pt"] - true.q / true.pt,
    ]
    errors = np.sqrt(np.diagonal(fit["covariance"], axis1=1, axis2=2))
    return true, pd.DataFrame(np.transpose(gaps), true.index, PARAMETERS), pd.DataFrame(errors, true.index, PARAMETERS)
