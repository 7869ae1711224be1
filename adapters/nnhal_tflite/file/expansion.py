"""Refuses a file that would unfold to more than nnhal's limits, before it does."""

import math

from nnhal.adapter import limits
from nnhal_tflite.file.records import File


def check_expansion(file: File, file_size: int) -> None:
    counts: dict[int, int] = {}

    def count(index: int, depth: int) -> int:
        if index not in counts:
            limits.NESTING.check(depth, "the model")
            # A subgraph that calls itself is refused when it is lowered.
            counts[index] = 0
            counts[index] = sum(
                1 + sum(count(called, depth + 1) for called in operator.subgraphs)
                for operator in file.subgraphs[index].operators
            )
        return counts[index]

    for index in range(len(file.subgraphs)):
        limits.OPERATORS.check(count(index, 0), "the model, with its subgraphs inlined,")
    tensors = [tensor for subgraph in file.subgraphs for tensor in subgraph.tensors]
    for tensor in tensors:
        limits.RANK.check(len(tensor.shape), f"the tensor '{tensor.name}'")
    # Variables start as zeros, and tensors may share their bytes in any number of forms.
    unpacked = {
        tensor if tensor.sparsity or tensor.is_variable else (tensor.buffer, tensor.shape): tensor
        for tensor in tensors
        if tensor.sparsity or tensor.is_variable or tensor.data.size
    }
    elements = sum(math.prod(tensor.shape) for tensor in unpacked.values())
    limits.FOLDING.check(elements, "the model", limits.FOLDING_PER_STORED * file_size)
