"""Match vertices to the true collisions."""

import numpy as np
import pandas as pd

from reco.engine.table import Columns
from reco.qa.true_beam import is_prompt

COLLISION_BIT = 52  # from here up, TrackML's particle_id numbers the collision
FOUND_WITHIN = 0.1  # mm
APART = 0.3  # mm
CLEAN_SHARE = 0.7  # of a vertex's weight. If no one collision gives it that much, the vertex is merged.


def distances(z: np.ndarray, others: np.ndarray, rank: int = 0) -> np.ndarray:
    """From each z to the nearest of the others, or to the second nearest."""
    return np.sort(np.abs(z[:, None] - np.append(others, [np.inf, np.inf])), axis=1)[:, rank]


def _primaries(particles: pd.DataFrame) -> pd.DataFrame:
    """Each with its collision. Where the ids number none, the particles of one starting point are a collision."""
    prompt = particles[is_prompt(particles)]
    numbers = prompt.index.to_numpy() >> COLLISION_BIT
    return prompt.assign(collision=numbers if numbers.any() else pd.factorize(prompt.vz)[0])


def match_collisions(particles: pd.DataFrame, vertex_z: np.ndarray) -> pd.DataFrame:
    """The collisions: their x, y, z and matched tracks, and whether each is isolated and is found."""
    primaries = _primaries(particles)
    by_collision = primaries.assign(matched=primaries.track >= 0).groupby("collision")
    collisions = by_collision.agg(x=("vx", "median"), y=("vy", "median"), z=("vz", "median"), tracks=("matched", "sum"))
    z = collisions.z.to_numpy()
    return collisions.assign(isolated=distances(z, z, 1) > APART, found=distances(z, vertex_z) <= FOUND_WITHIN)


def match_vertices(particles: pd.DataFrame, collisions: pd.DataFrame, tracks: Columns, vertices: Columns) -> pd.DataFrame:
    """For each vertex: whether it is a fake, split or merged; and its pulls in x, y and z, or NaN if it is any of those.

    A vertex belongs to the collision whose matched tracks give it the most weight, which is 1 / the variance of z0.
    If that collision gives another vertex more, the vertex is split off.
    """
    matched = _primaries(particles).query("track >= 0")
    matched = matched[tracks["vertex"][matched.track] >= 0]
    matched = matched.assign(vertex=tracks["vertex"][matched.track], weight=1 / tracks["covariance"][matched.track, 1, 1])
    shares = matched.groupby(["vertex", "collision"], as_index=False).weight.sum()
    shares["share"] = shares.weight / shares.groupby("vertex").weight.transform("sum")
    main = shares.sort_values("weight", ascending=False, kind="stable").drop_duplicates("vertex").set_index("vertex")

    table = pd.DataFrame({"is_fake": distances(vertices["z"], collisions.z.to_numpy()) > APART})
    table["is_split"] = table.index.isin(main.index[main.collision.duplicated()])
    table["is_merged"] = table.index.isin(main.index[main.share < CLEAN_SHARE]) & ~table.is_split
    clean = main[~table.any(axis=1).to_numpy()[main.index]]
    for name in "xyz":
        residuals = vertices[name][clean.index] - collisions[name][clean.collision].to_numpy()
        table[name] = pd.Series(residuals / np.sqrt(vertices[f"cov_{name}{name}"][clean.index]), clean.index)
    return table
