"""Runs a file in MindSpore."""

from collections.abc import Mapping

import mindspore

from nnhal import Model
from nnhal.adapter import Array, Request, SourceResults, trees
from nnhal_mindspore.tensors import mindspore_dtype


def run(request: Request, model: Model, inputs: Mapping[str, Array]) -> SourceResults:
    cell = mindspore.nn.GraphCell(mindspore.load(str(request.source)))
    results = cell(
        *(mindspore.Tensor(inputs[x.name], mindspore_dtype(x.dtype)) for x in model.inputs)
    )
    outputs = [tensor.asnumpy() for tensor in trees.split(results)[1].values()]
    return SourceResults(f"MindSpore {mindspore.__version__}", outputs)
