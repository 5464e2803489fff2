"""The panels of a page that shows how well a chain reconstructs. Each family arranges its own page."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.ticker import FormatStrFormatter

from reco.plot.style import BLUE, CYCLE, ORANGE, Picture, picture
from reco.qa.analysis import KINEMATICS
from reco.qa.performance import Performance, Rate

PAGE = (9.5, 9.5, 4, 3)  # of a whole page: its size in inches, and its rows and columns of panels


def draw_points(axes: Any, histogram: Any, values: np.ndarray, errors: Any, **style: Any) -> None:
    import mplhep

    axis = histogram.axes[0]
    style = {"markersize": 5, "elinewidth": 0.8} | style
    mplhep.histplot(values, axis.edges, ax=axes, yerr=errors, xerr=True, histtype="errorbar", **style)
    axes.set(xlabel=axis.label, xlim=axis.edges[[0, -1]])
    if axis.name == "pt":
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))


def draw_rate(axes: Any, rate: Rate, **style: Any) -> None:
    draw_points(axes, rate.total, rate.values(), np.nan_to_num(np.abs(rate.interval() - rate.values())), **style)


def draw_resolutions(panels: Any, found: Performance) -> None:
    for axes, against in zip(panels, ("pt", "eta"), strict=False):
        widths = found.resolution("pt", against)
        draw_points(axes, widths, 100 * widths.values(), False, color=BLUE)
        axes.set(ylabel="σ(pT) / pT [%]", ylim=(0, 1.1 * axes.get_ylim()[1]))
    for name, colour in (("d0", BLUE), ("z0", ORANGE)):
        widths = found.resolution(name)
        draw_points(panels[2], widths, widths.values(), False, color=colour, label=name)
    panels[2].set(ylabel="σ [mm]", ylim=(0, None))
    panels[2].legend()


def draw_pulls(axes: Any, found: Performance) -> None:
    import mplhep

    for name, colour in zip(found.tables["pulls"], CYCLE, strict=False):
        label = "{}: {:+.2f}, {:.2f}, {:.1%}".format(name, *found.pull_moments().loc[name])
        mplhep.histplot(found.pull(name), ax=axes, yerr=False, color=colour, label=label, flow="none")
    axes.set(xlabel="pull", ylabel="tracks", xlim=(-5, 5), ylim=(0, 2.2 * axes.get_ylim()[1]))
    axes.legend(title="mean, width, share outside", fontsize=7.5, title_fontsize=7.5, loc="upper left", labelspacing=0.2)


def draw_figures(axes: Any, found: Performance) -> None:
    axes.axis("off")
    text = f"{found.events} {'events' if found.events > 1 else 'event'}\n{found}"
    axes.text(0, 1, text, family="monospace", va="top", linespacing=1.5, transform=axes.transAxes)


def draw_efficiency_and_fakes(panels: Any, found: Performance, twins: str, fakes: str) -> None:
    """In two rows of three panels. twins: "duplicate" or "clone". fakes: their label."""
    for upper, lower, against in zip(panels[0], panels[1], KINEMATICS, strict=True):
        draw_rate(upper, found.rate("efficiency", against), color=BLUE)
        label = "efficiency" if against == "pt" else f"efficiency above {found.rates['efficiency'].min_pt:g} GeV"
        upper.set(ylabel=label, ylim=(None, 1.005))
        fake_rate = found.rate("fake_rate", against)
        draw_rate(lower, found.rate(f"{twins}_rate", against), color=ORANGE, label=f"{twins}s", elinewidth=3.5, alpha=0.45)
        draw_rate(lower, fake_rate, color=BLUE, label=fakes)
        lower.set(ylabel="share of tracks", ylim=(0, max(0.02, 2 * np.nan_to_num(fake_rate.values()).max())))
    panels[1, 2].legend(ncols=2, loc="upper center")


def plain_page(found: Performance) -> Picture:
    """Each rate against its first axis, and the figures."""
    panel_count = len(found.rates) + 1
    with picture(3.2 * panel_count, 2.8, 1, panel_count, squeeze=False) as (figure, (panels,)):
        for axes, name in zip(panels, found.rates, strict=False):
            draw_rate(axes, found.rate(name), color=BLUE)
            axes.set_ylabel(name)
        draw_figures(panels[-1], found)
    return figure
