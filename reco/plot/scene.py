"""What an event display shows of a run at its present step, apart from how it is drawn."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from reco.engine.errors import RecoError, unknown
from reco.engine.run import Run
from reco.engine.table import Columns
from reco.engine.views import list_rows
from reco.plot.style import BLUE, GREEN, GREY, ORANGE, PURPLE
from reco.silicon.detector import Detector
from reco.tracking.association import ACCEPTED, BIDDING
from reco.tracking.physics import CURVATURE_PER_TESLA

VIEWS = ("xy", "rz", "3d", "module")
MOST_POINTS, MOST_LINES = 8000, 400  # more would be a blob, and slow without a graphics card
HELIX_POINTS = 20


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
    extent: tuple[float, ...]  # r and |z| of the pixels; for a module, the ranges of ch1 and ch0


def positions(table: Columns) -> np.ndarray:
    return np.stack([table[axis] for axis in "xyz"], axis=1)


def broken(lines: np.ndarray) -> np.ndarray:
    """From (lines, points, 3) to one list of points."""
    return np.pad(lines.astype(float), ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 3)


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def outline(detector: Detector, view: str) -> Mark:
    """Barrels as circles at their ends, disks at their rims; from the side, as lines."""
    lines, turn = [], np.exp(1j * np.linspace(0, 2 * np.pi, 49))
    for barrel, across, low, high in zip(*(detector.layout.layers[n] for n in ("barrel", "across", "low", "high")), strict=True):
        ends = [(across, end) if barrel else (end, across) for end in (low, high)]
        if view == "rz":
            lines.append(np.array([(r, 0, z) for r, z in ends] + [(np.nan,) * 3]))
        elif barrel or view == "3d":
            lines += [broken(np.stack([r * turn.real, r * turn.imag, z + 0 * turn.real], axis=1)[None]) for r, z in ends]
    return Mark("pixel layers", "lines", np.concatenate(lines or [np.empty((0, 3))]), GREY, 0.6)


def extent(detector: Detector) -> tuple[float, float]:
    centres = detector.centres[detector.is_pixel] if detector.is_pixel.any() else detector.centres
    return float(np.hypot(*centres[:, :2].T).max() + 30), float(np.abs(centres[:, 2]).max() + 50)


def helices(run: Run, rows: np.ndarray, name: str, colour: str, size: float = 1.0) -> Mark:
    """Fitted tracks, from the beam to their last hit."""
    tracks, hits = {key: values[rows] for key, values in run.columns("tracks").items()}, run.columns("hits")
    last = run.columns("track_hits")["hit"][tracks["first_hit"] + tracks["n_hits"] - 1]
    with np.errstate(all="ignore"):  # a failed fit is all NaN here, and is not drawn
        bend = -CURVATURE_PER_TESLA * hits["field"][last] * tracks["q"] / tracks["pt"].astype(float)
        heading = np.exp(1j * tracks["phi"].astype(float))
        start = 1j * heading * tracks["d0"]
        half_turn = np.arcsin(np.clip(np.abs(hits["x"][last] + 1j * hits["y"][last] - start) * bend / 2, -1, 1))
        turn = half_turn[:, None] * np.linspace(0, 2, HELIX_POINTS)
        xy = start[:, None] + heading[:, None] * (np.exp(1j * turn) - 1) / (1j * bend[:, None])
        z = tracks["z0"][:, None] + np.sinh(tracks["eta"])[:, None] * turn / bend[:, None]
    return Mark(
        name, "lines", broken(np.stack([xy.real, xy.imag, z], axis=2)), colour, size, "track", np.repeat(rows, HELIX_POINTS + 1)
    )


def hit_mark(run: Run, rows: np.ndarray, name: str, colour: str, size: float) -> Mark:
    return Mark(name, "points", positions(run.columns("hits"))[rows], colour, size, "hit", rows)


class Drawing:
    """Collects marks, and says what it left out."""

    def __init__(self, run: Run, min_pt: float, share: float) -> None:
        self.run, self.min_pt, self.share = run, min_pt, share
        self.marks: list[Mark] = []
        self.notes: list[str] = []

    def choose(self, name: str, total: int, most: int, pt: np.ndarray | None = None) -> np.ndarray:
        passing = np.arange(total) if pt is None else np.flatnonzero(pt >= self.min_pt)
        rows = thinned(passing, int(most * self.share))
        note = f"{total:,} {name}" + f", {len(passing):,} above {self.min_pt:g} GeV" * (len(passing) < total)
        self.notes.append(note + f" ({len(rows):,} drawn)" * (len(rows) < len(passing)))
        return rows

    def cells(self) -> None:
        cells, detector = self.run.columns("cells"), self.run.event.detector
        rows = self.choose("cells", len(cells["module"]), MOST_POINTS)
        module = cells["module"][rows]
        local = (np.stack([cells["ch0"][rows], cells["ch1"][rows]], axis=1) + 0.5) * detector.pitch[module] - detector.half_size[
            module
        ]
        self.marks.append(
            Mark("cells", "points", detector.centres[module] + np.einsum("ni,nij->nj", local, detector.axes[module, :2]), GREY, 2)
        )

    def hits(self) -> None:
        rows = self.choose("hits", len(self.run.columns("hits")["x"]), MOST_POINTS)
        self.marks.append(hit_mark(self.run, rows, "hits", GREY, 2.5))

    def doublets(self) -> None:
        doublets, xyz = self.run.columns("doublets"), positions(binned := self.run.columns("binned_hits"))
        a, b = ((binned["x"] + 1j * binned["y"])[doublets[end]] for end in ("inner", "outer"))
        with np.errstate(all="ignore"):
            pt = np.abs(CURVATURE_PER_TESLA * binned["field"][doublets["inner"]] * a * b * (b - a) / (2 * (b * a.conj()).imag))
        rows = self.choose("doublets", len(pt), 3 * MOST_LINES, pt)
        self.marks.append(
            Mark("doublets", "lines", broken(xyz[np.stack([doublets["inner"][rows], doublets["outer"][rows]], 1)]), BLUE)
        )

    def triplets(self) -> None:
        triplets, doublets = self.run.columns("triplets"), self.run.columns("doublets")
        rows = self.choose("triplets", len(triplets["first"]), 2 * MOST_LINES, self._triplet_pt())
        first, second = triplets["first"][rows], triplets["second"][rows]
        lines = positions(self.run.columns("binned_hits"))[
            np.stack([doublets["inner"][first], doublets["outer"][first], doublets["outer"][second]], 1)
        ]
        goes_on = self.run.columns("paths")["next"][rows] >= 0 if "paths" in self.run else np.zeros(len(rows), bool)
        self.marks += [
            Mark("triplets", "lines", broken(lines[~goes_on]), BLUE),
            Mark("with a continuation", "lines", broken(lines[goes_on]), ORANGE),
        ]

    def _triplet_pt(self) -> np.ndarray:
        return 1 / np.maximum(np.abs(self.run.columns("triplets")["q_over_pt"]), 1e-6)

    def candidates(self) -> None:
        candidates, xyz = self.run.columns("candidates"), positions(self.run.columns("hits"))
        rows = self.choose(
            "candidates", len(candidates["score"]), 2 * MOST_LINES, self._triplet_pt()[self.run.columns("seeds")["triplet"]]
        )
        status = self.run.columns("standings")["status"][rows] if "standings" in self.run else np.full(len(rows), BIDDING)
        for name, wanted, colour in (("candidates", BIDDING, ORANGE), ("accepted", ACCEPTED, BLUE)):
            first, count = (candidates[column][rows[status == wanted]] for column in ("first_hit", "n_hits"))
            points = xyz[self.run.columns("candidate_hits")["hit"][list_rows(first, count)]]
            self.marks.append(Mark(name, "lines", np.insert(points, np.cumsum(count), np.nan, axis=0), colour))
        if gone := np.count_nonzero(status > ACCEPTED):
            self.notes.append(f"{gone:,} of those have given up and are hidden")

    def tracks(self) -> None:
        tracks = self.run.columns("tracks")
        rows = self.choose("tracks", len(tracks["pt"]), MOST_LINES, tracks["pt"])
        for name, q, colour in (("positive tracks", 1, ORANGE), ("negative tracks", -1, BLUE)):
            self.marks.append(helices(self.run, rows[tracks["q"][rows] == q], name, colour, 1.2))

    def other_points(self) -> None:
        """Any further table with x, y and z, such as one from a kernel of your own."""
        for name in self.run.tables:
            columns = self.run.version(name).table.table_columns
            if name not in ("hits", "binned_hits") and all(axis in columns and not columns[axis].shape for axis in "xyz"):
                xyz = positions(self.run.columns(name))
                colour = (GREEN, PURPLE)[len(self.marks) % 2]
                self.marks.append(Mark(name, "points", xyz[self.choose(name, len(xyz), MOST_POINTS // 4)], colour, 5))


def scene(run: Run, view: str, min_pt: float) -> Scene:
    """The hits, or the cells before there are any, and the latest thing that has been built from them."""
    if view not in VIEWS[:3]:
        raise unknown("view", view, VIEWS)
    detector: Any = run.event.detector
    if not isinstance(detector, Detector):
        raise RecoError("This event has no detector to draw.")
    drawing = Drawing(run, min_pt, 0.5 if view == "3d" else 1.0)
    stages: dict[str, Callable[[], None]] = {
        name: getattr(drawing, name) for name in ("tracks", "candidates", "triplets", "doublets")
    }
    (drawing.hits if "hits" in run else drawing.cells)()
    next((draw for name, draw in stages.items() if name in run), lambda: None)()
    drawing.other_points()
    marks = [outline(detector, view), *(mark for mark in drawing.marks if len(mark.xyz))]
    return Scene(marks, "; ".join(drawing.notes), extent(detector))
