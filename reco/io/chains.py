"""From a detector's name or file, and a user's options, to its chain."""

from collections.abc import Mapping, Sequence
from typing import Any

from reco.barrel.chains import barrel_chain
from reco.barrel.detector import Barrel
from reco.engine.chain import Chain
from reco.engine.errors import RecoError, unknown
from reco.io.detectors import DetectorLike, read_detector
from reco.pixels.readout import BareModules
from reco.silicon.chains import FITS, SEEDINGS, silicon_chain
from reco.silicon.seeding_layers import require_seeding_layers
from reco.tpc.chains import WORKFLOWS, tpc_chain
from reco.tpc.dedx import BY_BITS
from reco.tpc.detector import Tpc
from reco.tracking.beam_line import BeamLike, BeamLine

ASSOCIATION_RULES = ("total-order", "first-comer")


def chain(
    detector: DetectorLike | BareModules,
    *,
    pixels_only: bool = False,
    seeding: str = "automaton",
    fit: str = "kalman",
    math: str = "exact",
    association: str = "total-order",
    beam: BeamLike | None = None,
    charge_bits: int = 32,
    workflow: str = "tracking",
    settings: Mapping[str, float] | None = None,
    memory_limit: int | None = None,
    limits: bool = True,
    products: Sequence[str] | None = None,
    specialise: bool = False,
) -> Chain:
    """The chain that reconstructs a detector's events.

    pixels_only: ignore the strips, and search the pixels in a single pass.
    seeding: "middle-hit" makes triplet seeds as ATLAS does. "truth" cheats, to show what the later steps achieve.
    fit: "broken-line" takes the Kalman filter's place in the final fit.
    math: "exact" gives the same bits everywhere; "fast" lets each compiler round in its own way.
    association: "first-comer" is a teaching rule that depends on thread order, on purpose.
    beam: the beam line, as (x, y) in mm or (x, y, slope_x, slope_y). By default it is that of the detector's
        description, or else is measured in each event.
    charge_bits: 16 makes a TPC's dE/dx sort its charges as 16-bit integers.
    workflow: a TPC's "synchronous" chain also encodes its clusters; the "asynchronous" one starts from a compressed frame.
    settings: such as {"doublets.min_pt": 0.5}. `chain.settings` lists them all.
    memory_limit: the most bytes that a run's tables may take in one memory; by default what is free there.
    limits: False goes on with an event so crowded that it may take hours.
    products: tables such as ["clusters"]. Only the kernels and transfers that they need are run.
    specialise: compile the settings and the small geometry tables into the kernels. Each new value then recompiles.
    """
    for what, value, known in (
        ("seeding", seeding, SEEDINGS),
        ("fit", fit, FITS),
        ("workflow", workflow, WORKFLOWS),
        ("association rule", association, ASSOCIATION_RULES),
    ):
        if not isinstance(value, str) or value not in known:
            raise unknown(what, value, known)
    described = detector if isinstance(detector, BareModules) else read_detector(detector)
    if charge_bits not in list(BY_BITS):
        raise RecoError(f"charge_bits is 16 or 32, not {charge_bits!r}.")
    silicon: dict[str, Any] = {"pixels_only": bool(pixels_only), "seeding": seeding, "fit": fit}
    silicon["beam"] = None if beam is None else BeamLine.checked(beam)
    in_tpc: dict[str, Any] = {"charge_bits": int(charge_bits), "workflow": workflow}
    common: Any = {"math": math, "settings": settings, "memory_limit": memory_limit, "limits": limits, "specialise": specialise}
    rule, first_comer = {"association": association}, association == "first-comer"
    if isinstance(described, Barrel):
        if seeding == "truth":
            raise RecoError(f"Truth seeding is for a silicon detector alone, and {described.name} is a whole barrel.")
        its = silicon_chain(described.its, first_comer=first_comer, **silicon)
        tpc = tpc_chain(described.tpc, first_comer=first_comer, **in_tpc)
        built = barrel_chain(described, its, tpc, options=rule | silicon | in_tpc, **common)
    elif isinstance(described, Tpc):
        if silicon != {"pixels_only": False, "seeding": "automaton", "fit": "kalman", "beam": None}:
            raise RecoError(f"pixels_only, seeding, fit and beam are for silicon detectors, and {described.name} is a TPC.")
        built = tpc_chain(described, first_comer=first_comer, options=rule | in_tpc, **in_tpc, **common)
    elif (charge_bits, workflow) != (32, "tracking"):
        raise RecoError(f"charge_bits and workflow are for a TPC, and {described.name} is a silicon detector.")
    else:
        built = silicon_chain(described, first_comer=first_comer, options=silicon | rule, **silicon, **common)
    if products is not None:
        built = built.only(*[products] if isinstance(products, str) else products)
    if not isinstance(described, Tpc | BareModules):
        require_seeding_layers(described.its if isinstance(described, Barrel) else described, built, bool(pixels_only))
    return built
