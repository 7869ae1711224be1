"""The product of a layer from `quantize_dynamic`, as an operator on plain tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from nnhal import Quantization, Value
from nnhal_torch.lowerings.registry import Site, lowers

_quantized = torch.ops.quantized
# There is one scale and one zero point, or one for each row. `scheme` is `DynamicLinear`'s.
torch.library.define(
    "nnhal::dynamic_linear",
    "(Tensor x, Tensor codes, Tensor scales, Tensor points, Tensor? bias, str scheme) -> Tensor",
)


def _packed(codes: Any, scales: Any, points: Any, bias: Any) -> Any:
    real = ((codes - points[:, None]) * scales[:, None]).float()
    if len(scales) == 1:
        weight = torch.quantize_per_tensor(real, scales.item(), points.item(), torch.qint8)
    else:
        weight = torch.quantize_per_channel(real, scales, points, 0, torch.qint8)
    return _quantized.linear_prepack(weight, bias)


def packed_cells(parameters: Sequence[Any], scheme: str) -> list[Any]:
    """PyTorch's form of the parameters of `nnhal::recurrent`."""
    cells = []
    for start in range(0, len(parameters), 8):
        own = parameters[start : start + 8]
        matrices = map(_packed, own[0:6:3], own[1:6:3], own[2:6:3], own[6:])
        make = _quantized.make_quantized_cell_params_dynamic
        cells.append(make(*matrices, *own[6:], scheme == "uint7"))
    return cells


def _compute(x: Any, codes: Any, scales: Any, points: Any, bias: Any, scheme: str) -> Any:
    return _quantized.linear_dynamic(x, _packed(codes, scales, points, bias), scheme == "uint7")


def _shape(x: Any, codes: Any, *rest: Any) -> Any:
    return x.new_empty(*x.shape[:-1], codes.shape[0])


torch.library.register_fake("nnhal::dynamic_linear", _shape)
torch.library.impl("nnhal::dynamic_linear", "cpu", _compute)


def matrix(b: Site, codes: Value, scales: Value, points: Value) -> Value:
    steps, zeros = b.known(scales), b.known(points)
    assert steps is not None and zeros is not None
    axis = 0 if len(steps) > 1 else None
    return b.reinterpret(codes, Quantization(tuple(steps), tuple(zeros), axis))


@lowers(torch.ops.nnhal.dynamic_linear)
def dynamic_linear(
    b: Site, x: Value, codes: Value, scales: Value, points: Value, bias: Value | None, scheme: Any
) -> Value:
    weights = matrix(b, codes, scales, points)
    return b.dynamic_linear(x, weights, bias, scheme=scheme, per_tensor=True)
