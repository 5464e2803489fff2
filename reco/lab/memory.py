"""The arena, what lives on the host and on the device, what is stale, and what crossed over."""

from __future__ import annotations

import itertools

import ipywidgets as widgets
import pandas as pd

from reco import plot
from reco.engine.run import Run
from reco.lab import markup
from reco.lab.panel import RunPanel


def residence(run: Run) -> pd.DataFrame:
    """For each table and memory: "current", "stale" if only an older version is there, or empty."""
    latest, where = run.chain.plan.visible(run.position), dict[str, dict[str, str]]()
    for version, copies in sorted(run.store.copies.items(), key=lambda item: item[0].writer):
        if version.name in latest:
            state = "current" if latest[version.name] is version else "stale"
            where.setdefault(version.name, {}).update({memory.name: state for memory in copies})
    sizes = {name: max(b.bytes for b in run.store.copies[latest[name]].values()) for name in where}
    table = pd.DataFrame.from_dict(where, "index").reindex(list(where)).fillna("")
    return table.assign(bytes=sizes.values())


class Memory(RunPanel):
    def __init__(self, run: Run, *, active: bool = True) -> None:
        super().__init__(run, active)
        self.need_history()
        self.content = widgets.HTML()
        self.children = self.message, self.content
        self.refresh()

    @property
    def residence(self) -> pd.DataFrame:
        return residence(self.run)

    def draw(self) -> None:
        moves, needed = [], [transfer for transfer in self.run.transfers if transfer.reason != "view"]
        for (reason, source, destination), group in itertools.groupby(needed, lambda t: (t.reason, t.source, t.destination)):
            tables = list(group)
            names = ", ".join(f"{transfer.table} {markup.size(transfer.bytes)}" for transfer in tables)
            moves.append(
                (reason, markup.place(destination, f"{source} → {destination}"), markup.size(sum(t.bytes for t in tables)), names)
            )
        table = self.residence.iloc[::-1]
        memories = list(table.columns[:-1])
        states = (
            [
                name,
                markup.size(values.bytes),
                *(markup.place(m, "current") if values[m] == "current" else values[m] for m in memories),
            ]
            for name, values in table.iterrows()
        )
        self.content.value = (
            plot.arena(self.run, (5.2, 3.2)).svg()
            + plot.memory(self.run, (5, 2.2)).svg()
            + markup.heading(f"Copied for kernels: {markup.size(sum(transfer.bytes for transfer in needed))}, latest first")
            + (
                markup.table(["for", "way", "size", "tables"], moves[::-1])
                if moves
                else markup.paragraph("Nothing has crossed yet.", "muted")
            )
            + markup.heading("Where each table lives, latest first")
            + markup.paragraph("Stale means that a kernel on the other side has changed the table since.", "muted")
            + markup.table(["table", "size", *memories], states)
        )
