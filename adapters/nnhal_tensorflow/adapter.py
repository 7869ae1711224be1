"""The hooks that nnhal calls."""

import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from nnhal import Model
from nnhal.adapter import Adapter, Array, Request, SourceResults
from nnhal.files import track_input
from nnhal_tensorflow import formats

_PACKAGES = ("keras", "tensorflow", "tf_keras")


class TensorFlowAdapter(Adapter):
    def accepts(self, source: Any) -> bool:
        if isinstance(source, Path | bytes):
            return formats.claims(source)
        packages = (base.__module__.partition(".")[0] for base in type(source).__mro__)
        if not any(package in _PACKAGES for package in packages):
            return False
        return callable(source) or hasattr(source, "signatures") or formats.is_graph_def(source)

    def convert(self, request: Request) -> Model:
        if isinstance(request.source, Path):
            track_input(*formats.parts(request.source))
        reader = import_module(f"nnhal_tensorflow.sources.{formats.reader_of(request.source)}")
        model: Model = reader.convert(request)
        return model

    def run_source(
        self, request: Request, model: Model, inputs: Mapping[str, Array]
    ) -> SourceResults:
        from nnhal_tensorflow.source_runtime import run

        return run(request, model, inputs)

    def owns(self, tensor_type: type) -> bool:
        tf, keras = sys.modules.get("tensorflow"), sys.modules.get("keras")
        if tf is None:
            return False
        return issubclass(tensor_type, (tf.Tensor, tf.Variable, getattr(keras, "Variable", ())))

    def to_numpy(self, tensor: Any) -> Array:
        try:
            # `numpy()` would copy.
            return np.asarray(memoryview(tensor))
        except (BufferError, TypeError, ValueError):
            return np.asarray(tensor.numpy())

    def from_numpy(self, array: Array) -> Any:
        return sys.modules["tensorflow"].convert_to_tensor(array)
