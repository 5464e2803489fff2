"""What a detector family provides, and the list of families. docs/adding-a-family.md has a worked example.

The core imports no family. A detector carries its family, and the core asks that for all that is particular to it.
"""

from __future__ import annotations

import copy
import functools
import importlib.metadata
import numbers
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from reco.engine.arguments import explains_arguments
from reco.engine.chain import Chain
from reco.engine.errors import RecoError, unknown
from reco.engine.event import Event
from reco.engine.run import Run
from reco.engine.table import Columns, Table

# Each family's name, and its class or the import path of that. A family comes after those that it is built on.
FAMILIES: dict[str, str | type[Family]] = {
    "silicon": "reco.silicon.family:SiliconFamily",
    "tpc": "reco.tpc.family:TpcFamily",
    "barrel": "reco.barrel.family:BarrelFamily",
    "telescope": "reco.telescope.family:TelescopeFamily",
}
ENTRY_POINTS = "reco.families"  # the group in which an installed package names its own


class Option(NamedTuple):
    """A keyword that a family adds to `reco.chain` or `reco.simulate`."""

    default: Any
    meaning: str
    choices: tuple[Any, ...] = ()
    limits: tuple[float, float] | None = None  # of a number, which must be whole if the default is
    convert: Callable[[Any], Any] | None = None  # checks any other value, and returns it in a form that JSON can store
    parse: Callable[[str], Any] | None = None  # from its text on the command line; by default the default's type does that
    on_command_line: bool = True

    def explained(self, name: str) -> str:
        choices = f" One of: {', '.join(map(repr, self.choices))}." if self.choices else ""
        return f"{name}={self.default!r}: {self.meaning}{choices}"

    def checked(self, name: str, value: Any) -> Any:
        if value is None:
            return self.default
        if isinstance(self.default, bool):
            return bool(value)
        if self.choices:
            if not (np.isscalar(value) and value in self.choices):
                raise unknown(name, value, map(str, self.choices))
            return self.choices[self.choices.index(value)]  # as a plain Python value, which a checkpoint can store
        if self.limits:
            low, high = self.limits
            is_whole = isinstance(self.default, int)
            number: Any = numbers.Integral if is_whole else numbers.Real
            if isinstance(value, bool) or not (isinstance(value, number) and low <= value <= high):
                wanted = "whole number" if is_whole else "number"
                raise RecoError(f"{name} must be a {wanted} from {low} to {high:,}, not {value!r}.")
        return self.convert(value) if self.convert else value


class Detector:
    """The base of every family's detector. A chain takes only events whose detector equals its own."""

    kind: ClassVar[str]  # the name of its family
    name: str
    sources: tuple[Path, ...] = ()  # the files that it came from, which no output may replace
    input_kind: Any = "table"  # the form of its events' data, such as "cells" or "points"
    field: Any = None  # its magnetic `Field`, if it has one

    @property
    def family(self) -> Family:
        return named(self.kind)

    def replace(self, **changes: Any) -> Self:
        """A copy with other values, such as `field` or `sources`."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def facts(self) -> dict[str, Any]:
        """What the provenance of results says of it, beside its name and field."""
        return {}


class DetectorEvent(Event):
    """The base of every family's event: what output files and the command line need to know of it."""

    detector: Any
    number: int
    numbers: Any = None  # if it is a block of many small events, their numbers
    truth: Any = None  # which reconstruction never reads
    hit_ids: Any = None  # the names of the input's hits in results, if the input is made of hits
    link: ClassVar[type[Table] | None] = None  # the table that a run needs for `hit_clusters`

    def __init__(
        self, tables: Mapping[type[Table], Mapping[str, Any]], detector: Detector, *, number: int = 0, sources: Any = ()
    ) -> None:
        super().__init__(tables, detector)
        self.number = number
        self.sources = (*sources, *detector.sources)

    @property
    def n_events(self) -> int:
        return 1 if self.numbers is None else len(self.numbers)

    def hit_clusters(self, run: Run) -> np.ndarray:
        """For each of `hit_ids`, its cluster's row, or -1."""
        return np.arange(len(self.hit_ids))

    def hit_tracks(self, run: Run) -> np.ndarray:
        """For each of `hit_ids`, its track's row, or -1."""
        labels = run.chain.labels
        if labels is None:
            raise RecoError("This chain makes no tracks.")
        return np.append(run.columns(labels.table)[labels.name], -1)[self.hit_clusters(run)]

    def tables_for_tracks(self) -> dict[str, Any]:
        """Awkward arrays of the input to whose rows the tracks refer. They are written beside the tracks."""
        return {}

    def by_event(self, run: Run, tables: dict[str, Any]) -> dict[str, Any]:
        """Of a block: the Awkward arrays that are to be written, each as one list for every event."""
        raise NotImplementedError

    def remarks(self, run: Run) -> list[str]:
        """What `reco run` prints about a finished run, beside its counts."""
        return []

    def as_words(self) -> DetectorEvent:
        """The event as the read-out would send it."""
        raise RecoError(f"The events of {self.detector.family.noun} have no form as raw words.")

    def thinned(self, share: float, seed: int) -> DetectorEvent:
        """The event without a random share of its input."""
        raise RecoError(f"The events of {self.detector.family.noun} cannot be varied. Ask for no more than the input holds.")


