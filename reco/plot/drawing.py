"""Collect the marks of a scene in space, and say what was left out."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from reco.engine.run import Run
from reco.plot.marks import MOST_POINTS, Mark, Scene, positions, thinned
from reco.plot.style import GREEN, PURPLE


class Drawing:
    def __init__(self, run: Run, view: str, min_pt: float) -> None:
        self.run = run
        self.min_pt = min_pt
        self.share = 0.5 if view == "3d" else 1.0  # of the most marks, since that view is slower
        self.marks: list[Mark] = []
        self.notes: list[str] = []

    def choose(self, name: str, total: int, most: int, q_over_pt: np.ndarray | None = None) -> np.ndarray:
        """The rows to draw: at most `most` of those above `min_pt`."""
        with np.errstate(all="ignore"):
            passing = np.arange(total) if q_over_pt is None else np.flatnonzero(1 / np.abs(q_over_pt) >= self.min_pt)
        rows = thinned(passing, int(most * self.share))
        note = f"{total:,} {name}"
        if len(passing) < total:
            note += f", {len(passing):,} above {self.min_pt:g} GeV"
        if len(rows) < len(passing):
            note += f" ({len(rows):,} drawn)"
        self.notes.append(note)
        return rows

    def other_points(self, drawn: Collection[str] = ()) -> None:
        """Any further table with x, y and z, such as one from a kernel of your own."""
        for name in self.run.tables:
            columns = self.run.version(name).table.table_columns
            if name not in drawn and all(axis in columns and not columns[axis].shape for axis in "xyz"):
                xyz = positions(self.run.columns(name))
                colour = (GREEN, PURPLE)[len(self.marks) % 2]
                self.marks.append(Mark(name, "points", xyz[self.choose(name, len(xyz), MOST_POINTS // 4)], colour, 5))

    def scene(self, outline: Mark, extent: tuple[float, float], title: str = "") -> Scene:
        return Scene([outline, *(mark for mark in self.marks if len(mark.xyz))], title + "; ".join(self.notes), extent)
