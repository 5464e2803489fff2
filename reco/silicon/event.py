"""A silicon event: cells, and beside them what reconstruction never reads."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from reco.engine.arguments import methods_explain_arguments
from reco.engine.errors import RecoError
from reco.engine.event import Fault
from reco.engine.run import Run
from reco.engine.table import Columns, Table
from reco.engine.views import as_awkward
from reco.family import DetectorEvent
from reco.io.detectors import DetectorLike, read_detector
from reco.pixels.checks import first_bad_cell, first_bad_module, first_bad_point
from reco.pixels.clustering import CellClusters
from reco.pixels.decoding import Words
from reco.pixels.points import Points
from reco.pixels.readout import encode
from reco.pixels.sorting import Cells
from reco.silicon.bare_modules import BareModules
from reco.silicon.detector import SiliconDetector
from reco.silicon.truth_seeding import TrueSeeds, true_seeds
from reco.tracking.hits import Hits


class Truth(NamedTuple):
    """In TrackML's columns: particle_id, vx, vy, vz, px, py, pz, q; and hit_id, particle_id (0 is noise), weight."""

    particles: Columns
    hits: Columns


@methods_explain_arguments
class SiliconEvent(DetectorEvent):
    """`cells` has the columns module, ch0, ch1 and charge.

    A file's hits only name the results: `hit_ids` lists them, and `cell_hits` gives each cell's row in that list.
    """

    input: ClassVar[type[Table]] = Cells
    link: ClassVar[type[Table]] = CellClusters  # what leads from the input to clusters
    optional: ClassVar[tuple[str, ...]] = ("time",)  # columns that are 0 if they are missing

    def __init__(
        self,
        cells: Mapping[str, Any],
        detector: SiliconDetector | BareModules,
        *,
        number: int = 0,
        hit_ids: Any = None,
        cell_hits: Any = None,
        truth: Callable[[], Truth | None] | None = None,
        sources: Iterable[Path] = (),
    ) -> None:
        zeros = np.zeros(len(cells.get("module", ())), np.int8)
        given = dict.fromkeys(self.optional, zeros) | dict(cells)
        super().__init__({self.input: given}, detector, number=number, sources=sources)
        columns = self.tables[self.input]
        for name, values in columns.items():
            if hasattr(values, "get"):  # an array on a GPU is checked on the host
                columns[name] = values.get()
        self._load_truth = truth
        n_rows = len(next(iter(columns.values())))
        self.cell_hits = np.arange(n_rows) if cell_hits is None else np.asarray(cell_hits)
        self.hit_ids = np.arange(1, len(self.cell_hits) + 1) if hit_ids is None else np.asarray(hit_ids)
        if bad := self._first_bad_row(columns):
            raise RecoError("The {}' column {}, row {}: {}.".format(self.input.table_name, *bad))
        self._put_in_order(columns)
        for values in columns.values():
            values.flags.writeable = False  # kernels trust these checks

    def _first_bad_row(self, columns: Columns) -> Fault | None:
        return first_bad_cell(columns, self.detector.channels)

    def _put_in_order(self, columns: Columns) -> None:
        """Cells are sorted by the chain's first kernels."""

    @property
    def cells(self) -> Any:
        return as_awkward(Cells, self.table)

    @property
    def charges(self) -> np.ndarray:
        return self.tables[Cells]["charge"]

    @functools.cached_property
    def truth(self) -> Truth | None:
        """Read only when first asked for."""
        return self._load_truth() if self._load_truth else None

    def table(self, table: type[Table]) -> dict[str, Any]:
        """Truth becomes a table only for a chain that seeds from it."""
        return self._true_seeds if table is TrueSeeds else super().table(table)

    @functools.cached_property
    def _true_seeds(self) -> Columns:
        if self.truth is None:
            raise RecoError("Truth seeding needs truth: -particles and -truth files beside the event's cells.")
        return true_seeds(self.table(Cells), self.hit_ids[self.cell_hits], self.detector, *self.truth)

    def _like(self, kind: type[AnyEvent], columns: Columns, detector: Any, cell_hits: np.ndarray) -> AnyEvent:
        labels = {"hit_ids": self.hit_ids, "cell_hits": cell_hits}
        return kind(columns, detector, number=self.number, truth=self._load_truth, sources=self.sources, **labels)

    def with_cells(self, rows: np.ndarray | Sequence[int] | slice) -> Self:
        """The event with only these rows of its input, in this order."""
        columns = {name: values[rows] for name, values in self.tables[self.input].items()}
        return self._like(type(self), columns, self.detector, self.cell_hits[rows])

    def with_detector(self, detector: DetectorLike) -> Self:
        """The same cells or words, in a detector whose modules stand elsewhere."""
        if self.input is Points:
            raise RecoError("Points in space do not move with their modules. Only cells or words can change their detector.")
        other = read_detector(detector)
        if not (isinstance(other, SiliconDetector) and np.array_equal(other.channels, self.detector.channels)):
            raise RecoError(f"This event is from {self.detector.name}, and {other.name} has other modules or channels.")
        twin = copy.copy(self)
        twin.detector = other.replace(input_kind=self.detector.input_kind)
        twin.sources = (*self.sources, *other.sources)
        return twin

    def thinned(self, share: float, seed: int) -> Self:
        return self.with_cells(np.random.default_rng(seed).random(len(self.cell_hits)) > share)

    def _detector_for(self, form: str) -> SiliconDetector:
        if not isinstance(self.detector, SiliconDetector) or self.input is not Cells:
            raise RecoError(f"Only an event of cells in a known detector can be turned into {form}.")
        return self.detector.replace(input_kind=form)

    def as_words(self) -> RawEvent:
        """The event as the read-out would send it. Its detector then makes chains that begin by decoding."""
        cabled = self._detector_for("words")
        return self._like(RawEvent, encode(self.table(Cells), cabled.channels, cabled.cabling or {}), cabled, self.cell_hits)

    def as_points(self) -> PointEvent:
        """Each hit as the charge-weighted middle of its cells. Its detector then makes chains that begin with hits."""
        detector = self._detector_for("points")
        cells = self.table(Cells)
        hits, firsts, hit = np.unique(self.cell_hits, return_index=True, return_inverse=True)
        hit_has_charge = np.bincount(hit, cells["charge"]) > 0
        weight = np.where(hit_has_charge[hit], cells["charge"], 1).astype(float)
        middle = np.stack([np.bincount(hit, weight * cells[name]) / np.bincount(hit, weight) for name in ("ch0", "ch1")], axis=1)
        module = cells["module"][firsts]
        points = dict(zip("xyz", detector.positions(module, middle).T, strict=True))
        return self._like(PointEvent, {"module": module, **points}, detector, hits)

    def saved(self) -> tuple[dict[str, Any], dict[str, Mapping[str, Any]]]:
        detector = self.detector
        facts = {"kind": "silicon", "number": int(self.number), "detector": detector.name, "gives": detector.input_kind}
        groups = {"input": self.tables[self.input], "names": {"hit_ids": self.hit_ids, "cell_hits": self.cell_hits}}
        if isinstance(detector, SiliconDetector):
            facts["field"] = detector.field._asdict()
            groups["modules"] = detector.modules
        else:
            groups |= {"sensors": {"channels": detector.channels}, "cabling": detector.cabling}
        try:
            if self.truth:
                groups |= {"true_particles": self.truth.particles, "true_hits": self.truth.hits}
        except RecoError as error:  # the run does not depend on truth, so it is still worth saving
            facts["truth_error"] = str(error)
        return facts, dict(groups)

    def hit_clusters(self, run: Run) -> np.ndarray:
        """For each of `hit_ids`, the cluster that holds its largest charge; of equals, the first. -1 if there is none."""
        clusters = run.columns(CellClusters)["cluster"]
        found = np.full(len(self.hit_ids), -1)
        found[self.cell_hits] = clusters
        is_split = np.zeros(len(found), bool)  # few hits are, and only their cells need sorting
        is_split[self.cell_hits[found[self.cell_hits] != clusters]] = True
        cells = np.flatnonzero(is_split[self.cell_hits])
        cells = cells[np.lexsort((clusters[cells], -self.charges[cells], clusters[cells] < 0, self.cell_hits[cells]))]
        hits, firsts = np.unique(self.cell_hits[cells], return_index=True)
        found[hits] = clusters[cells[firsts]]
        return found

    def __repr__(self) -> str:
        return f"<event {self.number}: {len(self.cell_hits):,} {self.input.table_name} in the detector {self.detector.name}>"


