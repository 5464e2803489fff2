"""The lab's views as matplotlib figures, for papers and slides. Each shows itself in a cell, and has `savefig`."""
# ruff: noqa: F401

from reco.plot.arena import arena
from reco.plot.comparisons import difference_map, differing_tracks, overlay, report, ulps
from reco.plot.events import event
from reco.plot.identification import beta, dedx
from reco.plot.lanes import lanes
from reco.plot.quality import performance
from reco.plot.recording import load_recording, record
from reco.plot.runs import column, kalman, memory, pulls, timeline
from reco.plot.warps import warp
from reco.tpc.display.compression import bit_budget, bits
