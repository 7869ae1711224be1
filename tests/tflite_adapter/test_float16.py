"""A 16-bit operator is rounded once, at its output, however many of nnhal's spell it."""

import numpy as np
import pytest

from tests.tflite_adapter.oracle import PLAIN, compiled_on, litert
from tests.tflite_adapter.writing import given, result, single

LARGE = np.float16([[60000, -50000, 40000, 300]])
ROWS = np.float16([[300, -400, 500, 2], [7, 900, 1, -3]])


@pytest.mark.parametrize(
    ("name", "inputs", "options"),
    [
        ("ADD_N", [LARGE, LARGE, -LARGE], {}),
        ("L2_NORMALIZATION", [ROWS], {"options": "L2Norm"}),
        ("SOFTMAX", [LARGE], {"options": "Softmax", "beta": 2.0}),
        ("SOFTMAX", [LARGE], {"options": "Softmax", "beta": 3e-5}),
        ("FLOOR_DIV", [np.float16([1000, 7]), np.float16([1.001, 2])], {}),
        (
            "LOCAL_RESPONSE_NORMALIZATION",
            [ROWS[None, None]],
            {
                "options": "LocalResponseNormalization",
                "radius": 1,
                "alpha": 1e-3,
                "bias": 1.0,
                "beta": 0.5,
            },
        ),
    ],
)
@pytest.mark.parametrize(("half", "error"), [("float16", 2**-11), ("bfloat16", 2**-8)])
def test_an_operator_gives_its_float32_result_rounded(name, inputs, options, device, half, error):
    inputs = [x.astype(half) for x in inputs]

    def file(dtype):
        operands = (given(x.astype(dtype)) for x in inputs)
        return single(name, *operands, out=result(dtype), **options).build()

    (wide, feeds), (narrow, _) = file(np.float32), file(half)
    ((exact,),), found = litert(wide, [feeds], PLAIN), compiled_on(device, narrow)(*inputs)
    assert found.dtype == half and np.ptp(exact) > 0
    np.testing.assert_allclose(found.astype(float), exact, rtol=error + 1e-5, atol=2**-25)
