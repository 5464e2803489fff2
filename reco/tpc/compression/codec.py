"""From a finished run to bytes, and from bytes to an event."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from reco.engine import places
from reco.engine.chain import Chain
from reco.engine.errors import RecoError, within_memory
from reco.engine.event import Event
from reco.engine.lane import Lane, checked_options
from reco.engine.run import Run
from reco.engine.stream import Lanes
from reco.engine.table import Columns, Table
from reco.engine.timeline import Timeline
from reco.tpc.charge_map import Frame
from reco.tpc.compression.columns import Tables
from reco.tpc.compression.container import Container, checksum, pack
from reco.tpc.compression.decoding import DECODING
from reco.tpc.compression.encoding import DROPPED, ENCODED, ENCODING, ROUNDING, WITHOUT_LOOPERS
from reco.tpc.compression.frame import CompressedFrame
from reco.tpc.compression.tables import CHUNK_SECTORS, Residuals, RowStrays, TrailHeads
from reco.tpc.detector import Tpc
from reco.tpc.event import ClusterFrame, TpcEvent
from reco.tpc.fit import Assignments, TrackHits, Tracks
from reco.tpc.ordering import ORDERING
from reco.tpc.packing import Clusters

DECODER_INPUTS: list[type[Table]] = [TrailHeads, RowStrays, Residuals, Frame]


def _encoding_settings(run: Run) -> dict[str, Any]:
    return {name: setting.value for name, setting in run.chain.settings.items() if name.startswith("encoding.")}


def encoded(run: Run, rounding: bool, drop_loopers: bool, on: str | None) -> Run:
    """A run that holds the encoder's tables."""
    is_finished_tpc_run = isinstance(run, Run) and isinstance(run.event, TpcEvent) and run.done
    if not (is_finished_tpc_run and "clusters" in run and "tracks" in run):
        raise RecoError("Only a finished run of a TPC's digits or clusters can be compressed. For a barrel's, use reco.compress.")
    if "fates" in run and not (rounding or drop_loopers):
        return run
    inputs: list[type[Table]] = [Clusters, Tracks, TrackHits, Assignments]
    settings = _encoding_settings(run)
    if rounding:
        settings |= ROUNDING
    if drop_loopers:
        settings |= WITHOUT_LOOPERS
    chain = Chain([ENCODING], inputs=inputs, constants=run.event.detector.tables, products=ENCODED, settings=settings)
    given = Event({})
    given.tables = {table: run.columns(table) for table in inputs}
    return chain.start(given, on or run.places[-1].name).finish()


