"""What the event display shows of a TPC's run in space: the hits, and the latest thing that has been built from them."""

from __future__ import annotations

import numpy as np

from reco.engine.run import Run
from reco.plot.drawing import Drawing
from reco.plot.marks import MOST_LINES, MOST_POINTS, Mark, Scene, broken
from reco.plot.style import BLUE, CYCLE, GREEN, GREY, ORANGE, RED
from reco.tpc.display.marks import busiest_time, extent, hit_mark, hit_positions, in_the_gas, outline, through_hits, track_lines

BUILT = ("links", "tracklets", "segments", "merged_hits", "tracks")  # each has its method below


class TpcDrawing(Drawing):
    """It draws what the gas holds at one time."""

    def __init__(self, run: Run, view: str, min_pt: float, t0: float) -> None:
        super().__init__(run, view, min_pt)
        self.t0 = t0
        self.present = np.append(in_the_gas(run, t0), False)  # the last stands for hit -1

    def among(self, name: str, hit: np.ndarray, most: int, q_over_pt: np.ndarray | None = None) -> np.ndarray:
        """Of the rows whose hit is present."""
        rows = np.flatnonzero(self.present[hit])
        return rows[self.choose(name, len(rows), most, None if q_over_pt is None else q_over_pt[rows])]

    def links(self) -> None:
        up = self.run.columns("links")["up"]
        rows = self.among("links upwards", up, MOST_POINTS)
        ends = [hit_positions(self.run, hits, self.t0) for hits in (rows, up[rows])]
        self.marks.append(Mark("links", "lines", broken(np.stack(ends, axis=1)), BLUE))
        if "seeds" in self.run:
            seeds = self.run.columns("seeds")["hit"]
            self.marks.append(
                hit_mark(self.run, seeds[self.among("start hits", seeds, MOST_POINTS // 8)], "start hits", RED, 3, self.t0)
            )

    def _by_row(self, name: str, hits: np.ndarray, colour: str) -> None:
        self.marks.append(through_hits(self.run, hits[hits >= 0], (hits >= 0).sum(axis=1), name, colour, 1.2, self.t0))

    def tracklets(self) -> None:
        tracklets = self.run.columns("tracklets")
        rows = self.among("tracklets", tracklets["hit"].max(axis=1), MOST_LINES, tracklets["q_over_pt"])
        kept = self.run.columns("pieces")["count"][rows] > 0 if "pieces" in self.run else rows < 0
        self._by_row("tracklets", tracklets["hit"][rows[~kept]], ORANGE)
        self._by_row("with hits of their own", tracklets["hit"][rows[kept]], BLUE)

    def segments(self) -> None:
        tracklet, piece = self.run.columns("segments").values()
        tracklets = self.run.columns("tracklets")
        hits = np.where(self.run.columns("pieces")["piece"][tracklet] == piece[:, None], tracklets["hit"][tracklet], -1)
        rows = self.among("segments", hits.max(axis=1), MOST_LINES, tracklets["q_over_pt"][tracklet])
        kind = 0 * rows
        for number, name in enumerate(("joins", "leg_joins"), start=1):
            if name in self.run:
                kind[np.maximum(*self.run.columns(name).values())[rows] >= 0] = number
        for number, (name, colour) in enumerate((("segments", BLUE), ("joined", RED), ("legs of loopers", GREEN))):
            self._by_row(name, hits[rows[kind == number]], colour)

    def merged_hits(self) -> None:
        merged = self.run.columns("merged_tracks")
        listed = self.run.columns("merged_hits")
        q_over_pt = self.run.columns("segment_fits")["state"][merged["segment"], 4]
        rows = self.among("merged tracks", listed["hit"][merged["start"]], MOST_LINES, q_over_pt)
        for k, colour in enumerate(CYCLE):
            some = rows[k :: len(CYCLE)]
            hits = [
                listed["hit"][first : first + count]
                for first, count in zip(merged["start"][some], merged["count"][some], strict=True)
            ]
            self.marks.append(
                through_hits(self.run, np.concatenate([rows[:0], *hits]), merged["count"][some], "", colour, 1.2, self.t0)
            )

    def tracks(self) -> None:
        if "track_hits" not in self.run:
            return self.merged_hits()
        tracks = self.run.columns("tracks")
        listed = np.append(self.run.columns("track_hits")["hit"], -1)
        rows = self.among("tracks", listed[tracks["first_hit"]], MOST_LINES, 1 / np.maximum(tracks["pt"], 1e-9))
        for name, q, colour in (("positive tracks", 1, ORANGE), ("negative tracks", -1, BLUE)):
            self.marks.append(track_lines(self.run, rows[tracks["q"][rows] == q], name, colour, 1.2, self.t0))


def tpc_scene(run: Run, view: str, min_pt: float, t0: float | None) -> Scene:
    if "hits" not in run:
        return Scene([outline(run, view)], "Nothing has a place in space until there are hits.", extent(run))
    drawing = TpcDrawing(run, view, min_pt, busiest_time(run) if t0 is None else t0)
    rows = drawing.among("hits", np.arange(len(drawing.present)), MOST_POINTS)
    drawing.marks.append(hit_mark(run, rows, "hits", GREY, 2, drawing.t0))
    for latest in [name for name in BUILT if name in run][-1:]:
        getattr(drawing, latest)()
    drawing.other_points(("hits",))
    when = f"In the gas for a collision at {drawing.t0 / 1e3:.1f} µs: " if run.event.detector.is_continuous else ""
    return drawing.scene(outline(run, view), extent(run), when)
