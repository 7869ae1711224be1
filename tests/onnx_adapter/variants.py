"""ONNX's node tests in the forms that real files have, which take other paths in the lowerings."""

import dataclasses

import numpy as np
import onnx
from onnx import numpy_helper


def _copy(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def with_constants(case):
    """All inputs but the first are initializers."""
    model, ((first, *others), outputs) = _copy(case.model), case.data_sets[0]
    for info, x in zip(model.graph.input[1:], others, strict=True):
        x = numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
        model.graph.initializer.append(numpy_helper.from_array(x, info.name))
    return dataclasses.replace(case, model=model, data_sets=[([first], outputs)])


def with_symbols(case):
    """As `with_constants`, and each size of the first input is a symbol."""
    case = with_constants(case)
    for axis, dim in enumerate(case.model.graph.input[0].type.tensor_type.shape.dim):
        dim.dim_param = f"d{axis}"
    return case
