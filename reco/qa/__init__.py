"""Judge and explain a run: truth matching, performance, histograms, and why a particle was lost or a cluster assigned."""

from reco.qa.filter_steps import filter_steps
from reco.qa.histograms import histogram
from reco.qa.matching import match
from reco.qa.performance import performance
from reco.qa.pulls import pulls
from reco.qa.warps import warp
from reco.qa.why_assigned import why_assigned
from reco.qa.why_lost import why_lost

__all__ = ["filter_steps", "histogram", "match", "performance", "pulls", "warp", "why_assigned", "why_lost"]
