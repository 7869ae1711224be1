"""Runs a file in LiteRT."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nnhal.adapter import Array, SourceResults


def run(
    path: Path,
    signature: str | None,
    inputs: Mapping[str, Array],
    fed: Mapping[str, int],
    read: Mapping[str, int],
) -> SourceResults:
    """`fed` and `read` give the index of each input's and each output's tensor."""
    # The reference kernels define the results of quantized operators.
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    if signature is None:
        for name, index in fed.items():
            interpreter.resize_tensor_input(index, inputs[name].shape)
        interpreter.allocate_tensors()
        for name, index in fed.items():
            interpreter.set_tensor(index, inputs[name])
        interpreter.invoke()
        results = {name: interpreter.get_tensor(index) for name, index in read.items()}
    else:
        results = interpreter.get_signature_runner(signature)(**inputs)
    return SourceResults(f"LiteRT {version('ai-edge-litert')}", [results[name] for name in read])
