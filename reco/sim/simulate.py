"""Check a simulation's arguments, and hand them to that of the detector's kind."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

from reco.barrel.detector import Barrel
from reco.barrel.simulation import simulate_barrel
from reco.engine.errors import RecoError, within_memory
from reco.io.detectors import DetectorLike, read_detector
from reco.silicon.detector import Detector
from reco.silicon.simulation import simulate_event
from reco.tpc.detector import Tpc
from reco.tpc.simulation import simulate_frame
from reco.tracking.beam_line import BeamLike

MOST_COLLISIONS = 2**11 - 1  # in silicon, a particle's id has eleven bits for its collision
DEFAULTS: dict[str, dict[str, Any]] = {
    "silicon": {"collisions": 50, "noise": 0.1, "dead_modules": 0.005, "raw": False, "beam": None},
    "TPC": {"collisions": 3, "noise": 1.0, "multiplicity": 40, "rate": 50.0, "on": "auto"},
}
DEFAULTS["barrel"] = DEFAULTS["TPC"] | {"dead_modules": 0.005, "beam": None}
SIMULATIONS: dict[type, tuple[str, Any]] = {
    Detector: ("silicon", simulate_event),
    Tpc: ("TPC", simulate_frame),
    Barrel: ("barrel", simulate_barrel),
}
RANGES = {
    "collisions": (numbers.Integral, 0, MOST_COLLISIONS),
    "seed": (numbers.Integral, 0, 2**63 - 1),
    "noise": (numbers.Real, 0, 10_000),
    "dead_modules": (numbers.Real, 0, 1),
    "rate": (numbers.Real, 0.01, 100_000),
}


def simulate(
    detector: DetectorLike = "silicon",
    *,
    collisions: int | None = None,
    seed: int = 1,
    field: float | None = None,
    noise: float | None = None,
    muons: Mapping[str, Any] | None = None,
    dead_modules: float | None = None,
    beam: BeamLike | None = None,
    raw: bool | None = None,
    multiplicity: float | str | None = None,
    rate: float | None = None,
    on: str | None = None,
) -> Any:
    """Simulate one event, or a time frame of a TPC or a barrel. The same arguments give the same event, whose number is the seed.

    collisions: by default 50 in silicon, and 3 in a time frame.
    noise: the mean number of noise cells on a module, by default 0.1; in a TPC that of a sample in ADC, by default 1.
    muons: shoot these in place of collisions, such as {"pt": [1, 5], "eta": 0.3, "phi": 0, "q": -1, "z0": 0}.

    For silicon, and the first two also for a barrel's ITS:
    dead_modules: the share of modules that stay silent, by default 0.005. Reconstruction is not told which.
    beam: where the collisions lie, as (x, y) in mm at z = 0, or (x, y, slope_x, slope_y). Nor is it told that.
    raw: give 32-bit words in place of cells.

    For a TPC or a barrel:
    multiplicity: each collision's charged primaries for each unit of eta, by default 40; or "pp", "Pb-Pb" (all
        centralities) or "central" (2000).
    rate: of the collisions in kHz, by default 50. It sets the frame's length.
    on: where the simulation's kernels run. Every place gives the same frame.
    """
    geometry = read_detector(detector, field)
    kind, simulation = SIMULATIONS[type(geometry)]
    given: dict[str, Any] = {"collisions": collisions, "noise": noise, "dead_modules": dead_modules, "raw": raw}
    given |= {"multiplicity": multiplicity, "rate": rate, "on": on, "beam": beam}
    values: dict[str, Any] = DEFAULTS[kind] | {name: value for name, value in given.items() if value is not None} | {"seed": seed}
    for name, value in values.items():
        if name not in (*DEFAULTS[kind], "seed"):
            raise RecoError(f"{name} does not apply to {geometry.name}, which is a {kind} detector.")
        number, low, high = RANGES.get(name, (None, 0, 0))
        if number and not (isinstance(value, number) and low <= value <= high):  # type: ignore[operator]
            raise RecoError(
                f"{name} must be a {'whole ' * (number is numbers.Integral)}number from {low} to {high:,}, not {value!r}."
            )
    with within_memory("simulate this. Ask for fewer collisions or muons, or less noise"):
        return simulation(geometry, muons=muons, **values)
