"""Operators and functions that an operator package maps to its own."""

from collections.abc import Mapping
from typing import Any

import onnx
from onnx import helper

from nnhal import UnsupportedError, Value
from nnhal.adapter import CustomLowering, custom_lowering
from nnhal_onnx import registry
from nnhal_onnx.resolution import domain_of


def mapped_lowering(node: onnx.NodeProto, versions: Mapping[str, int]) -> CustomLowering | None:
    """A mapping is named `domain::Type`. It goes before a function's body, but not a lowering."""
    domain = domain_of(node)
    version = versions.get(domain, 1)
    if registry.find(domain, node.op_type, version):
        return None
    return custom_lowering("onnx", f"{domain}::{node.op_type}".removeprefix("::"), version)


def plain_attributes(lowering: CustomLowering, decoded: Mapping[str, Any]) -> dict[str, Any]:
    """Tensors become arrays, and the numbers that stand for element types become those."""
    attributes = {name: x.data if isinstance(x, Value) else x for name, x in decoded.items()}
    for attribute in lowering.definition.schema():
        if attribute.kind == "dtype" and isinstance(code := attributes.get(attribute.name), int):
            if code not in helper.get_all_tensor_dtypes():
                raise UnsupportedError(f"{attribute.name}={code} is not an element type")
            attributes[attribute.name] = helper.tensor_dtype_to_np_dtype(code)
    return attributes
