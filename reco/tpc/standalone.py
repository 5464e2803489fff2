"""The cluster finder on an image of your own. It runs the chain's own kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from reco.engine.chain import Chain
from reco.engine.errors import RecoError
from reco.engine.event import Event, on_gpu, typed_columns
from reco.engine.places import Placement
from reco.engine.table import Table
from reco.tpc.chains import CLUSTER_FINDER
from reco.tpc.charge_map import Digits, Frame
from reco.tpc.detector import MOST_BINS, MOST_PADS, MOST_ROWS, Chamber, PadRows, Pads
from reco.tpc.packing import Clusters


def cluster(adc: Any, *, on: Placement = "auto", settings: Mapping[str, float] | None = None) -> Any:
    """The clusters in adc[row, pad, time], or in one row's adc[pad, time]: whole ADC counts, with the pedestal subtracted."""
    image = np.asarray(adc.get() if on_gpu(adc) else adc)
    if image.ndim == 2:
        image = image[None]
    if image.ndim != 3 or image.dtype.kind not in "biuf" or np.any(np.greater(image.shape, (MOST_ROWS, MOST_PADS, MOST_BINS))):
        limits = f"up to {MOST_ROWS} rows, {MOST_PADS} pads and {MOST_BINS:,} time bins"
        raise RecoError(f"adc must be numbers for {limits}, in that order, not {image.dtype} of shape {image.shape}.")
    rows, pads, bins = image.shape
    row, pad, time = np.nonzero(~(image <= 0))  # a NaN is kept, so that the event refuses it
    tables: dict[type[Table], Any] = {
        Chamber: dict.fromkeys(Chamber.table_columns, [1]) | {"rows": [rows]},
        PadRows: dict.fromkeys(PadRows.table_columns, np.full(rows, pads)) | {"first_pad": pads * np.arange(rows)},
        Pads: {"pad_row": np.repeat(np.arange(rows), pads)},
    }
    constants = {table: typed_columns(table, columns) for table, columns in tables.items()}
    digits = {"sector": np.zeros_like(row), "row": row, "pad": pad, "time": time, "adc": image[row, pad, time]}
    chain = Chain(CLUSTER_FINDER, inputs=[Digits, Frame], constants=constants, products=[Clusters], settings=settings)
    return chain.run(Event({Digits: digits, Frame: {"bins": [bins]}}), on)[Clusters]
