"""The bytes of a compressed frame. docs/formats.md describes them."""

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

MAGIC, FORMAT_VERSION = b"RECOTPC\n", 1
START = struct.Struct("<8sII")  # the magic, the version, and the header's length
DIGEST_BYTES = 32
CLUSTERS_FOR_A_BYTE = 8  # at most. A smaller file is padded, so that no header can claim more than its file could hold.
BYTES_TO_DECODE = 60  # for each cluster, at the peak
TABLE_BYTES = sum(coded.contexts for coded in CODED.values()) * entropy.TOKENS


def checksum(clusters: Columns) -> int:
    """Of the positions and flags, in canonical order. It shows a decoder that predicts otherwise than the encoder did."""
    value = 0
    for name in ("sector", "row", "time_and_flags", "packed_pad"):
        value = zlib.crc32(np.ascontiguousarray(clusters[name], clusters[name].dtype.newbyteorder("<")).data, value)
    return value


def pack(facts: dict[str, Any], chunks: Sequence[Tables], checksums: Sequence[int]) -> bytes:
    """facts: the frame's number, bins, detector, description and losses."""
    with ThreadPoolExecutor() as pool:
        parts = list(pool.map(to_columns, chunks))
        blocks: list[list[bytes]] = [[] for _ in parts]
        tables = []
        for name, coded in CODED.items():
            contexts = list(pool.map(lambda part, name=name: context_of(name, *part), parts))  # type: ignore[misc]
            values = [columns[name] for columns, _ in parts]
            tables.append(
                entropy.tokens_of(
                    np.sum(list(pool.map(entropy.counted, values, contexts, itertools.repeat(coded.contexts))), axis=0)
                )
            )
            for own, words in zip(blocks, pool.map(entropy.encode, values, contexts, itertools.repeat(tables[-1])), strict=True):
                own.extend(words)
    frequencies = zlib.compress(np.concatenate(tables).tobytes(), 9)
    listed = [
        {"sizes": list(sizes), "checksum": value, "bytes": list(map(len, own))}
        for (_, sizes), value, own in zip(parts, checksums, blocks, strict=True)
    ]
    header = json.dumps(
        facts | {"frequencies": len(frequencies), "chunks": listed}, separators=(",", ":"), sort_keys=True
    ).encode()
    content = b"".join([START.pack(MAGIC, FORMAT_VERSION, len(header)), header, frequencies, *itertools.chain(*blocks)])
    content = content.ljust(sum(sizes.attached + sizes.strays for _, sizes in parts) // CLUSTERS_FOR_A_BYTE + 1, b"\0")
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
        if len(data) >= START.size and (version := START.unpack_from(data)[1]) != FORMAT_VERSION:
            raise RecoError(
                f"The compressed frame has the format version {version}, and this release of reco reads {FORMAT_VERSION}."
            )
        if len(data) < START.size + DIGEST_BYTES or hashlib.sha256(data[:-DIGEST_BYTES]).digest() != data[-DIGEST_BYTES:]:
            raise RecoError("The compressed frame is damaged or cut short: its checksum is wrong.")
        with _malformed():
            self._read(data[:-DIGEST_BYTES])
        check_need(f"Decoding {self.clusters:,} clusters", self.clusters * BYTES_TO_DECODE, HOST)

    def _read(self, data: memoryview) -> None:
        end = START.size + START.unpack_from(data)[2]
        header = json.loads(bytes(data[START.size : end]))
        with about("The compressed frame's detector"):
            self.detector = described_tpc(header["description"], str(header["detector"]))
        self.number, self.bins, self.losses = (
            _whole(header["number"], 2**63),
            _whole(header["bins"] - 1, MOST_BINS - 1) + 1,
            header["losses"],
        )
        most = CLUSTERS_FOR_A_BYTE * len(data)
        self.sizes = [Sizes(*(_whole(size, most) for size in chunk["sizes"])) for chunk in header["chunks"]]
        self.checksums = [_whole(chunk["checksum"], 2**32) for chunk in header["chunks"]]
        self.clusters = _whole(sum(sizes.attached + sizes.strays for sizes in self.sizes), min(most, 2**31 - 1))
        sectors = np.diff([*range(0, 2 * self.detector.sectors, CHUNK_SECTORS), 2 * self.detector.sectors])
        if [sizes.rows for sizes in self.sizes] != (sectors * self.detector.n_rows).tolist() or any(
            s.trails > s.attached for s in self.sizes
        ):
            raise ValueError("its chunks do not fit its detector")
        lengths = [header["frequencies"], *(length for chunk in header["chunks"] for length in chunk["bytes"])]
        ends = list(itertools.accumulate((_whole(length, len(data)) for length in lengths), initial=end))
        if ends[-1] > len(data) or len(lengths) != 1 + 2 * len(CODED) * len(self.sizes):
            raise ValueError("its columns do not fit the file")
        frequencies, *self._blocks = (data[first:last] for first, last in itertools.pairwise(ends))
        tokens = np.frombuffer(zlib.decompressobj().decompress(frequencies, TABLE_BYTES), np.uint8).reshape(
            TABLE_BYTES // entropy.TOKENS, -1
        )
        self._tables = dict(
            zip(CODED, np.split(tokens, np.cumsum([coded.contexts for coded in CODED.values()])[:-1]), strict=True)
        )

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
