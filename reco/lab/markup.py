"""Small pieces of HTML. Everything that passes through here is escaped, unless it is marked as `Markup`."""

from __future__ import annotations

import functools
import html
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from reco.engine.run import Run
from reco.plot.style import place_colour

LONGEST_BLOCK = 6  # values shown of one row of a column


class Markup(str):
    """Text that is HTML already."""


def text(value: Any) -> str:
    if isinstance(value, Markup):
        return value
    if isinstance(value, np.ndarray):
        return " ".join(map(text, value.ravel()[:LONGEST_BLOCK])) + " …" * (value.size > LONGEST_BLOCK)
    return f"{value:.6g}" if isinstance(value, float | np.floating) else html.escape(str(value))


def paragraph(value: Any, style: str = "") -> str:
    return f'<p class="reco-{style}">{text(value)}</p>'


def heading(value: Any) -> str:
    return f"<p><b>{text(value)}</b></p>"


def _cells(tag: str, values: Iterable[Any]) -> str:
    wraps = ' class="reco-long"'
    return "".join(f"<{tag}{wraps * (type(value) is str and len(value) > 30)}>{text(value)}</{tag}>" for value in values)


def table(header: Sequence[Any], rows: Iterable[Iterable[Any]]) -> str:
    body = "".join(f"<tr>{_cells('td', row)}</tr>" for row in rows)
    return f'<div class="reco-scroll"><table><tr>{_cells("th", header)}</tr>{body}</table></div>'


def frame(data: pd.DataFrame) -> str:
    return table(list(data.columns), data.itertuples(index=False))


def facts(pairs: Mapping[str, Any]) -> str:
    body = "".join(f"<tr><th>{text(name)}</th><td>{text(value)}</td></tr>" for name, value in pairs.items())
    return f'<table class="reco-facts">{body}</table>'


def table_rows(run: Run, name: str, rows: range) -> str:
    """Some rows of a run's table. Pointing at a column's name shows its meaning."""
    declared, columns = run.version(name).table.table_columns, run.columns(name)
    header = [Markup(f'<span title="{text(c.meaning)}">{text(c.label)}</span>') for c in declared.values()]
    return table(["row", *header], ([row, *(values[row] for values in columns.values())] for row in rows))


def place(name: str, words: str | None = None) -> Markup:
    return Markup(f'<span class="reco-dot" style="background:{place_colour(name)}"></span>{text(words or name)}')


@functools.lru_cache(maxsize=256)
def python(source: str) -> str:
    """A long line wraps, and goes on further in than it began."""
    coloured = highlight(source, PythonLexer(stripnl=False), HtmlFormatter(nowrap=True)).splitlines()
    indents = [len(line) - len(line.lstrip()) + 4 for line in source.splitlines()]
    lines = (
        f'<div style="padding-left:{n}ch;text-indent:-{n}ch">{line or " "}</div>'
        for n, line in zip(indents, coloured, strict=False)
    )
    return f'<pre class="reco-source">{"".join(lines)}</pre>'


def size(count: int) -> str:
    return f"{count / 1e6:.2f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB" if count >= 1e3 else f"{count} B"
