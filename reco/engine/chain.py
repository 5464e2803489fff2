"""A chain: processors in order, with their settings. It never changes; its methods give new chains."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import numbers
import textwrap
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from reco.engine.arena import Arena
from reco.engine.errors import RecoError, unknown
from reco.engine.event import Event
from reco.engine.kernel import Kernel, is_built_in
from reco.engine.places import Placement
from reco.engine.run import Run
from reco.engine.steps import Plan, Processor, Step, Version
from reco.engine.table import Access, Column, Columns, Table, checked_setting

MATH_MODES = ("exact", "fast")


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
        options: Mapping[str, Any] | None = None,
    ) -> None:
        if memory_limit is not None and not (isinstance(memory_limit, numbers.Real) and 1 <= memory_limit < np.inf):
            raise RecoError(f"memory_limit is a positive number of bytes, not {memory_limit!r}.")
        self.inputs, self.products, self.extras = tuple(inputs), tuple(products), tuple(extras)
        self.constants, self.labels, self.detector = dict(constants or {}), labels, detector
        self.memory_limit = None if memory_limit is None else int(memory_limit)
        self.limits, self.need, self.options = limits, need, dict(options or {})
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
        for kernel in self.kernels:
            if updated := [table for table in kernel.tables(Access.INOUT) if table in self.constants]:
                raise RecoError(f"{kernel.name} updates {updated[0].table_name}, which is constant. Write a new table instead.")
        self.results()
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
        self.graphs: dict[str, Any] = {}
        self.arena: Arena | None = None
        self.graph_lock = threading.Lock()

    def with_settings(self, settings: Mapping[str, float] | None = None, *, math: str | None = None) -> Chain:
        """The same chain with other values, such as {"doublets.min_pt": 0.5}. No setting recompiles a kernel."""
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
        old = {step.kernel for step in self.find(name) if step.processor != name}
        if not old:
            raise RecoError(f"{name} is a processor. Name one of its kernels.")
        changed = self.with_processors(
            dataclasses.replace(p, kernels=[kernel if k in old else k for k in p.kernels]) for p in self.processors
        )
        gone = {k.name for k in old}
        changed._aliases = {a: kernel.name if n in gone else n for a, n in self._aliases.items()} | dict.fromkeys(
            gone, kernel.name
        )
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

    def fixed_tables(self) -> dict[Version, Columns]:
        """Constants and settings."""
        return self._fixed

    def results(self) -> list[Version]:
        final = self.plan.visible(len(self.steps))
        if missing := [table.table_name for table in (*self.products, *self.extras) if table.table_name not in final]:
            raise RecoError(f"No kernel writes the chain's product {missing[0]}.")
        return [final[table.table_name] for table in (*self.products, *self.extras)]

    def find(self, name: str) -> list[Step]:
        """The steps of a processor, every launch of a kernel, or the one step with a name such as `evolve#2`."""
        for wanted in (name, self._aliases.get(name)):
            if found := [step for step in self.steps if wanted in (step.processor, step.label, step.kernel.name)]:
                return found
        raise unknown("kernel or processor", name, [name for step in self.steps for name in (step.processor, step.kernel.name)])

    def start(self, event: Event, on: Placement = "auto") -> Run:
        """A run that waits before the first kernel and keeps every table, for stepping and looking."""
        return Run(self, event, on, history=True)

    def run(self, event: Event, on: Placement = "auto") -> Run:
        """A finished run that keeps only the products. On one GPU the whole chain is a single CUDA graph."""
        return Run(self, event, on, history=False).finish()

    def __repr__(self) -> str:
        listed, first_with = dict[str, str](), dict[tuple, str]()
        for stage, members in itertools.groupby(self.processors, lambda processor: processor.stage):
            processors = list(members)
            span = f"{processors[0].name} to {processors[-1].name}"
            if (first := first_with.setdefault(tuple(p.kernels for p in processors), span)) != span and stage:
                listed[stage] = f"{span}, with the kernels of {first}"
            else:
                listed |= {p.name: ", ".join(dict.fromkeys(kernel.name for kernel in p.kernels)) for p in processors}
        width = max(map(len, listed), default=0)
        indent = " " * (width + 4)
        lines = [textwrap.fill(f"  {name:{width}}  {kernels}", 100, subsequent_indent=indent) for name, kernels in listed.items()]
        return "\n".join([f"Chain of {len(self.steps)} kernel launches, {self.math} maths", *lines])
