"""A graph in the flat form of the C header."""

import os
from collections.abc import Sequence
from typing import Any

import _nnhal
from nnhal.driver.abi import new_struct
from nnhal.graph.dims import Sizes
from nnhal.graph.extension import LAYOUTS
from nnhal.graph.nodes import Graph
from nnhal.graph.sizing import SizedGraph, size_bounds
from nnhal.graph.types import as_dtype, dtype_number
from nnhal.program.declarations import ffi
from nnhal.program.graphs import FLOATS, INTS, STRING, write_graph
from nnhal.program.tables import Constant, clamped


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
        items = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, float) for item in items):
            fields = {"kind": FLOATS, "floats": self.array("double", items)}
        elif items and isinstance(items[0], str):
            fields = {"kind": STRING, "string": self.array("char", items[0].encode())}
        else:
            fields = {"kind": INTS, "ints": self.array("int64_t", items)}
        text = self.array("char", name.encode())
        return self.struct("nnhal_attribute", name=text, count=len(items), **fields)

    def attach_kernels(self, address: int, graph: Graph, driver: str) -> None:
        """Gives the custom operators of `graph`, which is flat at `address`, their kernels."""
        operations = ffi.cast("nnhal_graph *", address).operations
        for index, node in enumerate(graph.nodes):
            kernel = node.op.kernel_for(driver) if node.op.kernels else None
            if kernel is None or operations[index].kernel:
                continue
            # A last operand that stands for any number of inputs gives its layout to them all.
            names = [operand.name for operand in node.op.operands()]
            names += names[-1:] * (len(node.inputs) - len(names))
            layouts = [LAYOUTS.index(kernel.layouts.get(name, "dense")) for name in names]
            operations[index].kernel = self.struct(
                "nnhal_kernel",
                dtypes=sum({1 << dtype_number(as_dtype(dtype)) for dtype in kernel.dtypes}),
                path=self.array("char", os.fsencode(kernel.path)),
                layouts=self.array("nnhal_layout", layouts),
            )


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
        self.attach_kernels(address, graph, driver)

    def attach_bounds(self, graph: Graph) -> None:
        """Gives each tensor of `graph` whose sizes are only samples the bounds of those."""
        flat = self.pointer
        for index, node in enumerate(graph.nodes if isinstance(graph, SizedGraph) else ()):
            operation = flat.operations[index]
            for values, numbers in (
                (node.inputs, operation.inputs),
                (node.outputs, operation.outputs),
            ):
                for value, number in zip(values, numbers[0 : len(values)], strict=True):
                    if bounds := size_bounds(graph, value):
                        low, high = (self.array("int64_t", [*map(clamped, x)]) for x in bounds)
                        flat.tensors[number].min_shape, flat.tensors[number].max_shape = low, high

    def resize(self, sizes: Sizes) -> None:
        """Writes in the values of the symbolic sizes."""
        _nnhal.resize(self._flat, [sizes[symbol.name] for symbol in self._symbols])
