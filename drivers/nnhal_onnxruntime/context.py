"""Opens ONNX Runtime sessions that stay on one provider."""

import tempfile
from collections.abc import Hashable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import nnhal
from nnhal.driver import Array, Graph, LibraryContext, Node, Settings, Value, saturates
from nnhal_onnxruntime.emitter import Emitter, Weight
from nnhal_onnxruntime.library import runtime
from nnhal_onnxruntime.options import OnnxRuntimeOptions
from nnhal_onnxruntime.providers import CPU, SUFFIX, provider
from nnhal_onnxruntime.session import Session
from nnhal_onnxruntime.translation import Translation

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
    # Replaces two roundings in a row with one to a third scale.
    "DoubleQDQPairsRemover",
    # Across a Cast, folds a transpose of batches into a product of unequal ranks, which crashes.
    "MatmulTransposeFusion",
)
_FATAL_ONLY = 4
# An optimized model is one protobuf message, which holds at most 2 GB.
_MOST_EXPORTED_BYTES = 3 << 29


class Context(LibraryContext):
    """One provider under given settings, and the weights that its sessions refer to.

    One with no `fingerprint` only probes the library.
    """

    def __init__(self, name: str, settings: Settings, fingerprint: str = "") -> None:
        self.name, self.settings, self.on_cpu = name, settings, name == CPU
        self.options = OnnxRuntimeOptions.model_validate(dict(settings.options))
        if self.on_cpu and self.options.provider_options:
            raise nnhal.InvalidArgumentError("the CPU provider takes no provider_options")
        self.saturates = self.on_cpu and bool(fingerprint) and _cpu_saturates()
        identity = f"{fingerprint} {self.saturates} {self.options.model_dump_json()}"
        super().__init__(identity, provider(name).narrows, provider(name).any_size)
        self._shared: dict[Hashable, Any] = {}

    def translate(self, nodes: Sequence[Node], wanted: Sequence[Value]) -> Translation:
        return Translation(Emitter(self.name, self.saturates), nodes, wanted)

    def compile(self, graph: Graph) -> Session:
        translation = self.translate(graph.nodes, graph.outputs)
        opened = self.open(translation.model, translation.weights, symbolic=bool(graph.symbols))
        return Session(translation, *opened, partial(self._optimized, translation))

    def load(self, graph: Graph, exported: memoryview) -> Session:
        translation = self.translate(graph.nodes, graph.outputs)
        opened = self.open(exported.tobytes(), optimize=False, symbolic=bool(graph.symbols))
        return Session(translation, *opened, partial(self._optimized, translation))

    def _optimized(self, translation: Translation) -> bytes | None:
        """Only the CPU provider's graphs: others may hold compiled nodes, which have no bytes."""
        size = sum(weight.data.size * weight.dtype.itemsize for weight in translation.weights)
        if not self.on_cpu or size > _MOST_EXPORTED_BYTES:
            return None
        # ONNX Runtime gives out an optimized model only as a file, and only while it opens it.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "optimized.onnx")
            self.open(translation.model, translation.weights, save_as=path)
            return path.read_bytes()

    def open(
        self,
        model: bytes,
        weights: Sequence[Weight] = (),
        *,
        optimize: bool = True,
        save_as: Path | None = None,
        whole: bool = True,
        symbolic: bool = False,
    ) -> tuple[Any, list[Any]]:
        """A session, and the tensors that must outlive it.

        With `whole`, opening fails if the provider would leave any node to the CPU.
        """
        options = self._session_options(optimize)
        # It would keep a plan for each set of sizes, for good.
        options.enable_mem_pattern = not symbolic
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


@cache
def _cpu_saturates() -> bool:
    def run(graph: Graph, x: Array) -> Array:
        y = np.empty_like(x)
        Context(CPU, Settings()).compile(graph).run({graph.inputs[0]: x, graph.outputs[0]: y})
        return y

    return saturates(run)