def _rows_of(columns: Columns, rows: slice | np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def _concatenated(tables: list[Columns]) -> Columns:
    return {name: np.concatenate([columns[name] for columns in tables]) for name in tables[0]}


def chunks_of(run: Run, detector: Tpc) -> list[Tables]:
    """Split the encoder's tables by chunk. The residuals list all trails first, and then all strays."""
    heads = run.columns(TrailHeads)
    strays = run.columns(RowStrays)
    residuals = run.columns(Residuals)
    trail_starts = np.append(0, np.cumsum(heads["clusters"]))
    stray_starts = trail_starts[-1] + np.append(0, np.cumsum(strays["clusters"]))
    chunk_of_trail = residuals["sector"][trail_starts[:-1]] // CHUNK_SECTORS
    n_sectors = 2 * detector.sectors
    chunks: list[Tables] = []
    for number, first_sector in enumerate(range(0, n_sectors, CHUNK_SECTORS)):
        first_trail, end_trail = np.searchsorted(chunk_of_trail, [number, number + 1])
        first_row = first_sector * detector.n_rows
        end_row = min(first_sector + CHUNK_SECTORS, n_sectors) * detector.n_rows
        on_trails = _rows_of(residuals, slice(trail_starts[first_trail], trail_starts[end_trail]))
        of_strays = _rows_of(residuals, slice(stray_starts[first_row], stray_starts[end_row]))
        chunks.append(
            {
                TrailHeads: _rows_of(heads, slice(first_trail, end_trail)),
                RowStrays: _rows_of(strays, slice(first_row, end_row)),
                Residuals: _concatenated([on_trails, of_strays]),
            }
        )
    return chunks


def _chunk_checksums(clusters: Columns, detector: Tpc) -> list[int]:
    first_sectors = np.arange(0, 2 * detector.sectors, CHUNK_SECTORS).astype(np.uint8)
    borders = [*np.searchsorted(clusters["sector"], first_sectors), len(clusters["sector"])]
    return [checksum(_rows_of(clusters, slice(first, end))) for first, end in itertools.pairwise(borders)]


def compress(run: Run, *, rounding: bool = False, drop_loopers: bool = False, on: str | None = None) -> bytes:
    """A finished run's clusters as a compressed frame. By default nothing is lost.

    rounding: keep four significant bits of each charge, and three of each width.
    drop_loopers: leave out the clusters of tracks under 0.05 GeV, and of loopers' later legs.
    on: where the encoder's kernels run; by default where the run ended. A synchronous chain has run them already.
    """
    with within_memory("compress the frame"):
        source = encoded(run, rounding, drop_loopers, on)
        detector = run.event.detector
        is_kept = source.columns("fates")["fate"] != DROPPED
        checksums = _chunk_checksums(_rows_of(run.columns(Clusters), is_kept), detector)
        facts = {
            "number": run.event.number,  # type: ignore[attr-defined]
            "bins": int(run.event.table(Frame)["bins"][0]),
            "losses": _encoding_settings(source),
            "detector": detector.name,
            "description": detector.described(),
        }
        return pack(facts, chunks_of(source, detector), checksums)


@functools.lru_cache(maxsize=16)
def decoder(detector: Tpc) -> Chain:
    return Chain([DECODING, ORDERING], inputs=DECODER_INPUTS, constants=detector.tables, products=[Clusters])


def joined(chunks: list[Tables]) -> Tables:
    """The tables of a whole frame, from those of its chunks. It undoes `chunks_of`."""
    on_trails = []
    of_strays = []
    for chunk in chunks:
        attached = int(chunk[TrailHeads]["clusters"].sum())
        on_trails.append(_rows_of(chunk[Residuals], slice(attached)))
        of_strays.append(_rows_of(chunk[Residuals], slice(attached, None)))
    return {
        TrailHeads: _concatenated([chunk[TrailHeads] for chunk in chunks]),
        RowStrays: _concatenated([chunk[RowStrays] for chunk in chunks]),
        Residuals: _concatenated(on_trails + of_strays),
    }


def open_compressed(data: bytes, **labels: Any) -> CompressedFrame:
    """Undo only the entropy coding. The asynchronous chain decodes the rest itself."""
    container = Container(data)
    with ThreadPoolExecutor() as pool:
        tables = joined(list(pool.map(container.chunk, range(len(container.sizes)))))
    return CompressedFrame(tables, container.detector, bins=container.bins, number=container.number, **labels)


def decode_chunks(container: Container, chunk_of: Callable[[int], Tables], on: str, lanes: int) -> tuple[Columns, Timeline]:
    """Each lane takes the next chunk, so one's transfers overlap another's kernels. `chunk_of` gives a chunk's tables."""
    options = checked_options(lanes)
    detector = container.detector
    chain = decoder(detector)
    ends = np.cumsum([0, *(sizes.attached + sizes.strays for sizes in container.sizes)])
    clusters = {name: np.empty(ends[-1], column.dtype) for name, column in Clusters.table_columns.items()}
    places.place(on).prepare(chain.kernels, "exact")

    def decode(lane: Lane, number: int) -> None:
        with lane.on_host("entropy decoding"):
            event = Event({Frame: {"bins": [container.bins]}})
            event.tables |= chunk_of(number)
            # The decoder expects a count of strays for every row of the chamber.
            strays = event.tables[RowStrays]["clusters"]
            before = number * CHUNK_SECTORS * detector.n_rows
            after = 2 * detector.sectors * detector.n_rows - before - len(strays)
            event.tables[RowStrays] = {"clusters": np.pad(strays, (before, after))}
        decoded = lane.run(chain, event, on).columns(Clusters)
        with lane.on_host("checking"):
            if checksum(decoded) != container.checksums[number]:
                raise RecoError(f"Chunk {number} of the compressed frame does not decode to the clusters that were stored.")
            for name, values in decoded.items():
                clusters[name][ends[number] : ends[number + 1]] = values

    timeline = Timeline()
    list(Lanes(options, timeline).map(decode, range(len(container.sizes))))
    return clusters, timeline


def decompress(data: bytes, on: str = "auto", *, lanes: int = 4) -> ClusterFrame:
    """A compressed frame's clusters, as an event that tracking can start from. Its `timeline` says what each lane did when."""
    with within_memory("decompress the frame"):
        container = Container(data)
        clusters, timeline = decode_chunks(container, container.chunk, on, lanes)
        frame = ClusterFrame(clusters, container.detector, bins=container.bins, number=container.number)
    frame.timeline = timeline
    return frame
