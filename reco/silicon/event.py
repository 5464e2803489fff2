"""A silicon event: cells, and beside them what reconstruction never reads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.event import Event
from reco.engine.run import Run
from reco.engine.table import Columns, Table
from reco.engine.views import as_awkward
from reco.silicon.clustering import CellClusters
from reco.silicon.decoding import Words
from reco.silicon.detector import Detector
from reco.silicon.readout import BareModules, encode
from reco.silicon.sorting import Cells
from reco.silicon.truth_seeding import TrueSeeds, true_seeds
from reco.tracking.association import Assignments

LARGEST_CHARGE = 1e20  # so that a cluster's sums stay finite in float32


class Truth(NamedTuple):
    """In TrackML's columns: particle_id, vx, vy, vz, px, py, pz, q; and hit_id, particle_id (0 is noise), weight."""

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

    detector: Any
    input: ClassVar[type[Table]] = Cells

    def __init__(
        self,
        cells: Mapping[str, Any],
        detector: Detector | BareModules,
        *,
        number: int = 0,
        hit_ids: Any = None,
        cell_hits: Any = None,
        truth: Callable[[], Truth | None] = lambda: None,
    ) -> None:
        no_times = {"time": np.zeros(len(cells["ch0"]), int)} if "ch0" in cells else {}
        super().__init__({self.input: no_times | dict(cells)}, detector)
        columns = self.tables[self.input] = {n: v.get() if hasattr(v, "get") else v for n, v in self.tables[self.input].items()}
        if self.input is Cells and (bad := first_bad_cell(columns, detector.channels)):
            raise RecoError("The cells' column {}, row {}: {}.".format(*bad))
        for values in columns.values():
            values.flags.writeable = False  # kernels trust these checks
        self.number, self._load_truth = number, truth
        self.cell_hits = np.arange(len(next(iter(columns.values())))) if cell_hits is None else np.asarray(cell_hits)
        self.hit_ids = np.arange(1, len(self.cell_hits) + 1) if hit_ids is None else np.asarray(hit_ids)

    @property
    def cells(self) -> Any:
        return as_awkward(Cells, self.table)

    @property
    def charges(self) -> np.ndarray:
        return self.tables[Cells]["charge"]

    @functools.cached_property
    def truth(self) -> Truth | None:
        """Read only when first asked for."""
        return self._load_truth()

    def table(self, table: type[Table]) -> dict[str, Any]:
        """Truth becomes a table only for a chain that seeds from it."""
        return self._true_seeds if table is TrueSeeds else super().table(table)

    @functools.cached_property
    def _true_seeds(self) -> Columns:
        if self.truth is None:
            raise RecoError("Truth seeding needs truth: -particles and -truth files beside the event's cells.")
        if self.input is not Cells:
            raise RecoError("Truth seeding needs an event of cells, not of raw words.")
        return true_seeds(self.tables[Cells], self.hit_ids[self.cell_hits], self.detector, *self.truth)

    def _like(self, kind: type[AnyEvent], columns: Columns, detector: Any, rows: Any = slice(None)) -> AnyEvent:
        labels = {"hit_ids": self.hit_ids, "cell_hits": self.cell_hits[rows]}
        return kind(columns, detector, number=self.number, truth=self._load_truth, **labels)

    def with_cells(self, rows: Any) -> Self:
        """The event with only these rows of its input, in this order."""
        return self._like(
            type(self), {name: values[rows] for name, values in self.tables[self.input].items()}, self.detector, rows
        )

    def as_words(self) -> RawEvent:
        """The event as the read-out would send it. Its detector then makes chains that begin by decoding."""
        cabled = Detector(self.detector.modules, self.detector.field, self.detector.name, raw=True)
        return self._like(RawEvent, encode(self.table(Cells), cabled.channels, cabled.cabling or {}), cabled)

    def hit_clusters(self, run: Run) -> np.ndarray:
        """For each of `hit_ids`, the cluster that holds its largest charge; of equals, the first. -1 if there is none."""
        clusters = run.columns(CellClusters)["cluster"]
        order = np.lexsort((clusters, -self.charges, clusters < 0, self.cell_hits))
        hits, firsts = np.unique(self.cell_hits[order], return_index=True)
        found = np.full(len(self.hit_ids), -1)
        found[hits] = clusters[order[firsts]]
        return found

    def hit_tracks(self, run: Run) -> np.ndarray:
        """For each of `hit_ids`, its track's row, or -1."""
        return np.append(run.columns(Assignments)["track"], -1)[self.hit_clusters(run)]

    def __repr__(self) -> str:
        return f"<event {self.number}: {len(self.cell_hits):,} {self.input.table_name} in the detector {self.detector.name}>"


class RawEvent(SiliconEvent):
    """Its input has the columns word and board. Word i becomes cell i."""

    input = Words

    @property
    def words(self) -> Any:
        return as_awkward(Words, self.table)

    @property
    def charges(self) -> np.ndarray:
        return self.tables[Words]["word"].astype(int) & 0xFF

    def with_words(self, words: Any) -> RawEvent:
        """The event with other bits in its words, such as corrupt ones."""
        return self._like(RawEvent, self.tables[Words] | {"word": words}, self.detector)


AnyEvent = TypeVar("AnyEvent", bound=SiliconEvent)
