"""One scope of a run, seen as a run of its own with the plain names. So all that knows a detector alone works on it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from reco.engine.chain import Chain
from reco.engine.errors import unknown
from reco.engine.run import Run
from reco.engine.scope import NO_SCOPE
from reco.engine.steps import Version
from reco.engine.table import Table


def _chain_of(whole: Chain, scope: str) -> Chain:
    def own(tables: Iterable[type[Table]]) -> dict[type[Table], type[Table]]:
        return {table: table.table_origin[1] for table in tables if table.table_origin and table.table_origin[0] == scope}

    prefix = f"{scope}_"
    processors = [
        dataclasses.replace(p, name=p.name.removeprefix(prefix), stage=p.stage.removeprefix(scope).strip(), scope=NO_SCOPE)
        for p in whole.processors
        if p.scope.name == scope
    ]
    if not processors:
        raise unknown("part of this chain", scope, [p.scope.name for p in whole.processors if p.scope.name])
    labels = [getattr(plain, whole.labels.name) for plain in own([whole.labels.table]).values()] if whole.labels else []
    return Chain(
        processors,
        inputs=list(own(whole.inputs).values()),
        products=list(own(whole.products).values()),
        extras=list(own(whole.extras).values()),
        constants={plain: whole.constants[table] for table, plain in own(whole.constants).items()},
        labels=next(iter(labels), None),
        math=whole.math,
        settings={name.removeprefix(prefix): own.value for name, own in whole.settings.items() if name.startswith(prefix)},
    )


def part_of(whole: Run, scope: str) -> Run:
    event = whole.event.part(scope)
    part = Run(_chain_of(whole.chain, scope), event, "cpu", whole.keeps_history)
    pairs = list(zip((step for step in whole.chain.steps if step.scope == scope), part.chain.steps, strict=True))
    part.places = [whole.places[outer.index] for outer, _ in pairs]
    part.restored = [whole.restored[outer.index] for outer, _ in pairs if outer.index < len(whole.restored)]
    shared: dict[Version, Version] = {}
    for outer, inner in (pair for pair in pairs if pair[0].index < whole.position):
        part.launches.append(whole.launches[outer.index]._replace(step=inner.name))
        shared |= dict(zip(outer.writes, inner.writes, strict=True))
        sizes = [
            (outer.total, inner.total),
            *((one.size, other.size) for one, other in zip(outer.writes, inner.writes, strict=True)),
        ]
        part.store.sizes |= {new: whole.store.rows(old) for old, new in sizes if old and new}
    part.store.borrow(whole.store, shared)
    return part
