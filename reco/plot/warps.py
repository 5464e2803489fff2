"""One warp, request by request."""

from __future__ import annotations

import numpy as np
from matplotlib.colors import ListedColormap

from reco import qa
from reco.engine.run import Run
from reco.plot.style import BLUE, GREEN, GREY, ORANGE, RED, SKY, Picture, picture
from reco.qa.warps import SECTOR_BYTES, WARP


def warp(run: Run, kernel: str, index: int = 0, requests: int = 24) -> Picture:
    """Time runs downwards. Each change of colour along a row is another sector to fetch; a gap is an idle thread."""
    traced = qa.warp(run, kernel, index)
    table = traced.requests.head(requests)
    sectors = traced.sectors[:requests]
    in_shared = table.column.str.startswith("shared").to_numpy(bool)
    rows = np.arange(len(table))
    with picture(9, 1.2 + 0.17 * len(table), 1, 2, sharey=True, width_ratios=(3, 1.2)) as (figure, (threads, cost)):
        colours = np.ma.masked_where(sectors < 0, np.where(in_shared[:, None], 3, sectors % 3))
        palette = ListedColormap([BLUE, SKY, ORANGE, GREEN])
        threads.pcolormesh(
            np.arange(WARP + 1) - 0.5,
            np.arange(len(table) + 1) - 0.5,
            colours,
            cmap=palette,
            vmin=-0.5,
            vmax=3.5,
            ec="white",
            lw=0.4,
        )
        threads.set_yticks(rows, [f"{row.action} {row.column}" for row in table.itertuples()], fontsize=7.5)
        threads.set(
            xlabel=f"thread (colour: which sector{'; green: shared memory' if in_shared.any() else ''})",
            ylim=(len(table) - 0.4, -0.6),
        )
        cost.barh(rows, table.sectors * ~in_shared, color=GREY, label="fetched")
        cost.barh(rows, table.bytes / SECTOR_BYTES * ~in_shared, color=BLUE, height=0.45, label="asked for")
        cost.set(xlabel="sectors of 32 bytes", xlim=(0, WARP))
        cost.legend(loc=(0, 1.0), ncols=2, fontsize=7.5, columnspacing=0.8)
        for row in np.flatnonzero(np.diff(table.barriers)):
            for axes in (threads, cost):
                axes.axhline(row + 0.5, color=RED, linewidth=2)
            cost.text(WARP, row + 0.35, "barrier", color=RED, ha="right", va="bottom", fontsize=7.5)
        left_out = f" (the first {requests} drawn)" if len(traced.requests) > requests else ""
        figure.suptitle(f"{traced!r}{left_out}", fontsize=9)
    return figure
