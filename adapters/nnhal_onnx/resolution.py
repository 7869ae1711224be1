"""Finds what a node means in its opset, and checks its attributes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
from onnx import defs, helper

import nnhal_onnx.lowerings  # noqa: F401 (fills the registry)
from nnhal import InvalidModelError, UnsupportedError, Value
from nnhal.adapter import NO_MAPPING
from nnhal_onnx import registry
from nnhal_onnx.registry import NEWEST_OPSET, Lowering

# Attributes from before opset 7 that say only which tensors a runtime need not keep.
HINTS = {"consumed_inputs", "output_sequence"}
# By domain: what to do about operators that cannot run.
_WAYS_OUT = {
    "com.microsoft.nchwc": "ONNX Runtime laid its weights out for one processor, and the file does "
    "not say which. Use the original model, or save it at the level ORT_ENABLE_EXTENDED"
}


def domain_of(item: onnx.NodeProto | onnx.OperatorSetIdProto | onnx.FunctionProto) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


@dataclass(frozen=True)
class Meaning:
    """An operator at one version of its domain. It has a lowering, or a schema with a body."""

    version: int
    schema: defs.OpSchema | None
    lowering: Lowering | None

    def check(self, attributes: Mapping[str, onnx.AttributeProto]) -> None:
        declared: Mapping[str, Any] = self.schema.attributes if self.schema else {}
        for name, attribute in attributes.items():
            in_schema = self.schema is None or name in declared
            understood = self.lowering is None or name in self.lowering.attributes
            if not (in_schema and (understood or name in HINTS & declared.keys())):
                raise UnsupportedError(f"the attribute '{name}' is unknown in opset {self.version}")
            if name in declared and attribute.type != int(declared[name].type):
                raise InvalidModelError(
                    f"the attribute '{name}' must be {declared[name].type.name}"
                )
        for name, expected in declared.items():
            if expected.required and name not in attributes:
                raise InvalidModelError(f"the attribute '{name}' is missing")

    def body(
        self,
        node: onnx.NodeProto,
        attributes: Mapping[str, onnx.AttributeProto],
        inputs: Sequence[Any],
    ) -> onnx.FunctionProto:
        """The schema's own definition of the node, with the defaults of its attributes."""
        schema: Any = self.schema
        fixed = schema.function_opset_versions
        versions = sorted(fixed + schema.context_dependent_function_opset_versions)
        version = max((v for v in versions if v <= self.version), default=versions[0])
        if version in fixed:
            encoded = schema.get_function_with_opset_version(version)
        else:
            call = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
            call.attribute.extend(attributes.values())
            types = [_type_proto(value).SerializeToString() for value in inputs]
            encoded = schema.get_context_dependent_function_with_opset_version(
                version, call.SerializeToString(), types
            )
        if not encoded:
            raise UnsupportedError("ONNX defines no body for these attributes and types")
        function: onnx.FunctionProto = onnx.FunctionProto.FromString(encoded)
        defaults = (attribute.default_value for attribute in schema.attributes.values())
        function.attribute_proto.extend(default for default in defaults if default.type)
        return function


def _type_proto(value: Any) -> onnx.TypeProto:
    if not isinstance(value, Value):
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


@cache
def resolve(domain: str, operator: str, version: int) -> Meaning:
    lowering, schema = registry.find(domain, operator, version), _schema(domain, operator, version)
    if not domain:
        _check_version(operator, version, schema, early=bool(lowering and lowering.early))
    inspected: Any = schema
    has_body = schema and (inspected.has_function or inspected.has_context_dependent_function)
    if not (lowering or has_body):
        missing = "operator not implemented" + f", and {NO_MAPPING}" * bool(domain)
        raise UnsupportedError(_WAYS_OUT.get(domain, missing))
    return Meaning(version, schema, lowering)


def _check_version(operator: str, version: int, schema: defs.OpSchema | None, early: bool) -> None:
    if version > defs.onnx_opset_version():
        raise UnsupportedError(f"opset {version} needs a newer release of the package 'onnx'")
    if schema is None:
        if not early and (newest := _schema("", operator, defs.onnx_opset_version())):
            raise UnsupportedError(f"it is not in opset {version}, but in {newest.since_version}")
    elif schema.since_version > NEWEST_OPSET:
        raise UnsupportedError(f"it changed after opset {NEWEST_OPSET}, the last that nnhal knows")


def _schema(domain: str, operator: str, version: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(operator, version, domain)
    except defs.SchemaError:
        return None
