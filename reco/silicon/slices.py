"""A detector that is read out in time slices, each with its own collisions.

All slices are searched at once. Each has bins of its own, so that no doublet, track or vertex mixes two.
"""

from dataclasses import replace

import numpy as np
from numpy import int8, int32

from reco.engine.kernel import kernel
from reco.engine.steps import Processor
from reco.engine.table import Columns, Out, Table, column
from reco.pixels.clustering import ClusterSpans, measure_clusters
from reco.pixels.sorting import SortedCells
from reco.silicon.binning import Azimuths, Occupancy, PhiBins, count_bins, count_hit
from reco.silicon.layers import PHI_BINS, Layers, PhiGrid
from reco.tracking.association import TrackHits
from reco.tracking.beam_tracks import SORTING_BY_Z, Z_BINS, TracksAtBeam, TrackSlices, ZBins, bin_if_precise, sorting_by_z
from reco.tracking.fit import Tracks
from reco.tracking.hits import Hits, Taken

MOST_SLICES = 4096


class LayerSlices(Table):
    """One row for each layer in each time slice."""

    layer = column(int32, "The sheet's layer.")


class SliceGrid(Table):
    """4096 rows for each time slice, for tables that bin its tracks."""

    unused = column(int8, "Only the number of rows matters.")


class HitSlices(Table, cleared=False):
    """When each hit was read out."""

    time_slice = column(int32, "Its time slice.")


def grids(layers: int, slices: int) -> dict[type[Table], Columns]:
    """They grow with the frame, so they come with the event and not with the detector."""
    sheets = np.tile(np.arange(layers, dtype=int32), slices)
    rows = {"unused": np.zeros(slices * Z_BINS, int8)}
    return {LayerSlices: {"layer": sheets}, PhiGrid: {"layer": np.repeat(sheets, PHI_BINS)}, SliceGrid: rows}


@kernel(over=ClusterSpans)
def note_slices(i: int, spans: ClusterSpans, cells: SortedCells, slices: Out[HitSlices]) -> None:
    """A cluster's time slice is that of its first cell."""
    slices.time_slice[i] = cells.time[spans.root[i]]


@kernel(over=Hits)
def count_sliced_bins(
    i: int,
    hits: Hits,
    slices: HitSlices,
    taken: Taken,
    layers: Layers,
    azimuths: Out[Azimuths],
    bins: Out[PhiBins],
    occupancy: Out[Occupancy],
) -> None:
    """Find each hit's azimuth, and count the free hits in each bin of each time slice."""
    count_hit(i, slices.time_slice[i], hits, taken, layers, azimuths, bins, occupancy)


def bin_of_sliced_track(
    i: int, tracks: Tracks, listed: TrackHits, hit_slices: HitSlices, at_beam: TracksAtBeam, slices: Out[TrackSlices]
) -> int:
    """A track's time slice is that of its first hit."""
    slices.time_slice[i] = hit_slices.time_slice[listed.hit[tracks.first_hit[i]]]
    return bin_if_precise(i, slices.time_slice[i], at_beam)


count_sliced_tracks = sorting_by_z(bin_of_sliced_track, "count_sliced_tracks")[0]


def sliced(processor: Processor) -> Processor:
    """A processor of the silicon chain, for time slices. Only the kernels that first sort into bins differ."""
    swaps = {
        measure_clusters: [measure_clusters, note_slices],
        count_bins: [count_sliced_bins],
        SORTING_BY_Z[0]: [count_sliced_tracks],
    }
    kernels = [new for old in processor.kernels for new in swaps.get(old, [old])]
    return replace(processor, kernels=kernels, rows={**processor.rows, Occupancy: LayerSlices, ZBins: SliceGrid})
