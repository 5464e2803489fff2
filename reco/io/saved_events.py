"""Make an event again from what its `saved` gave to a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from reco.barrel.event import BarrelFrame, BarrelTruth
from reco.engine.table import Columns
from reco.io.detectors import from_description
from reco.silicon.reading.saved_event import restore_silicon_event
from reco.tpc.compression.codec import DECODER_INPUTS
from reco.tpc.event import ClusterFrame, CompressedFrame, FrameTruth, TimeFrame, TpcEvent, TpcPoints


def within(folder: str, folders: Mapping[str, Columns]) -> dict[str, Columns]:
    return {name.removeprefix(f"{folder}/"): columns for name, columns in folders.items() if name.startswith(f"{folder}/")}


def _tpc_event(facts: Mapping[str, Any], groups: Mapping[str, Columns]) -> TpcEvent:
    detector: Any = from_description({**facts["description"], "kind": "tpc"}, str(facts["detector"]))
    if facts["gives"] == "points":
        return TpcPoints(groups["hits"], detector, hit_ids=groups["names"]["hit_ids"], number=int(facts["number"]))
    labels = {"bins": int(groups["frame"]["bins"][0]), "number": int(facts["number"])}
    if facts["gives"] == "clusters":
        return ClusterFrame(groups["clusters"], detector, **labels)
    if facts["gives"] == "residuals":
        return CompressedFrame({table: groups[table.table_name] for table in DECODER_INPUTS}, detector, **labels)
    truth = FrameTruth(groups["true_particles"], groups["true_digits"]["particle"]) if "true_digits" in groups else None
    return TimeFrame(groups["digits"], detector, truth=truth, **labels)


def _barrel_frame(facts: Mapping[str, Any], groups: Mapping[str, Columns]) -> BarrelFrame:
    detector: Any = from_description({**facts["description"], "kind": "barrel"}, str(facts["detector"]))
    its, tpc = restore_silicon_event(facts["its"], within("its", groups)), _tpc_event(facts["tpc"], within("tpc", groups))
    truth = BarrelTruth(groups["true_particles"], **groups["true_labels"]) if "true_labels" in groups else None
    return BarrelFrame(detector, its=its, tpc=tpc, trd=groups["trd"], tof=groups["tof"], number=int(facts["number"]), truth=truth)


EVENT_KINDS = {"silicon": restore_silicon_event, "tpc": _tpc_event, "barrel": _barrel_frame}
