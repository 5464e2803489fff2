"""How well a chain reconstructs, on one page."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.ticker import FormatStrFormatter

from reco import qa
from reco.barrel.truth.performance import BarrelPerformance
from reco.engine.run import Run
from reco.plot.style import BLUE, CYCLE, GREEN, ORANGE, Picture, picture
from reco.qa.performance import Performance, Rate
from reco.qa.pulls import PARAMETERS
from reco.tpc.truth.performance import TpcPerformance


def _points(axes: Any, histogram: Any, values: np.ndarray, errors: Any, **style: Any) -> None:
    import mplhep

    axis = histogram.axes[0]
    style = {"markersize": 5, "elinewidth": 0.8} | style
    mplhep.histplot(values, axis.edges, ax=axes, yerr=errors, xerr=True, histtype="errorbar", **style)
    axes.set(xlabel=axis.label, xlim=axis.edges[[0, -1]])
    if axis.name == "pt":
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))


def _rate(axes: Any, rate: Rate, **style: Any) -> None:
    _points(axes, rate.total, rate.values(), np.nan_to_num(np.abs(rate.interval() - rate.values())), **style)


def _resolutions(panels: Any, found: Performance) -> None:
    for axes, against in zip(panels, ("pt", "eta"), strict=False):
        widths = found.resolution("pt", against)
        _points(axes, widths, 100 * widths.values(), False, color=BLUE)
        axes.set(ylabel="σ(pT) / pT [%]", ylim=(0, 1.1 * axes.get_ylim()[1]))
    for name, colour in (("d0", BLUE), ("z0", ORANGE)):
        widths = found.resolution(name)
        _points(panels[2], widths, widths.values(), False, color=colour, label=name)
    panels[2].set(ylabel="σ [mm]", ylim=(0, None))
    panels[2].legend()


def _pulls(axes: Any, found: Performance) -> None:
    import mplhep

    for name, colour in zip(PARAMETERS, CYCLE, strict=False):
        label = "{}: {:+.2f}, {:.2f}, {:.1%}".format(name, *found.pull_moments().loc[name])
        mplhep.histplot(found.pull(name), ax=axes, yerr=False, color=colour, label=label, flow="none")
    axes.set(xlabel="pull", ylabel="tracks", xlim=(-5, 5), ylim=(0, 2.2 * axes.get_ylim()[1]))
    axes.legend(title="mean, width, share outside", fontsize=7.5, title_fontsize=7.5, loc="upper left", labelspacing=0.2)


def _figures(axes: Any, found: Performance) -> None:
    axes.axis("off")
    text = f"{found.events} event{'s' * (found.events > 1)}\n{found}"
    axes.text(0, 1, text, family="monospace", va="top", linespacing=1.5, transform=axes.transAxes)


def _barrel_page(found: BarrelPerformance) -> Picture:
    with picture(9.5, 9.5, 4, 3) as (figure, panels):
        for right, wrong, against in zip(*panels[:2], ("pt", "eta", "phi"), strict=True):
            for name, label, colour in (("its_tpc", "ITS–TPC", BLUE), ("trd", "TRD", ORANGE), ("tof", "TOF", GREEN)):
                _rate(right, found.rate(f"{name}_efficiency", against), color=colour, label=label)
                _rate(wrong, found.rate(f"{name}_wrong", against), color=colour)
            right.set(ylabel="matched rightly" + "\nabove 0.5 GeV" * (against != "pt"), ylim=(0.5, 1.01))
            wrong.set(ylabel="wrong share of matches", ylim=(0, 0.1))
        panels[0, 1].legend(loc="lower center")
        _resolutions(panels[2], found)
        _pulls(panels[3, 0], found)
        for axes in (*panels[:2, 1], panels[2, 1]):
            axes.set_xlim(-1, 1)
        widths = found.resolution("pt_tpc")
        _points(panels[2, 0], widths, 100 * widths.values(), False, color=ORANGE, label="the TPC alone")
        panels[2, 0].autoscale(axis="y")
        panels[2, 0].set_ylim(bottom=0)
        panels[2, 0].errorbar([], [], xerr=[], fmt=".", color=BLUE, label="combined")
        panels[2, 0].legend(loc="upper center", frameon=True)
        _figures(panels[3, 1], found)
        panels[3, 2].axis("off")
    return figure


def performance(runs: Performance | Run | Iterable[Run]) -> Picture:
    """Efficiency, fakes and duplicates with 68% intervals, resolutions, pulls, and vertices or dE/dx; or a barrel's matches."""
    found = runs if isinstance(runs, Performance) else qa.performance(runs)
    if isinstance(found, BarrelPerformance):
        return _barrel_page(found)
    is_tpc = isinstance(found, TpcPerformance)
    twin = "clone" if is_tpc else "duplicate"
    with picture(9.5, 9.5, 4, 3) as (figure, panels):
        for efficiency, fakes, against in zip(*panels[:2], ("pt", "eta", "phi"), strict=True):
            _rate(efficiency, found.rate("efficiency", against), color=BLUE)
            efficiency.set(ylabel="efficiency" + " above 0.2 GeV" * (against != "pt"), ylim=(None, 1.005))
            _rate(fakes, found.rate(f"{twin}_rate", against), color=ORANGE, label=f"{twin}s", elinewidth=3.5, alpha=0.45)
            _rate(fakes, found.rate("fake_rate", against), color=BLUE, label="fakes" if is_tpc else "all fakes")
            fakes.set(
                ylabel="share of tracks", ylim=(0, max(0.02, 2 * np.nan_to_num(found.rate("fake_rate", against).values()).max()))
            )
        panels[1, 2].legend(ncols=2, loc="upper center")
        _resolutions(panels[2], found)
        _pulls(panels[3, 0], found)
        if isinstance(found, TpcPerformance):
            panels[3, 1].hist(found.dedx_ratios(), np.linspace(0.6, 1.4, 41), color=BLUE)
            panels[3, 1].set(xlabel="dE/dx over Bethe–Bloch", ylabel="tracks")
            for axes in (*panels[:2, 1], panels[2, 1]):
                axes.set_xlim(-1, 1)
        else:
            _rate(panels[3, 1], found.vertex_efficiency(), color=BLUE)
            panels[3, 1].set(ylabel="isolated collisions found", xlabel="matched tracks of the collision", ylim=(0, 1.03))
        _figures(panels[3, 2], found)
    return figure
