"""A seeded simulation of a silicon detector, from collisions to cells, with full truth."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from reco.engine.table import Columns
from reco.silicon.detector import SiliconDetector
from reco.silicon.event import SiliconEvent, Truth
from reco.silicon.simulation.digitise import digitise
from reco.silicon.simulation.transport import Crossings, transport
from reco.tracking import generator as generator
from reco.tracking.beam_line import Z_AXIS, BeamLike, BeamLine


def labelled_event(
    cells: pd.DataFrame, crossings: Crossings, particles: Columns, geometry: SiliconDetector, number: int
) -> SiliconEvent:
    sources, cell_hits = np.unique(cells.hit.to_numpy(), return_inverse=True)
    real = sources < len(crossings.module)
    hit_ids, particle = np.arange(1, len(sources) + 1), crossings.particle[sources[real]]
    hits: dict[str, Any] = {"hit_id": hit_ids, "particle_id": np.zeros(len(sources), np.int64)}
    hits["particle_id"][real] = particles["particle_id"][particle]
    state = np.zeros((len(sources), 6))
    state[real] = np.hstack([crossings.position, crossings.momentum])[sources[real]]
    hits |= dict(zip(("tx", "ty", "tz", "tpx", "tpy", "tpz"), state.T, strict=True)) | {"weight": real / max(real.sum(), 1)}
    truth = Truth(particles | {"nhits": np.bincount(particle, minlength=len(particles["q"]))}, hits)
    columns = {name: cells[name].to_numpy() for name in ("module", "ch0", "ch1", "time", "charge")}
    labels = {"hit_ids": hit_ids, "cell_hits": cell_hits}
    return SiliconEvent(columns, geometry.replace(input_kind="cells"), number=int(number), truth=lambda: truth, **labels)


def simulated_beam(beam: BeamLike | None, detector: SiliconDetector) -> BeamLine:
    """The event's detector is not told of `beam`: reconstruction has to measure it."""
    return (detector.beam or Z_AXIS) if beam is None else BeamLine.checked(beam)


def simulate_event(
    geometry: SiliconDetector,
    collisions: int,
    seed: int,
    muons: Mapping[str, Any] | None,
    noise: float,
    dead_modules: float,
    raw: bool,
    beam: BeamLike | None,
) -> SiliconEvent:
    rng = np.random.default_rng(seed)
    line = simulated_beam(beam, geometry)
    particles = generator.collide(collisions, rng, line) if muons is None else generator.muons(muons, line)
    crossings, _ = transport(particles, geometry, rng)
    cells = digitise(crossings, 0 * crossings.module, 1, geometry, noise, rng.random(len(geometry)) < dead_modules, rng)
    event = labelled_event(cells, crossings, particles, geometry, seed)
    return (
        event.as_words()
        if raw or geometry.input_kind == "words"
        else event.as_points()
        if geometry.input_kind == "points"
        else event
    )
