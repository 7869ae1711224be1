"""The oldest release of the package `onnx` that the adapter works with."""

import re

import onnx

from nnhal import UnsupportedError

# Up to 1.18 it gives bfloat16 and float8 numbers as the integers that hold their bits. 1.19.0
# allows a release of `ml_dtypes` with which it cannot be imported.
OLDEST_ONNX = "1.19.1"


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]


def require_recent_onnx() -> None:
    if _numbers(onnx.__version__) < _numbers(OLDEST_ONNX):
        raise UnsupportedError(
            f"the package 'onnx' is at {onnx.__version__}, and releases that old can misread "
            f"stored tensors. Upgrade it: pip install 'onnx>={OLDEST_ONNX}'"
        )
