"""Widgets with JavaScript of their own.

anywidget drops every update to a widget whose script took over 2 s to load, as it does on a busy computer.
So the lab has few such widgets, and what changes in them travels in a plain widget, their feed.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets as widgets
import traitlets


def source(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


class Feed(widgets.Widget):
    value = traitlets.Any().tag(sync=True)


class Scripted(anywidget.AnyWidget):
    _feed = traitlets.Instance(Feed).tag(sync=True, **widgets.widget_serialization)

    def __init__(self, value: Any, received: Callable[..., None]) -> None:
        super().__init__(_feed=Feed(value=value))
        self.on_msg(lambda _, content, __: received(**content))

    @property
    def value(self) -> Any:
        return self._feed.value

    @value.setter
    def value(self, value: Any) -> None:
        self._feed.value = value


class ClickableHtml(Scripted):
    """HTML in which a click on an element with the id `act-NAME-NUMBER` calls `clicked(NAME, NUMBER)`."""

    _esm = source("clickable.js")

    def __init__(self, clicked: Callable[[str, int], None]) -> None:
        super().__init__("", lambda id: clicked(id.split("-")[1], int(id.split("-")[2])))
