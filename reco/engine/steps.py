"""From kernels' signatures to a plan: which table each kernel sees, how large it is, and when it dies."""

from __future__ import annotations

import typing
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reco.engine.errors import RecoError
from reco.engine.kernel import Kernel, Scan
from reco.engine.scope import NO_SCOPE, Scope
from reco.engine.table import Access, Appended, RowRule, Settings, Table, Total


@dataclass(frozen=True)
class Processor:
    """A named group of kernels. Each processor has its own values for the settings that its kernels read.

    defaults: values in place of those that the settings declare. stage: a name that neighbouring processors share.
    rows: rules in place of those that the tables which it writes declare.
    """

    name: str
    kernels: Sequence[Kernel]
    description: str = ""
    defaults: Mapping[str, float] = field(default_factory=dict, hash=False)
    stage: str = ""
    rows: Mapping[type[Table], RowRule] = field(default_factory=dict, hash=False)
    scope: Scope = NO_SCOPE

    def __post_init__(self) -> None:
        object.__setattr__(self, "kernels", tuple(self.kernels))
        for kernel in self.kernels:
            if not isinstance(kernel, Kernel):
                raise RecoError(f"{kernel!r} in the processor {self.name} is not a kernel. Decorate it with @kernel(over=...).")

    def within(self, scope: Scope) -> Processor:
        return replace(self, name=scope.named(self.name), stage=f"{scope.name} {self.stage}".strip(), scope=scope)

    def name_of(self, kernel: Kernel) -> str:
        """A kernel of your own keeps its name in any scope."""
        return self.scope.named(kernel.name) if kernel.built_in else kernel.name

    def __repr__(self) -> str:
        return f"<processor {self.name}: {', '.join(dict.fromkeys(kernel.name for kernel in self.kernels))}>"


@dataclass(frozen=True, eq=False)
class Size:
    """A row count that several tables may share. Unless it is `fixed`, only a run knows its value."""

    fixed: int | None = None


@dataclass(frozen=True, eq=False)
class Version:
    """A table as one kernel left it. It never changes: an update makes a new version."""

    table: type[Table]
    name: str
    size: Size
    writer: int = -1  # given from outside


@dataclass(frozen=True)
class Argument:
    before: Version | None  # None for Out
    after: Version | None  # None for a table that is only read

    @property
    def version(self) -> Version:
        """What the kernel holds in its hands."""
        version = self.after or self.before
        assert version is not None
        return version

    @property
    def appends(self) -> bool:
        return self.before is None and self.version.table.table_rows is Appended


@dataclass(frozen=True, eq=False)
class Step:
    """One launch of a kernel. A kernel that runs again gets a name such as `evolve#2`."""

    index: int
    name: str
    processor: str
    kernel: Kernel
    threads: Size
    arguments: tuple[Argument, ...]
    total: Size | None  # what a scan counts
    needs: frozenset[Version]  # what it reads, and what gives its tables their sizes
    scope: str = ""

    @property
    def kernel_name(self) -> str:
        """With its scope's name in front."""
        return self.name.partition("#")[0]

    @property
    def label(self) -> str:
        """A name that stands for this launch alone, even if it is a kernel's first."""
        return self.name if "#" in self.name else f"{self.name}#1"

    @property
    def reads(self) -> list[Version]:
        return [argument.before for argument in self.arguments if argument.before]

    @property
    def writes(self) -> list[Version]:
        return [argument.after for argument in self.arguments if argument.after]

    def __repr__(self) -> str:
        return f"<step {self.index}: {self.name}, in {self.processor}>"


