"""ONNX Runtime's graph, from which pieces are cut as ONNX models."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import nnhal
from nnhal.plugin import Group, HostGraph, HostNode, decoded
from nnhal_onnx.ordering import needed, reads, subgraphs
from nnhal_onnx.provider.protos import (
    Fields,
    bare_node,
    fill_tensor,
    name_of,
    value_info,
    whole_node,
)
from nnhal_onnx.tensors import DTYPES, type_name

# The host's generators follow their `seed`, and ours could not give the same numbers.
_RANDOM = ("Random", "Multinomial", "Bernoulli")
# That Protocol Buffers can write, with room for the nodes.
_MOST_BYTES = 2_000_000_000
_LIKELY_RANKS = (2, 4, 3, 1, 5)


class OnnxGraph(HostGraph[str]):
    """An initializer that a call may override counts as a constant. The provider checks it."""

    def __init__(self, described: Fields, is_final: bool) -> None:
        """Unless it `is_final`, a piece can be compiled again for the inputs that it gets."""
        self._is_final = is_final
        self._opsets = [helper.make_opsetid(decoded(d), v) for d, v in described["opsets"].items()]
        self._initializers = {name_of(stored): stored for stored in described["initializers"]}
        listed = (node[side] for node in described["nodes"] for side in ("inputs", "outputs"))
        self._values = {name_of(value): value for values in listed for value in values}
        self._values |= {name_of(value): value for value in described["inputs"]}
        bare = [bare_node(node) for node in described["nodes"]]
        fields = dict(zip(map(id, bare), described["nodes"], strict=True))
        ordered = needed(bare, [name for node in bare for name in node.output if name])
        self._fields = [fields[id(node)] for node in ordered]
        self._whole: dict[int, onnx.NodeProto] = {}
        nodes = [self._host_node(index, node) for index, node in enumerate(ordered)]
        super().__init__(nodes, self._initializers, {*map(name_of, described["outputs"])})

    def _host_node(self, index: int, node: onnx.NodeProto) -> HostNode:
        fields, obstacle = self._fields[index], None
        if fields["provider"]:
            obstacle = f"{decoded(fields['provider'])} has it"
        elif any(map(self._draws, _walk(node))):
            obstacle = "its random numbers are the host's"
        else:
            try:
                self._whole[index] = whole_node(fields)
            except nnhal.UnsupportedError as error:
                obstacle = str(error)
        sources = [inner.name or next(filter(None, inner.output), "") for inner in _walk(node)]
        read, written = sorted(reads(node)), [*filter(None, node.output)]
        return HostNode(fields["id"], node.op_type, sources, read, written, obstacle)

    def _draws(self, node: onnx.NodeProto) -> bool:
        if node.op_type != "Dropout" or not any(node.input[2:]):
            return bool(node.op_type.startswith(_RANDOM))
        flag = self._initializers.get(node.input[2])
        if not (flag and flag["is_constant"] and flag.get("content")):
            return True
        fill_tensor(tensor := onnx.TensorProto(), node.input[2], flag["content"])
        return any(tensor.raw_data)

    def groups(self, wanted: Sequence[int]) -> list[Group]:
        """A node's stage counts how often a path to it goes from a piece to the host."""
        ours, stages = set(wanted), [0] * len(self.nodes)
        members = defaultdict[int, list[int]](list)
        for index, node in enumerate(self.nodes):
            for maker in (self.makers[name] for name in node.reads if name in self.makers):
                leaves = maker in ours and index not in ours
                stages[index] = max(stages[index], stages[maker] + leaves)
            if index in ours:
                members[stages[index]].append(index)
        return [self.with_own_constants(members[stage]) for stage in sorted(members)]

    def border_obstacle(self, tensor: str, is_input: bool) -> str | None:
        value = self._values.get(tensor, {})
        if value.get("type") not in DTYPES:
            kind = f"of type {type_name(value['type'])}" if "type" in value else "not a tensor"
            return f"'{tensor}' is {kind}"
        unknown = is_input and self._is_final and "shape" not in value
        return f"the rank of '{tensor}' is not known" if unknown else None

    def _model(
        self, members: Group, inputs: Sequence[str], outputs: Sequence[str]
    ) -> onnx.ModelProto:
        model = onnx.ModelProto(ir_version=onnx.IR_VERSION, opset_import=self._opsets)
        graph = model.graph
        graph.node.extend(self._whole[index] for index in members)
        graph.input.extend(value_info(self._values[name]) for name in inputs)
        graph.output.extend(value_info(self._values[name]) for name in outputs)
        for name in dict.fromkeys(str(name) for i in members for name in self.nodes[i].reads):
            if stored := self._initializers.get(name):
                fill_tensor(graph.initializer.add(), name, stored.get("content"))
                graph.input.extend([] if stored["is_constant"] else [value_info(stored)])
        return model

    def convert(self, members: Group, inputs: Sequence[str], outputs: Sequence[str]) -> nnhal.Model:
        """It guesses the ranks that the host could not infer, as after a custom operator."""
        model = self._model(members, inputs, outputs)
        unknown = [name for name in inputs if "shape" not in self._values[name]]
        *guesses, last = _LIKELY_RANKS if unknown else [0]
        for rank in guesses:
            with suppress(nnhal.InvalidModelError):
                return nnhal.convert(model, kwargs=dict.fromkeys(unknown, np.empty([1] * rank)))
        return nnhal.convert(model, kwargs=dict.fromkeys(unknown, np.empty([1] * last)))

    def write_source(self, group: Group, path: Path) -> bool:
        """Only the fixed sizes of the graph's own inputs are certain."""
        members, inputs, outputs = self.parts(group)
        read = (self._initializers.get(str(name)) for i in members for name in self.nodes[i].reads)
        certain = all(stored["is_constant"] for stored in read if stored) and not any(
            name in self.makers or str in map(type, self._values[name].get("shape", "?"))
            for name in inputs
        )
        if certain:
            return False
        model = self._model(members, inputs, outputs)
        if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _MOST_BYTES:
            return False
        return bool(path.write_bytes(model.SerializeToString()))


def _walk(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from _walk(inner)
