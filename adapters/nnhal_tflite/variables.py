"""The values that a file's variables have before the first run."""

import numpy as np

from nnhal import Builder, UnsupportedError, Value
from nnhal_tflite.file import tensors
from nnhal_tflite.file.records import File
from nnhal_tflite.lowering.translator import Translator, variable_name


def variable_tensors(file: File, root: int) -> dict[str, Value]:
    """A constant for each variable tensor that the subgraph `root` can reach."""
    b = Builder()
    return {
        variable_name(index, position): b.constant(
            tensors.initial_content(tensor),
            quantization=tensors.narrow_quantization(tensor, tensors.dtype_of(tensor)),
        )
        for index in file.reachable(root)
        for position, tensor in enumerate(file.subgraphs[index].tensors)
        if tensor.is_variable
    }


def resource_variables(file: File, root: int) -> dict[str, Value]:
    """A constant for each resource variable that a `CALL_ONCE` under `root` assigns."""
    operators = (op for index in file.reachable(root) for op in file.subgraphs[index].operators)
    initializers = [index for op in operators if op.name == "CALL_ONCE" for index in op.subgraphs]
    if not initializers:
        return {}
    b = Builder()
    translator = Translator(file, b)
    with translator.refusing(root):
        for index in dict.fromkeys(initializers):
            translator.call(index, ())
    constants = {}
    for name, value in translator.variables.items():
        known = b.known(value)
        if known is None:
            raise UnsupportedError(f"the first value of '{name}' must follow from constants")
        constants[name] = b.constant(np.asarray(known), copy=False)
    return constants
