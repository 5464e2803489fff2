"""Browse any table, and histogram any column."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets
import traitlets

from reco import plot, qa
from reco.engine.errors import unknown
from reco.engine.run import Run
from reco.lab import markup
from reco.lab.panel import RunPanel, dropdown, number, row

PAGE = 8  # rows
LATEST = "(just written)"


class Tables(RunPanel):
    table = traitlets.Unicode(LATEST, help="A table's name. By default it follows the cursor.")
    column = traitlets.Unicode("")
    first_row = traitlets.Int(0)

    def __init__(self, run: Run, *, active: bool = True) -> None:
        super().__init__(run, active)
        self.table_box = self.on_change(dropdown([LATEST], "table"), lambda name: setattr(self, "table", name))
        self.column_box = self.on_change(dropdown([], "column"), lambda name: setattr(self, "column", name))
        self.observe(self.refresh, ["table", "column"])
        self.rows, self.picture = widgets.HTML(), widgets.HTML()
        paging = self.bound("first_row", number("from row", step=PAGE))
        self.children = row(self.table_box, paging), self.message, self.rows, row(self.column_box), self.picture
        self.refresh()

    @property
    def shown(self) -> str:
        if self.table != LATEST:
            return self.table
        written = [version.name for version in self.current.writes if version.name in self.run]
        return written[0] if written and self.run.position else self.run.tables[0]

    @property
    def histogram(self) -> Any:
        """The `hist` object of the column on show."""
        self.active = True
        return qa.histogram(self.run, self.shown, self.column_box.value)

    def draw(self) -> None:
        self.rows.value = self.picture.value = ""
        self.table_box.options = list(dict.fromkeys([LATEST, *self.run.tables, self.table]))
        self.table_box.value = self.table
        version = self.run.version(self.shown)
        columns, count = version.table.table_columns, self.run.store.rows(version.size)
        known = {
            name
            for other in self.run.chain.plan.visible(len(self.run.chain.steps)).values()
            for name in other.table.table_columns
        }
        if self.column and self.column not in known:
            raise unknown("column", self.column, columns)
        self.column_box.options = list(columns)
        self.column_box.value = column = self.column if self.column in columns else next(iter(columns))
        first = max(0, min(self.first_row, count - 1))
        self.rows.value = (
            markup.heading(f"{version.name}: {count:,} rows")
            + markup.paragraph(version.table.__doc__ or "", "muted")
            + markup.table_rows(self.run, version.name, range(first, min(first + PAGE, count)))
        )
        self.picture.value = (
            markup.paragraph(columns[column].meaning, "muted") + plot.column(self.run, version.name, column, (5, 2)).svg()
        )
