"""Runs a file in PyTorch."""

from collections.abc import Mapping

import torch
from torch.export.graph_signature import ConstantArgument, InputKind

from nnhal import Model
from nnhal.adapter import Array, Request, SourceResults
from nnhal_torch import archive
from nnhal_torch.internals import pytree
from nnhal_torch.tensors import from_numpy, to_numpy


def run(request: Request, model: Model, inputs: Mapping[str, Array]) -> SourceResults:
    program = archive.load(request.source)
    tensors = [from_numpy(inputs[tensor.name].copy()) for tensor in model.inputs]
    if isinstance(program, torch.export.ExportedProgram):
        specs = program.graph_signature.input_specs
        given = [spec.arg for spec in specs if spec.kind == InputKind.USER_INPUT]
        flat = [x.value if isinstance(x, ConstantArgument) else tensors.pop(0) for x in given]
        module, (args, kwargs) = (
            program.module(),
            pytree.tree_unflatten(flat, program.call_spec.in_spec),
        )
    else:
        module, args, kwargs = program, tensors, {}
    with torch.no_grad():
        results = pytree.tree_leaves(module(*args, **kwargs))
    outputs = [to_numpy(x) for x in results if isinstance(x, torch.Tensor)]
    return SourceResults(f"PyTorch {torch.__version__}", outputs)
