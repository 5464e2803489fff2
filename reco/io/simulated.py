"""Write a simulated event in TrackML's format."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

import pandas as pd

from reco.engine.errors import RecoError
from reco.engine.files import refuse_inputs, whole_file
from reco.io.detectors import FORMAT_VERSION, module_table, read_silicon
from reco.io.parts import find_parts
from reco.silicon.decoding import Words
from reco.silicon.detector import ID_COLUMNS
from reco.silicon.event import SiliconEvent
from reco.silicon.points import Points
from reco.silicon.sorting import Cells


def _hits(event: SiliconEvent) -> pd.DataFrame:
    middles = event.as_points()
    points = middles.tables[Points]
    hits = {"hit_id": middles.hit_ids[middles.cell_hits]} | {name: points[name] for name in "xyz"}
    return pd.DataFrame(hits | {name: event.detector.modules[name][points["module"]] for name in ID_COLUMNS}).sort_values(
        "hit_id"
    )


def write_event(event: SiliconEvent, folder: Path, raw: bool = False) -> Path:
    """With the detector beside it, and if `raw` with words for cells. It gives the prefix."""
    cells, prefix, tables = event.tables[Cells], folder / f"event{event.number:09d}", {}
    existing = find_parts(prefix)
    if not (present := existing.get("detectors")):
        tables[folder / "detectors.csv.gz"] = module_table(event.detector)
    elif read_silicon(present) != event.detector:
        raise RecoError(f"{present} describes another detector or field, which its events need. Choose another folder.")
    if other := existing.get("cells" if raw else "words"):
        raise RecoError(f"{other} holds an event of this number in the other form. Choose another folder.")
    parts: dict[str, Any] = {"hits": _hits(event)}
    owners = {"hit_id": event.hit_ids[event.cell_hits]}
    if raw:
        parts["words"] = owners | event.as_words().tables[Words] | {"reco_format": FORMAT_VERSION}
    else:
        parts["cells"] = owners | {"ch0": cells["ch0"], "ch1": cells["ch1"], "value": cells["charge"]}
    if event.truth:
        parts |= {"particles": event.truth.particles, "truth": event.truth.hits}
    for part, columns in parts.items():
        tables[existing.get(part) or Path(f"{prefix}-{part}.csv.gz")] = pd.DataFrame(columns)
    with contextlib.ExitStack() as files:  # none takes its place before all are written
        for path, table in tables.items():
            refuse_inputs(path, event.sources)
            table.to_csv(files.enter_context(whole_file(path)), index=False)
    return prefix
