"""The bytes of a compressed frame. docs/compression.md describes them."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import struct
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from reco.engine.errors import RecoError, about
from reco.engine.memory import HOST, check_need
from reco.engine.table import Columns
from reco.tpc.compression import entropy
from reco.tpc.compression.columns import CODED, Sizes, Tables, context_of, to_columns, to_tables
from reco.tpc.compression.tables import CHUNK_SECTORS
from reco.tpc.description import described_tpc
from reco.tpc.detector import MOST_BINS

MAGIC = b"RECOTPC\n"
FORMAT_VERSION = 1
START = struct.Struct("<8sII")  # the magic, the version, and the header's length
DIGEST_BYTES = 32
CLUSTERS_FOR_A_BYTE = 8  # at most. A smaller file is padded, so that no header can claim more than its file could hold.
BYTES_TO_DECODE = 60  # for each cluster, at the peak
TABLE_BYTES = sum(coded.contexts for coded in CODED.values()) * entropy.TOKENS


def checksum(clusters: Columns) -> int:
    """A CRC of the positions and flags, in canonical order. It shows if the decoder predicts otherwise than the encoder."""
    value = 0
    for name in ("sector", "row", "time_and_flags", "packed_pad"):
        value = zlib.crc32(np.ascontiguousarray(clusters[name], clusters[name].dtype.newbyteorder("<")).data, value)
    return value


def _encode_column(
    name: str, chunks: Sequence[tuple[Columns, Sizes]], pool: ThreadPoolExecutor
) -> tuple[np.ndarray, list[tuple[bytes, bytes]]]:
    """The column's table of frequencies, which all chunks share, and each chunk's two blocks of words."""
    values = [columns[name] for columns, _ in chunks]
    contexts = list(pool.map(lambda chunk: context_of(name, *chunk), chunks))
    counts = list(pool.map(entropy.counted, values, contexts, itertools.repeat(CODED[name].contexts)))
    table = entropy.tokens_of(np.sum(counts, axis=0))
    return table, list(pool.map(entropy.encode, values, contexts, itertools.repeat(table)))


def pack(facts: dict[str, Any], chunks: Sequence[Tables], checksums: Sequence[int]) -> bytes:
    """The bytes of a file. `facts` has the frame's number, bins, detector, description and losses."""
    tables = []
    chunk_blocks: list[list[bytes]] = [[] for _ in chunks]
    with ThreadPoolExecutor() as pool:
        as_columns = list(pool.map(to_columns, chunks))
        for name in CODED:
            table, encoded = _encode_column(name, as_columns, pool)
            tables.append(table)
            for blocks, new_blocks in zip(chunk_blocks, encoded, strict=True):
                blocks.extend(new_blocks)
    frequencies = zlib.compress(np.concatenate(tables).tobytes(), 9)
    chunk_sizes = [sizes for _, sizes in as_columns]
    listed = [
        {"sizes": list(sizes), "checksum": value, "bytes": [len(block) for block in blocks]}
        for sizes, value, blocks in zip(chunk_sizes, checksums, chunk_blocks, strict=True)
    ]
    facts = facts | {"frequencies": len(frequencies), "chunks": listed}
    header = json.dumps(facts, separators=(",", ":"), sort_keys=True).encode()
    start = START.pack(MAGIC, FORMAT_VERSION, len(header))
    content = b"".join([start, header, frequencies, *itertools.chain(*chunk_blocks)])
    n_clusters = sum(sizes.attached + sizes.strays for sizes in chunk_sizes)
    content = content.ljust(n_clusters // CLUSTERS_FOR_A_BYTE + 1, b"\0")
    return content + hashlib.sha256(content).digest()


@contextlib.contextmanager
def _malformed() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError, RecursionError, zlib.error) as error:
        raise RecoError(f"The compressed frame is malformed, though its checksum is right: {error!s:.200}") from error


def _whole(value: object, most: int) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise ValueError(f"its header has {value!r} where a number up to {most:,} belongs")
    return value


