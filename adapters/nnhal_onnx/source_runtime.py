"""Runs a file in ONNX Runtime."""

from collections.abc import Mapping

import onnxruntime

from nnhal import Model
from nnhal.adapter import Array, Request, SourceResults

_FATAL = 4


def run(request: Request, model: Model, inputs: Mapping[str, Array]) -> SourceResults:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL
    # Otherwise its products of uint8 and int8 saturate on processors without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(request.source, options, ["CPUExecutionProvider"])
    outputs = session.run([tensor.name for tensor in model.outputs], dict(inputs))
    return SourceResults(f"ONNX Runtime {onnxruntime.__version__}", outputs)
