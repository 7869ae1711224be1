"""`TfIdfVectorizer` of integers, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.onnx_adapter.oracle import check, single


@pytest.mark.slow
@settings(max_examples=12, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from(["TF", "IDF", "TFIDF"]), st.integers(0, 2))
def test_grams_are_counted(seed, mode, skips):
    dice, words = np.random.default_rng(seed), np.int64([-7, 0, 3, 2**40])
    grams = [np.unique(dice.choice(words, (6, length)), axis=0) for length in (1, 2, 3)]
    count, shortest = sum(map(len, grams)), int(dice.integers(1, 3))
    attributes = {
        "pool_int64s": np.concatenate(grams, None).tolist(),
        "ngram_counts": np.cumsum([0, grams[0].size, grams[1].size]).tolist(),
        "ngram_indexes": dice.permutation(count).tolist(),
        "weights": dice.random(count).tolist(),
        "min_gram_length": shortest,
        "max_gram_length": int(dice.integers(shortest, 4)),
    }
    x = dice.choice([*words, 1], (3, 40))
    model, feed = single(
        "TfIdfVectorizer", [x], symbolic=True, mode=mode, max_skip_count=skips, **attributes
    )
    assert check(model, feed, {"x0": x[:1, :2]})(x).any()
