"""MindSpore's element types."""

import io
from contextlib import redirect_stderr, suppress
from typing import Any

import mindspore
import numpy as np

from nnhal import UnsupportedError
from nnhal.adapter import DType
from nnhal_mindspore.file.schema import DTYPES

_TO_MINDSPORE = {dtype: getattr(mindspore, dtype.name) for dtype in DTYPES.values()}

# Under NumPy 2, which nnhal needs, MindSpore 2.10 fails once in each process: when it first looks
# for its bfloat16. This call takes that failure, so that none of the user's does.
with suppress(SystemError), redirect_stderr(io.StringIO()):
    mindspore.ops.ReduceMean()(mindspore.Tensor([1.0]), (0,))


def mindspore_dtype(dtype: DType) -> Any:
    return _TO_MINDSPORE[dtype]


def numpy_dtype(dtype: Any) -> DType:
    """From one of NumPy's or MindSpore's."""
    for ours, theirs in _TO_MINDSPORE.items():
        if dtype == (ours if isinstance(dtype, np.dtype) else theirs):
            return ours
    raise UnsupportedError(f"tensors of type {dtype} are not supported")