class Family(ABC):
    """One kind of detector. Printing it lists its options."""

    name: ClassVar[str]  # `kind` in a description and in stored files
    noun: ClassVar[str]  # for messages, such as "a TPC"
    column_kinds: ClassVar[Mapping[str, Any]] = {}  # of a plain table: int, float, or units such as LENGTH
    chain_options: ClassVar[Mapping[str, Option]] = {}
    simulation_options: ClassVar[Mapping[str, Option]] = {}

    input_kinds: ClassVar[tuple[str, ...]] = ()  # if its chain can begin with several
    included: ClassVar[tuple[str, ...]] = ()  # keys of its description that may name the file of another
    attachments: ClassVar[Mapping[str, str]] = {}  # those keys whose files describe no detector, with the `kind` of each
    main_part: ClassVar[str] = ""  # of a chain of several detectors, the scope that does most of the work
    timing_options: ClassVar[Mapping[str, Any]] = {}  # of the simulated event that `reco bench` times
    counted_table: ClassVar[str] = ""  # whose rows `reco bench` counts as clusters
    track_users: ClassVar[tuple[str, ...]] = ()  # the processors that work on the final tracks, and so follow a dropping
    track_details: ClassVar[str] = ""  # a product with a column `track`, whose rows are dropped with their tracks
    exports: ClassVar[Mapping[str, str]] = {}  # import paths of what it adds to the core, by names such as "reco.plot.dedx"

    @abstractmethod
    def detector(self, description: dict[str, Any], name: str) -> Detector:
        """From the content of a TOML file."""

    @abstractmethod
    def chain(self, detector: Any, options: dict[str, Any], **arguments: Any) -> Chain:
        """options: a checked value for each of `chain_options`. arguments: for `Chain`."""

    @abstractmethod
    def event(self, columns: Columns, detector: Any, **labels: Any) -> DetectorEvent:
        """From one event's rows of a plain table. labels: `number` and `sources`."""

    @abstractmethod
    def restore(self, facts: Mapping[str, Any], tables: Mapping[str, Columns]) -> DetectorEvent:
        """From what the event's `saved` gave to a checkpoint."""

    # The rest is optional. Import what each needs inside the method, so that only those who use it pay for it.

    def simulate(self, detector: Any, seed: int, **options: Any) -> DetectorEvent:
        """options: a checked value for each of `simulation_options`."""
        raise RecoError(f"There is no simulation of {self.noun}.")

    def files(self) -> Any:
        """A `reco.io.family_files.FamilyFiles`, if it has more formats than a plain table."""
        return None

    def truth(self) -> Any:
        """A `reco.qa.analysis.TruthAnalysis`."""
        raise RecoError(f"The runs of {self.noun} cannot be compared with truth.")

    def display(self) -> Any:
        """A `reco.plot.display.EventDisplay`. Without one, every table with x, y and z is drawn as points."""
        return None

    def aligner(self) -> Any:
        """A subclass of `reco.alignment.model.Aligner`. The family's events then need `with_detector`."""
        raise RecoError(f"There is no alignment of {self.noun}.")

    def calibrator(self) -> Any:
        """A `reco.io.calibration.Calibrator`."""
        raise RecoError(f"There is no calibration of {self.noun}.")

    def recognises(self, description: Mapping[str, Any]) -> bool:
        """Whether a description without a `kind` is one of its own."""
        return False

    def check_chain(self, chain: Chain) -> None:
        """Raise if the chain, now that its products are chosen, could find nothing in its detector."""
        return None

    def __repr__(self) -> str:
        lines = [f"The family {self.name!r}: {self.noun}."]
        for function, options in (("reco.chain", self.chain_options), ("reco.simulate", self.simulation_options)):
            if options:
                lines.append(f"Its options for {function}:")
            lines += [f"  {option.explained(name)}" for name, option in options.items()]
        return "\n".join(lines)


def register(family: type[Family]) -> type[Family]:
    """Add a family of your own to the list. As a decorator of its class, it may run again when that is redefined."""
    if not (isinstance(family, type) and issubclass(family, Family) and hasattr(family, "name") and hasattr(family, "noun")):
        raise RecoError(f"A family is a subclass of reco.family.Family with a name and a noun, and {family!r} is not.")
    listed = FAMILIES.get(family.name)
    if isinstance(listed, str) and listed.startswith("reco."):
        raise RecoError(f"The name {family.name!r} is that of a built-in family. Choose another.")
    if family.__abstractmethods__:
        raise RecoError(f"The family {family.name!r} lacks the methods {', '.join(sorted(family.__abstractmethods__))}.")
    FAMILIES[family.name] = family
    return family


@functools.cache
def _installed() -> dict[str, str]:
    return {entry.name: entry.value for entry in importlib.metadata.entry_points(group=ENTRY_POINTS)}


def names() -> list[str]:
    return list(dict.fromkeys([*FAMILIES, *_installed()]))


def named(name: str) -> Family:
    """A family's code is imported when it is first asked for."""
    listed = FAMILIES.get(name) or _installed().get(name)
    if listed is None:
        raise unknown("kind", name, names())
    family = pkgutil.resolve_name(listed) if isinstance(listed, str) else listed
    return family()


def families() -> Iterator[Family]:
    return map(named, names())


def family_of(run: Run) -> Family | None:
    """None for an event of bare tables."""
    detector = run.event.detector
    return detector.family if isinstance(detector, Detector) else None


def exported_names(module: str) -> list[str]:
    prefix = f"{module}."
    return [name.removeprefix(prefix) for family in families() for name in family.exports if name.startswith(prefix)]


def exported(module: str, name: str) -> Any:
    """For the `__getattr__` of a module to which families add names."""
    if not name.startswith("_"):
        for family in families():
            if f"{module}.{name}" in family.exports:
                return explains_arguments(pkgutil.resolve_name(family.exports[f"{module}.{name}"]))
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
