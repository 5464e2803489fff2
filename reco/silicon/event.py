"""A silicon event: cells, and beside them what reconstruction never reads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.event import Event
from reco.engine.run import Run
from reco.engine.table import Columns
from reco.engine.views import as_awkward
from reco.silicon.clustering import CellClusters
from reco.silicon.detector import Detector
from reco.silicon.sorting import Cells
from reco.tracking.association import Assignments

LARGEST_CHARGE = 1e20  # so that a cluster's sums stay finite in float32


class Truth(NamedTuple):
    """In TrackML's columns: particle_id, vx, vy, vz, px, py, pz, q; and hit_id, particle_id, where 0 is noise."""

    particles: Columns
    hits: Columns


def first_bad_cell(cells: Mapping[str, Any], channels: np.ndarray) -> tuple[str, int, str] | None:
    """The column, row and fault of a cell that cannot exist on modules with so many channels."""
    module, charge = cells["module"], cells["charge"]
    for row in np.flatnonzero((module < 0) | (module >= len(channels)))[:1]:
        return "module", row, f"there is no module {module[row]}, only 0 to {len(channels) - 1}"
    for axis, name in enumerate(("ch0", "ch1")):
        for row in np.flatnonzero((cells[name] < 0) | (cells[name] >= channels[module, axis]))[:1]:
            return name, row, f"{cells[name][row]} is outside its module, which has 0 to {channels[module[row], axis] - 1}"
    for row in np.flatnonzero(~((charge >= 0) & (charge <= LARGEST_CHARGE)))[:1]:
        return "charge", row, f"a charge lies between 0 and {LARGEST_CHARGE:g}, and {charge[row]} does not"
    return None


class SiliconEvent(Event):
    """`cells` has the columns module, ch0, ch1 and charge.

    A file's hits only name the results: `hit_ids` lists them, and `cell_hits` gives each cell's row in that list.
    """

    detector: Detector

    def __init__(
        self,
        cells: Mapping[str, Any],
        detector: Detector,
        *,
        number: int = 0,
        hit_ids: Any = None,
        cell_hits: Any = None,
        truth: Callable[[], Truth | None] = lambda: None,
    ) -> None:
        super().__init__({Cells: cells}, detector)
        columns = self.tables[Cells] = {name: v.get() if hasattr(v, "get") else v for name, v in self.tables[Cells].items()}
        if bad := first_bad_cell(columns, detector.channels):
            raise RecoError("The cells' column {}, row {}: {}.".format(*bad))
        for values in columns.values():
            values.flags.writeable = False  # kernels trust these checks
        self.number, self._load_truth = number, truth
        self.cell_hits = np.arange(len(columns["module"])) if cell_hits is None else np.asarray(cell_hits)
        self.hit_ids = np.arange(1, len(self.cell_hits) + 1) if hit_ids is None else np.asarray(hit_ids)

    @property
    def cells(self) -> Any:
        return as_awkward(Cells, self.tables.__getitem__)

    @functools.cached_property
    def truth(self) -> Truth | None:
        """Read only when first asked for."""
        return self._load_truth()

    def with_cells(self, rows: Any) -> SiliconEvent:
        """The event with only these rows of its cells, in this order."""
        return SiliconEvent(
            {name: values[rows] for name, values in self.tables[Cells].items()},
            self.detector,
            number=self.number,
            hit_ids=self.hit_ids,
            cell_hits=self.cell_hits[rows],
            truth=self._load_truth,
        )

    def hit_clusters(self, run: Run) -> np.ndarray:
        """For each of `hit_ids`, the cluster that holds its largest charge; of equals, the first. -1 if there is none."""
        clusters = run.columns(CellClusters)["cluster"]
        order = np.lexsort((clusters, -self.tables[Cells]["charge"], self.cell_hits))
        hits, firsts = np.unique(self.cell_hits[order], return_index=True)
        found = np.full(len(self.hit_ids), -1)
        found[hits] = clusters[order[firsts]]
        return found

    def hit_tracks(self, run: Run) -> np.ndarray:
        """For each of `hit_ids`, its track's row, or -1."""
        return np.append(run.columns(Assignments)["track"], -1)[self.hit_clusters(run)]

    def __repr__(self) -> str:
        return f"<event {self.number}: {len(self.cell_hits):,} cells in the detector {self.detector.name}>"
