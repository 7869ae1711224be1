"""The driver contract over ONNX Runtime.

The modules that need `onnx` are imported on first use: listing the devices must stay cheap.
"""

from __future__ import annotations

import platform
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

import nnhal
from nnhal.driver import (
    Deviation,
    DeviceInfo,
    Graph,
    LibraryDriver,
    Settings,
    Traits,
    validate,
)
from nnhal_onnxruntime.library import runtime
from nnhal_onnxruntime.options import OnnxRuntimeOptions
from nnhal_onnxruntime.providers import CPU, REMOTE, SUFFIX, provider

if TYPE_CHECKING:
    from nnhal_onnxruntime.context import Context

_DEVIATIONS = (
    Deviation.APPROXIMATE_FUNCTIONS | Deviation.NAN_NOT_PROPAGATED | Deviation.SIGNED_ZEROS
)


class OnnxRuntimeDriver(LibraryDriver):
    name = "onnxruntime"
    version = nnhal.__version__
    options_type = OnnxRuntimeOptions

    @cached_property
    def _providers(self) -> list[str]:
        built = [name.removesuffix(SUFFIX) for name in runtime().get_available_providers()]
        # ONNX Runtime lists the fastest first, such as TensorRT before CUDA. We want the exact one.
        built.sort(key=lambda name: (name == CPU, provider(name).half_floats))
        # nnhal's own provider would only lead back here.
        return [name for name in built if name not in (*REMOTE, "Nnhal") and _starts(name)]

    def devices(self) -> Sequence[DeviceInfo]:
        release = f"ONNX Runtime {runtime().__version__}"
        return [
            DeviceInfo(name, provider(name).kind, f"{name}{SUFFIX} of {release}")
            for name in self._providers
        ]

    def traits(self, device: int, settings: Settings) -> Traits:
        name = self._providers[device]
        facts = provider(name)
        deviations = _DEVIATIONS
        if name != CPU:
            deviations |= Deviation.WINOGRAD | Deviation.DENORMALS_FLUSHED
        follows = bool(facts.exact or facts.relaxed)
        if facts.half_floats or (follows and settings.precision == "relaxed"):
            deviations |= Deviation.HALF_FLOATS
        if facts.narrows:
            deviations |= Deviation.INT64_AS_INT32
        ignored = ("precision",) * (not follows) + ("threads",) * (name != CPU)
        # An optimized graph holds weights in the blocked layout of one instruction set.
        extensions = np.show_config("dicts")["SIMD Extensions"].get("found", [])
        parts = [runtime().__version__, runtime().get_build_info(), name, platform.machine()]
        return Traits(" ".join([*parts, *extensions]), deviations, ignored, memory_per_shape=True)

    def support(self, device: int, settings: Settings, graph: Graph) -> Sequence[str | None]:
        from nnhal_onnxruntime.support import refusals

        validate(graph)
        return refusals(self.create_context(device, settings), graph)

    def create_context(self, device: int, settings: Settings) -> Context:
        from nnhal_onnxruntime.context import Context

        return Context(self._providers[device], settings, self.traits(device, settings).fingerprint)


def _starts(name: str) -> bool:
    """ONNX Runtime lists the providers that it was built with, even where they lack hardware."""
    if name == CPU:
        return True
    from nnhal_onnxruntime.support import starts

    return starts(name)
