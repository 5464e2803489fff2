"""The silicon chain's tables, for naming them in a kernel of your own. docs/reference.md lists their columns."""


__all__ = [
    *("Modules", "Layers", "LayerPairs", "Cells", "ModuleCells", "SortedCells", "Links", "Roots", "CellClusters", "Clusters"),
    *("Hits", "PhiBins", "BinnedHits", "HitDoublets", "Doublets", "DoubletTriplets", "Triplets", "Paths"),
    *("Candidates", "CandidateHits", "Qualities", "Standings", "Claims", "Owners"),
    *("TrackLists", "TrackHits", "Assignments", "Tracks"),
]
