"""nnhal: a hardware abstraction layer for neural networks."""

from nnhal.adapter.conversion import convert
from nnhal.compiler.compiled_model import CompiledModel, compile
from nnhal.compiler.options import (
    Isolation,
    Options,
    Precision,
    Preference,
    Priority,
    TuningMode,
)
from nnhal.compiler.report import Report
from nnhal.driver.abi import get_include, get_prefix
from nnhal.driver.registry import Device, devices
from nnhal.errors import (
    DeadlineExceededError,
    DeviceUnavailableError,
    DriverError,
    Error,
    InvalidArgumentError,
    InvalidModelError,
    UnsupportedError,
)
from nnhal.graph.dims import Symbol
from nnhal.graph.nodes import Value
from nnhal.graph.types import Quantization
from nnhal.model.builder import Builder
from nnhal.model.model import Model, load
from nnhal.quantization.api import quantize
from nnhal.runtime.device_array import DeviceArray, to_device

__version__ = "0.1.0"

__all__ = [
    "Builder",
    "CompiledModel",
    "DeadlineExceededError",
    "Device",
    "DeviceArray",
    "DeviceUnavailableError",
    "DriverError",
    "Error",
    "InvalidArgumentError",
    "InvalidModelError",
    "Isolation",
    "Model",
    "Options",
    "Precision",
    "Preference",
    "Priority",
    "Quantization",
    "Report",
    "Symbol",
    "TuningMode",
    "UnsupportedError",
    "Value",
    "compile",
    "convert",
    "devices",
    "get_include",
    "get_prefix",
    "load",
    "quantize",
    "to_device",
]
