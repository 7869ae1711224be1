"""Values, operators, nodes and graphs. Each needs the others, since control flow holds graphs."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self

from nnhal.errors import Error, InvalidModelError
from nnhal.graph import dims
from nnhal.graph.attributes import Attribute, Subgraph, as_dim, attributes_of
from nnhal.graph.cached import cached_property
from nnhal.graph.dims import Shape, Sizes, Symbol
from nnhal.graph.extension import Kernel, Mapping
from nnhal.graph.tolerance import Tolerance, largest
from nnhal.graph.types import (
    BOOL,
    DTYPES,
    FLOAT32,
    Array,
    DType,
    Quantization,
    TensorType,
    as_dtype,
    is_float,
)

new_id = itertools.count(1).__next__
_quantization_of, _symbols_of = attrgetter("type.quantization"), attrgetter("type.symbols")


@dataclass(eq=False, slots=True)
class Value:
    """A tensor in a graph. A constant has read-only `data`, and an `id` that stays with it."""

    type: TensorType
    data: Array | None = field(default=None, repr=False)
    id: int = field(default_factory=new_id)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def quantization(self) -> Quantization | None:
        return self.type.quantization


def constant(data: Array, quantization: Quantization | None = None) -> Value:
    """A constant that takes over `data`, with no copy."""
    data = data.view()
    data.flags.writeable = False
    return Value(TensorType(data.dtype, data.shape, quantization), data)


@dataclass(frozen=True, kw_only=True, eq=False)
class Operator:
    """An operator with its attributes, which are the annotated fields.

    `infer(*types)` checks the input types and gives the output type, or a tuple of them.
    `reference(*arrays)` computes the result. It gets floats as float64, unless `moves_data`.
    Neither sees a quantized tensor: the host dequantizes inputs and quantizes outputs.
    `cases` and `tolerance` are all that the conformance suite needs, and both have defaults.
    """

    number: ClassVar[int]
    since: ClassVar[int]
    name: ClassVar[str]
    # What the first input may be.
    dtypes: ClassVar[tuple[DType, ...]] = DTYPES
    # Whether each output element is a copy of an input element.
    moves_data: ClassVar[bool] = False
    # Whether it depends on how floats are stored, so that no wider type can stand in for them.
    reads_bits: ClassVar[bool] = False
    # Whether a small change of the inputs makes only a small change of the result.
    continuous: ClassVar[bool] = True
    # A factor on the number of conformance cases.
    effort: ClassVar[int] = 1
    # The rest is for custom operators, whose `number` is 0 and whose `name` has the namespace.
    namespace: ClassVar[str] = ""
    version: ClassVar[int] = 1
    kernels: ClassVar[Sequence[Kernel]] = ()
    mappings: ClassVar[Sequence[Mapping]] = ()

    if TYPE_CHECKING:
        # The builder's method. A custom operator has none, and may call an attribute so.
        method: ClassVar[str]

        # Each operator has a signature of its own.
        def infer(self, *args: Any, **kwargs: Any) -> TensorType | tuple[TensorType, ...]: ...
        def reference(self, *args: Any, **kwargs: Any) -> Array | tuple[Array, ...]: ...

    def __post_init__(self) -> None:
        for attribute in self.schema():
            value = attribute.convert(getattr(self, attribute.name))
            object.__setattr__(self, attribute.name, value)

    @cached_property
    def _key(self) -> tuple[Hashable, ...]:
        return tuple(attribute.key(getattr(self, attribute.name)) for attribute in self.schema())

    def __eq__(self, other: object) -> bool:
        """Whether one operator can stand for the other, whatever their inputs."""
        return isinstance(other, Operator) and type(other) is type(self) and other._key == self._key

    def __hash__(self) -> int:
        return hash((type(self), self._key))

    @classmethod
    def schema(cls) -> tuple[Attribute, ...]:
        return attributes_of(cls)  # type: ignore[arg-type]

    @classmethod
    def operands(cls) -> tuple[inspect.Parameter, ...]:
        """The inputs, as the parameters of `infer`."""
        return _operands(cls.infer)

    @classmethod
    def kernel_for(cls, driver: str) -> Kernel | None:
        return next((kernel for kernel in cls.kernels if kernel.driver == driver), None)

    @property
    def attributes(self) -> dict[str, Any]:
        return {attribute.name: getattr(self, attribute.name) for attribute in self.schema()}

    def replace(self, **attributes: Any) -> Self:
        return replace(self, **attributes) if attributes else self

    def canonical(self, *inputs: TensorType) -> Self:
        """The operator in canonical form, as drivers see it: no negative axes, say."""
        return self

    def check_arity(self, count: int) -> None:
        least, most = _arity(type(self).infer)
        if not least <= count <= most:
            names = ", ".join(operand.name for operand in self.operands())
            raise InvalidModelError(f"takes the inputs ({names}), but got {count}")

    def output_types(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        """`infer`, with the checks that all operators share. A quantized input counts as real."""
        self.check_arity(len(inputs))
        real = [tensor.real for tensor in inputs]
        if real and real[0].dtype not in self.dtypes:
            allowed = ", ".join(map(str, self.dtypes))
            raise InvalidModelError(f"its first input is {real[0]}, but must be one of {allowed}")
        if self.namespace:
            return self._checked_types(real)
        result = self.infer(*real)
        return result if isinstance(result, tuple) else (result,)

    def _checked_types(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        with own_faults(self, "infer"):
            given = self.infer(*inputs)
            results = tuple(given) if isinstance(given, Sequence) else (given,)
            if not results or not all(isinstance(result, TensorType) for result in results):
                raise TypeError(f"it must give tensor types, not {given!r}")
            return tuple(
                TensorType(as_dtype(t.dtype), tuple(map(as_dim, t.shape))) for t in results
            )

    def on_sizes(self, *inputs: Array) -> Array | None:
        """The result for arrays of objects that hold symbolic sizes, where it can be told."""
        return None

    def added_at(self) -> int:
        """The feature level that added a value of its attributes, or 0 if all came with it."""
        return 0

    @classmethod
    def case_types(cls) -> tuple[str, ...]:
        """The element types that have conformance cases."""
        quantized = ("qint8", "quint8", "qint16", "quint16") if FLOAT32 in cls.dtypes else ()
        return (*map(str, cls.dtypes), *quantized)

    @classmethod
    def cases(cls, draw: Any) -> Any:
        """One conformance case, a `Sample`, with every choice taken from `draw`, a `Draw`."""
        return draw.guess(cls)

    def tolerance(self, y: Array, *inputs: Array) -> Tolerance:
        """The error allowed in float outputs, where the reference gave `y` first for `inputs`."""
        if self.moves_data:
            return Tolerance(signed_zeros=True)
        size = largest(y, *(x for x in inputs if is_float(x.dtype)))
        length = max((n for x in inputs for n in x.shape), default=1)
        return Tolerance(16, size, terms=size, length=length, functions=size)

    def _depth(self, node: Node, sizes: Sizes) -> int:
        """The multiply-adds in one element of the result."""
        return 1

    def _overhead(self, node: Node, sizes: Sizes) -> int:
        """The elements that `reference` goes through beside those of the result."""
        return 0

    def _of_kind(self, kind: str) -> list[Any]:
        return [
            item
            for attribute in self.schema()
            if attribute.kind == kind
            for item in attribute.items(getattr(self, attribute.name))
        ]

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The symbols that the attributes use."""
        return dims.symbols_of(self._of_kind("dim"))

    @cached_property
    def binds(self) -> tuple[Symbol, ...]:
        """The symbols that get their values when the operator runs."""
        return tuple(self._of_kind("symbol"))

    @property
    def _binds_on_entry(self) -> tuple[Symbol, ...]:
        """Those of `binds` that have their values before a subgraph runs."""
        return ()

    @cached_property
    def subgraphs(self) -> dict[str, Graph]:
        return {a.name: getattr(self, a.name) for a in self.schema() if a.kind == "graph"}

    @property
    def has_effect(self) -> bool:
        """Whether the operator must run even if nothing uses its outputs."""
        return any(node.op.has_effect for g in self.subgraphs.values() for node in g.nodes)

    def sized(self, sizes: Sizes) -> Self:
        """The operator with numbers in place of symbolic sizes."""
        if not self.symbols:
            return self
        changes = {}
        for attribute in self.schema():
            if attribute.kind == "dim":
                value = getattr(self, attribute.name)
                items = [dims.evaluate(dim, sizes) for dim in attribute.items(value)]
                changes[attribute.name] = items if attribute.many else items[0]
        return self.replace(**changes)


