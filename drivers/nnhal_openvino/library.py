"""Imports OpenVINO on first use, without its telemetry."""

import importlib
import sys
from functools import cache
from typing import Any

from nnhal.driver import importing, keep_after_fork

# Older ones round integers in Select, and fail on some reshapes before a reduction.
OLDEST = "2026.3"
# `import openvino` pulls this package in, and importing it sends an event to Google Analytics.
_CONVERTER = "openvino.tools.ovc"


@cache
def runtime() -> Any:
    """The `openvino` module."""
    if "openvino" in sys.modules:
        return _imported()
    modules: dict[str, Any] = sys.modules
    # The import of a module that is None fails, which `openvino` tolerates for this one.
    modules[_CONVERTER] = None
    try:
        openvino = _imported()
    finally:
        del modules[_CONVERTER]
    vars(openvino).setdefault("__getattr__", _on_demand)
    return openvino


def _imported() -> Any:
    with importing("openvino", OLDEST, "nnhal[openvino]"):
        import openvino
    return openvino


def _on_demand(name: str) -> Any:
    """Keeps `openvino.convert_model` working for a program that uses it itself."""
    if name != "convert_model":
        raise AttributeError(f"module 'openvino' has no attribute '{name}'")
    return importlib.import_module(_CONVERTER).convert_model


@cache
def core() -> Any:
    made = runtime().Core()
    keep_after_fork(made)
    return made
