from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import nnhal
from nnhal.adapter import strided_slice

X = np.arange(60, dtype=np.int32).reshape(3, 4, 5)


def lowered(index, shape):
    masks, rows = Counter(), []
    for i, entry in enumerate(index):
        if isinstance(entry, slice):
            masks["begin_mask"] |= (entry.start is None) << i
            masks["end_mask"] |= (entry.stop is None) << i
            rows.append((entry.start or 0, entry.stop or 0, entry.step or 1))
        else:
            name = {...: "ellipsis_mask", None: "new_axis_mask"}.get(entry, "shrink_axis_mask")
            masks[name] |= 1 << i
            rows.append((entry if isinstance(entry, int) else 0, 0, 1))
    b = nnhal.Builder()
    columns = ([row[k] for row in rows] for k in range(3))
    b.output("y", strided_slice(b, b.input("x", X.dtype, shape), *columns, **masks))
    return b.build()


@given(basic_indices(X.shape, allow_newaxis=True), st.sampled_from([X.shape, ("a", "b", "c")]))
def test_matches_numpy(index, shape):
    model = lowered(index if isinstance(index, tuple) else (index,), shape)
    got = nnhal.compile(model, options=nnhal.Options(devices=["reference"]))(X)
    np.testing.assert_array_equal(got, X[index], strict=True)


@pytest.mark.parametrize("index", [(3,), (-4,), (0, 0, 0, 0), (..., 0, ...)])
def test_an_index_that_does_not_fit_is_invalid(index):
    with pytest.raises(nnhal.InvalidModelError):
        lowered(index, X.shape)