@contextmanager
def own_faults(op: Operator | type[Operator], method: str) -> Iterator[None]:
    """Turns a mistake in a custom operator's code into an error that names the place."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Error | MemoryError) or not op.namespace:
            raise
        raise InvalidModelError(
            f"`{method}` of {op.name} failed: {type(error).__name__}: {error}"
        ) from error


@cache
def _operands(infer: Callable[..., Any]) -> tuple[inspect.Parameter, ...]:
    return tuple(inspect.signature(infer).parameters.values())[1:]


@cache
def _arity(infer: Callable[..., Any]) -> tuple[int, float]:
    operands = _operands(infer)
    least = sum(p.default is p.empty and p.kind is not p.VAR_POSITIONAL for p in operands)
    return least, math.inf if any(p.kind is p.VAR_POSITIONAL for p in operands) else len(operands)


@dataclass(eq=False, frozen=True)
class Node:
    """One use of an operator. `origins` names the entries of `model.ops` that it stands for."""

    op: Operator
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    origins: tuple[str, ...] = ()

    def has(self, dtype: DType) -> bool:
        """Whether an input or an output has that element type."""
        return any(value.dtype == dtype for value in self.inputs + self.outputs)

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def typed_by(self) -> int:
        """The operand that gives the node its element type: the first, unless it is a condition."""
        return int(len(self.inputs) > 1 and tuple(self.op.dtypes) == (BOOL,))

    @property
    def quantized(self) -> bool:
        return any(map(_quantization_of, self.inputs + self.outputs))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The symbols that must have values before the node can run."""
        types = map(_symbols_of, self.inputs + self.outputs)
        inner = (graph.symbols for graph in self.op.subgraphs.values())
        return self.op.symbols.union(*types, *inner).difference(self.op.binds)


