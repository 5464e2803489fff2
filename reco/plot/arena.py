"""The arena over the course of a chain: where each table lies, from its writer to its last reader."""

from __future__ import annotations

from collections import defaultdict

from matplotlib.patches import Rectangle

from reco.engine.arena import Layout
from reco.engine.run import Run
from reco.plot.runs import label_processors
from reco.plot.style import CYCLE, INK, Picture, picture


def layout_of(run: Run) -> Layout:
    """As on a GPU, with the inputs and products in it, but without headroom. Tables that are yet to come take no room."""
    plan = run.chain.plan
    known = [version for version in plan.last_use if version.writer < run.position]
    rows = defaultdict(int, {version.size: run.store.rows(version.size) for version in known})
    kept = [version for version in run.chain.results() if version.writer >= 0]
    return Layout(plan, rows, kept=kept, resident=run.chain.fixed_tables().keys() & plan.last_use.keys())


def arena(run: Run, size: tuple[float, float] = (9, 4.2)) -> Picture:
    """Each box is a table. Boxes side by side use the same memory at different times."""
    layout = layout_of(run)
    steps = len(run.chain.steps)
    with picture(*size) as (figure, axes):
        for room in layout.rooms:
            if room.born < run.position and room.bytes > layout.bytes / 2000:
                left = max(room.born, 0) - 0.5
                right = min(room.dies, steps - 1) + 0.5
                low = room.offset / 1e6
                height = room.bytes / 1e6
                colour = CYCLE[int(room.born) % len(CYCLE)]
                axes.add_patch(
                    Rectangle((left, low), right - left, height, facecolor=colour, alpha=0.5, edgecolor=INK, linewidth=0.3)
                )
                inches = 0.88 * size[0] * (right - left) / steps, 0.62 * size[1] * room.bytes / layout.bytes
                if min(inches) > 0.09 and max(inches) > 0.052 * len(room.version.name):
                    turned = 90 * (inches[0] <= 0.052 * len(room.version.name))
                    axes.text(
                        (left + right) / 2,
                        low + height / 2,
                        room.version.name,
                        ha="center",
                        va="center",
                        fontsize=6.5,
                        rotation=turned,
                    )
        if not run.done:
            axes.axvline(run.position - 0.5, color=INK, linewidth=1)
        title = f"{layout.bytes / 1e6:,.1f} MB with reuse, {layout.bytes_without_reuse / 1e6:,.1f} MB without"
        axes.set(ylabel="place in the arena [MB]", ylim=(0, 1.02 * layout.bytes / 1e6))
        axes.set_title(title if run.done else f"{title}, so far", loc="left")
        label_processors(axes, run)
    return figure
