"""Judge and explain a run: truth matching, performance, histograms, and why a particle was lost or a cluster assigned."""

from reco.qa.filter_steps import filter_steps
from reco.qa.histograms import histogram
from reco.qa.questions import match, performance, pulls, why_assigned, why_lost
from reco.qa.warps import warp

__all__ = ["filter_steps", "histogram", "match", "performance", "pulls", "warp", "why_assigned", "why_lost"]
