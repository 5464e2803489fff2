"""The silicon chain. Each processor has its own file; here they are in running order."""

from collections.abc import Mapping

from reco.engine.chain import Chain
from reco.silicon.automaton import automaton_for
from reco.silicon.binning import BINNING
from reco.silicon.candidates import CANDIDATES
from reco.silicon.clustering import CLUSTERING, CellClusters, Clusters
from reco.silicon.detector import Detector
from reco.silicon.doublets import DOUBLETS
from reco.silicon.hits import HITS
from reco.silicon.sorting import SORTING, Cells
from reco.silicon.triplets import TRIPLETS
from reco.tracking.association import Assignments, TrackHits, association
from reco.tracking.fit import FIT, REFIT, Tracks
from reco.tracking.hits import Hits


def silicon_chain(
    detector: Detector, pixels_only: bool, math: str, settings: Mapping[str, float] | None, memory_limit: int | None
) -> Chain:
    finding = [BINNING, DOUBLETS, TRIPLETS, automaton_for(detector.layout.most_layers), CANDIDATES]
    return Chain(
        [SORTING, CLUSTERING, HITS, *finding, FIT, association(), REFIT],
        inputs=[Cells],
        constants=detector.tables(pixels_only),
        products=[Clusters, Hits, Tracks, TrackHits, Assignments],
        extras=[CellClusters],
        labels=Assignments.track,
        detector=detector,
        math=math,
        settings=settings,
        memory_limit=memory_limit,
    )
