"""The bytes of a compressed frame. docs/compression.md describes them."""

from __future__ import annotations

import contextlib
import itertools
import json
import struct
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from reco.engine.errors import RecoError, about
from reco.engine.memory import HOST, check_need
from reco.tpc.compression import version_1
from reco.tpc.compression.checksums import SEAL_BYTES, seal
from reco.tpc.compression.chunks import sectors_of_chunks
from reco.tpc.compression.columns import CONTEXTS, Sizes
from reco.tpc.compression.frequencies import TOKENS, Frequencies
from reco.tpc.compression.streams import count_streams
from reco.tpc.description import described_tpc
from reco.tpc.detector import MOST_BINS

MAGIC = b"RECOTPC\n"
FORMAT_VERSION = 2
START = struct.Struct("<8sII")  # the magic, the version, and the header's length
WORD_BYTES = 4
CLUSTERS_FOR_A_BYTE = 8  # at most. A smaller file is padded, so that no header can claim more than its file could hold.
BYTES_TO_DECODE = 60  # for each cluster, at the peak


class StoredChunk(NamedTuple):
    """stream_words: how many of the words each stream has. In a file of version 1 the numbers' checksum is 0."""

    sizes: Sizes
    words: np.ndarray
    stream_words: np.ndarray
    positions_checksum: int
    numbers_checksum: int


def _in_whole_words(block: bytes, filler: bytes = b"\0") -> bytes:
    """Padded, so that the words after it can be used where they lie in the file."""
    return block.ljust(len(block) + -len(block) % WORD_BYTES, filler)


def pack(facts: dict[str, Any], frequencies: Frequencies, chunks: Sequence[StoredChunk]) -> bytes:
    """The bytes of a file. `facts` has the frame's number, bins, detector, description, losses and column_bytes."""
    blocks = [_in_whole_words(zlib.compress(frequencies.counts.tobytes() + frequencies.has_low_bits.tobytes(), 9))]
    listed = []
    for chunk in chunks:
        own_blocks = [_in_whole_words(chunk.stream_words.astype("<u2").tobytes()), chunk.words.astype("<u4").tobytes()]
        blocks += own_blocks
        listed.append(
            {
                "sizes": list(chunk.sizes),
                "bytes": [len(block) for block in own_blocks],
                "checksum": chunk.positions_checksum,
                "numbers_checksum": chunk.numbers_checksum,
            }
        )
    facts = facts | {"frequencies": len(blocks[0]), "chunks": listed}
    header = _in_whole_words(json.dumps(facts, separators=(",", ":"), sort_keys=True).encode(), b" ")
    content = b"".join([START.pack(MAGIC, FORMAT_VERSION, len(header)), header, *blocks])
    n_clusters = sum(chunk.sizes.clusters for chunk in chunks)
    content = content.ljust(n_clusters // CLUSTERS_FOR_A_BYTE + 1, b"\0")
    return content + seal(memoryview(content), FORMAT_VERSION)


def malformed(reason: object) -> RecoError:
    return RecoError(f"The compressed frame is malformed, though its checksum is right: {reason!s:.200}.")


@contextlib.contextmanager
def _reading_header() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError, RecursionError, zlib.error) as error:
        raise malformed(error) from error


def _whole(value: object, most: int) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise ValueError(f"its header has {value!r} where a number up to {most:,} belongs")
    return value


def _damaged() -> RecoError:
    return RecoError("The compressed frame is damaged or cut short: its checksum is wrong.")


def _checked_version(data: memoryview) -> int:
    if data[: len(MAGIC)] != MAGIC[: len(data)] or not len(data):
        raise RecoError("This is not a compressed frame: it does not begin with RECOTPC.")
    if len(data) < START.size:
        raise _damaged()
    _, version, _ = START.unpack_from(data)
    if not 1 <= version <= FORMAT_VERSION:
        raise RecoError(
            f"The compressed frame has the format version {version}, and this release of reco reads 1 to {FORMAT_VERSION}."
        )
    if len(data) < START.size + SEAL_BYTES:
        raise _damaged()
    return version


