"""A chain: processors in order, with their settings. It never changes; its methods give new chains."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import numbers
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from reco.engine import places
from reco.engine.errors import RecoError, unknown
from reco.engine.event import Event
from reco.engine.kernel import Frozen, Kernel, is_built_in
from reco.engine.lane import Lane
from reco.engine.places import Placed, Placement
from reco.engine.pool import Pool
from reco.engine.run import Run
from reco.engine.steps import Plan, Processor, Step, Version
from reco.engine.stream import Stream, checked_switches
from reco.engine.table import Column, Columns, ListOf, Table, checked_setting

MATH_MODES = ("exact", "fast")
PLACE_KINDS = ("cpu", "gpu", "emulated", "python")
LARGEST_FROZEN = 4096  # bytes of a constant table that are worth compiling in


class Setting(NamedTuple):
    value: int | float
    declared: Column
    version: Version

    def __repr__(self) -> str:
        return f"{self.value:g} {self.declared.unit}".rstrip() + f": {self.declared.meaning}"


class Chain:
    """inputs: the tables that an event brings. constants: those that are the same for every event.
    products: the tables that the digest covers. extras: further tables that `run` keeps.
    labels: the column that gives each cluster's track, or -1, for `compare`.
    limits: whether to refuse an event that passes a table's `most_pairs`.
    need: about how many bytes an event takes, if every table is kept or not. One that cannot fit is refused at once.
    specialise: compile the settings and small constant tables into the kernels.
    options: the arguments from which `reco.chain` builds it again, if that built it.
    """

    def __init__(
        self,
        processors: Iterable[Processor],
        *,
        inputs: Sequence[type[Table]],
        products: Sequence[type[Table]],
        constants: Mapping[type[Table], Columns] | None = None,
        extras: Sequence[type[Table]] = (),
        labels: Column | None = None,
        detector: object = None,
        math: str = "exact",
        settings: Mapping[str, float] | None = None,
        memory_limit: int | None = None,
        limits: bool = True,
        need: Callable[[Event, bool], int] | None = None,
        specialise: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        if memory_limit is not None and not (isinstance(memory_limit, numbers.Real) and 1 <= memory_limit < np.inf):
            raise RecoError(f"memory_limit is a positive number of bytes, not {memory_limit!r}.")
        self.inputs, self.products, self.extras = tuple(inputs), tuple(products), tuple(extras)
        self.constants, self.labels, self.detector = dict(constants or {}), labels, detector
        self.memory_limit = None if memory_limit is None else int(memory_limit)
        self.limits, self.need, self.options = limits, need, dict(options or {})
        self.specialise = bool(specialise)
        self.alternatives: dict[tuple[str, str], tuple[Kernel, ...]] = {}  # by processor and kind of place
        self.chosen: dict[str, str] = {}  # for each processor whose alternative this chain holds, the kind of place
        self._aliases: dict[str, str] = {}
        self._arrange(processors, {})
        self._configure(math, settings or {})

    def _arrange(self, processors: Iterable[Processor], values: Mapping[str, Setting]) -> None:
        self.processors = tuple(processors)
        self.plan = Plan(self.processors, (*self.inputs, *self.constants))
        self.steps: list[Step] = self.plan.steps
        self.kernels: list[Kernel] = list(dict.fromkeys(step.kernel for step in self.steps))
        names = [processor.name for processor in self.processors]
        if twice := {name for name in names if names.count(name) > 1}:
            raise RecoError(f"Two processors are named {twice.pop()}.")
        for step in self.steps:
            if updated := [a.before for a in step.arguments if a.before and a.after and a.before.table in self.constants]:
                raise RecoError(f"{step.kernel_name} updates {updated[0].name}, which is constant. Write a new table instead.")
        self.kept = frozenset(self.results())
        self.settings: dict[str, Setting] = {}
        defaults = {f"{p.name}.{name}": value for p in self.processors for name, value in p.defaults.items()}
        for (processor, table), version in self.plan.settings.items():
            for name, declared in table.table_columns.items():
                if (key := f"{processor}.{name}") in self.settings:
                    raise RecoError(f"The processor {processor} has two settings named {name}.")
                same = key in values and values[key].declared == declared
                value = values[key].value if same else checked_setting(key, declared, defaults.get(key, declared.initial))
                self.settings[key] = Setting(value, declared, version)

    def _configure(self, math: str, settings: Mapping[str, float]) -> None:
        if math not in MATH_MODES:
            raise unknown("math mode", math, MATH_MODES)
        self.math, self.settings = math, dict(self.settings)
        for name, value in settings.items():
            if name not in self.settings:
                raise unknown("setting", name, self.settings)
            self.settings[name] = self.settings[name]._replace(value=checked_setting(name, self.settings[name].declared, value))
        self._fixed: dict[Version, Columns] = {self.plan.given[table]: columns for table, columns in self.constants.items()}
        self._fixed |= {version: {} for version in self.plan.settings.values()}
        for value, declared, version in self.settings.values():
            self._fixed[version][declared.name] = np.array([value], declared.dtype)
        self.programs = [self._specialised(step) if self.specialise else step.kernel for step in self.steps]
        self.pool, self._placed = Pool(), dict[str, Placed]()
        self.chosen_from: Chain | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_placed": {}}

    def _specialised(self, step: Step) -> Kernel:
        def frozen(columns: Columns | None) -> Frozen | None:
            if not columns or not 0 < sum(values.nbytes for values in columns.values()) <= LARGEST_FROZEN:
                return None
            return Frozen(len(next(iter(columns.values()))), tuple(values.tobytes() for values in columns.values()))

        tables = tuple(frozen(self._fixed.get(argument.version)) for argument in step.arguments)
        return step.kernel.variant(frozen=tables) if step.kernel.compiled and any(tables) else step.kernel

    def with_settings(self, settings: Mapping[str, float] | None = None, *, math: str | None = None) -> Chain:
        """The same chain with other values, such as {"doublets.min_pt": 0.5}. Only a specialised chain recompiles."""
        changed = copy.copy(self)
        changed._configure(math or self.math, settings or {})
        return changed

    def with_processors(self, processors: Iterable[Processor]) -> Chain:
        changed = copy.copy(self)
        changed._arrange(processors, self.settings)
        changed._configure(self.math, {})
        return changed

    def replace(self, name: str, kernel: Kernel) -> Chain:
        """The chain with `kernel` in place of every launch of another. The old name still finds it."""
        old = {(step.scope, step.kernel) for step in self.find(name) if name not in (step.processor, step.scope)}
        if not old:
            raise RecoError(f"{name} is a processor. Name one of its kernels.")
        changed = self.with_processors(
            dataclasses.replace(p, kernels=[kernel if (p.scope.name, k) in old else k for k in p.kernels])
            for p in self.processors
        )
        renamed = {p.name_of(k): p.name_of(kernel) for p in self.processors for k in p.kernels if (p.scope.name, k) in old}
        changed._aliases = {alias: renamed.get(now, now) for alias, now in self._aliases.items()} | renamed
        return changed

    def insert(self, *kernels: Kernel, after: str | None = None, before: str | None = None) -> Chain:
        """The chain with more kernels, next to a kernel or processor, and in that processor. By default they come last.

        They take the place of your own kernels of the same names, so a notebook's cell can be run again.
        """
        Processor("the insertion", kernels)
        if after and before:
            raise RecoError("Give either after or before, not both.")
        anchor = self.find(before)[0] if before else self.find(after)[-1] if after else self.steps[-1]
        names, arranged = {kernel.name for kernel in kernels}, {p.name: list[Kernel]() for p in self.processors}
        for step in self.steps:
            own = not step.kernel.built_in or (step.total and not is_built_in(step.kernel.over))
            kept = [] if own and step.kernel.name in names else [step.kernel]
            arranged[step.processor] += kept if step is not anchor else [*kernels, *kept] if before else [*kept, *kernels]
        return self.with_processors(dataclasses.replace(p, kernels=arranged[p.name]) for p in self.processors)

    def only(self, *products: str | type[Table]) -> Chain:
        """The chain on demand: just the kernels that these tables need, and no others to bring to the host."""
        final, wanted = self.plan.visible(len(self.steps)), list[type[Table]]()
        for product in products:
            if not isinstance(name := getattr(product, "table_name", product), str) or name not in final:
                raise unknown("table", name, final)
            table = final[name].table
            wanted += [table, *(listed.items.table for listed in vars(table).values() if isinstance(listed, ListOf))]
        if not (steps := self.plan.leading_to(final[table.table_name] for table in wanted)):
            raise RecoError("Name at least one table that a kernel writes, as in chain.only('clusters').")
        changed, kernels = copy.copy(self), {p: [s.kernel for s in steps if s.processor == p.name] for p in self.processors}
        order = [*self.products, *(version.table for version in final.values())]
        changed.products = tuple(table for table in dict.fromkeys(order) if table in wanted)
        changed.extras, changed.labels = (), self.labels if self.labels and self.labels.table in wanted else None
        changed.options = self.options | {"products": [table.table_name for table in changed.products]}
        changed.alternatives = {key: own for key, own in self.alternatives.items() if key[0] in {s.processor for s in steps}}
        return changed.with_processors(dataclasses.replace(p, kernels=own) for p, own in kernels.items() if own)

    def alternative(self, processor: str, *kernels: Kernel, on: str) -> Chain:
        """The chain in which a processor has other kernels, if a run begins with it `on` that kind of place."""
        if processor not in (names := [p.name for p in self.processors]):
            raise unknown("processor", processor, names)
        if on not in PLACE_KINDS:
            raise unknown("kind of place", on, PLACE_KINDS)
        changed = self.with_settings()
        changed.alternatives = self.alternatives | {(processor, on): tuple(Processor(processor, kernels).kernels)}
        changed.choosing({processor: on})  # so that a mistake shows on any machine
        return changed

    def choosing(self, kinds: Mapping[str, str]) -> Chain:
        """The chain as it is when those processors run on those kinds of place."""
        plain, taken = copy.copy(self), {name: kind for name, kind in kinds.items() if (name, kind) in self.alternatives}
        plain.alternatives, plain.chosen = {}, self.chosen | taken
        own = {name: self.alternatives[name, kind] for name, kind in taken.items()}
        chosen = plain.with_processors(dataclasses.replace(p, kernels=own.get(p.name, p.kernels)) for p in self.processors)
        chosen.chosen_from = self
        return chosen

    def placed(self, on: Placement) -> Placed:
        if (key := repr(on)) not in self._placed:
            self._placed.setdefault(key, places.worked_out(self, on))
        return self._placed[key]

    def fixed_tables(self) -> dict[Version, Columns]:
        """Constants and settings."""
        return self._fixed

    def results(self) -> list[Version]:
        final = self.plan.visible(len(self.steps))
        if missing := [table.table_name for table in (*self.products, *self.extras) if table.table_name not in final]:
            raise RecoError(f"No kernel writes the chain's product {missing[0]}.")
        return [final[table.table_name] for table in (*self.products, *self.extras)]

    def find(self, name: str) -> list[Step]:
        """The steps of a scope or a processor, every launch of a kernel, or the one step with a name such as `evolve#2`."""
        for wanted in filter(None, (name, self._aliases.get(name))):
            if found := [step for step in self.steps if wanted in (step.scope, step.processor, step.label, step.kernel_name)]:
                return found
        raise unknown("kernel or processor", name, [name for step in self.steps for name in (step.processor, step.kernel_name)])

    def start(self, event: Event, on: Placement = "auto") -> Run:
        """A run that waits before the first kernel and keeps every table, for stepping and looking."""
        return Run(self, event, on, history=True)

    def run(self, event: Event, on: Placement = "auto") -> Run:
        """A finished run that keeps only the products. On one GPU the whole chain is a single CUDA graph."""
        return Lane().run(self, event, on)

    def stream(
        self,
        events: Iterable[Event],
        on: Placement = "auto",
        *,
        lanes: int | None = None,
        batch: int = 1,
        pool: bool = True,
        graph: bool = True,
        timeline: bool = False,
        progress: bool = True,
    ) -> Stream:
        """Finished runs, in the order of the events. Only twice as many events as are in flight are read ahead.

        lanes: events, or batches, in flight; by default 4 on a GPU, and one for each core of a CPU.
        batch: events that share each launch of a graph.
        pool: False asks the driver afresh for each table's memory. graph: False launches the kernels one by one.
        timeline: note every kernel and transfer in the stream's `timeline`.
        """
        switches = checked_switches(self.usual_lanes(on) if lanes is None else lanes, batch, pool, graph)
        return Stream(self, events, on, switches, timeline, progress)

    def usual_lanes(self, on: Placement) -> int:
        return sum({place.name: place.usual_lanes for place in self.placed(on).distinct}.values())

    def __repr__(self) -> str:
        listed, first_with = dict[str, str](), dict[tuple, str]()
        for stage, members in itertools.groupby(self.processors, lambda processor: processor.stage):
            processors = list(members)
            span = f"{processors[0].name} to {processors[-1].name}"
            if (first := first_with.setdefault(tuple(p.kernels for p in processors), span)) != span and stage:
                listed[stage] = f"{span}, with the kernels of {first}"
            else:
                listed |= {p.name: ", ".join(dict.fromkeys(map(p.name_of, p.kernels))) for p in processors}
        width = max(map(len, listed), default=0)
        indent = " " * (width + 4)
        lines = [textwrap.fill(f"  {name:{width}}  {kernels}", 100, subsequent_indent=indent) for name, kernels in listed.items()]
        return "\n".join([f"Chain of {len(self.steps)} kernel launches, {self.math} maths", *lines])
