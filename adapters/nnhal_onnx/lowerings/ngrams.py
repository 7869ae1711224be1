"""Counting n-grams of integer tokens."""

from collections.abc import Sequence

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import Array, limits
from nnhal_onnx.builder import Builder, choose, require
from nnhal_onnx.registry import lowers


def _position(b: Builder, keys: Array, x: Value) -> Value:
    """Where each element of `x` is among the sorted `keys`, or their count. A binary search."""
    table, last = b.constant(keys), len(keys) - 1
    found = b.full(x.shape, 0, np.int64)
    for bit in reversed(range(last.bit_length())):
        further = b.minimum(b.add(found, 1 << bit), last)
        found = b.select(b.less_equal(b.gather(table, further, axis=0), x), further, found)
    return b.select(b.equal(b.gather(table, found, axis=0), x), found, len(keys))


def _matches(b: Builder, grams: Array, first: int, tokens: Value, gap: int, none: int) -> Value:
    """For each place, the number of the gram that begins there, counted from `first`, or `none`.

    Each prefix of a gram has a number too, so that a step along the grams is one search.
    """
    base = int(grams.max()) + 2
    tokens = b.minimum(tokens, base - 1)
    prefixes, state = np.zeros(len(grams), np.int64), b.constant(0)
    for step, last in enumerate(grams.T):
        keys, prefixes = np.unique(prefixes * base + last, return_inverse=True)
        padded = b.pad_axis(tokens, 1, 0, step * gap, base - 1)
        ahead = b.narrow(padded, 1, step * gap, tokens.shape[1])
        state = _position(b, keys, b.add(b.mul(state, base), ahead))
    table = np.full(len(keys) + 1, none)
    table[prefixes] = first + np.arange(len(grams))
    return b.gather(b.constant(table), state, axis=0)


@lowers("TfIdfVectorizer")
def tf_idf(
    b: Builder,
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Value:
    if pool_strings:
        raise UnsupportedError("tensors of type string are not supported")
    require(x.rank in (1, 2), "its input must have rank 1 or 2")
    require(min(ngram_indexes) >= 0 <= max_skip_count, "an index or the skip count is negative")
    limits.ENTRIES.check((max_skip_count + 1) * len(ngram_counts) ** 2, "its list of patterns")
    vocabulary, pool = np.unique(np.array(pool_int64s, np.int64), return_inverse=True)
    tokens = _position(b, vocabulary, b.to(x if x.rank == 2 else b.unsqueeze(x, 0), np.int64))
    # A last column takes the places at which no gram begins.
    rows, total, seen = tokens.shape[0], len(ngram_indexes), 0
    counts, ones = b.full((rows, total + 1), 0, np.float32), b.full(tokens.shape, 1, np.float32)
    for length, part in enumerate(np.split(pool, ngram_counts)[1:], start=1):
        grams = part.reshape(-1, length)
        if len(grams) and min_gram_length <= length <= max_gram_length:
            for skip in range(max_skip_count + 1 if length > 1 else 1):
                found = _matches(b, grams, seen, tokens, skip + 1, total)
                counts = b.scatter_elements(counts, found, ones, axis=1, combine="add")
        seen += len(grams)
    require(seen == total, f"it has {seen} grams, but {total} indices")
    choose("mode", mode, dict.fromkeys(["TF", "IDF", "TFIDF"]))
    counts = b.narrow(counts, 1, 0, total)
    counts = b.minimum(counts, 1) if mode == "IDF" else counts
    counts = b.mul(counts, np.array(weights, np.float32)) if weights and mode != "TF" else counts
    columns = b.broadcast(b.constant(ngram_indexes, np.int64), shape=counts.shape)
    result = b.full((rows, max(ngram_indexes) + 1), 0, np.float32)
    result = b.scatter_elements(result, columns, counts, axis=1, combine="add")
    return result if x.rank == 2 else b.squeeze(result, 0)
