"""Entropy-code columns of whole numbers with asymmetric numeral systems (ANS).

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
SMALLEST = (np.arange(TOKENS) - PER_OCTAVE * LOW_BITS) << LOW_BITS  # the smallest number that each token stands for
_TOKEN_OF_16_BITS = (np.searchsorted(SMALLEST, np.arange(2**16), "right") - 1).astype(np.uint8)


def tokens_of(values: np.ndarray) -> np.ndarray:
    if values.itemsize <= 2:
        return _TOKEN_OF_16_BITS[values]
    tokens = _TOKEN_OF_16_BITS[np.minimum(values, 2**16 - 1)]
    is_large = values >= 2**16
    tokens[is_large] = np.searchsorted(SMALLEST, values[is_large], "right") - 1
    return tokens


def counted(values: np.ndarray, contexts: np.ndarray, n_contexts: int) -> np.ndarray:
    """How often each token occurs in each context."""
    pairs = contexts.astype(np.int32) * TOKENS + tokens_of(values)
    return np.bincount(pairs, minlength=n_contexts * TOKENS).reshape(-1, TOKENS)


def _groups(contexts: np.ndarray, table: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, object]]:
    """For each context: its rows, the tokens that it knows, and their model; None if there is no choice."""
    order = np.argsort(contexts, kind="stable")
    ends = np.cumsum(np.bincount(contexts, minlength=len(table)))
    for rows, weights in zip(np.split(order, ends[:-1]), table, strict=True):
        if len(rows):
            known = np.flatnonzero(weights)
            model = stream.model.Categorical(SMALLEST[weights[known]].astype(float), perfect=False) if len(known) > 1 else None
            yield rows, known, model


def _to_bytes(coder: stream.stack.AnsCoder) -> bytes:
    return coder.get_compressed().astype("<u4").tobytes()


def _from_bytes(words: bytes) -> stream.stack.AnsCoder:
    return stream.stack.AnsCoder(np.frombuffer(words, "<u4").astype(np.uint32))


def _low_bit_fields(tokens: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """The coder takes under 24 bits at once, so the lower bits go in fields of up to 16.

    For each field: its lowest bit, and for each row how many values it can have. That is 1 if the row has no such bits.
    """
    shifts = [shift for shift in (0, 16) if LOW_BITS[tokens.max(initial=0)] > shift]
    return [(shift, (1 << np.clip(LOW_BITS - shift, 0, 16)).astype(np.int32)[tokens]) for shift in shifts]


def encode(values: np.ndarray, contexts: np.ndarray, table: np.ndarray) -> tuple[bytes, bytes]:
    """The coded tokens, and the coded lower bits. `table` holds the counts from `counted`, themselves as tokens."""
    tokens = tokens_of(values)
    token_coder = stream.stack.AnsCoder()
    for rows, known, model in reversed(list(_groups(contexts, table))):  # ANS is a stack
        if model:
            symbol_of_token = np.cumsum(np.isin(np.arange(TOKENS), known), dtype=np.int32) - 1
            token_coder.encode_reverse(symbol_of_token[tokens[rows]], model)
    bit_coder = stream.stack.AnsCoder()
    low_bits = (values - SMALLEST[tokens]).astype(np.int32)
    if low_bits.any():  # rounding leaves none
        for shift, sizes in reversed(_low_bit_fields(tokens)):
            has_field = sizes > 1
            field = (low_bits[has_field] >> shift) & (sizes[has_field] - 1)
            bit_coder.encode_reverse(field, stream.model.Uniform(), sizes[has_field])
    return _to_bytes(token_coder), _to_bytes(bit_coder)


def decode(words: bytes, lower_words: bytes, contexts: np.ndarray, table: np.ndarray) -> np.ndarray:
    token_coder = _from_bytes(words)
    bit_coder = _from_bytes(lower_words)
    tokens = np.empty(len(contexts), np.uint8)
    for rows, known, model in _groups(contexts, table):
        tokens[rows] = known.astype(np.uint8)[token_coder.decode(model, len(rows))] if model else known[0]
    values = SMALLEST.astype(np.uint32)[tokens]
    if lower_words:
        for shift, sizes in _low_bit_fields(tokens):
            has_field = sizes > 1
            field = bit_coder.decode(stream.model.Uniform(), sizes[has_field])
            values[has_field] += field.astype(np.uint32) << shift
    if not (token_coder.is_empty() and bit_coder.is_empty()):
        raise ValueError("a column has more words than numbers")
    return values
