"""What the core asks of a whole barrel. It is built on the families of silicon and of the TPC."""

from collections.abc import Mapping
from typing import Any

from reco.barrel.chains import barrel_chain
from reco.barrel.description import described_barrel
from reco.barrel.detector import Barrel
from reco.barrel.event import BarrelFrame, BarrelTruth
from reco.barrel.files import BarrelFiles
from reco.engine.chain import Chain
from reco.engine.errors import RecoError
from reco.engine.table import Columns
from reco.family import Family
from reco.io.checkpoints import within
from reco.io.detectors import from_description
from reco.silicon.family import SiliconFamily
from reco.silicon.seeding_layers import require_seeding_layers
from reco.tpc.family import TpcFamily

SILICON = SiliconFamily()
TPC = TpcFamily()


class BarrelFamily(Family):
    name = "barrel"
    noun = "a whole barrel"
    track_users = ("collisions", "v0s")
    chain_options = {**SILICON.chain_options, **TPC.chain_options}
    simulation_options = {
        **TPC.simulation_options,
        **{name: SILICON.simulation_options[name] for name in ("dead_modules", "beam")},
    }
    included = ("its", "tpc", "calibration")
    attachments = TPC.attachments
    main_part = "tpc"
    counted_table = "tpc_hits"
    exports = {"reco.qa.beta": "reco.barrel.velocity:beta", "reco.plot.beta": "reco.barrel.display.velocity:beta"}
    exports |= {"reco.plot.distortions": "reco.barrel.display.distortions:distortions"}
    exports |= {"reco.qa.distortion_error": "reco.barrel.truth.distortions:distortion_error"}

    def detector(self, description: dict[str, Any], name: str) -> Barrel:
        return described_barrel(description, name)

    def chain(self, detector: Barrel, options: dict[str, Any], **arguments: Any) -> Chain:
        if options["seeding"] == "truth":
            raise RecoError(f"Truth seeding is for a silicon detector alone, and {detector.name} is a whole barrel.")
        if options["short_tracks"]:
            raise RecoError(f"Short tracks are for a silicon detector alone, and {detector.name} is a whole barrel.")
        its = SILICON.chain(detector.its, options | {"v0s": False})  # the barrel finds them among its global tracks
        return barrel_chain(detector, its, TPC.chain(detector.tpc, options), options["v0s"], **arguments)

    def check_chain(self, chain: Chain) -> None:
        assert isinstance(chain.detector, Barrel)
        require_seeding_layers(chain.detector.its, chain, chain.options["pixels_only"])

    def event(self, columns: Mapping[str, Any], detector: Barrel, **labels: Any) -> BarrelFrame:
        """columns: a table or an event for some of its, tpc, trd and tof."""
        return BarrelFrame(detector, **columns, **labels)

    def restore(self, facts: Mapping[str, Any], tables: Mapping[str, Columns]) -> BarrelFrame:
        detector: Any = from_description({**facts["description"], "kind": self.name}, str(facts["detector"]))
        return BarrelFrame(
            detector,
            its=SILICON.restore(facts["its"], within("its", tables)),
            tpc=TPC.restore(facts["tpc"], within("tpc", tables)),
            trd=tables["trd"],
            tof=tables["tof"],
            number=int(facts["number"]),
            truth=BarrelTruth(tables["true_particles"], **tables["true_labels"]) if "true_labels" in tables else None,
        )

    def files(self) -> BarrelFiles:
        return BarrelFiles(self)

    def simulate(self, detector: Barrel, seed: int, **options: Any) -> BarrelFrame:
        from reco.barrel.simulation import simulate_barrel

        return simulate_barrel(detector, seed, **options)

    def truth(self) -> Any:
        from reco.barrel.truth.analysis import BarrelAnalysis

        return BarrelAnalysis()

    def calibrator(self) -> Any:
        from reco.barrel.calibration.rounds import BarrelCalibrator

        return BarrelCalibrator()

    def display(self) -> Any:
        from reco.barrel.display.display import BarrelDisplay

        return BarrelDisplay()
