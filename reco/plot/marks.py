"""The marks of an event display: points and lines in space."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from reco.engine.table import Columns

# More would be a blob, and slow without a graphics card.
MOST_POINTS = 8000
MOST_LINES = 400
SQUARE = 0.46 * np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0], [-1, -1, 0]])  # the outline of a cell in an image


class Mark(NamedTuple):
    name: str
    shape: str  # "points", "lines" or "cells"; a row of NaN ends each line or cell
    xyz: np.ndarray
    colour: str
    size: float = 1.0
    picks: str | None = None  # what a click selects: "hit" or "track"
    rows: np.ndarray | None = None  # of that table, for each point


class Scene(NamedTuple):
    marks: list[Mark]
    note: str
    extent: tuple[float, ...]  # in space, the largest r and |z|; of an image, the ranges of its two axes


def positions(table: Columns) -> np.ndarray:
    return np.stack([table[axis] for axis in "xyz"], axis=1)


def broken(lines: np.ndarray) -> np.ndarray:
    """From (lines, points, 3) to one list of points."""
    return np.pad(lines.astype(float), ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 3)


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
