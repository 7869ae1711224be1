"""Operators of the default domain that files have, though ONNX does not define them there.

Most were experimental before opset 10, and converters of that time wrote them.
"""

from collections.abc import Sequence

from onnx import TensorProto

from nnhal import Value
from nnhal_onnx.builder import Builder, require
from nnhal_onnx.lowerings.normalization import moments
from nnhal_onnx.lowerings.slicing import slice_tensor
from nnhal_onnx.registry import lowers
from nnhal_onnx.tensors import dtype_of

lowers("DynamicSlice")(slice_tensor)


# ONNX Runtime saves these where a model that it has optimised passes between devices.
@lowers("MemcpyFromHost", "MemcpyToHost")
def copy(b: Builder, x: Value) -> Value:
    return x


@lowers("Affine")
def affine(b: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return b.add(b.mul(x, alpha), beta)


@lowers("Scale")
def scaled(b: Builder, x: Value, *, scale: float = 1.0) -> Value:
    return b.mul(x, scale)


@lowers("ScaledTanh")
def scaled_tanh(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return b.mul(b.tanh(b.mul(x, beta)), alpha)


@lowers("ParametricSoftplus")
def parametric_softplus(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return b.mul(b.softplus(b.mul(x, beta)), alpha)


@lowers("ImageScaler")
def image_scaler(b: Builder, x: Value, *, bias: Sequence[float], scale: float = 1.0) -> Value:
    return b.add(b.mul(x, scale), b.along(b.constant(bias, x.dtype), 1, x.rank))


@lowers("Crop")
def crop(b: Builder, x: Value, *, border: Sequence[int], scale: Sequence[int] = ()) -> Value:
    """`scale` is the height and the width to keep, in place of what the far borders leave."""
    require(x.rank == len(border) == 4, "it needs an input of rank 4, and four borders")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return b.narrow(b.narrow(x, 2, top, height), 3, left, width)


@lowers("MeanVarianceNormalization", early=True)
def standardize(
    b: Builder, x: Value, *, across_channels: int = 0, normalize_variance: int = 1
) -> Value:
    axes = [axis for axis in range(x.rank) if across_channels or axis != 1]
    mean, variance = moments(b, x, axes, True)
    return b.div(b.sub(x, mean), b.sqrt(variance)) if normalize_variance else b.sub(x, mean)


@lowers("ConstantFill")
def constant_fill(
    b: Builder,
    x: Value | None = None,
    *,
    dtype: int = TensorProto.FLOAT,
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
    shape: Sequence[int] = (),
    value: float = 0.0,
) -> Value:
    """PyTorch once wrote it for the first state of a recurrent layer."""
    sizes = shape if x is None else b.dims(x, 0) if input_as_shape else x.shape
    return b.full((*sizes, *extra_shape), value, dtype_of(dtype))
