"""From the bytes of a compressed frame to an event."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from reco.engine import places
from reco.engine.chain import Chain
from reco.engine.errors import RecoError, within_memory
from reco.engine.event import typed_columns
from reco.engine.lane import Lane, checked_options
from reco.engine.run import Run
from reco.engine.stream import Lanes
from reco.engine.table import Columns, Table
from reco.engine.timeline import Timeline
from reco.tpc.charge_map import Frame
from reco.tpc.compression import streams, version_1
from reco.tpc.compression.checksums import positions_checksum
from reco.tpc.compression.chunks import joined, pad_rows_of, rows_of, sectors_of_chunks
from reco.tpc.compression.columns import CodedColumns, coded_columns
from reco.tpc.compression.container import Container, malformed
from reco.tpc.compression.conversion import FROM_NUMBERS, AcceptedClusters, Chunk
from reco.tpc.compression.decoding import DECODING
from reco.tpc.compression.frame import CompressedFrame
from reco.tpc.compression.frequencies import Contexts, Symbols
from reco.tpc.compression.rans import WordRanges, Words
from reco.tpc.compression.streams import Streams, interleaved_streams
from reco.tpc.compression.tables import RESIDUAL_TABLES, RowStrays, Tables, event_of
from reco.tpc.detector import Tpc
from reco.tpc.event import ClusterFrame
from reco.tpc.ordering import ORDERING
from reco.tpc.packing import Clusters

CHUNK_INPUTS: list[type[Table]] = [Chunk, Frame, CodedColumns, Contexts, Symbols, WordRanges, Words]
HOST_PLACES = ("cpu", "emulated", "python")
DEVICE_LANES = 6


@functools.lru_cache(maxsize=16)
def chunk_decoder(detector: Tpc, version: int, to_clusters: bool) -> Chain:
    """The chain from a chunk's words to its residuals, or on to its clusters."""
    processors = [version_1.ENTROPY_DECODING if version == 1 else streams.ENTROPY_DECODING, FROM_NUMBERS]
    inputs: list[type[Table]] = CHUNK_INPUTS if version == 1 else [*CHUNK_INPUTS, Streams]
    products = RESIDUAL_TABLES
    if to_clusters:
        processors += [DECODING, ORDERING]
        products = [Clusters]
    return Chain(processors, inputs=inputs, constants=detector.tables, products=[*products, AcceptedClusters])


