"""Matrix products and convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from nnhal import Value
from nnhal.adapter import Dim, Operand, einsum, maximum, transposed_padding
from nnhal_mindspore.lowerings.arithmetic import add
from nnhal_mindspore.lowerings.registry import lowers
from nnhal_mindspore.lowerings.site import Site, named, only
from nnhal_mindspore.lowerings.windows import channels_last, is_last, padding_of, per_axis

_OF_CONVOLUTIONS = "in_channel out_channel kernel_size mode groups offset_x"


@lowers("MatMul BatchMatMul", implied="transpose_x1 transpose_x2 adj_x1 adj_x2")
def transposed_product(
    b: Site, x: Value, y: Value, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    x = b.move_axis(x, -1, -2) if transpose_a else x
    return matrix_product(b, x, b.move_axis(y, -1, -2) if transpose_b else y)


@lowers("MatMulExt BatchMatMulExt Mm Mv Dot")
def matrix_product(b: Site, x: Value, y: Value) -> Value:
    rows = b.typed(x if x.rank > 1 else b.unsqueeze(x, 0))
    result = b.mat_mul(rows, b.typed(y if y.rank > 1 else b.unsqueeze(y, 1)))
    dropped = [axis for axis, factor in ((-2, x), (-1, y)) if factor.rank == 1]
    return b.squeeze(result, *dropped) if dropped else result


@lowers("Dense", implied="has_bias")
def dense(b: Site, x: Value, weights: Value, bias: Value | None = None) -> Value:
    y = matrix_product(b, x, b.move_axis(weights, -1, 0))
    return y if bias is None else b.add(y, b.typed(bias))


@lowers("Addmm Addmv Baddbmm")
def add_matrix_product(
    b: Site, x: Value, first: Value, second: Value, beta: Operand = 1, alpha: Operand = 1
) -> Value:
    start = 0 if beta == 0 else x if beta == 1 else b.mul(x, b.typed(beta))
    return add(b, start, matrix_product(b, first, second), alpha)


@lowers("Outer Ger")
def outer(b: Site, x: Value, y: Value) -> Value:
    return b.mul(b.unsqueeze(b.typed(x), 1), b.typed(y))


@lowers("Einsum")
def contract(b: Site, operands: Sequence[Value], equation: Any) -> Value:
    return einsum(b, str(equation), *operands)


@lowers("EinsumExt")
def contract_as_written(b: Site, equation: Any, operands: Sequence[Value]) -> Value:
    return contract(b, operands, equation)


@lowers("BiasAdd", implied="data_format")
def add_bias(b: Site, x: Value, bias: Value, format: Any = 0) -> Value:
    if is_last(format) or x.rank == 2:
        return b.add(x, bias)
    return channels_last(b, x, x.rank - 2, lambda last: b.add(last, bias))


@lowers("Conv2D Conv3D", implied=f"{_OF_CONVOLUTIONS} pad_list strides dilations data_format")
def convolve(
    b: Site,
    x: Value,
    weights: Value,
    *,
    pad_mode: Any,
    pad: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    group: int = 1,
    format: Any = 0,
) -> Value:
    last, count = is_last(format), weights.rank - 2
    weights = weights if last else b.move_axis(weights, 1, -1)
    strides, gaps = per_axis(stride, count), per_axis(dilation, count)

    def run(x: Value) -> Value:
        padding = padding_of(x, pad_mode, pad, weights.shape[1:-1], strides, gaps)
        return b.conv(x, weights, strides=strides, dilations=gaps, groups=group, **padding)

    return run(x) if last else channels_last(b, x, count, run)


def _transposed(
    b: Site, x: Value, weights: Value, bias: Value | None, groups: int, **geometry: Any
) -> Value:
    """`weights` are `[inputs, outputs / groups, spatial...]`."""
    inputs, outputs, *window = weights.shape
    grouped = b.reshape(weights, shape=(groups, inputs // groups, outputs, *window))
    shape = (groups * outputs, *window, inputs // groups)
    weights = b.reshape(b.move_axis(grouped, 1, -1), shape=shape)
    run = partial(b.conv_transpose, weights=weights, bias=bias, groups=groups, **geometry)
    return channels_last(b, x, len(window), run)


def _cropping(
    x: Value,
    weights: Value,
    strides: Sequence[int],
    gaps: Sequence[int],
    before: Sequence[Dim] | None,
    wanted: Sequence[Dim],
) -> dict[str, Any]:
    """The geometry that gives the `wanted` sizes. With no `before`, both sides lose alike."""
    after = partial(transposed_padding, x.shape[2:], weights.shape[2:], strides, gaps)
    if before is None:
        before = [maximum(total, 0) // 2 for total in after([0] * len(wanted), wanted)]
    return {"strides": strides, "dilations": gaps, "before": before, "after": after(before, wanted)}


@lowers("Conv2DTranspose Conv2DBackpropInput", implied=f"{_OF_CONVOLUTIONS} pad_list data_format")
def convolve_transposed_to(
    b: Site,
    x: Value,
    weights: Value,
    shape: Sequence[Dim],
    *,
    pad_mode: Any,
    pad: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    group: int = 1,
    format: Any = 0,
) -> Value:
    only("NHWC", is_last(format), False)
    strides, gaps = per_axis(stride, 2), per_axis(dilation, 2)
    before = None if named(pad_mode, "pad", "same", "valid") == "same" else pad[::2]
    geometry = _cropping(x, weights, strides, gaps, before, shape[2:])
    return _transposed(b, x, weights, None, group, **geometry)


@lowers("Conv3DTranspose", implied=f"{_OF_CONVOLUTIONS} pad stride dilation data_format input_size")
def convolve_transposed_volume(
    b: Site,
    x: Value,
    weights: Value,
    *,
    pad_mode: Any,
    pad_list: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    output_padding: Sequence[int],
    group: int = 1,
    format: Any = 0,
) -> Value:
    only("NDHWC", is_last(format), False)
    strides, gaps, extra = (per_axis(each, 3) for each in (strides, dilations, output_padding))
    after = [back - more for back, more in zip(pad_list[1::2], extra, strict=True)]
    geometry = {"strides": strides, "dilations": gaps, "before": pad_list[::2], "after": after}
    if named(pad_mode, "pad", "same", "valid") == "same":
        wanted = [size * stride for size, stride in zip(x.shape[2:], strides, strict=True)]
        geometry = _cropping(x, weights, strides, gaps, None, wanted)
    return _transposed(b, x, weights, None, group, **geometry)


@lowers("Convolution ConvolutionStr")
def convolution(
    b: Site,
    x: Value,
    weights: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Any,
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    """`padding` is a sequence of sizes, or a mode."""
    count, listed = weights.rank - 2, isinstance(padding, tuple | list)
    strides, gaps = per_axis(stride, count), per_axis(dilation, count)
    pads = per_axis(b.size_list(padding) if listed else [0], count)
    if transposed:
        only("a padding mode", listed, True)
        after = [
            pad - more for pad, more in zip(pads, per_axis(output_padding, count), strict=True)
        ]
        geometry = {"strides": strides, "dilations": gaps, "before": pads, "after": after}
        return _transposed(b, x, weights, bias, groups, **geometry)

    def run(x: Value) -> Value:
        pairs = [pad for pad in pads for _ in range(2)]
        sides = padding_of(x, "pad" if listed else padding, pairs, weights.shape[2:], strides, gaps)
        last = b.move_axis(weights, 1, -1)
        return b.conv(x, last, bias, strides=strides, dilations=gaps, groups=groups, **sides)

    return channels_last(b, x, count, run)


@lowers("Conv1DExt Conv2DExt Conv3DExt Conv1DPadding Conv2DPadding Conv3DPadding")
def convolve_with_bias(
    b: Site,
    x: Value,
    weights: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Any,
    dilation: Sequence[int],
    groups: int,
) -> Value:
    return convolution(b, x, weights, bias, stride, padding, dilation, False, [0], groups)


@lowers("ConvTranspose2D")
def convolve_transposed(
    b: Site,
    x: Value,
    weights: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    output_padding: Sequence[int],
    groups: int,
    dilation: Sequence[int],
) -> Value:
    return convolution(b, x, weights, bias, stride, padding, dilation, True, output_padding, groups)
