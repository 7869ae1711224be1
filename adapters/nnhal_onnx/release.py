"""The oldest release of the package `onnx` that the adapter works with."""

import re

import onnx

from nnhal import UnsupportedError

# Up to 1.18 it gives bfloat16 and float8 numbers as the integers that hold their bits. Up to
# 1.22 the function body that it gives for `Attention` mishandles masks.
OLDEST_ONNX = "1.23"


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:2]]


def require_recent_onnx() -> None:
    if _numbers(onnx.__version__) < _numbers(OLDEST_ONNX):
        raise UnsupportedError(
            f"the package 'onnx' is at {onnx.__version__}, and releases that old give wrong "
            f"results for some models. Upgrade it: pip install 'onnx>={OLDEST_ONNX}'"
        )