def on_data(nodes: Iterable[Node]) -> Iterator[Node]:
    """`nodes` without those that only prepare constants, such as by transposing weights."""
    constants: set[Value] = set()
    for node in nodes:
        if node.inputs and all(x.data is not None or x in constants for x in node.inputs):
            constants.update(node.outputs)
        else:
            yield node


@dataclass(eq=False, frozen=True)
class Graph(Subgraph):
    """Nodes in an order in which they can run."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The symbols that the graph uses and none of its nodes binds."""
        borders = (value.type.symbols for value in self.inputs + self.outputs)
        used = frozenset[Symbol]().union(*borders, *(node.symbols for node in self.nodes))
        return used.difference(*(node.op.binds for node in self.nodes))

    def walk(self) -> Iterator[Node]:
        """Every node, those of subgraphs included."""
        for node in self.nodes:
            yield node
            for subgraph in node.op.subgraphs.values():
                yield from subgraph.walk()

    def constant_bytes(self) -> int:
        read = {value for node in self.walk() for value in node.inputs}
        return sum(value.data.nbytes for value in read if value.data is not None)

    def from_shapes(self, constants: Iterable[Value] = ()) -> Iterator[Node]:
        """The nodes that depend on nothing but sizes and constants, such as the inputs given."""
        known = set(constants)
        for node in self.nodes:
            given = all(value.data is not None or value in known for value in node.inputs)
            if given and not (node.op.binds or node.op.subgraphs):
                known.update(node.outputs)
                yield node

    def mapped(self, change: Callable[[Node], Node]) -> Graph:
        """`change(node)` replaces each node; `node` has its subgraphs changed already."""
        nodes = []
        for node in self.nodes:
            inner = {name: graph.mapped(change) for name, graph in node.op.subgraphs.items()}
            nodes.append(change(replace(node, op=node.op.replace(**inner)) if inner else node))
        return Graph(self.inputs, tuple(nodes), self.outputs)

    def pruned(self) -> Graph:
        """The graph without the nodes that neither an output nor a check depends on."""
        live = set(self.outputs)
        symbols = set[Symbol]().union(*(value.type.symbols for value in self.outputs))
        kept = []
        for node in reversed(self.nodes):
            needed = not (live.isdisjoint(node.outputs) and symbols.isdisjoint(node.op.binds))
            if needed or node.op.has_effect:
                kept.append(node)
                live.update(node.inputs)
                symbols.update(node.symbols)
        return Graph(self.inputs, tuple(reversed(kept)), self.outputs)
