"""Ask a kernel's own helper which cut decided. No kernel needs to be written twice, or to log anything.

The helper runs in Python on a run's real tables, with settings that note each comparison they take part in.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from reco.engine.memory import HOST
from reco.engine.parameters import Parameter
from reco.engine.places.python import TableView, in_python
from reco.engine.run import Run
from reco.engine.steps import Step, Version
from reco.engine.table import Access, Settings

LOOSEST = {"min": 0.0, "max": 1e9}  # by the first word of a cut's name
HALVINGS = 60


class Cut(NamedTuple):
    name: str  # as in chain.settings
    value: float
    threshold: float
    unit: str


class Threshold:
    """A setting's value, which remembers what it was compared with."""

    __array_ufunc__ = None  # makes NumPy's numbers leave the comparison to us

    def __init__(self, cut: Cut, seen: list[Cut]) -> None:
        self.cut = cut
        self.seen = seen

    def __float__(self) -> float:
        return float(self.cut.threshold)

    def __index__(self) -> int:
        return operator.index(self.cut.threshold)  # type: ignore[arg-type]

    def __neg__(self) -> float:
        return -self.cut.threshold


def _define(name: str, compares: bool = False, reflected: bool = False) -> None:
    def method(self: Threshold, other: Any) -> Any:
        other = other.cut.threshold if isinstance(other, Threshold) else other
        if compares:
            self.seen.append(self.cut._replace(value=float(other), threshold=float(self.cut.threshold)))
        operation = getattr(operator, name)
        return operation(other, self.cut.threshold) if reflected else operation(self.cut.threshold, other)

    setattr(Threshold, f"__r{name}__" if reflected else f"__{name}__", method)


for _name in ("lt", "le", "gt", "ge"):
    _define(_name, compares=True)
for _name in ("add", "sub", "mul", "truediv"):
    _define(_name)
    _define(_name, reflected=True)


class Inquiry:
    """The tables that one step read, as attributes of `tables` with its arguments' names.

    A group is there under its own name. So is each of its members, unless an argument has that name.
    """

    def __init__(self, run: Run, step: Step) -> None:
        self.step = step
        self.seen: list[Cut] = []
        self._helpers: dict[Any, Any] = {}
        self._thresholds: list[Threshold] = []
        views = [self._watched(run, argument.before) if argument.before else None for argument in step.arguments]
        members = [inner for binding in step.kernel.bindings for inner in binding.walk()]
        named = {binding.name: binding.bind(views, tuple.__new__) for binding in (*members, *step.kernel.bindings)}
        self.tables = SimpleNamespace(**{name: view for name, view in named.items() if view is not None})

    def _watched(self, run: Run, version: Version) -> Any:
        """A view of a table, in which each setting is a `Threshold`."""
        view = self.view(run, version)
        if issubclass(version.table, Settings):
            for name, declared in version.table.table_columns.items():
                cut = Cut(f"{self.step.processor}.{name}", np.nan, getattr(view, name), declared.unit)
                self._thresholds.append(Threshold(cut, self.seen))
                setattr(view, name, self._thresholds[-1])
        return view

    @staticmethod
    def view(run: Run, version: Version) -> Any:
        return TableView(
            Parameter(version.name, version.table, Access.READ), HOST.adopt(version.table, run.store.on_host(version))
        )

    def ask(self, helper: Callable[..., Any], *arguments: Any) -> Any:
        """Call a helper. Further arguments are this step's tables, by the helper's own names for them."""
        if helper not in self._helpers:
            self._helpers[helper] = in_python(helper)
        names = helper.__code__.co_varnames[len(arguments) : helper.__code__.co_argcount]
        self.seen.clear()
        with np.errstate(all="ignore"):
            return self._helpers[helper](*arguments, *(getattr(self.tables, name) for name in names))

    @property
    def deciding(self) -> Cut:
        """The last comparison of the last call: conditions stop at the one that decides."""
        return self.seen[-1]

    def failing(self, test: Callable[..., Any], *arguments: Any) -> Cut | None:
        """For a test without branches: the first cut that fails it alone, with the value that would just pass."""
        kinds = {threshold: threshold.cut.name.rpartition(".")[2].partition("_")[0] for threshold in self._thresholds}
        cuts = {threshold: threshold.cut for threshold in kinds if kinds[threshold] in LOOSEST}

        def passes(only: Threshold | None, value: float) -> bool:
            for threshold, cut in cuts.items():
                threshold.cut = cut._replace(threshold=value if threshold is only else LOOSEST[kinds[threshold]])
            return bool(self.ask(test, *arguments))

        try:
            if not passes(None, 0):  # even with every cut at its loosest
                return None
            for threshold, cut in cuts.items():
                tight = float(cut.threshold)
                if passes(threshold, tight):
                    continue
                loose = LOOSEST[kinds[threshold]]
                for _ in range(HALVINGS):
                    middle = (tight + loose) / 2
                    if passes(threshold, middle):
                        loose = middle
                    else:
                        tight = middle
                return cut._replace(value=loose, threshold=float(cut.threshold))
            return None
        finally:
            for threshold, cut in cuts.items():
                threshold.cut = cut
