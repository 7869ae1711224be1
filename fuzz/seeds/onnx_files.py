"""ONNX's node tests: as they are, with symbolic sizes, and with constants for their inputs."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tools.coverage.onnx_nodes import eligible_cases, is_plain

_MOST_BYTES = 8192
_MOST_STORED = 64


def _variant(case: Any, kind: int) -> onnx.ModelProto:
    """Small inputs after the first are mostly shapes, axes and scales, and become constants."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs = list(zip(model.graph.input, case.data_sets[0][0], strict=False))
    for info, data in inputs[{0: len(inputs), 1: 0}.get(kind, 1) :]:
        if isinstance(data, np.ndarray) and data.size <= _MOST_STORED:
            code = info.type.tensor_type.elem_type
            model.graph.initializer.append(helper.make_tensor(info.name, code, data.shape, data))
    if kind == 2 and inputs:
        for axis, dim in enumerate(inputs[0][0].type.tensor_type.shape.dim):
            if axis != 1:
                dim.dim_param = f"size{axis}"
    return model


def seeds(most: int) -> Iterator[bytes]:
    cases = [
        case for case in filter(is_plain, eligible_cases()) if case.model.ByteSize() <= _MOST_BYTES
    ]
    dice = random.Random(0)
    for case in dice.sample(cases, min(most, len(cases))):
        yield _variant(case, dice.randrange(5)).SerializeToString()
