"""A graph in the flat form of the C header."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnhal.driver.abi import new_struct
from nnhal.driver.declarations import ffi
from nnhal.graph import pages
from nnhal.graph.dims import Dim, Expr, Sizes
from nnhal.graph.extension import LAYOUTS
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.types import DTYPES, DType, as_dtype

_INTS, _FLOATS, _STRING = 1, 2, 3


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

    def string(self, text: str) -> Any:
        return self.keep(ffi.new("char[]", text.encode()))

    def ints(self, items: Sequence[Any]) -> Any:
        return self.array("int64_t", [int(item) for item in items])

    def attribute(self, name: str, items: Sequence[Any], floats: bool) -> Any:
        if floats:
            fields = {"kind": _FLOATS, "floats": self.array("double", items)}
        elif items and isinstance(items[0], str):
            fields = {"kind": _STRING, "string": self.string(items[0])}
        else:
            fields = {"kind": _INTS, "ints": self.ints(items)}
        return self.struct("nnhal_attribute", name=self.string(name), count=len(items), **fields)


class FlatGraph(FlatMemory):
    """`pointer` is a `nnhal_graph *`, valid for as long as this object lives.

    Custom operators come with the kernels that they have for `driver`.
    """

    def __init__(self, graph: Graph, driver: str = "") -> None:
        super().__init__()
        self._driver = driver
        self._symbolic: dict[Expr, list[tuple[Any, int]]] = {}
        self._shared: dict[tuple[Dim, ...], Any] = {}
        self._tensors: list[Any] = []
        self._indices: dict[Value, int] = {}
        self.constants: list[Value] = []
        inputs = self._index(graph.inputs)
        operations = [self._operation(node) for node in graph.nodes]
        outputs = self._index(graph.outputs)
        self.pointer = self.struct(
            "nnhal_graph",
            tensor_count=len(self._tensors),
            tensors=self.array("nnhal_tensor *", self._tensors),
            operation_count=len(operations),
            operations=self.array("nnhal_operation *", operations),
            input_count=len(graph.inputs),
            inputs=inputs,
            output_count=len(graph.outputs),
            outputs=outputs,
        )

    def resize(self, sizes: Sizes) -> None:
        """Writes in the values of the symbolic sizes."""
        for dim, places in self._symbolic.items():
            size = dim.evaluate(sizes)
            for array, index in places:
                array[index] = size

    def ints(self, items: Sequence[Dim]) -> Any:
        """Equal lists with symbolic sizes are one array, which `resize` then writes only once."""
        if (array := self._shared.get(key := tuple(items))) is not None:
            return array
        array = super().ints([0 if isinstance(item, Expr) else item for item in items])
        for index, item in enumerate(items):
            if isinstance(item, Expr):
                self._shared[key] = array
                self._symbolic.setdefault(item, []).append((array, index))
        return array

    def _index(self, values: Sequence[Value]) -> Any:
        for value in values:
            if value not in self._indices:
                self._indices[value] = len(self._tensors)
                self._tensors.append(self._tensor(value))
        return self.array("uint32_t", [self._indices[value] for value in values])

    def _tensor(self, value: Value) -> Any:
        tensor = self.struct(
            "nnhal_tensor", dtype=_code(value.dtype), rank=value.rank, shape=self.ints(value.shape)
        )
        if quantization := value.quantization:
            tensor.quantization = self.struct(
                "nnhal_quantization",
                axis=-1 if quantization.axis is None else quantization.axis,
                count=len(quantization.scales),
                scales=self.array("float", quantization.scales),
                zero_points=self.array("int32_t", quantization.zero_points),
            )
        if value.data is not None:
            # Folding leaves strided views. The dense copy replaces one, so it is made only once.
            data = self.keep(np.require(value.data, requirements=("C", "A")))
            if data is not value.data:
                pages.release(value.data)
            value.data = data
            data.flags.writeable = False
            self.constants.append(value)
            tensor.constant_id = value.id
            tensor.data = ffi.cast("void *", data.ctypes.data)
            tensor.data_size = data.nbytes
            tensor.mapped = pages.is_mapped(data)
        return tensor

    def _operation(self, node: Node) -> Any:
        attributes = []
        for attribute in node.op.schema():
            items = attribute.items(getattr(node.op, attribute.name))
            if attribute.kind == "dtype":
                items = tuple(map(_code, items))
            attributes.append(self.attribute(attribute.name, items, attribute.kind == "float"))
        return self.struct(
            "nnhal_operation",
            number=node.op.number,
            domain=self.string(node.op.namespace),
            name=self.string(node.op.name.rpartition(".")[2]),
            version=node.op.version if node.op.namespace else node.op.since,
            input_count=len(node.inputs),
            inputs=self._index(node.inputs),
            output_count=len(node.outputs),
            outputs=self._index(node.outputs),
            attribute_count=len(attributes),
            attributes=self.array("nnhal_attribute *", attributes),
            kernel=self._kernel(node) if node.op.kernels else ffi.NULL,
        )

    def _kernel(self, node: Node) -> Any:
        kernel = node.op.kernel_for(self._driver)
        if kernel is None:
            return ffi.NULL
        # A last operand that stands for any number of inputs gives its layout to them all.
        names = [operand.name for operand in node.op.operands()]
        names += names[-1:] * (len(node.inputs) - len(names))
        layouts = [LAYOUTS.index(kernel.layouts.get(name, "dense")) for name in names]
        return self.struct(
            "nnhal_kernel",
            dtypes=sum({1 << _code(as_dtype(dtype)) for dtype in kernel.dtypes}),
            path=self.array("char", os.fsencode(kernel.path)),
            layouts=self.array("nnhal_layout", layouts),
        )


def _code(dtype: DType) -> int:
    return DTYPES.index(dtype) + 1