class Container:
    """Checks all that can be checked without decoding, and then decodes any chunk's columns."""

    def __init__(self, data: Any) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise RecoError(
                f"A compressed frame is bytes, as from reco.tpc.compress or path.read_bytes(), not a {type(data).__name__}."
            )
        data = memoryview(bytes(data))
        if data[: len(MAGIC)] != MAGIC[: len(data)] or not len(data):
            raise RecoError("This is not a compressed frame: it does not begin with RECOTPC.")
        if len(data) >= START.size:
            _, version, _ = START.unpack_from(data)
            if version != FORMAT_VERSION:
                raise RecoError(
                    f"The compressed frame has the format version {version}, and this release of reco reads {FORMAT_VERSION}."
                )
        if len(data) < START.size + DIGEST_BYTES or hashlib.sha256(data[:-DIGEST_BYTES]).digest() != data[-DIGEST_BYTES:]:
            raise RecoError("The compressed frame is damaged or cut short: its checksum is wrong.")
        with _malformed():
            self._read(data[:-DIGEST_BYTES])
        check_need(f"Decoding {self.clusters:,} clusters", self.clusters * BYTES_TO_DECODE, HOST)

    def _read(self, data: memoryview) -> None:
        _, _, header_length = START.unpack_from(data)
        header_end = START.size + header_length
        header = json.loads(bytes(data[START.size : header_end]))
        with about("The compressed frame's detector"):
            self.detector = described_tpc(header["description"], str(header["detector"]))
        self.number = _whole(header["number"], 2**63)
        self.bins = _whole(header["bins"] - 1, MOST_BINS - 1) + 1
        self.losses = header["losses"]
        self._read_sizes(header["chunks"], CLUSTERS_FOR_A_BYTE * len(data))
        self._read_blocks(header, data, header_end)

    def _read_sizes(self, chunks: list[dict[str, Any]], most_clusters: int) -> None:
        self.sizes = [Sizes(*(_whole(size, most_clusters) for size in chunk["sizes"])) for chunk in chunks]
        self.checksums = [_whole(chunk["checksum"], 2**32) for chunk in chunks]
        self.clusters = _whole(sum(sizes.attached + sizes.strays for sizes in self.sizes), min(most_clusters, 2**31 - 1))
        n_sectors = 2 * self.detector.sectors
        chunk_rows = np.diff([*range(0, n_sectors, CHUNK_SECTORS), n_sectors]) * self.detector.n_rows
        has_empty_trails = any(sizes.trails > sizes.attached for sizes in self.sizes)
        if [sizes.rows for sizes in self.sizes] != chunk_rows.tolist() or has_empty_trails:
            raise ValueError("its chunks do not fit its detector")

    def _read_blocks(self, header: dict[str, Any], data: memoryview, start: int) -> None:
        """First come the tables of frequencies, and then two blocks for each column of each chunk."""
        lengths = [header["frequencies"], *(length for chunk in header["chunks"] for length in chunk["bytes"])]
        borders = list(itertools.accumulate((_whole(length, len(data)) for length in lengths), initial=start))
        if borders[-1] > len(data) or len(lengths) != 1 + 2 * len(CODED) * len(self.sizes):
            raise ValueError("its columns do not fit the file")
        blocks = [data[first:end] for first, end in itertools.pairwise(borders)]
        self._blocks = blocks[1:]
        frequencies = zlib.decompressobj().decompress(blocks[0], TABLE_BYTES)
        table_ends = np.cumsum([coded.contexts for coded in CODED.values()])
        all_tables = np.frombuffer(frequencies, np.uint8).reshape(table_ends[-1], -1)
        self._tables = dict(zip(CODED, np.split(all_tables, table_ends[:-1]), strict=True))

    def _words(self, chunk: int, column: int) -> list[Any]:
        first = 2 * (chunk * len(CODED) + column)
        return self._blocks[first : first + 2]

    def column_bytes(self) -> dict[str, int]:
        chunks = range(len(self.sizes))
        return {name: sum(len(block) for chunk in chunks for block in self._words(chunk, k)) for k, name in enumerate(CODED)}

    def chunk(self, number: int) -> Tables:
        columns: Columns = {}
        with _malformed():
            for k, name in enumerate(CODED):
                words, lower = self._words(number, k)
                columns[name] = entropy.decode(words, lower, context_of(name, columns, self.sizes[number]), self._tables[name])
            return to_tables(columns, self.sizes[number])
