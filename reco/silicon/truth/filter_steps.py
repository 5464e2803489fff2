"""Watch the Kalman filter take one track's hits, by running its own code in Python."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from reco.debug.cuts import Inquiry
from reco.engine.errors import RecoError
from reco.engine.places.python import in_python
from reco.engine.primitives import local
from reco.engine.run import Run
from reco.tracking import filtering, kalman
from reco.tracking.kalman import COT, PHI, Q_OVER_PT, STATE_SIZE, D, Z
from reco.tracking.propagation import Medium

COLUMNS = ("hit", "layer", "r", "residual_d", "sigma_d", "residual_z", "sigma_z", "chi2", "q_over_pt", "sigma_q_over_pt")


def filter_steps(run: Run, track: int) -> pd.DataFrame:
    tracks = run.columns("tracks")
    if not 0 <= track < len(tracks["pt"]):
        raise RecoError(f"There is no track {track}: the event has {len(tracks['pt']):,}, numbered from 0.")
    hits, listed, field, tubes = (Inquiry.view(run, run.version(name)) for name in ("hits", "track_hits", "field_map", "tubes"))
    update_with_hit = in_python(kalman.update_with_hit)
    hit_covariance = in_python(kalman.hit_covariance)
    rows = []

    def watched(hits: Any, hit: int, state: Any, covariance: Any) -> float:
        var_d, _, var_z = hit_covariance(hits, hit, np.sin(state[PHI]), np.cos(state[PHI]), state[COT])
        before = -state[D], np.sqrt(covariance[D, D] + var_d), -state[Z], np.sqrt(covariance[Z, Z] + var_z)
        chi2 = update_with_hit(hits, hit, state, covariance)
        after = state[Q_OVER_PT], np.sqrt(covariance[Q_OVER_PT, Q_OVER_PT])
        rows.append((hit, hits.layer[hit], np.hypot(hits.x[hit], hits.y[hit]), *before, chi2, *after))
        return chi2

    stretch = int(tracks["first_hit"][track]), int(tracks["n_hits"][track])
    with np.errstate(all="ignore"):
        fit_helix = in_python(filtering.fit_helix, {kalman.update_with_hit: watched})
        tracker = filtering.Tracker(hits, Medium(field, tubes))
        fit_helix(tracker, listed.hit, *stretch, local(STATE_SIZE, np.float32), local((5, 5), np.float32))
    return pd.DataFrame(rows, columns=COLUMNS)
