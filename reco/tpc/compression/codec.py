"""From a finished run to bytes, and from bytes to an event."""

from __future__ import annotations

import functools
from collections.abc import Iterable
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


def encoded(run: Run, rounding: bool, drop_loopers: bool, on: str | None) -> Run:
    """A run that holds the encoder's tables."""
    if not (isinstance(run, Run) and isinstance(run.event, TpcEvent) and run.done and "clusters" in run and "tracks" in run):
        raise RecoError("Only a finished run of a TPC's digits or clusters can be compressed. For a barrel's, use reco.compress.")
    if "fates" in run and not (rounding or drop_loopers):
        return run
    inputs: list[type[Table]] = [Clusters, Tracks, TrackHits, Assignments]
    settings = {name: setting.value for name, setting in run.chain.settings.items() if name.startswith("encoding.")}
    settings |= (ROUNDING if rounding else {}) | (WITHOUT_LOOPERS if drop_loopers else {})
    chain = Chain([ENCODING], inputs=inputs, constants=run.event.detector.tables, products=ENCODED, settings=settings)
    given = Event({})
    given.tables = {table: run.columns(table) for table in inputs}
    return chain.start(given, on or run.places[-1].name).finish()


def chunks_of(run: Run, detector: Tpc) -> list[Tables]:
    heads, strays, residuals = (run.columns(table) for table in (TrailHeads, RowStrays, Residuals))
    firsts, chunks = np.append(0, np.cumsum(heads["clusters"])), []
    sectors, stray_firsts = residuals["sector"][firsts[:-1]], firsts[-1] + np.append(0, np.cumsum(strays["clusters"]))
    for sector in range(0, 2 * detector.sectors, CHUNK_SECTORS):
        ends = np.array([sector, min(sector + CHUNK_SECTORS, 2 * detector.sectors)])
        trails, rows = np.searchsorted(sectors // CHUNK_SECTORS, sector // CHUNK_SECTORS + np.arange(2)), ends * detector.n_rows
        parts = slice(*firsts[trails]), slice(*stray_firsts[rows])
        own = {name: np.concatenate([values[part] for part in parts]) for name, values in residuals.items()}
        own_heads = {name: values[slice(*trails)] for name, values in heads.items()}
        chunks.append({TrailHeads: own_heads, RowStrays: {"clusters": strays["clusters"][slice(*rows)]}, Residuals: own})
    return chunks


def _by_chunk(clusters: Columns, detector: Tpc) -> Iterable[Columns]:
    borders = np.searchsorted(clusters["sector"], np.arange(CHUNK_SECTORS, 2 * detector.sectors, CHUNK_SECTORS).astype(np.uint8))
    return (
        dict(zip(clusters, part, strict=True)) for part in zip(*(np.split(v, borders) for v in clusters.values()), strict=True)
    )


def compress(run: Run, *, rounding: bool = False, drop_loopers: bool = False, on: str | None = None) -> bytes:
    """A finished run's clusters as a compressed frame. By default nothing is lost.

    rounding: keep four significant bits of each charge, and three of each width.
    drop_loopers: leave out the clusters of tracks under 0.05 GeV, and of loopers' later legs.
    on: where the encoder's kernels run; by default where the run ended. A synchronous chain has run them already.
    """
    with within_memory("compress the frame"):
        source, event = encoded(run, rounding, drop_loopers, on), run.event
        detector, kept = event.detector, source.columns("fates")["fate"] != DROPPED
        checksums = [checksum(part) for part in _by_chunk({n: v[kept] for n, v in run.columns(Clusters).items()}, detector)]
        losses = {name: setting.value for name, setting in source.chain.settings.items() if name.startswith("encoding.")}
        facts = {"number": event.number, "bins": int(event.table(Frame)["bins"][0]), "losses": losses}  # type: ignore[attr-defined]
        return pack(
            facts | {"detector": detector.name, "description": detector.described()}, chunks_of(source, detector), checksums
        )


@functools.lru_cache(maxsize=16)
def decoder(detector: Tpc) -> Chain:
    return Chain([DECODING, ORDERING], inputs=DECODER_INPUTS, constants=detector.tables, products=[Clusters])


def joined(chunks: list[Tables]) -> Tables:
    """All chunks' tables as those of one."""
    attached = [int(chunk[TrailHeads]["clusters"].sum()) for chunk in chunks]
    tables = {
        table: {name: np.concatenate([chunk[table][name] for chunk in chunks]) for name in table.table_columns}
        for table in DECODER_INPUTS[:2]
    }
    halves = [slice(n) for n in attached] + [slice(n, None) for n in attached]
    pairs = list(zip(chunks * 2, halves, strict=True))
    return tables | {
        Residuals: {
            name: np.concatenate([chunk[Residuals][name][half] for chunk, half in pairs]) for name in Residuals.table_columns
        }
    }


def open_compressed(data: bytes, **labels: Any) -> CompressedFrame:
    """Only entropy-decoded, for the asynchronous chain, which decodes the rest itself."""
    container = Container(data)
    with ThreadPoolExecutor() as pool:
        tables = joined(list(pool.map(container.chunk, range(len(container.sizes)))))
    return CompressedFrame(tables, container.detector, bins=container.bins, number=container.number, **labels)


def decode_chunks(container: Container, chunk_of: Any, on: str, lanes: int) -> tuple[Columns, Timeline]:
    """Each lane takes the next chunk, so one's transfers overlap another's kernels. `chunk_of` gives a chunk's tables."""
    detector, chain, switches = container.detector, decoder(container.detector), checked_options(lanes)
    ends = np.cumsum([0, *(sizes.attached + sizes.strays for sizes in container.sizes)])
    clusters = {name: np.empty(ends[-1], column.dtype) for name, column in Clusters.table_columns.items()}
    places.place(on).prepare(chain.kernels, "exact")

    def decode(lane: Lane, number: int) -> None:
        with lane.on_host("entropy decoding"):
            event = Event({Frame: {"bins": [container.bins]}})
            event.tables |= chunk_of(number)
            before, strays = number * CHUNK_SECTORS * detector.n_rows, event.tables[RowStrays]["clusters"]
            after = 2 * detector.sectors * detector.n_rows - before - len(strays)
            event.tables[RowStrays] = {"clusters": np.pad(strays, (before, after))}
        decoded = lane.run(chain, event, on).columns(Clusters)
        with lane.on_host("checking"):
            if checksum(decoded) != container.checksums[number]:
                raise RecoError(f"Chunk {number} of the compressed frame does not decode to the clusters that were stored.")
            for name, values in decoded.items():
                clusters[name][ends[number] : ends[number + 1]] = values

    list(Lanes(switches, timeline := Timeline()).map(decode, range(len(container.sizes))))
    return clusters, timeline


def decompress(data: bytes, on: str = "auto", *, lanes: int = 4) -> ClusterFrame:
    """A compressed frame's clusters, as an event that tracking can start from. Its `timeline` says what each lane did when."""
    with within_memory("decompress the frame"):
        container = Container(data)
        clusters, timeline = decode_chunks(container, container.chunk, on, lanes)
        frame = ClusterFrame(clusters, container.detector, bins=container.bins, number=container.number)
    frame.timeline = timeline
    return frame
