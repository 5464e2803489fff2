"""What all panels share. A panel holds no state of the run: it watches the run, so clicks and Python stay in step."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import ipywidgets as widgets
import traitlets

from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.engine.state import NO_HISTORY
from reco.engine.steps import Step
from reco.lab import markup
from reco.lab.scripted import source

STYLE = f"<style>{source('lab.css')}</style>"


class Focus(traitlets.HasTraits):
    """What the panels of one run point at."""

    selected: Any = traitlets.Tuple()  # ("hit", row) or ("track", row), and the table's version when it was chosen
    lit: Any = traitlets.Any()  # a scene from the differences panel


_focuses: weakref.WeakKeyDictionary[Run, Focus] = weakref.WeakKeyDictionary()


def focus_of(run: Run) -> Focus:
    return _focuses.setdefault(run, Focus())


class Panel(widgets.VBox):
    active = traitlets.Bool(True, help="False while it is in a hidden tab, where it does not redraw.")

    def __init__(self, active: bool) -> None:
        self._style = widgets.HTML(STYLE, layout={"display": "none"})
        super().__init__(active=active)
        self.add_class("reco")
        self.message, self._drawing, self._stale = widgets.HTML(), False, False
        self.observe(lambda _: self.refresh() if self._stale else None, "active")

    @traitlets.validate("children")
    def _with_style(self, proposal: Any) -> tuple[Any, ...]:
        """Any panel may be shown alone, so each brings the style sheet."""
        return *(child for child in proposal.value if child is not self._style), self._style

    @property
    def error(self) -> bool:
        return "reco-error" in self.message.value

    def draw(self) -> None:
        raise NotImplementedError

    def refresh(self, *_: Any) -> None:
        self._stale = not self.active
        if self.active and not self._drawing:
            self._drawing = True  # setting a control's value while drawing is not a click
            try:
                with self.showing_errors():
                    self.draw()
            finally:
                self._drawing = False

    @contextlib.contextmanager
    def showing_errors(self, busy: str = "") -> Iterator[None]:
        """A widget's callback has no cell to raise in."""
        self.message.value = markup.paragraph(busy, "muted") if busy else ""
        try:
            yield
            self.message.value = self.message.value if self.error else ""
        except KeyboardInterrupt:
            self.message.value = markup.paragraph("Interrupted. The run stands after the last kernel that finished.", "muted")
        except Exception as error:
            self.message.value = markup.paragraph(error if isinstance(error, RecoError) else repr(error), "error")

    def button(self, label: str, action: Callable[[], Any], tip: str, icon: str = "", busy: str = "") -> widgets.Button:
        def clicked(_: Any) -> None:
            with self.showing_errors(busy):
                action()

        made = widgets.Button(description=label, tooltip=tip, icon=icon, layout={"width": "auto"})
        made.on_click(clicked)
        return made

    def on_change(self, control: Any, action: Callable[[Any], Any]) -> Any:
        def changed(change: Any) -> None:
            if not self._drawing:
                with self.showing_errors():
                    action(change.new)

        control.observe(changed, "value")
        return control

    def bound(self, name: str, control: Any) -> Any:
        """Ties a control to the panel's attribute of that name. Either redraws."""
        traitlets.link((self, name), (control, "value"))
        self.observe(self.refresh, name)
        return control

    def __repr__(self) -> str:
        return f"<reco.lab.{type(self).__name__}: a widget, which needs a running notebook>"


class RunPanel(Panel):
    def __init__(self, run: Run, active: bool = True) -> None:
        if not isinstance(run, Run):
            raise RecoError(f"{type(self).__name__} shows a run, from chain.start(event), not a {type(run).__name__}.")
        super().__init__(active)
        self.run, self.focus = run, focus_of(run)
        run.observe(self.refresh)

    def need_history(self) -> None:
        if not self.run.keeps_history:
            raise RecoError(NO_HISTORY)

    @property
    def current(self) -> Step:
        """The kernel under the cursor: the last that ran, or else the first."""
        return self.run.chain.steps[max(self.run.position - 1, 0)]

    def select(self, *, hit: int | None = None, track: int | None = None) -> None:
        """As a click in the display does. With neither, nothing is selected."""
        if hit is None and track is None:
            self.focus.selected = ()
            return
        kind, table, row = ("hit", self._hit_table, hit) if track is None else ("track", "tracks", track)
        version = self.run.version(table)
        if row not in range(self.run.store.rows(version.size)):
            raise RecoError(f"There is no {kind} {row}: the event has {self.run.store.rows(version.size):,}, numbered from 0.")
        self.focus.selected = kind, int(row or 0), weakref.ref(self._buffers(table)[0])

    @property
    def _hit_table(self) -> str:
        """A TPC's points are hits from the start, and never clusters."""
        return "clusters" if "clusters" in self.run.chain.plan.visible(len(self.run.chain.steps)) else "hits"

    def _buffers(self, table: str) -> list[Any]:
        """Of a table's first version with these rows. A later kernel may fill in more, such as a track's vertex."""
        now = self.run.version(table)
        same_rows = [version for version in self.run.store.copies if version.table is now.table and version.size is now.size]
        return list(self.run.store.copies[min(same_rows, key=lambda version: version.writer)].values())

    @property
    def selected(self) -> tuple[str, int] | None:
        """("hit", row) or ("track", row). It lapses when its table is undone, since rows may then mean other things."""
        if not self.focus.selected:
            return None
        kind, row, buffer = self.focus.selected
        table = self._hit_table if kind == "hit" else "tracks"
        alive = table in self.run and buffer() in self._buffers(table)
        return (kind, row) if alive else None


def row(*children: Any) -> widgets.HBox:
    return widgets.HBox(children).add_class("reco-row")


def dropdown(options: Any, label: str = "") -> widgets.Dropdown:
    return widgets.Dropdown(options=options, description=label, layout={"width": "auto"})


def number(label: str, kind: Any = widgets.IntText, **options: Any) -> Any:
    return kind(description=label, layout={"width": f"{75 + 7 * len(label)}px"}, **options)
