"""From the JSON of `native/description.c` back to ONNX's messages."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper

from nnhal import UnsupportedError
from nnhal.plugin import decoded, viewed
from nnhal_onnx.ordering import needed

Fields: TypeAlias = Mapping[str, Any]

# By OrtOpAttrType: the kind, its field, and the type of its numbers.
_ATTRIBUTES = {
    1: (AttributeProto.INT, "i", np.int64),
    2: (AttributeProto.INTS, "ints", np.int64),
    3: (AttributeProto.FLOAT, "f", np.float32),
    4: (AttributeProto.FLOATS, "floats", np.float32),
    5: (AttributeProto.STRING, "s", None),
    6: (AttributeProto.STRINGS, "strings", None),
}


def name_of(fields: Fields) -> str:
    return decoded(fields["name"])


def value_info(fields: Fields) -> onnx.ValueInfoProto:
    """Only a tensor has a type."""
    if "type" not in fields:
        return onnx.ValueInfoProto(name=name_of(fields))
    shape = fields.get("shape")
    sizes = shape and [decoded(size) if isinstance(size, str) else size for size in shape]
    return helper.make_tensor_value_info(name_of(fields), fields["type"], sizes)


def fill_tensor(tensor: TensorProto, name: str, content: Fields | None) -> None:
    if content is None or content["type"] == TensorProto.STRING:
        raise UnsupportedError(f"the constant '{name}' has strings, or cannot be read")
    tensor.name, tensor.data_type = name, content["type"]
    tensor.dims.extend(content["shape"])
    tensor.raw_data = (
        content["bytes"].encode("latin-1")
        if "bytes" in content
        else viewed(content["address"], content["size"]).tobytes()
    )


def _fill_attribute(attribute: AttributeProto, fields: Fields) -> None:
    attribute.name = name_of(fields)
    if "bytes" not in fields:
        attribute.type = AttributeProto.TENSOR
        fill_tensor(attribute.t, attribute.name, fields.get("content"))
        return
    attribute.type, field, dtype = _ATTRIBUTES[fields["type"]]
    data = fields["bytes"].encode("latin-1")
    items = np.frombuffer(data, dtype).tolist() if dtype else data.split(b"\0")[:-1]
    if len(field) > 1:
        getattr(attribute, field).extend(items)
    else:
        setattr(attribute, field, items[0] if dtype else data)


def bare_node(fields: Fields) -> onnx.NodeProto:
    """With its subgraphs' nodes and names, but no attribute and no tensor."""
    return _node(fields, whole=False)


def whole_node(fields: Fields) -> onnx.NodeProto:
    """Raises `UnsupportedError` if the host cannot give a part of it."""
    return _node(fields, whole=True)


def _node(fields: Fields, whole: bool) -> onnx.NodeProto:
    node = onnx.NodeProto(
        name=name_of(fields),
        op_type=decoded(fields["type"]),
        domain=decoded(fields["domain"]),
        input=map(name_of, fields["inputs"]),
        output=map(name_of, fields["outputs"]),
    )
    for attribute in fields["attributes"] if whole else ():
        _fill_attribute(node.attribute.add(), attribute)
    for name, inner in fields["subgraphs"].items():
        graph = node.attribute.add(name=decoded(name), type=AttributeProto.GRAPH).g
        graph.input.extend(map(value_info, inner["inputs"]))
        graph.output.extend(map(value_info, inner["outputs"]))
        for stored in inner["initializers"]:
            tensor = graph.initializer.add(name=name_of(stored))
            if whole:
                fill_tensor(tensor, tensor.name, stored.get("content"))
        nodes = [_node(child, whole) for child in inner["nodes"]]
        graph.node.extend(needed(nodes, [output.name for output in graph.output]))
    return node
