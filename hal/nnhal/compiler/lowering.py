"""Turns a placed graph into a program."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nnhal import ops
from nnhal.compiler.in_place import appended_states
from nnhal.compiler.overlap import split_for_overlap
from nnhal.compiler.partitioning import partition
from nnhal.compiler.placement import Placement
from nnhal.compiler.support import sample_sizes
from nnhal.compiler.workload import operations
from nnhal.driver.access import OpenDevice
from nnhal.graph import dims
from nnhal.graph.constraints import Constraint, constraints_of, recorded, require_equal
from nnhal.graph.dims import Dim, Shape, Sizes, Symbol
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.sizing import solution_order
from nnhal.graph.subgraphs import enclose
from nnhal.model import structure
from nnhal.program.graphs import write_graph, write_options
from nnhal.program.program import Notes, Program
from nnhal.program.tables import Constant, Writer, clamped, code
from nnhal.runtime.host import Loaded

_Step = dict[str, Any]


def lower(placement: Placement, custom_operators: Iterable[tuple[str, int, str]] = ()) -> Loaded:
    network, lowering = placement.network, _Lowering(placement)
    graph, writer = network.graph, lowering.writer
    inputs, outputs = lowering.model()
    order = {name: index for index, name in enumerate(network.sources)}

    def names(nodes: Iterable[Node]) -> list[str]:
        return sorted({name for node in nodes for name in node.origins}, key=order.__getitem__)

    def shapes(sizes: Sizes) -> list[list[int]]:
        given = graph.inputs[: len(network.input_names)]
        return [[*map(clamped, dims.static(value.shape, sizes))] for value in given]

    examples = {s.name: s.example for s in graph.symbols if s.example is not None}
    running = set(names(node for node in graph.walk() if node not in lowering.from_shapes))
    on_host = (node for node in graph.walk() if placement.is_for_host(node))
    notes = Notes(
        input_names=network.input_names,
        output_names=network.output_names,
        structure=structure.encode(network.structure),
        example_shapes=shapes(examples) if len(examples) == len(graph.symbols) else None,
        partitions=[names(part.nodes) for part in lowering.graphs],
        folded=[name for name in order if name not in running],
        host=names(node for node in on_host if node not in lowering.from_shapes),
        refusals=[(*pair, reason) for pair, reason in placement.refusals.items()],
        custom_operators=list(custom_operators),
    )
    data = writer.finish(inputs, outputs, notes.model_dump_json())
    program = Program(data, [*map(Constant.of, writer.constants)], dict(enumerate(lowering.graphs)))
    return Loaded(program, list(lowering.devices))


def settings_of(device: OpenDevice) -> str:
    """It leaves out the driver's build and the hardware: whether those fit is the driver's call."""
    settings = device.settings
    return json.dumps([settings.precision, settings.options], sort_keys=True, default=str)


def _flags(kind: str, **flags: bool) -> int:
    return sum(code(f"{kind}_{flag.upper()}") for flag, holds in flags.items() if holds)


class _Lowering:
    """A tensor of the program is a number. Branches and loops read outer ones in place."""

    def __init__(self, placement: Placement) -> None:
        self._placement, self._network = placement, placement.network
        self.writer = Writer(placement.network.sources)
        self._steps: list[_Step] = []
        self._constants: dict[Value, int] = {}
        self.devices: dict[OpenDevice, int] = {}
        self.graphs: list[Graph] = []
        # The nodes that depend on shapes alone, and the symbols that their results depend on.
        self.from_shapes: set[Node] = set()
        self._depends: dict[Value, frozenset[Symbol]] = {}
        self._appended = appended_states(placement.network)

    def model(self) -> tuple[Any, Any]:
        """Gives the spans of the inputs and the outputs."""
        network, writer, graph = self._network, self.writer, self._network.graph
        given, results = len(network.input_names), len(network.output_names)
        axes = [(i, axis) for i, x in enumerate(graph.inputs[:given]) for axis in range(x.rank)]
        for symbol, at, *form in solution_order(graph.inputs[i].shape[axis] for i, axis in axes):
            number, factor = writer.symbol(symbol), writer.dims(form)[0]
            writer.add("solutions", [(number, *axes[at], factor, factor + 1)])
        inputs = [writer.tensor(value) for value in graph.inputs]
        outputs, _ = self._block(graph, inputs, nested=False)
        states = zip(network.states.items(), inputs[given:], outputs[results:], strict=True)
        with recorded() as kept:
            changes = zip(states, graph.inputs[given:], graph.outputs[results:], strict=True)
            for ((name, first), *tensors), old, new in changes:
                writer.add("states", [(writer.text(name), self._constant(first), *tensors)])
                problem = "these inputs would change the shape of the state '{}' from {} to {}"
                found = self._kept(new.shape, old.shape)
                require_equal(found, old.shape, problem, name, old.shape, found)
        self._require((None, constraint) for constraint in kept)
        for step in self._steps:
            lists = {k: writer.add("operands", step[k]) for k in ("inputs", "outputs", "released")}
            writer.add("steps", [step | lists])
        sample = sample_sizes(graph)
        return (
            writer.ports(network.input_names, graph.inputs, inputs, sample),
            writer.ports(network.output_names, graph.outputs, outputs, sample),
        )

    def _emit(
        self,
        kind: str,
        node: Node | None,
        inputs: Sequence[int] = (),
        outputs: Sequence[int] = (),
        **fields: Any,
    ) -> _Step:
        origins = self.writer.origins(node.origins if node else ())
        step = {"kind": code(f"STEP_{kind}"), "origins": origins, "released": [], **fields}
        self._steps.append(step | {"inputs": inputs, "outputs": outputs})
        return self._steps[-1]

    def _require(self, constraints: Iterable[tuple[Node | None, Constraint]]) -> None:
        if listed := list(constraints):
            self._emit("REQUIRE", None, constraints=self.writer.constraints(listed))

    def _kept(self, found: Shape, expected: Shape, changing: Sequence[Symbol] = ()) -> list[Dim]:
        """`found`, with copies for the sizes that are about to change or can never be as expected.

        So even those are an error only of the calls that come to them.
        """
        first, copies = len(self.writer.symbols), dict[Symbol, Dim]()
        kept = list(found)
        for axis, (size, other) in enumerate(zip(found, expected, strict=True)):
            if dims.differ(size, other) or not dims.symbols_of([size]).isdisjoint(changing):
                kept[axis] = copy = Symbol(f"copy {first + len(copies)}", min=None)
                copies[copy] = size
        self._set_sizes(copies, None)
        return kept

    def _set_sizes(self, values: Mapping[Symbol, Dim], node: Node | None) -> None:
        if values:
            symbols, sizes = self.writer.symbol_refs(values), self.writer.dims([*values.values()])
            self._emit("SET_SIZES", node, symbols=symbols, dims=sizes)

    def _constant(self, value: Value) -> int:
        if value not in self._constants:
            self._constants[value] = self.writer.tensor(value)
        return self._constants[value]

    def _block(
        self, graph: Graph, inputs: Sequence[int], nested: bool, owned: int = 0
    ) -> tuple[list[int], list[int]]:
        """Gives its outputs, and those of them that it has made. It releases `owned` inputs."""
        tensors = dict(zip(graph.inputs, inputs, strict=True))
        readers = Counter(value for node in graph.nodes for value in node.inputs)
        readers.update(graph.outputs)
        self.from_shapes.update(graph.from_shapes())
        last_use: dict[Value, _Step] = {}

        def find(values: Sequence[Value]) -> list[int]:
            return [tensors[v] if v.data is None else self._constant(v) for v in values]

        for device, nodes in split_for_overlap(partition(graph, self._placement)):
            part = enclose(nodes, readers)
            if nodes[0] in self.from_shapes:
                symbols = part.symbols.union(*(self._depends[value] for value in part.inputs))
                self._depends.update(dict.fromkeys(part.outputs, symbols))
            tensors.update({value: self.writer.tensor(value) for value in part.outputs})
            if device:
                self._partition(part, device, find(part.inputs), find(part.outputs), nested)
            else:
                self._host_operator(nodes[0], find(nodes[0].inputs), find(nodes[0].outputs))
            last_use.update(dict.fromkeys(part.inputs + part.outputs, self._steps[-1]))
        for value in sorted(
            last_use.keys() - {*graph.inputs[owned:], *graph.outputs}, key=tensors.__getitem__
        ):
            last_use[value]["released"].append(tensors[value])
        made = (value for value in dict.fromkeys(graph.outputs) if value in last_use)
        return find(graph.outputs), [tensors[value] for value in made if value not in graph.inputs]

    def _add_device(self, device: OpenDevice, for_host: bool) -> None:
        in_python, writer = device.driver.library is None, self.writer
        flags = _flags(
            "DEVICE",
            for_host=for_host,
            relaxed=device.settings.precision == "relaxed",
            narrowed=device in self._placement.narrowed,
            in_python=in_python,
            by_default=device in self._placement.unnamed,
        )
        options = write_options(writer, {} if in_python else device.settings.options)
        texts = map(writer.text, (device.info.name, settings_of(device)))
        self.devices[device], _ = writer.add("devices", [(*texts, flags, options)])

    def _partition(
        self, graph: Graph, device: OpenDevice, inputs: list[int], outputs: list[int], nested: bool
    ) -> None:
        writer, from_shapes = self.writer, graph.nodes[0] in self.from_shapes
        if device not in self.devices:
            self._add_device(device, self._placement.is_for_host(graph.nodes[0]))
        symbols = sorted(self._depends[graph.outputs[0]] if from_shapes else graph.symbols, key=str)
        data, constants = write_graph(graph, symbols, self._network.sources)
        flags = _flags(
            "PARTITION",
            from_shapes=from_shapes,
            custom=any(node.op.namespace for node in graph.nodes),
            nested=nested,
            kernels=any(node.op.kernel_for(device.driver.name) for node in graph.nodes),
        )
        partition = {
            "device": self.devices[device],
            "flags": flags,
            "graph": [length // 8 for length in writer.add("graphs", data.tobytes())],
            "symbols": writer.symbol_refs(symbols),
            "constants": writer.add("constant_refs", list(map(writer.constant, constants))),
            "work": clamped(operations(graph)),
        }
        self.graphs.append(graph)
        number = writer.add("partitions", [partition])[0]
        appended = [i for i, value in enumerate(graph.inputs) if value in self._appended]
        self._emit("PARTITION", None, inputs, outputs, operand=number, dims=writer.dims(appended))

    def _host_operator(self, node: Node, inputs: list[int], outputs: list[int]) -> None:
        op, writer = node.op, self.writer
        if isinstance(op, ops.If):
            return self._branches(node, op, inputs, outputs)
        if isinstance(op, ops.While):
            return self._loop(node, op, inputs, outputs)
        self._require(constraints_of([node]))
        fields: dict[str, Any] = {"symbols": writer.symbol_refs(op.binds)}
        if isinstance(op, ops.Sizes):
            self._emit("WRITE_SIZES", node, inputs, outputs, dims=writer.dims(op.values))
        elif isinstance(op, ops.Check):
            self._emit("CHECK", node, inputs, operand=writer.text(op.message))
        elif isinstance(op, ops.ReadSizes):
            self._emit("READ_SIZES", node, inputs, **fields)
        else:
            numbers = (a for a in op.schema() if a.kind not in ("symbol", "dtype"))
            attributes = [getattr(op, a.name) for a in numbers]
            fields |= {
                "operand": code(f"KERNEL_{op.method.upper()}"),
                "dims": writer.dims(attributes),
            }
            self._emit("KERNEL", node, inputs, outputs, **fields)
        return None

    def _branches(self, node: Node, op: ops.If, inputs: list[int], outputs: list[int]) -> None:
        test = self._emit("BRANCH", node, inputs[:1])
        self._pass_on(node, op.then.outputs, *self._block(op.then, inputs[1:], True), outputs)
        skip = self._emit("JUMP", node)
        test["operand"] = len(self._steps)
        self._pass_on(
            node, op.otherwise.outputs, *self._block(op.otherwise, inputs[1:], True), outputs
        )
        skip["operand"] = self._end_of(node)

    def _loop(self, node: Node, op: ops.While, inputs: list[int], carried: list[int]) -> None:
        count = len(carried)
        self._pass_on(node, node.inputs[:count], inputs[:count], [], carried)
        start, operands = len(self._steps), carried + inputs[count:]
        test = self._emit("BRANCH", node, self._block(op.condition, operands, True)[0])
        self._pass_on(node, op.body.outputs, *self._block(op.body, operands, True, count), carried)
        self._emit("JUMP", node, operand=start)
        test["operand"] = self._end_of(node)

    def _end_of(self, node: Node) -> int:
        """A step that every path comes to, and that can release the node's inputs."""
        self._emit("MOVE", node)
        return len(self._steps) - 1

    def _pass_on(
        self,
        node: Node,
        values: Sequence[Value],
        sources: list[int],
        spent: list[int],
        targets: list[int],
    ) -> None:
        """Makes `values` the node's results, with the sizes that depend on the path."""
        if any(a.shape != b.shape for a, b in zip(values, node.outputs, strict=True)):
            self._pass_sizes(node, values)
        moves = [move for move in zip(sources, targets, values, strict=True) if move[0] != move[1]]
        sources, targets = [move[0] for move in moves], [move[1] for move in moves]
        if not set(sources).isdisjoint(targets):
            # Values that trade places go by way of other tensors.
            spares = [self.writer.tensor(Value(value.type)) for *_, value in moves]
            sources, targets, spent = sources + spares, spares + targets, spent + spares
        self._emit("MOVE", node, sources, targets, released=spent)

    def _pass_sizes(self, node: Node, values: Sequence[Value]) -> None:
        results, binds = node.outputs, node.op.binds
        shapes = [self._kept(v.shape, r.shape, binds) for v, r in zip(values, results, strict=True)]
        pairs = (
            pair
            for r, found in zip(results, shapes, strict=True)
            for pair in zip(r.shape, found, strict=True)
        )
        bound = {dim: size for dim, size in pairs if isinstance(dim, Symbol) and dim in binds}
        self._set_sizes(bound, node)
        with recorded() as kept:
            for result, found in zip(results, shapes, strict=True):
                expected = [bound.get(d, d) if isinstance(d, Symbol) else d for d in result.shape]
                require_equal(found, expected, "expected {}, got {}", result.type, found)
        self._require((node, constraint) for constraint in kept)
