"""The parts that an event display is made of: points and lines in space."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.engine.table import Columns
from reco.engine.views import list_rows
from reco.plot.style import GREY
from reco.silicon.detector import Detector
from reco.silicon.layers import Layers
from reco.tpc.detector import Tpc
from reco.tpc.display.marks import chamber_lines, hit_positions
from reco.tracking.physics import CURVATURE_PER_TESLA

MOST_POINTS, MOST_LINES = 8000, 400  # more would be a blob, and slow without a graphics card
HITS_FOR_A_CORNER, LONGEST_JUMP = 4, 250.0  # in a TPC; mm
ARC_POINTS = 4  # from one hit of a track to the next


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
    extent: tuple[float, ...]  # r and |z| of the layers; for a module, the ranges of ch1 and ch0


def positions(table: Columns) -> np.ndarray:
    return np.stack([table[axis] for axis in "xyz"], axis=1)


def broken(lines: np.ndarray) -> np.ndarray:
    """From (lines, points, 3) to one list of points."""
    return np.pad(lines.astype(float), ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 3)


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def layers_of(run: Run) -> Columns:
    """Those that the chain uses."""
    if not isinstance(run.event.detector, Detector):
        raise RecoError("This event's detector has no geometry, so only the view 'module' can be drawn.")
    return run.chain.constants.get(Layers) or run.event.detector.layout.layers


def outline(run: Run, view: str) -> Mark:
    """Barrels as circles at their ends, disks at their rims; from the side, as lines."""
    if isinstance(run.event.detector, Tpc):
        return Mark("chamber", "lines", broken(chamber_lines(run.event.detector, view)), GREY, 0.6)
    lines, turn = [], np.exp(1j * np.linspace(0, 2 * np.pi, 49))
    for barrel, across, low, high in zip(*(layers_of(run)[n] for n in ("barrel", "across", "low", "high")), strict=True):
        ends = [(across, end) if barrel else (end, across) for end in (low, high)]
        if view == "rz":
            lines.append(np.array([(r, 0, z) for r, z in ends] + [(np.nan,) * 3]))
        elif barrel or view == "3d":
            lines += [broken(np.stack([r * turn.real, r * turn.imag, z + 0 * turn.real], axis=1)[None]) for r, z in ends]
    return Mark("layers", "lines", np.concatenate(lines or [np.empty((0, 3))]), GREY, 0.6)


def extent(run: Run) -> tuple[float, float]:
    if isinstance(detector := run.event.detector, Tpc):
        return 1.06 * float(detector.rows["x"][-1]), 1.04 * detector.drift_length
    layers = layers_of(run)
    across, along = np.abs(layers["across"]), np.maximum(np.abs(layers["low"]), np.abs(layers["high"]))
    r, z = (np.where(layers["barrel"], *sizes).max(initial=1.0) for sizes in ((across, along), (along, across)))
    return 1.08 * float(r), 1.04 * float(z)


def through_hits(run: Run, hits: np.ndarray, counts: np.ndarray, name: str, colour: str, size: float, t0: float) -> Mark:
    """A TPC's lists of hits as lines, through some of them. A line breaks where it jumps, as between a looper's legs."""
    xyz, owner = hit_positions(run, hits, t0), np.repeat(np.arange(len(counts)), counts)
    ends = np.append((np.diff(owner) != 0) | (np.linalg.norm(np.diff(xyz, axis=0), axis=1) > LONGEST_JUMP), True)[: len(owner)]
    drawn = ends | np.roll(ends, 1) | (np.arange(len(owner)) % HITS_FOR_A_CORNER == 0)
    after = np.flatnonzero(ends[drawn]) + 1
    rows = np.insert(owner[drawn], after, owner[ends])
    return Mark(name, "lines", np.insert(xyz[drawn], after, np.nan, axis=0), colour, size, None, rows)


def helices(run: Run, rows: np.ndarray, name: str, colour: str, size: float = 1.0, t0: float = 0.0) -> Mark:
    """Fitted tracks, as arcs from the beam and from hit to hit: no single helix holds through material and an uneven field."""
    tracks, hits = {key: values[rows] for key, values in run.columns("tracks").items()}, run.columns("hits")
    listed = run.columns("track_hits")["hit"][list_rows(tracks["first_hit"], tracks["n_hits"])]
    if isinstance(run.event.detector, Tpc):
        mark = through_hits(run, listed, tracks["n_hits"], name, colour, size, t0)
        return mark._replace(picks="track", rows=rows[mark.rows])
    ends, firsts = positions(hits)[listed].astype(float), np.cumsum(tracks["n_hits"]) - tracks["n_hits"]
    starts = np.roll(ends, 1, axis=0)
    starts[firsts] = np.stack([-tracks["d0"] * np.sin(tracks["phi"]), tracks["d0"] * np.cos(tracks["phi"]), tracks["z0"]], axis=1)
    (x, y, z), (dx, dy, dz), share = starts.T[..., None], (ends - starts).T[..., None], np.linspace(0, 1, ARC_POINTS)
    with np.errstate(all="ignore"):  # a failed fit is all NaN here, and is not drawn
        bend = -CURVATURE_PER_TESLA * hits["field"][listed] * np.repeat(tracks["q"] / tracks["pt"], tracks["n_hits"])
        half_turn = np.arcsin(np.clip(np.hypot(dx, dy) * bend[:, None] / 2, -1, 1))
        part = share * np.sinc(share * half_turn / np.pi) / np.sinc(half_turn / np.pi) * np.exp(1j * half_turn * (share - 1))
    xy = x + 1j * y + (dx + 1j * dy) * part
    points, counts = np.stack([xy.real, xy.imag, z + dz * share], axis=2).reshape(-1, 3), ARC_POINTS * tracks["n_hits"]
    return Mark(
        name, "lines", np.insert(points, np.cumsum(counts), np.nan, axis=0), colour, size, "track", np.repeat(rows, counts + 1)
    )


def hit_mark(run: Run, rows: np.ndarray, name: str, colour: str, size: float, t0: float = 0.0) -> Mark:
    xyz = hit_positions(run, rows, t0) if isinstance(run.event.detector, Tpc) else positions(run.columns("hits"))[rows]
    return Mark(name, "points", xyz, colour, size, "hit", rows)
