"""The silicon chain. Each processor has its own file; here they are in running order."""

from collections.abc import Mapping

from reco.engine.chain import Chain
from reco.silicon.automaton import automaton_for
from reco.silicon.binning import BINNING
from reco.silicon.candidates import CANDIDATES
from reco.silicon.clustering import CLUSTERING, CellClusters, Clusters
from reco.silicon.detector import Detector
from reco.silicon.doublets import DOUBLETS
from reco.silicon.following import following
from reco.silicon.hits import HITS
from reco.silicon.passes import PASSES, in_pass
from reco.silicon.sorting import SORTING, Cells
from reco.silicon.triplets import TRIPLETS
from reco.tracking.association import Assignments, TrackHits, association
from reco.tracking.fit import FIT, REFIT, Tracks
from reco.tracking.hits import Hits
from reco.tracking.merging import MERGING, PASS_ASSOCIATION
from reco.tracking.smoothing import SMOOTHING


def silicon_chain(
    detector: Detector, pixels_only: bool, math: str, settings: Mapping[str, float] | None, memory_limit: int | None
) -> Chain:
    seeding = [BINNING, DOUBLETS, TRIPLETS, automaton_for(detector.pixel_layout.most_layers), CANDIDATES]
    finding = [*seeding, FIT, association()]
    if not pixels_only:
        finding = [p for one in PASSES for p in in_pass(one, [*seeding, following(one.seeds_in_strips), FIT, PASS_ASSOCIATION])]
        finding += [MERGING, SMOOTHING]
    return Chain(
        [SORTING, CLUSTERING, HITS, *finding, REFIT],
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
