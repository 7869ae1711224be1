"""The layers from `quantize_dynamic`, whose weights are in opaque objects that export refuses.

Those are unpacked before tracing, and the operators that take them are spelled with the parts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import torch
from torch.nn import functional

from nnhal import UnsupportedError
from nnhal_torch.internals import script_class_of
from nnhal_torch.lowerings import recurrent

_quantized = torch.ops.quantized


@dataclass(frozen=True, slots=True)
class _Matrix:
    """`parts` are the integers, scales and zero points, or the weights alone if they are floats."""

    parts: tuple[torch.Tensor, ...]
    bias: torch.Tensor | None


@dataclass(frozen=True, slots=True)
class _Cell:
    matrices: tuple[_Matrix, _Matrix]
    reduce_range: bool


def refuse_static(*args: Any, **kwargs: Any) -> NoReturn:
    raise UnsupportedError(
        "the module has a convolution or a static scale from eager or FX quantization. Convert the "
        "float module and use `nnhal.quantize`, or use PyTorch's export-based quantization."
    )


def unpacked(item: Any) -> Any:
    """`item`, unless it is an object with quantized weights."""
    match script_class_of(item) if isinstance(item, torch.ScriptObject) else "":
        case "LinearPackedParamsBase":
            weight, bias = item.__getstate__()[0]
            return _Matrix(_parts(weight), None if bias is None else bias.detach())
        case "CellParamsBase":
            _, _, _, flags, (first, second) = item.__getstate__()[0]
            return _Cell((unpacked(first), unpacked(second)), any(flags))
        case "EmbeddingPackedParamsBase":
            return _Matrix(_rows(item), None)
        case "Conv2dPackedParamsBase" | "Conv3dPackedParamsBase":
            refuse_static()
    return item


def _parts(weight: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if not weight.is_quantized:
        return (weight,)
    if weight.qscheme() == torch.per_tensor_affine:
        scales = torch.tensor([weight.q_scale()], dtype=torch.float64)
        return weight.int_repr(), scales, torch.tensor([weight.q_zero_point()])
    return weight.int_repr(), weight.q_per_channel_scales(), weight.q_per_channel_zero_points()


def _rows(item: Any) -> tuple[torch.Tensor, ...]:
    """An embedding's integers, one to a byte, and the scale and the offset of each row."""
    table = _quantized.embedding_bag_unpack(item)
    scales = table.q_per_channel_scales().float()[:, None]
    codes = (table.dequantize() / scales + table.q_per_channel_zero_points()[:, None]).round()
    look_up = _quantized.embedding_byte
    if table.dtype == torch.quint4x2:
        # Its kernel has the scales and the offsets in float16.
        look_up, scales = _quantized.embedding_4bit, scales.half().float()
    offsets = look_up(item, torch.arange(len(table)))[:, :1] - codes[:, :1] * scales
    return codes.to(torch.uint8), scales, offsets


def _scheme(matrix: _Matrix, reduce_range: bool) -> str:
    """One of `DynamicLinear`'s, or empty for floats. QNNPACK never reduces the range."""
    if len(matrix.parts) == 1:
        return ""
    return "uint7" if reduce_range and torch.backends.quantized.engine != "qnnpack" else "uint8"


def _linear(x: Any, matrix: _Matrix, reduce_range: bool = False) -> Any:
    if scheme := _scheme(matrix, reduce_range):
        return torch.ops.nnhal.dynamic_linear(x, *matrix.parts, matrix.bias, scheme)
    return functional.linear(x, *matrix.parts, matrix.bias)


_reduced = partial(_linear, reduce_range=True)


def _recurrent(kind: str, *args: Any, **kernel_choices: Any) -> Any:
    place = 3 if recurrent.is_packed(args) else 2
    cells: Sequence[_Cell] = args[place]
    parameters = []
    for cell in cells:
        parameters += [part for matrix in cell.matrices for part in matrix.parts]
        parameters += [
            torch.zeros(len(matrix.parts[0])) if matrix.bias is None else matrix.bias
            for matrix in cell.matrices
        ]
    scheme = _scheme(cells[0].matrices[0], cells[0].reduce_range)
    given = (*args[:place], parameters, True, *args[place + 2 : 9])
    return recurrent.layers(kind, *given, scheme=scheme)


def _lstm_cell(x: Any, states: Any, first: _Matrix, second: _Matrix, *biases: Any) -> Any:
    i, f, g, o = (_reduced(x, first) + _reduced(states[0], second)).chunk(4, 1)
    cell = f.sigmoid() * states[1] + i.sigmoid() * g.tanh()
    return o.sigmoid() * cell.tanh(), cell


def _gru_cell(x: Any, hidden: Any, first: _Matrix, second: _Matrix, *biases: Any) -> Any:
    driven, fed = _reduced(x, first).chunk(3, 1), _reduced(hidden, second).chunk(3, 1)
    reset, update = ((driven[i] + fed[i]).sigmoid() for i in (0, 1))
    return torch.lerp((driven[2] + reset * fed[2]).tanh(), hidden, update)


def _plain_cell(activation: Any, x: Any, hidden: Any, *rest: Any) -> Any:
    return activation(_reduced(x, rest[0]) + _reduced(hidden, rest[1]))


def _embedding(table: _Matrix, indices: Any, pruned: bool = False) -> Any:
    codes, scales, offsets = (functional.embedding(indices, part) for part in table.parts)
    return codes * scales + offsets


def _embedding_bag(
    table: _Matrix,
    indices: Any,
    offsets: Any = None,
    scale_gradient: bool = False,
    mode: int = 0,
    pruned: bool = False,
    weights: Any = None,
    mapping: Any = None,
    include_last_offset: bool = False,
) -> Any:
    """PyTorch's kernels add the rows up, whatever the mode."""
    if pruned and mapping is not None:
        raise UnsupportedError("a quantized embedding with pruned rows is not supported")
    rows = _embedding(table, indices.reshape(-1))
    return functional.embedding_bag(
        torch.arange(rows.shape[0]).reshape(indices.shape),
        rows,
        None if offsets is None else offsets.long(),
        mode="sum",
        per_sample_weights=weights,
        include_last_offset=include_last_offset,
    )


OPERATORS: dict[Any, Callable[..., Any]] = {
    _quantized.linear_dynamic: _linear,
    _quantized.linear_dynamic_fp16: _linear,
    _quantized.linear_relu_dynamic: lambda *args, **kwargs: _linear(*args, **kwargs).relu(),
    _quantized.linear_relu_dynamic_fp16: lambda *args: _linear(*args).relu(),
    torch.ops.aten.quantized_lstm: partial(_recurrent, "lstm"),
    torch.ops.aten.quantized_gru: partial(_recurrent, "gru"),
    _quantized.quantized_lstm_cell_dynamic: _lstm_cell,
    _quantized.quantized_gru_cell_dynamic: _gru_cell,
    _quantized.quantized_rnn_tanh_cell_dynamic: partial(_plain_cell, torch.tanh),
    _quantized.quantized_rnn_relu_cell_dynamic: partial(_plain_cell, torch.relu),
    _quantized.embedding_byte: _embedding,
    _quantized.embedding_4bit: _embedding,
    _quantized.embedding_bag_byte: _embedding_bag,
    _quantized.embedding_bag_4bit: _embedding_bag,
    torch.quantize_per_tensor: refuse_static,
    torch.ops.aten.quantize_per_tensor: refuse_static,
}
