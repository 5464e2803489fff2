"""Make an event again from what its `saved` gave to a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from reco.barrel.event import BarrelFrame, BarrelTruth
from reco.engine.errors import RecoError
from reco.engine.table import Columns
from reco.io.detectors import KINDS, OWN_COLUMNS, checked_detector, from_description
from reco.io.sheet import Sheet
from reco.pixels.readout import BareModules
from reco.silicon.event import EVENTS, SiliconEvent, Truth
from reco.tpc.compression.codec import DECODER_INPUTS
from reco.tpc.event import ClusterFrame, CompressedFrame, FrameTruth, TimeFrame, TpcEvent, TpcPoints
from reco.tracking.field import Field


def within(folder: str, folders: Mapping[str, Columns]) -> dict[str, Columns]:
    return {name.removeprefix(f"{folder}/"): columns for name, columns in folders.items() if name.startswith(f"{folder}/")}


def _silicon_event(facts: Mapping[str, Any], groups: Mapping[str, Columns]) -> SiliconEvent:
    if "modules" in groups:
        table = Sheet("its detector", list(groups["modules"]), list(map(pd.Series, groups["modules"].values())))
        modules = checked_detector(table.take(KINDS, OWN_COLUMNS), str(facts["detector"]))
        detector: Any = modules.but(field=Field.checked(**facts["field"]), gives=facts["gives"])
    else:
        detector = BareModules(str(facts["detector"]), groups["sensors"]["channels"], groups.get("cabling"))
    hit_ids, cell_hits = groups["names"]["hit_ids"], groups["names"]["cell_hits"]
    if len(cell_hits) != len(next(iter(groups["input"].values()))) or np.any((cell_hits < 0) | (cell_hits >= len(hit_ids))):
        raise ValueError("its hits do not match its input")

    def truth() -> Truth | None:
        if "truth_error" in facts:
            raise RecoError(str(facts["truth_error"]))
        return Truth(groups["true_particles"], groups["true_hits"]) if "true_hits" in groups else None

    kind = EVENTS[detector.gives]
    return kind(groups["input"], detector, number=int(facts["number"]), hit_ids=hit_ids, cell_hits=cell_hits, truth=truth)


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
    its, tpc = _silicon_event(facts["its"], within("its", groups)), _tpc_event(facts["tpc"], within("tpc", groups))
    truth = BarrelTruth(groups["true_particles"], **groups["true_labels"]) if "true_labels" in groups else None
    return BarrelFrame(detector, its=its, tpc=tpc, trd=groups["trd"], tof=groups["tof"], number=int(facts["number"]), truth=truth)


EVENT_KINDS = {"silicon": _silicon_event, "tpc": _tpc_event, "barrel": _barrel_frame}