class Plan:
    def __init__(self, processors: Sequence[Processor], given: Iterable[type[Table]]) -> None:
        self.given = {table: Version(table, table.table_name, Size()) for table in given}
        self.settings: dict[tuple[str, type[Table]], Version] = {}
        self.steps: list[Step] = []
        self._latest = dict(self.given)
        self._visible: dict[int, dict[str, Version]] = {}
        self._totals: dict[type[Table], Step] = {}  # the last scan of each
        launches: Counter[str] = Counter()
        for processor in processors:
            for kernel in processor.kernels:
                launches[name := processor.name_of(kernel)] += 1
                self.steps.append(self._step(kernel, name if launches[name] == 1 else f"{name}#{launches[name]}", processor))
        self.last_use = {version: step.index for step in self.steps for version in step.reads + step.writes}
        for name, count in Counter(table.table_name for table in self._latest).items():
            if count > 1:
                raise RecoError(f"Two different tables are named {name}. If you redefined it, define its kernels again too.")

    @property
    def versions(self) -> list[Version]:
        """All but the settings, in an order that follows from the kernels alone."""
        return [*self.given.values(), *(version for step in self.steps for version in step.writes)]

    @property
    def sizes(self) -> list[Size]:
        totals = (step.total for step in self.steps if step.total)
        return list(dict.fromkeys([*(version.size for version in self.versions), *totals, *(s.threads for s in self.steps)]))

    def leading_to(self, wanted: Iterable[Version]) -> list[Step]:
        """The steps without which these tables would be different."""
        needed, steps = set(wanted), []
        for step in reversed(self.steps):
            if needed.intersection(step.writes):
                needed |= step.needs
                steps.append(step)
        return steps[::-1]

    def visible(self, position: int) -> Mapping[str, Version]:
        """Each table's latest version, when `position` kernels have run."""
        if position not in self._visible:
            written = (version for step in self.steps[:position] for version in step.writes)
            self._visible[position] = {version.name: version for version in (*self.given.values(), *written)}
        return self._visible[position]

    def _step(self, kernel: Kernel, name: str, processor: Processor) -> Step:
        index, scoped = len(self.steps), processor.scope.table
        fresh, over = [scoped(table) for table in kernel.tables(Access.OUT)], scoped(kernel.over)
        rules = {scoped(table): rule for table, rule in processor.rows.items()}
        sizes, needs = dict[type[Table], Size](), set[Version]()

        def existing(table: type[Table]) -> Version:
            if issubclass(table, Settings):
                return self.settings.setdefault((processor.name, table), Version(table, f"{processor.name} settings", Size(1)))
            if table not in self._latest:
                raise RecoError(f"{name} needs the table {table.table_name}, but no earlier kernel writes it.")
            needs.add(self._latest[table])
            return self._latest[table]

        def size_of(table: type[Table]) -> Size:
            return fresh_size(table) if table in fresh else existing(table).size

        def fresh_size(table: type[Table]) -> Size:
            rule = rules.get(table, table.table_rows)
            if table in sizes:
                return sizes[table]
            if rule is None:
                return threads()
            if isinstance(rule, Total):
                if (ranges := scoped(rule.ranges)) not in self._totals:
                    raise RecoError(f"{name} writes {table.table_name}, but {ranges.table_name} is not scanned before it.")
                scan = self._totals[ranges]
                needs.update(scan.writes)
                return typing.cast(Size, scan.total)
            if isinstance(rule, int):
                return sizes.setdefault(table, Size(rule))
            return size_of(scoped(rule)) if issubclass(rule, Table) else sizes.setdefault(table, Size())

        def threads() -> Size:
            return existing(over).size if over.table_rows in (None, Appended) else size_of(over)

        arguments = []
        for table, access in ((scoped(parameter.table), parameter.access) for parameter in kernel.parameters):
            before = None if access is Access.OUT else existing(table)
            size = before.size if before else fresh_size(table)
            arguments.append(Argument(before, None if access is Access.READ else Version(table, table.table_name, size, index)))
        total = Size() if isinstance(kernel, Scan) else None
        step = Step(
            index, name, processor.name, kernel, threads(), tuple(arguments), total, frozenset(needs), processor.scope.name
        )
        self._latest |= {version.table: version for version in step.writes}
        if step.total:
            self._totals[over] = step
        return step
