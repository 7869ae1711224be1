"""A graph in the flat form of the C header."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import _nnhal
from nnhal.driver.abi import new_struct
from nnhal.errors import InvalidArgumentError
from nnhal.graph.dims import Sizes
from nnhal.graph.extension import LAYOUTS, Kernel
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.sizing import SizedGraph, size_bounds
from nnhal.graph.types import TensorType, as_dtype, dtype_number
from nnhal.program.declarations import ffi
from nnhal.program.graphs import FLOATS, INTS, STRING, write_graph
from nnhal.program.tables import Constant, clamped, code

_LIST, _ENUMERATED = code("NNHAL_FORM_LIST"), code("NNHAL_FORM_ENUMERATED")


def attribute_of(value: Any) -> tuple[int, Sequence[Any]]:
    """The kind and the items of a driver's option."""
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, float) for item in items):
        return FLOATS, items
    return STRING if items and isinstance(items[0], str) else INTS, items


def operand_bounds(graph: Graph) -> Iterator[tuple[int, int, list[int], list[int]]]:
    """For each operand whose sizes are only samples: the index of its node, its place among the
    inputs and outputs of that, and its least and greatest sizes.
    """
    for index, node in enumerate(graph.nodes if isinstance(graph, SizedGraph) else ()):
        for place, value in enumerate(node.inputs + node.outputs):
            if bounds := size_bounds(graph, value):
                yield index, place, [*map(clamped, bounds[0])], [*map(clamped, bounds[1])]


class FlatMemory:
    """Keeps alive what C structs point to."""

    def __init__(self) -> None:
        self._kept: list[Any] = []

    def keep(self, owner: Any) -> Any:
        self._kept.append(owner)
        return owner

    def struct(self, struct: str, /, **fields: Any) -> Any:
        return self.keep(new_struct(struct, **fields))

    def array(self, element: str, items: Sequence[Any]) -> Any:
        return self.keep(ffi.new(f"{element}[]", items))

    def attribute(self, name: str, value: Any) -> Any:
        kind, items = attribute_of(value)
        if kind == FLOATS:
            fields = {"floats": self.array("double", items)}
        elif kind == STRING:
            fields = {"string": self.array("char", items[0].encode())}
        else:
            fields = {"ints": self.array("int64_t", items)}
        text = self.array("char", name.encode())
        return self.struct("nnhal_attribute", kind=kind, name=text, count=len(items), **fields)

    def attach_kernels(self, address: int, graph: Graph, driver: str, sized: bool = True) -> None:
        """Gives the custom operators of `graph`, which is flat at `address`, their kernels.

        If the flat graph is `sized`, they also get their grids for its sizes.
        """
        flat = ffi.cast("nnhal_graph *", address)
        for index, node in enumerate(graph.nodes):
            kernel = node.op.kernel_for(driver) if node.op.kernels else None
            if kernel is None:
                continue
            operation = flat.operations[index]
            operation.kernel = operation.kernel or self._kernel(kernel, node)
            if sized and kernel.work_items:
                inputs = _sized_types(flat, node.inputs, operation.inputs)
                outputs = _sized_types(flat, node.outputs, operation.outputs)
                if (count := int(kernel.work_items(node.op, inputs, outputs))) < 0:
                    message = f"the kernel of {node.op.name} has {count} work-items"
                    raise InvalidArgumentError(message, operation=index)
                operation.kernel.work_items = clamped(count)

    def _kernel(self, kernel: Kernel, node: Node) -> Any:
        operands, schema = node.op.operands(), node.op.schema()
        # A last operand that stands for any number of inputs gives its layout to them all.
        names = [operand.name for operand in operands]
        names += names[-1:] * (len(node.inputs) - len(names))
        layouts = [LAYOUTS.index(kernel.layouts.get(name, "dense")) for name in names]
        forms = [
            _LIST * a.many + _ENUMERATED * (bool(a.choices) or a.kind in ("bool", "dtype"))
            for a in schema
        ]
        choices = [a.choices.index(getattr(node.op, a.name)) if a.choices else 0 for a in schema]
        return self.struct(
            "nnhal_kernel",
            dtypes=sum({1 << dtype_number(as_dtype(dtype)) for dtype in kernel.dtypes}),
            path=self.array("char", os.fsencode(kernel.path)),
            layouts=self.array("nnhal_layout", layouts),
            forms=self.array("nnhal_form", forms),
            choices=self.array("int32_t", choices),
            declared_inputs=sum(operand.kind is not operand.VAR_POSITIONAL for operand in operands),
            work_items=-1,
        )


def _sized_types(flat: Any, values: Sequence[Value], numbers: Any) -> list[TensorType]:
    return [
        value.type.with_shape(list(flat.tensors[numbers[place]].shape[0 : value.rank]))
        if value.rank
        else value.type
        for place, value in enumerate(values)
    ]


class FlatGraph(FlatMemory):
    """`pointer` is a `nnhal_graph *`, valid for as long as this object lives.

    Custom operators come with the kernels that they have for `driver`.
    """

    def __init__(self, graph: Graph, driver: str = "") -> None:
        super().__init__()
        self._symbols = sorted(graph.symbols, key=str)
        data, constants = write_graph(graph, self._symbols)
        self.constants = list(map(Constant.of, constants))
        self._flat, address = _nnhal.flatten(self.keep(data), self.constants)
        self.pointer = ffi.cast("nnhal_graph *", address)
        self._origin = address, graph, driver
        self.attach_kernels(*self._origin, sized=not self._symbols)

    def attach_bounds(self, graph: Graph) -> None:
        """Gives each tensor of `graph` whose sizes are only samples the bounds of those."""
        for index, place, low, high in operand_bounds(graph):
            operation = self.pointer.operations[index]
            output = place - operation.input_count
            number = operation.inputs[place] if output < 0 else operation.outputs[output]
            tensor = self.pointer.tensors[number]
            tensor.min_shape, tensor.max_shape = (self.array("int64_t", x) for x in (low, high))

    def resize(self, sizes: Sizes) -> None:
        """Writes in the values of the symbolic sizes."""
        _nnhal.resize(self._flat, [sizes[symbol.name] for symbol in self._symbols])
        self.attach_kernels(*self._origin)