class Container:
    """Checks all that can be checked without decoding. The kernels rely on these checks to stay within their tables."""

    def __init__(self, data: Any) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise RecoError(
                f"A compressed frame is bytes, as from reco.tpc.compress or path.read_bytes(), not a {type(data).__name__}."
            )
        data = memoryview(bytes(data))  # which copies only what could still change
        self.version = _checked_version(data)
        with ThreadPoolExecutor(1) as pool:
            expected = pool.submit(seal, data[:-SEAL_BYTES], self.version)  # it takes as long as reading the header
            try:
                with _reading_header():
                    self._read(data[:-SEAL_BYTES])
            finally:
                if expected.result() != data[-SEAL_BYTES:]:  # that explains any other error
                    raise _damaged() from None
        check_need(f"Decoding {self.clusters:,} clusters", self.clusters * BYTES_TO_DECODE, HOST)

    def _read(self, data: memoryview) -> None:
        _, _, header_length = START.unpack_from(data)
        position = START.size + header_length
        self.header = json.loads(bytes(data[START.size : position]))
        with about("The compressed frame's detector"):
            self.detector = described_tpc(self.header["description"], str(self.header["detector"]))
        self.number = _whole(self.header["number"], 2**63)
        self.bins = _whole(self.header["bins"] - 1, MOST_BINS - 1) + 1
        chunk_sizes = self._checked_sizes(CLUSTERS_FOR_A_BYTE * len(data))

        listed = self.header["chunks"]
        lengths = [_whole(self.header["frequencies"], len(data))]
        lengths += [sum(_whole(length, len(data)) for length in entry["bytes"]) for entry in listed]
        borders = list(itertools.accumulate(lengths, initial=position))
        if borders[-1] > len(data):
            raise ValueError("its chunks do not fit the file")
        frequencies, *blocks = (data[first:end] for first, end in itertools.pairwise(borders))
        self.model = self._frequencies(frequencies).tables()
        self.chunks = [self._chunk(*parts) for parts in zip(listed, chunk_sizes, blocks, strict=True)]

    def _checked_sizes(self, most_clusters: int) -> list[Sizes]:
        chunk_sizes = [Sizes(*(_whole(size, most_clusters) for size in entry["sizes"])) for entry in self.header["chunks"]]
        self.clusters = _whole(sum(sizes.clusters for sizes in chunk_sizes), min(most_clusters, 2**31 - 1))
        chunk_rows = [len(sectors) * self.detector.n_rows for sectors in sectors_of_chunks(self.detector)]
        has_empty_trails = any(sizes.trails > sizes.attached for sizes in chunk_sizes)
        if [sizes.rows for sizes in chunk_sizes] != chunk_rows or has_empty_trails:
            raise ValueError("its chunks do not fit its detector")
        return chunk_sizes

    def _frequencies(self, block: memoryview) -> Frequencies:
        n_counts = CONTEXTS * TOKENS
        stored = np.frombuffer(zlib.decompressobj().decompress(block, n_counts + CONTEXTS), np.uint8)
        counts = stored[:n_counts].reshape(CONTEXTS, TOKENS)
        has_low_bits = np.ones(CONTEXTS, bool) if self.version == 1 else stored[n_counts:].reshape(CONTEXTS) != 0
        return Frequencies(counts, has_low_bits)

    def _chunk(self, entry: dict[str, Any], sizes: Sizes, block: memoryview) -> StoredChunk:
        if self.version == 1:
            words = block
            stream_words = np.array(entry["bytes"]).reshape(version_1.STREAMS) // WORD_BYTES
            numbers_checksum = 0
        else:
            lengths_bytes, _ = entry["bytes"]
            words = block[lengths_bytes:]
            stream_words = np.frombuffer(block[:lengths_bytes], "<u2", count_streams(sizes.records)).astype(np.int64)
            numbers_checksum = _whole(entry["numbers_checksum"], 2**63 - 1)
        if int(stream_words.sum()) * WORD_BYTES != len(words):
            raise ValueError("its streams do not fit its chunks")
        checksum = _whole(entry["checksum"], 2**32)
        return StoredChunk(sizes, np.frombuffer(words, "<u4"), stream_words, checksum, numbers_checksum)
