"""What the core asks of time projection chambers."""

from collections.abc import Mapping
from typing import Any

from reco.engine.chain import Chain
from reco.engine.errors import RecoError
from reco.engine.table import Columns
from reco.family import Family, Option
from reco.io.detectors import from_description
from reco.io.options import ASSOCIATION, DECAYS, MOST_COLLISIONS, MOST_NOISE, MUONS
from reco.tpc.calibration import KIND as CALIBRATION_KIND
from reco.tpc.chains import STARTS, WORKFLOWS, tpc_chain
from reco.tpc.compression.decoding import DECODER_INPUTS
from reco.tpc.compression.frame import CompressedFrame
from reco.tpc.dedx import BY_BITS
from reco.tpc.description import described_tpc
from reco.tpc.detector import Tpc
from reco.tpc.event import ClusterFrame, FrameTruth, TimeFrame, TpcEvent, TpcPoints
from reco.tpc.files import TpcFiles


class TpcFamily(Family):
    name = "tpc"
    noun = "a TPC"
    track_users = ("encoding",)
    chain_options = {
        "association": ASSOCIATION,
        "charge_bits": Option(32, "With 16, a TPC's dE/dx sorts its charges as 16-bit integers.", tuple(BY_BITS)),
        "workflow": Option(
            "tracking",
            "A synchronous chain also encodes its clusters. An asynchronous one starts from a compressed frame.",
            WORKFLOWS,
            on_command_line=False,
        ),
    }
    simulation_options = {
        "collisions": Option(3, "How many the time frame holds.", limits=(0, MOST_COLLISIONS)),
        "muons": MUONS,
        "decays": DECAYS,
        "noise": Option(1.0, "That of a TPC's sample, in ADC counts.", limits=(0, MOST_NOISE)),
        "multiplicity": Option(
            40, 'Each collision\'s charged primaries for each unit of eta; or "pp", "Pb-Pb" (all centralities) or "central".'
        ),
        "rate": Option(50.0, "Of the collisions, in kHz. It sets the frame's length.", limits=(0.01, 100_000)),
        "velocity_error": Option(
            0.0, "The share by which electrons drift faster than described, such as 0.01.", limits=(-0.1, 0.1), parse=float
        ),
        "time_offset": Option(0.0, "How much later a TPC's signals are sampled, in ns.", limits=(-5000, 5000), parse=float),
        "distortion": Option(0.0, "How far space charge moves a TPC's cluster at most, in mm.", limits=(0, 30), parse=float),
        "distortion_seed": Option(1, "Chooses the shape of that space charge.", limits=(0, 2**63 - 1), parse=int),
        "on": Option("auto", "Where the simulation's kernels run. Every place gives the same frame."),
    }
    included = ("calibration",)
    attachments = {"calibration": CALIBRATION_KIND}
    input_kinds = tuple(STARTS)
    counted_table = "hits"
    exports = {
        "reco.plot.dedx": "reco.tpc.display.dedx:dedx",
        "reco.plot.bits": "reco.tpc.display.compression:bits",
        "reco.plot.bit_budget": "reco.tpc.display.compression:bit_budget",
    }

    def detector(self, description: dict[str, Any], name: str) -> Tpc:
        return described_tpc(description, name)

    def chain(self, detector: Tpc, options: dict[str, Any], **arguments: Any) -> Chain:
        first_comer = options["association"] == "first-comer"
        return tpc_chain(detector, options["charge_bits"], first_comer, options["workflow"], **arguments)

    def event(self, columns: Columns, detector: Tpc, **labels: Any) -> TpcEvent:
        if "adc" in columns:
            return TimeFrame(columns, detector, **labels)
        return TpcPoints(columns, detector, hit_ids=columns.get("hit_id"), **labels)

    def restore(self, facts: Mapping[str, Any], tables: Mapping[str, Columns]) -> TpcEvent:
        detector: Any = from_description({**facts["description"], "kind": self.name}, str(facts["detector"]))
        number = int(facts["number"])
        if facts["gives"] == "points":
            return TpcPoints(tables["hits"], detector, hit_ids=tables["names"]["hit_ids"], number=number)
        bins = int(tables["frame"]["bins"][0])
        if facts["gives"] == "clusters":
            return ClusterFrame(tables["clusters"], detector, bins=bins, number=number)
        if facts["gives"] == "residuals":
            encoded = {table: tables[table.table_name] for table in DECODER_INPUTS}
            return CompressedFrame(encoded, detector, bins=bins, number=number)
        truth = FrameTruth(tables["true_particles"], tables["true_digits"]["particle"]) if "true_digits" in tables else None
        return TimeFrame(tables["digits"], detector, truth=truth, bins=bins, number=number)

    def files(self) -> TpcFiles:
        return TpcFiles(self)

    def simulate(self, detector: Tpc, seed: int, **options: Any) -> TimeFrame:
        from reco.tpc.simulation import simulate_frame

        return simulate_frame(detector, seed, **options)

    def truth(self) -> Any:
        from reco.tpc.truth.analysis import TpcAnalysis

        return TpcAnalysis()

    def calibrator(self) -> Any:
        raise RecoError("A TPC is calibrated against the detectors around it. Give the frames and the chain of a whole barrel.")

    def display(self) -> Any:
        from reco.tpc.display.display import TpcDisplay

        return TpcDisplay()