class RawEvent(SiliconEvent):
    """Its input has the columns word and board. Word i becomes cell i."""

    input = Words

    def _first_bad_row(self, columns: Columns) -> None:
        """The decoder counts bad words, and passes over them."""

    @property
    def words(self) -> Any:
        return as_awkward(Words, self.table)

    @property
    def charges(self) -> np.ndarray:
        return self.tables[Words]["word"].astype(int) & 0xFF

    def with_words(self, words: Any) -> RawEvent:
        """The event with other bits in its words, such as corrupt ones."""
        return self._like(RawEvent, self.tables[Words] | {"word": words}, self.detector, self.cell_hits)


class PointEvent(SiliconEvent):
    """Its input has the columns module, x, y and z, and may have error_u and error_v. Point i becomes cluster and hit i."""

    input = Points
    link = Hits
    optional = ("error_u", "error_v")

    def _first_bad_row(self, columns: Columns) -> Fault | None:
        return first_bad_module(columns["module"], len(self.detector)) or first_bad_point(columns)

    def _put_in_order(self, columns: Columns) -> None:
        order = np.lexsort(list(columns.values())[::-1])
        columns |= {name: values[order] + 0 for name, values in columns.items()}  # adding 0 turns -0.0 into 0.0
        self.cell_hits = self.cell_hits[order]

    @property
    def points(self) -> Any:
        return as_awkward(Points, self.table)

    def hit_clusters(self, run: Run) -> np.ndarray:
        found = np.full(len(self.hit_ids), -1)
        found[self.cell_hits] = np.where(run.columns(Hits)["layer"] >= 0, np.arange(len(self.cell_hits)), -1)
        return found


AnyEvent = TypeVar("AnyEvent", bound=SiliconEvent)
EVENTS = {kind.input.table_name: kind for kind in (SiliconEvent, RawEvent, PointEvent)}  # by a detector's input_kind
