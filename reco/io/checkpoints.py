"""Open a checkpoint: its event, and the run if the chain is still the same."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from reco.engine import checkpoint
from reco.engine.chain import Chain
from reco.engine.checkpoint import Stranded
from reco.engine.errors import RecoError, about
from reco.engine.event import Event
from reco.engine.files import PathLike, as_path
from reco.engine.places import Placement, completed
from reco.engine.run import Run
from reco.engine.table import Columns
from reco.io.detectors import KINDS, OWN_COLUMNS, checked_detector, from_description
from reco.io.sheet import Sheet
from reco.io.unpack import reading
from reco.silicon.event import EVENTS, SiliconEvent, Truth
from reco.silicon.readout import BareModules
from reco.tpc.compression.codec import DECODER_INPUTS
from reco.tpc.event import ClusterFrame, CompressedFrame, FrameTruth, TimeFrame, TpcEvent, TpcPoints
from reco.tracking.field import Field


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


EVENT_KINDS = {"silicon": _silicon_event, "tpc": _tpc_event}


def open_checkpoint(path: PathLike, on: Placement, chain: Chain | None, build: Callable[..., Chain]) -> Run | Stranded:
    """`build` makes a chain from a detector and the saved options."""
    if not isinstance(chain, Chain | None):
        raise RecoError(f"chain is the chain that the checkpoint was saved with, not a {type(chain).__name__}.")
    path = as_path(path)
    with reading(f"the checkpoint {path}"), about(path), warnings.catch_warnings(action="error", category=RuntimeWarning):
        manifest, folders = checkpoint.read(path)
        groups = {folder.removeprefix("event/"): columns for folder, columns in folders.items() if folder.startswith("event/")}
        event: Any = EVENT_KINDS.get(manifest["event"]["kind"], lambda *_: None)(manifest["event"], groups)
        saved = manifest["chain"]
        try:
            if chain is None and event is None:
                raise RecoError("it is from a chain of your own")
            chain = chain or build(event.detector, **saved["options"], limits=bool(saved["limits"]))
            chain = chain.choosing(saved.get("alternatives", {})) if chain.alternatives else chain
            if not (reason := checkpoint.difference(manifest, chain)):
                chain = chain.with_settings(saved["settings"], math=saved["math"])
                event = event or Event({table: groups[table.table_name] for table in chain.inputs}, chain.detector)
                run = Run(chain, event, "cpu", bool(manifest["keeps_history"]))
        except RecoError as error:
            reason = str(error).rstrip(".")
        if reason:
            return Stranded(manifest, folders, event, reason)
        checkpoint.restore(run, manifest, folders)
    return run.move(completed(on))
