"""LiteRT's subgraph, from which pieces are cut and converted."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from nnhal import Builder, Error, Model
from nnhal.plugin import Group, HostGraph, HostNode
from nnhal_tflite.boundary import add_input, as_output, symbolic_shape
from nnhal_tflite.delegate.description import Fields, operator_of, tensors_of
from nnhal_tflite.file import tensors
from nnhal_tflite.file.records import File, Operator, Subgraph
from nnhal_tflite.lowering.operation import LOWERINGS
from nnhal_tflite.lowering.translator import Translator, variable_name


class LiteGraph(HostGraph[int]):
    """`preview` gives LiteRT's own groups for some nodes. A port's name begins with its tensor's
    number.
    """

    def __init__(
        self, described: Fields, outputs: Collection[int], preview: Callable[[Sequence[int]], Any]
    ) -> None:
        self._tensors, self._preview = tensors_of(described), preview
        self._operators = [operator_of(node) for node in described["nodes"]]
        self.positions = {node["number"]: i for i, node in enumerate(described["nodes"])}
        nodes = [*map(self._host_node, self.positions, self._operators)]
        stored = {int(i) for i, fields in described["tensors"].items() if "stored_shape" in fields}
        super().__init__(nodes, stored, outputs)

    def _host_node(self, number: int, operator: Operator) -> HostNode:
        reads = [index for index in operator.inputs if index >= 0]
        used = [self._tensors[index] for index in (*reads, *operator.outputs)]
        lowering = LOWERINGS.get((operator.name, operator.is_custom))
        obstacles = [f"'{tensor.name}': {tensor.obstacle}" for tensor in used if tensor.obstacle]
        if any(tensor.type in ("RESOURCE", "VARIANT") for tensor in used):
            obstacles.append("LiteRT keeps its variables, tables and lists to itself")
        if lowering and lowering.options and not operator.options.table:
            obstacles.append("the delegate does not see its subgraphs or its options")
        names = [self._tensors[index].name for index in operator.outputs[:1]]
        source = next(filter(None, names), f"node {number}")
        obstacle = next(iter(obstacles), None)
        return HostNode(number, operator.name, [source], reads, operator.outputs, obstacle)

    def _grouped(self, wanted: Sequence[int]) -> list[Group]:
        groups = self._preview([self.nodes[index].number for index in wanted])
        return [tuple(sorted(self.positions[n] for n in group["nodes"])) for group in groups]

    def groups(self, wanted: Sequence[int]) -> list[Group]:
        """LiteRT would put all constant nodes in the first group."""
        first, *others = self._grouped(wanted)
        return self._grouped([*self.with_own_constants(first), *(i for g in others for i in g)])

    def border_obstacle(self, tensor: int, is_input: bool) -> str | None:
        record = self._tensors[tensor]
        return None if record.type in tensors.DTYPES else f"'{record.name}' is {record.type}"

    def convert(self, members: Group, inputs: Sequence[int], outputs: Sequence[int]) -> Model:
        if any(-1 in self._tensors[index].signature for index in inputs):
            try:
                return self.convert_at(members, inputs, outputs, symbolic=True)
            except Error:
                pass
        return self.convert_at(members, inputs, outputs, symbolic=False)

    def convert_at(
        self, members: Group, inputs: Sequence[int], outputs: Sequence[int], *, symbolic: bool
    ) -> Model:
        """Unless it is `symbolic`, for the inputs' present shapes."""
        operators = tuple(self._operators[index] for index in members)
        variables = [index for index in inputs if self._tensors[index].is_variable]
        plain = tuple(index for index in inputs if index not in variables)
        subgraph, b = Subgraph(self._tensors, plain, tuple(outputs), operators), Builder()
        translator, values = Translator(File((subgraph,), {}), b), {}
        with translator.refusing(0):
            for index in inputs:
                tensor, name = self._tensors[index], self._port_name(index)
                shape = symbolic_shape(f"tensor_{index}", tensor) if symbolic else tensor.shape
                values[index] = add_input(b, name, tensor, shape)
            translator.variables.update({variable_name(0, i): values[i] for i in variables})
            items = translator.lower(0, [values[index] for index in plain])
            for index in dict.fromkeys([*outputs, *variables]):
                name = self._port_name(index)
                b.output(name, as_output(name, translator.read(0, index, items)))
        return b.build()

    def _port_name(self, index: int) -> str:
        return f"{index}:{self._tensors[index].name}"
