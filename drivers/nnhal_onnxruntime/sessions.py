"""Opens ONNX Runtime sessions that stay on one provider."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import nnhal
from nnhal.driver import Settings
from nnhal_onnxruntime.emitter import Weight
from nnhal_onnxruntime.library import runtime
from nnhal_onnxruntime.options import OnnxRuntimeOptions
from nnhal_onnxruntime.providers import CPU, SUFFIX, provider

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_UNSOUND_REWRITES = (
    # Turns zero padding before a max-pool into padding that never wins.
    "Pad_Fusion",
    # Turns `1 / x * y` into `y / x`, for integers too.
    "DivMulFusion",
    # These take the variance from the mean of squares, which cancels far from zero.
    "SkipLayerNormFusion",
    "EmbedLayerNormFusion",
)
_FATAL_ONLY = 4


class Context:
    """One provider under given settings, and the weights that its sessions refer to."""

    def __init__(self, name: str, settings: Settings, fingerprint: str = "") -> None:
        self.name, self.settings, self.fingerprint = name, settings, fingerprint
        self.on_cpu = name == CPU
        self.options = OnnxRuntimeOptions.model_validate(dict(settings.options))
        if self.on_cpu and self.options.provider_options:
            raise nnhal.InvalidArgumentError("the CPU provider takes no provider_options")
        self._shared: dict[Hashable, Any] = {}

    def open(
        self,
        model: bytes,
        weights: Sequence[Weight] = (),
        *,
        optimize: bool = True,
        save_as: Path | None = None,
        whole: bool = True,
    ) -> tuple[Any, list[Any]]:
        """A session, and the tensors that must outlive it.

        With `whole`, opening fails if the provider would leave any node to the CPU.
        """
        options = self._session_options(optimize)
        if whole and not self.on_cpu:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        if save_as:
            options.optimized_model_filepath = str(save_as)
        tensors = [self._tensor(weight) for weight in weights]
        if tensors:
            options.add_external_initializers([weight.name for weight in weights], tensors)
        session = runtime().InferenceSession(
            model,
            options,
            providers=[(self.name + SUFFIX, self._provider_options())],
            disabled_optimizers=set(_UNSOUND_REWRITES),
            enable_fallback=False,
        )
        # A provider that fails to load is only logged.
        if self.name + SUFFIX not in session.get_providers():
            raise nnhal.DeviceUnavailableError(
                f"the {self.name} provider did not start; check its libraries and provider_options"
            )
        return session, tensors

    def _tensor(self, weight: Weight) -> Any:
        tensor = self._shared.get(weight.key)
        if tensor is None:
            data = np.require(weight.data, weight.dtype, ["C", "A"])
            tensor = runtime().OrtValue.ortvalue_from_numpy(data)
            if weight.key is not None:
                self._shared[weight.key] = tensor
        return tensor

    def _provider_options(self) -> dict[str, str]:
        facts = provider(self.name)
        own = facts.exact if self.settings.precision == "exact" else facts.relaxed
        return {
            key: str(int(value) if isinstance(value, bool) and not facts.words else value)
            for key, value in {**own, **self.options.provider_options}.items()
        }

    def _session_options(self, optimize: bool) -> Any:
        options = runtime().SessionOptions()
        level = _LEVELS[self.options.optimization if optimize else "none"]
        options.graph_optimization_level = getattr(runtime().GraphOptimizationLevel, level)
        options.intra_op_num_threads = self.settings.threads
        # Failures arrive as exceptions, and some are only the answer to a support query.
        options.log_severity_level = _FATAL_ONLY
        # Workers that spin on after a run would slow the next partition down.
        entries = {"session.force_spinning_stop": "1"}
        if self.settings.preference == "low_power":
            entries["session.intra_op.allow_spinning"] = "0"
        for key, value in (entries | self.options.session_config).items():
            options.add_session_config_entry(key, value)
        return options
