"""What the names in a graph stand for."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from nnhal import InvalidModelError, Symbol, Value
from nnhal.adapter import Expr
from nnhal_onnx.resolution import domain_of

# Stands for the outputs of a node that was refused, and for all that follows from them.
REFUSED = object()


def versions_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in imports}


@dataclass(frozen=True)
class Scope:
    versions: Mapping[str, int]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    # Inside a function: the attributes of the node that called it, and that node's source.
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    caller: str = ""
    depth: int = 0

    def child(self) -> Scope:
        return replace(self, values=self.values.new_child())

    def __getitem__(self, name: str) -> Any:
        if name and name not in self.values:
            raise InvalidModelError(f"nothing gives the tensor '{name}'")
        return self.values[name] if name else None

    def bind(self, names: Sequence[str], values: Sequence[Any]) -> None:
        if any(names[len(values) :]):
            raise InvalidModelError(f"{len(names)} names stand for {len(values)} values")
        self.values.update((name, v) for name, v in zip(names, values, strict=False) if name)

    def attributes_of(self, node: onnx.NodeProto) -> dict[str, onnx.AttributeProto]:
        """The node's attributes, with references to those of its function resolved."""
        found = {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                found[attribute.name] = attribute
            elif attribute.ref_attr_name in self.attributes:
                found[attribute.name] = copy = onnx.AttributeProto()
                copy.CopyFrom(self.attributes[attribute.ref_attr_name])
                copy.name = attribute.name
        return found

    def source_of(self, node: onnx.NodeProto) -> str:
        name = str(node.name or next(filter(None, node.output), node.op_type))
        return "/".join(filter(None, (self.caller or _module_of(node), name)))

    def symbols(self) -> set[Symbol]:
        sizes = (size for v in self.values.values() if isinstance(v, Value) for size in v.shape)
        return set[Symbol]().union(*(size.symbols for size in sizes if isinstance(size, Expr)))


def _module_of(node: onnx.NodeProto) -> str:
    """PyTorch's exporter numbers its nodes, and lists beside each the modules that it lies in."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            # As in "['', 'features', 'features.3', 'conv2d']", whose last is the operator.
            scopes: list[str] = re.findall(r"'([^']*)'", str(entry.value))
            return scopes[-2] if len(scopes) > 1 else ""
    return ""
