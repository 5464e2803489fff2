"""A detector that is read out in time slices, each with its own collisions.

All slices are searched at once. Each has bins of its own, so that no doublet, track or vertex mixes two.
"""

from dataclasses import replace

import numpy as np
from numpy import int8, int32

from reco import kernels as rk
from reco.pixels.clustering import ClusterSpans, measure_clusters
from reco.pixels.sorting import SortedCells
from reco.silicon.binning import SORTING_BY_AZIMUTH, HitNotes, Occupancy, bin_in_time_slice, sorting_by_azimuth
from reco.silicon.layers import PHI_BINS, Layers, PhiGrid
from reco.tracking.association import TrackHits
from reco.tracking.beam_tracks import SORTING_BY_Z, Z_BINS, TracksAtBeam, TrackSlices, ZBins, bin_if_precise, sorting_by_z
from reco.tracking.fit import Tracks
from reco.tracking.hits import Hits, Taken

MOST_SLICES = 4096


class LayerSlices(rk.Table):
    """One row for each layer in each time slice."""

    layer = rk.column(int32, "A row of the layers.")


class SliceGrid(rk.Table):
    """4096 rows for each time slice, for tables that bin its tracks."""

    unused = rk.column(int8, "Only the number of rows matters.")


class HitSlices(rk.Table, cleared=False):
    """When each hit was read out."""

    time_slice = rk.column(int32, "Its time slice.")


def grids(n_layers: int, n_slices: int) -> dict[type[rk.Table], rk.Columns]:
    """These tables grow with the time frame, so they come with the event and not with the detector."""
    layer = np.tile(np.arange(n_layers, dtype=int32), n_slices)
    return {
        LayerSlices: {"layer": layer},
        PhiGrid: {"layer": np.repeat(layer, PHI_BINS)},
        SliceGrid: {"unused": np.zeros(n_slices * Z_BINS, int8)},
    }


@rk.kernel(over=ClusterSpans)
def note_slices(i: int, spans: ClusterSpans, cells: SortedCells, slices: rk.Out[HitSlices]) -> None:
    """A cluster's time slice is that of its first cell."""
    slices.time_slice[i] = cells.time[spans.root[i]]


def bin_of_sliced_hit(i: int, hits: Hits, slices: HitSlices, taken: Taken, layers: Layers, noted: rk.Out[HitNotes]) -> int:
    return bin_in_time_slice(i, slices.time_slice[i], hits, taken, layers, noted)


def bin_of_sliced_track(
    i: int, tracks: Tracks, listed: TrackHits, hit_slices: HitSlices, at_beam: TracksAtBeam, slices: rk.Out[TrackSlices]
) -> int:
    """A track's time slice is that of its first hit."""
    slices.time_slice[i] = hit_slices.time_slice[listed.hit[tracks.first_hit[i]]]
    return bin_if_precise(i, slices.time_slice[i], at_beam)


count_sliced_bins = sorting_by_azimuth(bin_of_sliced_hit, "count_sliced_bins")[0]
count_sliced_tracks = sorting_by_z(bin_of_sliced_track, "count_sliced_tracks")[0]


def sliced(processor: rk.Processor) -> rk.Processor:
    """A processor of the silicon chain, for time slices. Only the kernels that first sort into bins differ."""
    swaps = {
        measure_clusters: [measure_clusters, note_slices],
        SORTING_BY_AZIMUTH[0]: [count_sliced_bins],
        SORTING_BY_Z[0]: [count_sliced_tracks],
    }
    kernels = [new for old in processor.kernels for new in swaps.get(old, [old])]
    return replace(processor, kernels=kernels, rows={**processor.rows, Occupancy: LayerSlices, ZBins: SliceGrid})
