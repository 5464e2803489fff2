"""A seeded simulation of a silicon detector, from collisions to cells, with full truth."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from reco.engine.errors import RecoError
from reco.io.detectors import DetectorLike, read_detector
from reco.silicon.event import SiliconEvent, Truth
from reco.sim import collisions as generator
from reco.sim.digitise import digitise
from reco.sim.transport import transport

MOST_COLLISIONS = 2**11 - 1  # a particle's id has eleven bits for its collision


def _check_range(name: str, value: Any, kind: type, highest: float) -> None:
    if not isinstance(value, kind) or not 0 <= value <= highest:  # type: ignore[operator]
        raise RecoError(f"{name} must be a {'whole ' * (kind is numbers.Integral)}number from 0 to {highest:,}, not {value!r}.")


def simulate(
    detector: DetectorLike = "silicon",
    *,
    collisions: int = 50,
    seed: int = 1,
    field: float | None = None,
    noise: float = 0.1,
    dead_modules: float = 0.005,
    muons: Mapping[str, Any] | None = None,
    raw: bool = False,
) -> SiliconEvent:
    """Simulate one event. The same arguments give the same event, whose number is the seed.

    noise: the mean number of noise cells on a module.
    dead_modules: the share of modules that stay silent. Reconstruction is not told which.
    muons: shoot these in place of collisions, such as {"pt": [1, 5], "eta": 0.3, "phi": 0, "q": -1, "z0": 0}.
    raw: give 32-bit words in place of cells.
    """
    _check_range("collisions", collisions, numbers.Integral, MOST_COLLISIONS)
    _check_range("seed", seed, numbers.Integral, 2**63 - 1)
    _check_range("noise", noise, numbers.Real, 10_000)
    _check_range("dead_modules", dead_modules, numbers.Real, 1)
    geometry, rng = read_detector(detector, field), np.random.default_rng(seed)
    particles = generator.collide(collisions, rng) if muons is None else generator.muons(muons)
    crossings = transport(particles, geometry, rng)
    cells = digitise(crossings, geometry, noise, rng.random(len(geometry)) < dead_modules, rng)

    sources, cell_hits = np.unique(cells.hit.to_numpy(), return_inverse=True)
    real = sources < len(crossings.module)
    hit_ids, particle = np.arange(1, len(sources) + 1), crossings.particle[sources[real]]
    hits: dict[str, Any] = {"hit_id": hit_ids, "particle_id": np.zeros(len(sources), np.int64)}
    hits["particle_id"][real] = particles["particle_id"][particle]
    state = np.zeros((len(sources), 6))
    state[real] = np.hstack([crossings.position, crossings.momentum])[sources[real]]
    hits |= dict(zip(("tx", "ty", "tz", "tpx", "tpy", "tpz"), state.T, strict=True)) | {"weight": real / max(real.sum(), 1)}
    truth = Truth(particles | {"nhits": np.bincount(particle, minlength=len(particles["q"]))}, hits)
    columns = {name: cells[name].to_numpy() for name in ("module", "ch0", "ch1", "charge")}
    labels = {"hit_ids": hit_ids, "cell_hits": cell_hits}
    event = SiliconEvent(columns, geometry.but(gives="cells"), number=int(seed), truth=lambda: truth, **labels)
    return event.as_words() if raw or geometry.gives == "words" else event.as_points() if geometry.gives == "points" else event
