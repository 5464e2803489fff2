"""Match vertices to the true collisions."""

import numpy as np
import pandas as pd

from reco.qa.pulls import PROMPT_RADIUS

COLLISION_BIT = 52  # from here up, TrackML's particle_id numbers the collision
FOUND_WITHIN, APART = 0.1, 0.3  # mm


def distances(z: np.ndarray, others: np.ndarray, rank: int = 0) -> np.ndarray:
    """From each z to the nearest of the others, or to the second nearest."""
    return np.sort(np.abs(z[:, None] - np.append(others, [np.inf, np.inf])), axis=1)[:, rank]


def match_collisions(particles: pd.DataFrame, vertex_z: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """The collisions, with z, tracks, isolated and found; and for each vertex, whether it is a fake."""
    prompt = particles[np.hypot(particles.vx, particles.vy) < PROMPT_RADIUS]
    numbers = prompt.index.to_numpy() >> COLLISION_BIT
    collisions = prompt.assign(found=prompt.track >= 0).groupby(numbers).agg(z=("vz", "median"), tracks=("found", "sum"))
    z = collisions.z.to_numpy()
    collisions["isolated"], collisions["found"] = distances(z, z, 1) > APART, distances(z, vertex_z) <= FOUND_WITHIN
    return collisions, distances(vertex_z, z) > APART
