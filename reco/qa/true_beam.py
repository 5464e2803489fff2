"""Which true particles come from the beam. Truth does not state the beam line, so it is taken from where they start."""

import numpy as np
import pandas as pd

PROMPT_RADIUS = 0.1  # mm from the beam line, at least
PROMPT_MEDIANS = 4.0  # in a wider beam: this many times the median distance, which is 4.7 sigma
LARGEST_OFFSET = 25.0  # mm: whatever starts further from the z axis is no primary
SHORTEST_LEVER = 10.0  # mm along z, over which a slope can be told from the beam's width


def is_prompt(particles: pd.DataFrame) -> pd.Series:
    """Most particles near the axis are primaries, so medians find their line: one for each half along z."""
    inner = particles[np.hypot(particles.vx, particles.vy) < LARGEST_OFFSET].sort_values("vz")[["vx", "vy", "vz"]]
    half = len(inner) // 2
    lever = inner[half:].median() - inner[:half].median()
    slope_x, slope_y = lever[["vx", "vy"]] / lever.vz if lever.vz >= SHORTEST_LEVER else (0.0, 0.0)
    x = particles.vx - slope_x * particles.vz
    y = particles.vy - slope_y * particles.vz
    distance = np.hypot(x - x[inner.index].median(), y - y[inner.index].median())
    return distance < max(PROMPT_RADIUS, PROMPT_MEDIANS * distance[inner.index].median())
