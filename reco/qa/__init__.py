"""Judge and explain a run: against truth, by its costs, and why a particle was lost or a cluster assigned."""

from reco.barrel.velocity import beta
from reco.qa.costs import amdahl, kernel_costs
from reco.qa.filter_steps import filter_steps
from reco.qa.histograms import histogram
from reco.qa.questions import match, performance, pulls, why_assigned, why_lost
from reco.qa.timing import event_rate, ladder
from reco.qa.warps import warp

__all__ = [
    "amdahl",
    "beta",
    "event_rate",
    "filter_steps",
    "histogram",
    "kernel_costs",
    "ladder",
    "match",
    "performance",
    "pulls",
    "warp",
    "why_assigned",
    "why_lost",
]
