"""Imports ONNX Runtime on first use, with its telemetry off."""

import os
from functools import cache
from importlib.util import find_spec
from typing import Any

import nnhal

_WAY_OUT = "install it with `pip install 'nnhal[onnxruntime]'`"


@cache
def runtime() -> Any:
    """The `onnxruntime` module."""
    # Only the variable keeps the uploader from starting; the call is for Windows's event tracing.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise nnhal.DeviceUnavailableError(
            f"onnxruntime cannot be imported ({error}); {_WAY_OUT}"
        ) from error
    onnxruntime.disable_telemetry_events()
    if find_spec("onnx") is None:
        raise nnhal.DeviceUnavailableError(f"the onnx package is missing; {_WAY_OUT}")
    return onnxruntime
