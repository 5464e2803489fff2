"""Entropy-code columns of whole numbers with ANS.

A number becomes a token, which is its four leading bits and their place, and the lower bits, which are stored as they are.
Tokens are coded by how often they occur in their context: a class that the decoder can derive from columns it already has.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from constriction import stream

LEADING_BITS = 4
PER_OCTAVE = 2 ** (LEADING_BITS - 1)
TOKENS = PER_OCTAVE * (33 - LEADING_BITS + 1)  # for 32 bits
LOW_BITS = np.maximum(np.arange(TOKENS) // PER_OCTAVE - 1, 0)
SMALLEST = np.arange(TOKENS) - PER_OCTAVE * LOW_BITS << LOW_BITS  # the number that each token stands for, without lower bits
_OF_SMALL = (np.searchsorted(SMALLEST, np.arange(2**16), "right") - 1).astype(np.uint8)


def tokens_of(values: np.ndarray) -> np.ndarray:
    tokens = _OF_SMALL[values if values.itemsize <= 2 else np.minimum(values, 2**16 - 1)]
    if values.itemsize > 2:
        tokens[values >= 2**16] = np.searchsorted(SMALLEST, values[values >= 2**16], "right") - 1
    return tokens


def counted(values: np.ndarray, contexts: np.ndarray, n_contexts: int) -> np.ndarray:
    """How often each token occurs in each context."""
    return np.bincount(contexts.astype(np.int32) * TOKENS + tokens_of(values), minlength=n_contexts * TOKENS).reshape(-1, TOKENS)


def _groups(contexts: np.ndarray, table: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, object]]:
    """For each context: its rows, the tokens that it knows, and their model; None if there is no choice."""
    order, ends = np.argsort(contexts, kind="stable"), np.cumsum(np.bincount(contexts, minlength=len(table)))
    for rows, weights in zip(np.split(order, ends[:-1]), table, strict=True):
        if len(rows):
            known = np.flatnonzero(weights)
            model = stream.model.Categorical(SMALLEST[weights[known]].astype(float), perfect=False) if len(known) > 1 else None
            yield rows, known, model


def encode(values: np.ndarray, contexts: np.ndarray, table: np.ndarray) -> tuple[bytes, bytes]:
    """The tokens' words, and the lower bits'. `table` holds the tokens of `counted`."""
    tokens, coder, plain = tokens_of(values), stream.stack.AnsCoder(), stream.stack.AnsCoder()
    for rows, known, model in reversed(list(_groups(contexts, table))):  # ANS is a stack
        if model:
            coder.encode_reverse((np.cumsum(np.isin(np.arange(TOKENS), known), dtype=np.int32) - 1)[tokens[rows]], model)
    lower = (values - SMALLEST[tokens]).astype(np.int32)
    if lower.any():  # rounding leaves none
        for part, sizes in reversed(_lower_parts(tokens)):
            plain.encode_reverse(lower[sizes > 1] >> part & (sizes - 1)[sizes > 1], stream.model.Uniform(), sizes[sizes > 1])
    return coder.get_compressed().astype("<u4").tobytes(), plain.get_compressed().astype("<u4").tobytes()


def _lower_parts(tokens: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """The lowest bit and the number of values of each part. The coder takes under 24 bits at once."""
    parts = [part for part in (0, 16) if LOW_BITS[tokens.max(initial=0)] > part]
    return [(part, (1 << np.clip(LOW_BITS - part, 0, 16)).astype(np.int32)[tokens]) for part in parts]


def decode(words: bytes, lower_words: bytes, contexts: np.ndarray, table: np.ndarray) -> np.ndarray:
    coder, plain = (stream.stack.AnsCoder(np.frombuffer(content, "<u4").astype(np.uint32)) for content in (words, lower_words))
    tokens = np.empty(len(contexts), np.uint8)
    for rows, known, model in _groups(contexts, table):
        tokens[rows] = known.astype(np.uint8)[coder.decode(model, len(rows))] if model else known[0]
    values = SMALLEST.astype(np.uint32)[tokens]
    for part, sizes in _lower_parts(tokens) if lower_words else ():
        values[sizes > 1] += plain.decode(stream.model.Uniform(), sizes[sizes > 1]).astype(np.uint32) << part
    if not (coder.is_empty() and plain.is_empty()):
        raise ValueError("a column has more words than numbers")
    return values
