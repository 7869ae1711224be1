"""Turns a `.tflite` file into a model."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnhal import Builder, InvalidArgumentError, Model, UnsupportedError
from nnhal.adapter import Adapter, Array, Request, SourceResults, differ
from nnhal_tflite.boundary import add_input, as_output, symbolic_shape
from nnhal_tflite.file import reader
from nnhal_tflite.file.records import File, Signature, Subgraph
from nnhal_tflite.lowering.translator import Translator
from nnhal_tflite.variables import resource_variables, variable_tensors

_SUFFIXES = (".tflite", ".lite")
_DEFAULT_SIGNATURE = "serving_default"


class TFLiteAdapter(Adapter):
    def accepts(self, source: Any) -> bool:
        if isinstance(source, bytes):
            return reader.recognizes(source)
        if not isinstance(source, Path) or not os.path.isfile(source):
            return False
        with source.open("rb") as opened:
            return source.suffix.lower() in _SUFFIXES or reader.recognizes(opened.read(8))

    def convert(self, request: Request) -> Model:
        request.forbid("a TFLite file", "dynamic_shapes", "inputs", "outputs")
        file = reader.read(request.source)
        return _model(file, _signature(file, request.signature))

    def run_source(
        self, request: Request, model: Model, inputs: Mapping[str, Array]
    ) -> SourceResults:
        from nnhal_tflite.source_runtime import run

        file = reader.read(request.source)
        signature = _signature(file, request.signature)
        subgraph = file.subgraphs[signature.subgraph]
        fed = _named(subgraph, subgraph.inputs, signature.inputs)
        read = _named(subgraph, subgraph.outputs, signature.outputs)
        key = next((key for key, x in file.signatures.items() if x is signature), None)
        return run(request.source, key, inputs, fed, read)


def _signature(file: File, name: str | None) -> Signature:
    signatures = file.signatures
    if name is None and len(signatures) <= 1:
        return next(iter(signatures.values()), Signature(0, {}, {}))
    found = signatures.get(_DEFAULT_SIGNATURE if name is None else name)
    if found is None:
        problem = "several signatures" if name is None else f"no signature '{name}'"
        way_out = f"pass one of {', '.join(signatures)} as `signature` to nnhal.convert"
        raise InvalidArgumentError(
            f"the file has {problem}: {way_out if signatures else 'leave `signature` out'}"
        )
    return found


def _named(subgraph: Subgraph, indices: Sequence[int], given: Mapping[str, int]) -> dict[str, int]:
    """The tensors in the subgraph's order, under the signature's names, else their own."""
    named: dict[str, int] = {}
    names = defaultdict[int, list[str]](list)
    for name, index in given.items():
        names[index].append(name)
    for index in indices:
        aliases = names[index]
        if not aliases:
            name = subgraph.tensors[index].name or f"tensor_{index}"
            while name in named or name in given:
                name += "_"
            aliases = [name]
        named.update(dict.fromkeys(aliases, index))
    return named


def _model(file: File, signature: Signature) -> Model:
    b, root = Builder(), signature.subgraph
    subgraph, translator = file.subgraphs[root], Translator(file, b)
    first = variable_tensors(file, root) | resource_variables(file, root)
    states = {name: b.state(name, value) for name, value in first.items()}
    translator.variables.update(states)
    with translator.refusing(root):
        inputs = {}
        for name, index in _named(subgraph, subgraph.inputs, signature.inputs).items():
            tensor = subgraph.tensors[index]
            inputs[index] = add_input(b, name, tensor, symbolic_shape(name, tensor))
        items = translator.lower(root, [inputs[index] for index in subgraph.inputs])
        for name, index in _named(subgraph, subgraph.outputs, signature.outputs).items():
            b.output(name, as_output(name, translator.read(root, index, items)))
    for name, state in states.items():
        last = translator.variables[name]
        if last.rank != state.rank or any(map(differ, last.shape, state.shape)):
            raise UnsupportedError(
                f"'{name}' changes from {state.type} to {last.type}, but a model's state keeps "
                "its shape. Run the file with nnhal_tflite.Interpreter."
            )
        b.update(state, b.as_shape(last, state.shape))
    return b.build()
