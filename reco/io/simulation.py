"""Check a simulation's arguments, and hand them to the detector's family."""

from typing import Any

from reco.engine.errors import within_memory
from reco.family import Option
from reco.io.detectors import DetectorLike, read_detector
from reco.io.family_help import shows_options
from reco.io.options import checked_options

SEED = Option(1, "Of the random numbers.", limits=(0, 2**63 - 1))


@shows_options(lambda family: family.simulation_options)
def simulate(detector: DetectorLike = "silicon", *, seed: int = 1, field: float | None = None, **options: Any) -> Any:
    """Simulate one event or time frame, with truth. The same arguments give the same event, whose number is the seed.

    field: a uniform Bz in tesla, in place of the detector's own.
    """
    detector = read_detector(detector, field)
    checked = checked_options(detector, options, lambda family: family.simulation_options)
    with within_memory("simulate this. Ask for fewer collisions or muons, or less noise"):
        return detector.family.simulate(detector, SEED.checked("seed", seed), **checked)
