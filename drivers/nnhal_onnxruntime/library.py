"""Imports ONNX Runtime on first use, with its telemetry off."""

import os
from functools import cache
from importlib.util import find_spec
from typing import Any

import nnhal
from nnhal.driver import importing

# Older ones give wrong maxima, minima and signs of int64, and the oldest pad AveragePool wrongly.
OLDEST = "1.32"
_EXTRA = "nnhal[onnxruntime]"


@cache
def runtime() -> Any:
    """The `onnxruntime` module."""
    # Only the variable keeps the uploader from starting; the call is for Windows's event tracing.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with importing("onnxruntime", OLDEST, _EXTRA):
        import onnxruntime
    onnxruntime.disable_telemetry_events()
    if find_spec("onnx") is None:
        raise nnhal.DeviceUnavailableError(
            f"the onnx package is missing; install it with `pip install '{_EXTRA}'`"
        )
    return onnxruntime