class ChunkDecoder:
    """Decodes the chunks of one file, several at a time."""

    def __init__(self, container: Container, on: str, lanes: int | None, *, to_clusters: bool) -> None:
        self.container = container
        self.sectors = sectors_of_chunks(container.detector)
        self.chain = chunk_decoder(container.detector, container.version, to_clusters)
        place = places.place(on)
        self.on = {"*": on}
        if container.version == 1 and place.kind not in HOST_PLACES:
            self.on[version_1.ENTROPY_DECODING.name] = "cpu"  # one thread of a GPU would take far longer
        self.keeps_memory = to_clusters and place.has_graphs  # recording a graph takes longer than decoding a frame
        if lanes is not None:
            self.options = checked_options(lanes)
        elif self.keeps_memory and container.version > 1:  # a chunk has too few threads to fill a GPU
            self.options = checked_options(DEVICE_LANES, batch=-(-len(self.sectors) // DEVICE_LANES))
        else:
            self.options = checked_options(min(place.usual_lanes, len(self.sectors)) if place.kind == "cpu" else DEVICE_LANES)
        # Before the lanes start, since they would hand Python's lock around in every step of this.
        self.events = [event_of(self._inputs(number)) for number in range(len(self.sectors))]
        self.chain.start(self.events[0], self.on).prepare(len(self.chain.steps))

    def _inputs(self, number: int) -> Tables:
        container = self.container
        chunk = container.chunks[number]
        first_pad_row = pad_rows_of(self.sectors[number], container.detector).start
        starts = np.cumsum(chunk.stream_words) - chunk.stream_words
        return container.model | {
            Chunk: typed_columns(Chunk, {"first_pad_row": [first_pad_row], "checksum": [chunk.numbers_checksum]}),
            Frame: typed_columns(Frame, {"bins": [container.bins]}),
            CodedColumns: coded_columns(chunk.sizes),
            Streams: interleaved_streams(chunk.sizes.records),
            WordRanges: typed_columns(WordRanges, {"start": starts, "count": chunk.stream_words}),
            Words: {"word": np.require(chunk.words, np.uint32, ["ALIGNED"])},
        }

    def _for_each_chunk(self, work: Callable[[Lane, int, Run], Any], timeline: Timeline | None = None) -> list[Any]:
        """Each lane decodes the next batch of chunks and works on their runs, so one's transfers overlap another's kernels."""

        def decode(lane: Lane, numbers: range) -> list[Any]:
            results = []
            for number, run in zip(numbers, lane.runs(self.chain, [self.events[k] for k in numbers], self.on), strict=True):
                if not run.columns(AcceptedClusters)["is_sound"][0]:
                    raise malformed(f"the streams of chunk {number} are damaged")
                results.append(work(lane, number, run))
            return results

        chunks = range(len(self.events))
        size = self.options.batch or 1
        batches = [chunks[first : first + size] for first in chunks[::size]]
        try:
            return [result for results in Lanes(self.options, timeline).map(decode, batches) for result in results]
        finally:
            if not self.keeps_memory:
                self.chain.pool.release()

    def residuals(self) -> Tables:
        def residuals_of(lane: Lane, number: int, run: Run) -> Tables:
            tables = {table: run.columns(table) for table in RESIDUAL_TABLES}
            tables[RowStrays] = rows_of(tables[RowStrays], pad_rows_of(self.sectors[number], self.container.detector))
            return tables

        return joined(self._for_each_chunk(residuals_of))

    def _check(self, clusters: Columns, number: int) -> None:
        """The clusters are sorted, so the first and the last show whether all lie in the chunk."""
        sector = clusters["sector"]
        is_in_chunk = all(int(end) in self.sectors[number] for end in (*sector[:1], *sector[-1:]))
        checksum = positions_checksum(clusters, self.container.version)
        if not is_in_chunk or checksum != self.container.chunks[number].positions_checksum:
            raise RecoError(f"Chunk {number} of the compressed frame does not decode to the clusters that were stored.")

    def clusters(self, timeline: Timeline) -> Columns:
        ends = np.cumsum([0, *(chunk.sizes.clusters for chunk in self.container.chunks)])
        clusters = {name: np.empty(ends[-1], column.dtype) for name, column in Clusters.table_columns.items()}

        def join(lane: Lane, number: int, run: Run) -> None:
            decoded = run.columns(Clusters)
            with lane.on_host("checking"):
                self._check(decoded, number)
            with lane.on_host("joining"):
                for name, values in decoded.items():
                    clusters[name][ends[number] : ends[number + 1]] = values

        self._for_each_chunk(join, timeline)
        return clusters


def open_compressed(data: bytes, on: str = "cpu", **labels: Any) -> CompressedFrame:
    """Undo only the entropy coding. The asynchronous chain decodes the rest itself."""
    with within_memory("open the compressed frame"):
        container = Container(data)
        tables = ChunkDecoder(container, on, None, to_clusters=False).residuals()
        return CompressedFrame(tables, container.detector, bins=container.bins, number=container.number, **labels)


def decompress(data: bytes, on: str = "auto", *, lanes: int | None = None) -> ClusterFrame:
    """A compressed frame's clusters, as an event that tracking can start from. Its `timeline` says what each lane did when.

    lanes: chunks in flight. By default a GPU decodes all at once, and a CPU one for each core.
    """
    timeline = Timeline()
    with within_memory("decompress the frame"):
        container = Container(data)
        clusters = ChunkDecoder(container, on, lanes, to_clusters=True).clusters(timeline)
    frame = ClusterFrame.of_checked(clusters, container.detector, bins=container.bins, number=container.number)
    frame.timeline = timeline
    return frame
