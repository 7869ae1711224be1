"""A driver whose library compiles whole graphs: once for all sizes, where it can."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xxhash

from nnhal.driver.contract import Driver, Execution
from nnhal.driver.identity import code_digest, package_digest
from nnhal.driver.long_sums import LONGEST_SUM, sum_length
from nnhal.driver.operands import Guards
from nnhal.driver.vendor_library import memory_errors
from nnhal.forks import keep_after_fork
from nnhal.graph import dims
from nnhal.graph.dims import Expr, Sizes
from nnhal.graph.nodes import Graph, Value
from nnhal.graph.sizing import SizedGraph
from nnhal.graph.types import INT64, Array, TensorType
from nnhal.graph.validation import validate

_SEAL_BYTES = 16


class SizeInputs(dict[Expr, Value]):
    """An input of one int64 for each symbolic size that is looked up."""

    def __missing__(self, size: Expr) -> Value:
        return self.setdefault(size, Value(TensorType(INT64, (1,))))


class LibraryModel(ABC):
    """A graph as the library has compiled it."""

    sizes: SizeInputs

    @abstractmethod
    def run(self, arrays: Mapping[Value, Array]) -> None:
        """Has an array for each input, size and output. Calls may overlap."""

    @abstractmethod
    def export(self) -> bytes | memoryview | None: ...


class LibraryContext(ABC):
    """`identity` has all that its exports depend on. With `int32`, it computes int64 in 32 bits.

    With `any_size`, it is offered graphs with symbolic sizes, none of which will be 0. If it raises
    an exception for one, it gets that graph for each set of sizes.
    """

    def __init__(self, identity: str, int32: bool, any_size: bool) -> None:
        self.identity, self.int32, self.any_size = identity, int32, any_size
        self._templates: dict[Graph, _Template] = {}

    @abstractmethod
    def compile(self, graph: Graph) -> LibraryModel:
        """The graph has at least one output, and no input or output that is empty."""

    @abstractmethod
    def load(self, graph: Graph, exported: memoryview) -> LibraryModel | None:
        """`exported` is undamaged, and from this graph."""


class _Compiled:
    def __init__(self, context: LibraryContext, graph: Graph) -> None:
        keep_after_fork(self)
        self.context, self.guards = context, Guards(graph, context.int32)
        inputs, outputs = (
            tuple(x for x in side if x.type.size != 0)
            for side in (graph.inputs, self.guards.outputs)
        )
        self.graph = replace(graph, inputs=inputs, outputs=outputs)
        self.model: LibraryModel | None = None


class _Template:
    """What was `compiled` for all sizes serves those with no empty tensor and no long sum."""

    def __init__(self, graph: Graph) -> None:
        shapes = (x.shape for node in graph.nodes for x in node.inputs + node.outputs)
        self.sizes = {size for shape in shapes for size in shape if isinstance(size, Expr)}
        self.sums = {length for length in map(sum_length, graph.nodes) if isinstance(length, Expr)}
        self.compiled: _Compiled | None = None
        self.refused = False

    def serves(self, sizes: Sizes) -> bool:
        nonempty = all(dims.static(self.sizes, sizes))
        return nonempty and max(dims.static(self.sums, sizes), default=0) <= LONGEST_SUM


class _Partition(NamedTuple):
    compiled: _Compiled
    sizes: Sizes
    size_arrays: dict[Value, Array]


class LibraryDriver(Driver):
    """Its `create_context` gives a `LibraryContext`, and it does all that follows."""

    def release_context(self, context: LibraryContext) -> None:
        context._templates.clear()

    @memory_errors()
    def prepare(self, context: LibraryContext, graph: Graph) -> _Partition:
        partition = self._partition(context, graph, None)
        assert partition is not None
        return partition

    @memory_errors()
    def import_partition(
        self, context: LibraryContext, graph: Graph, data: Array
    ) -> _Partition | None:
        return self._partition(context, graph, data)

    def _partition(
        self, context: LibraryContext, graph: Graph, data: Array | None
    ) -> _Partition | None:
        if isinstance(graph, SizedGraph) and (shared := self._for_all_sizes(context, graph, data)):
            listed = shared.model.sizes.items() if shared.model else ()
            arrays = {x: np.array([size.evaluate(graph.sizes)], INT64) for size, x in listed}
            return _Partition(shared, graph.sizes, arrays)
        validate(graph)
        compiled = self._compiled(context, Graph(graph.inputs, graph.nodes, graph.outputs), data)
        return _Partition(compiled, {}, {}) if compiled else None

    def _for_all_sizes(
        self, context: LibraryContext, graph: SizedGraph, data: Array | None
    ) -> _Compiled | None:
        if not (context.any_size and graph.sizes):
            return None
        if (template := context._templates.get(graph.template)) is None:
            validate(graph)
            template = context._templates[graph.template] = _Template(graph.template)
        if template.refused or not template.serves(graph.sizes):
            return None
        try:
            with memory_errors():
                template.compiled = template.compiled or self._compiled(
                    context, graph.template, data
                )
        except MemoryError:
            raise
        except Exception:
            # A lowering or the library needs numbers. A fault of another kind shows again.
            template.refused = True
        return template.compiled

    def _compiled(
        self, context: LibraryContext, graph: Graph, data: Array | None
    ) -> _Compiled | None:
        compiled = _Compiled(context, graph)
        exported = None if data is None else data[_SEAL_BYTES:].data
        if data is not None and data[:_SEAL_BYTES].tobytes() != self._seal(compiled, exported):
            return None
        if not compiled.graph.outputs:
            return compiled
        if exported is None:
            compiled.model = context.compile(compiled.graph)
        else:
            compiled.model = context.load(compiled.graph, exported)
        return compiled if compiled.model else None

    def export_partition(self, partition: _Partition) -> bytes | None:
        compiled = partition.compiled
        exported = compiled.model.export() if compiled.model else b""
        return None if exported is None else self._seal(compiled, exported) + exported

    def _seal(self, compiled: _Compiled, exported: bytes | memoryview | None) -> bytes:
        """Ties an export to the graph's structure, the code that translated it and the context."""
        numbers: dict[Value, int] = {}

        def listed(values: Sequence[Value]) -> list[tuple[int, str]]:
            return [(numbers.setdefault(v, len(numbers)), repr(v.type)) for v in values]

        graph = compiled.graph
        nodes = [(node.op, listed(node.inputs), listed(node.outputs)) for node in graph.nodes]
        origin = code_digest(self), package_digest("nnhal"), compiled.context.identity
        digest = xxhash.xxh3_128(
            repr((origin, nodes, listed(graph.inputs + graph.outputs))).encode()
        )
        digest.update(exported or b"")
        return digest.digest()

    @memory_errors()
    def execute(
        self,
        partition: _Partition,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        execution: Execution,
    ) -> None:
        execution.check()
        compiled, sizes, size_arrays = partition
        with compiled.guards.watching(inputs, outputs, sizes) as arrays:
            if compiled.model:
                compiled.model.run(arrays | size_arrays)
