"""Writes and reads the tables that a program, or a partition's graph, consists of."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnhal.graph import dims, limits, pages
from nnhal.graph.constraints import Constraint
from nnhal.graph.dims import Call, Dim, Expr, Polynomial, Sizes, Symbol
from nnhal.graph.nodes import Node, Value
from nnhal.graph.sizing import typical_sizes
from nnhal.graph.types import Array, Quantization, TensorType, dtype_number, dtype_of_number
from nnhal.program.declarations import ffi

Span = tuple[int, int]
code = ffi.integer_const
_PLAIN = {"text": "char", "reals": "double", "scales": "float", "zero_points": "int32_t"}
_PLAIN |= {"graphs": "uint64_t", "export_sizes": "int64_t"}
_PLAIN |= dict.fromkeys(("operands", "symbol_refs", "constant_refs"), "uint32_t")
_RECORDS = (
    *("term", "dim", "symbol", "tensor", "port", "origin", "constraint", "attribute"),
    *("operation", "state", "solution", "device", "partition", "step", "export"),
)
# The C type of each table's entries.
_TYPES = _PLAIN | {f"{r}s": f"{r.title()}Record" for r in _RECORDS}
_NUMBERS = {table: code(f"TABLE_{table.upper()}") for table in _TYPES}
_NUMBER, _SYMBOL, _ADD, _MULTIPLY = map(
    code, ("TERM_NUMBER", "TERM_SYMBOL", "TERM_ADD", "TERM_MULTIPLY")
)
_FUNCTIONS = {
    name: code(f"TERM_{name.replace('//', 'floor_divide').upper()}") for name in dims.FUNCTIONS
}
_INT64 = 1 << 63


class Constant(NamedTuple):
    """Dense data, with the `id` and the `mapped` of the driver ABI."""

    data: Array
    id: int
    mapped: bool

    @classmethod
    def of(cls, value: Value) -> "Constant":
        # Folding leaves strided views. The dense copy replaces one, so it is made only once.
        assert value.data is not None
        data = np.require(value.data, requirements=("C", "A"))
        if data is not value.data:
            pages.release(value.data)
        value.data = data
        data.flags.writeable = False
        return cls(data, value.id, pages.is_mapped(data))


def clamped(number: float) -> int:
    return int(min(max(number, -_INT64), _INT64 - 1))


def _bounds(dim: Dim, sample: Sizes) -> tuple[int, ...]:
    if not all(symbol.name in sample for symbol in dims.symbols_of([dim])):
        return -1, -1, -1
    return tuple(clamped(max(n, 0)) for n in (*dims.bounds(dim), dims.evaluate(dim, sample)))


def pack(header: Mapping[str, Any], tables: Mapping[str, Any]) -> Array:
    """Each table is a list of initializers for its type, or its bytes."""
    chunks, spans, end = [b""], [(0, 0)] * len(_TYPES), ffi.sizeof("Header")
    for table, rows in tables.items():
        if rows and isinstance(rows, list):
            rows = ffi.buffer(ffi.new(f"{_TYPES[table]}[]", rows))
        chunks.append(bytes(rows) + bytes(-len(rows) % 8))
        spans[_NUMBERS[table]] = end, len(rows) // ffi.sizeof(_TYPES[table])
        end += len(chunks[-1])
    fixed = {"magic": b"nnhalprg", "version": code("PROGRAM_VERSION"), "tables": spans}
    chunks[0] = bytes(ffi.buffer(ffi.new("Header *", {**header, **fixed})))
    return np.frombuffer(b"".join(chunks), np.uint8).view(np.uint64).copy()


class Writer:
    """Each method adds what it is given, unless that is there already, and says where it is."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = sources
        self.tables: dict[str, Any] = {table: [] for table in _TYPES}
        self.tables["text"], self.tables["graphs"] = bytearray(b"\0"), bytearray()
        self._texts = {"": 0}
        self._spans: dict[Hashable, Span] = {}
        self.symbols: dict[Symbol, int] = {}
        self.constants: dict[Value, int] = {}

    def add(self, table: str, rows: Iterable[Any]) -> Span:
        first = len(self.tables[table])
        self.tables[table] += rows
        return first, len(self.tables[table]) - first

    def _once(self, table: str, key: Hashable, rows: Iterable[Any]) -> Span:
        if (table, key) not in self._spans:
            self._spans[table, key] = self.add(table, list(rows))
        return self._spans[table, key]

    def text(self, text: str) -> int:
        if text not in self._texts:
            self._texts[text] = len(self.tables["text"])
            self.tables["text"] += text.replace("\0", "\\x00").encode(errors="replace") + b"\0"
        return self._texts[text]

    def symbol(self, symbol: Symbol) -> int:
        if symbol not in self.symbols:
            numbers = map(clamped, (*symbol.bounds, *typical_sizes([symbol]).values()))
            self.symbols[symbol], _ = self.add("symbols", [(self.text(symbol.name), 0, *numbers)])
        return self.symbols[symbol]

    def symbol_refs(self, symbols: Iterable[Symbol]) -> Span:
        listed = tuple(map(self.symbol, symbols))
        return self._once("symbol_refs", listed, listed)

    def constant(self, value: Value) -> int:
        return self.constants.setdefault(value, len(self.constants))

    def _terms(self, dim: Dim) -> Iterator[tuple[int, int, int]]:
        if isinstance(dim, Symbol):
            yield _SYMBOL, 0, self.symbol(dim)
        elif isinstance(dim, Call):
            yield from (term for arg in dim.args for term in self._terms(arg))
            yield _FUNCTIONS[dim.function], 0, 0
        elif isinstance(dim, Polynomial):
            for index, (monomial, factor) in enumerate(dim.terms.items()):
                factors: list[Dim] = [factor, *monomial]
                first, *others = factors[factor == 1 and bool(monomial) :]
                yield from self._terms(first)
                for atom in others:
                    yield from (*self._terms(atom), (_MULTIPLY, 0, 0))
                yield from [(_ADD, 0, 0)] * (index > 0)
        elif isinstance(dim, Expr):
            raise TypeError(f"{dim} is no known kind of size")
        elif dim != clamped(dim):
            high, low = divmod(dim, _INT64 // 2)
            yield from (*self._terms(high), (_NUMBER, 0, _INT64 // 2), (_MULTIPLY, 0, 0))
            yield from ((_NUMBER, 0, low), (_ADD, 0, 0))
        else:
            yield _NUMBER, 0, dim

    def _dim(self, dim: Dim) -> tuple[int, Span]:
        if isinstance(dim, Expr):
            return 0, self._once("terms", dim, self._terms(dim))
        return clamped(dim), (0, 0)

    def dims(self, listed: Sequence[Dim]) -> Span:
        return self._once("dims", tuple(listed), map(self._dim, listed))

    def tensor(self, value: Value) -> int:
        """Always a new one."""
        number = 0 if value.data is None else self.constant(value) + 1
        row: list[Any] = [dtype_number(value.dtype), number, self.dims(value.shape)]
        if given := value.quantization:
            self.add("zero_points", given.zero_points)
            row += [self.add("scales", given.scales), -1 if given.axis is None else given.axis, 1]
        return self.add("tensors", [row])[0]

    def ports(
        self,
        names: Iterable[str],
        values: Iterable[Value],
        tensors: Iterable[int],
        sample: Sizes | None = None,
    ) -> Span:
        """A program's have bounds, which need the `sample` sizes of its inputs' symbols."""
        rows = []
        for name, value, tensor in zip(names, values, tensors, strict=False):
            bounds = [] if sample is None else [_bounds(dim, sample) for dim in value.shape]
            listed = (
                self._listed(value.type.symbols),
                self.dims([n for ns in zip(*bounds, strict=True) for n in ns]),
            )
            rows.append((tensor, self.text(name), self.text(str(value.type)), *listed))
        return self.add("ports", rows)

    def _listed(self, symbols: Iterable[Symbol]) -> Span:
        return self.symbol_refs(sorted(symbols, key=str))

    def origins(self, names: tuple[str, ...]) -> Span:
        rows = ((self.text(name), self.text(self._sources.get(name, ""))) for name in names)
        return self._once("origins", names, rows)

    def constraints(self, listed: Iterable[tuple[Node | None, Constraint]]) -> Span:
        rows = []
        for node, constraint in listed:
            zeros = list(map(self._dim, constraint.zero))
            for dim in constraint.not_negative:
                terms = [*self._terms(dim), (_NUMBER, 0, 0), (_FUNCTIONS["min"], 0, 0)]
                zeros.append((0, self.add("terms", terms)))
            shown = self._listed(node.symbols if node and not node.op.subgraphs else ())
            spans = self.add("dims", zeros), self.dims(constraint.arguments), shown
            origins = self.origins(node.origins if node else ())
            rows.append((*spans, origins, self.text(constraint.message)))
        return self.add("constraints", rows)

    def finish(self, inputs: Span, outputs: Span, notes: str) -> Array:
        header = {
            "constant_count": len(self.constants),
            "tensor_limit": limits.TENSOR_BYTES.most,
            "inputs": inputs,
            "outputs": outputs,
            "notes": (self.text(notes), len(notes.encode())),
        }
        return pack(header, self.tables)


class Reader:
    """The tables of `data`, which the runtime has checked, as attributes such as `steps`."""

    def __init__(self, data: Array) -> None:
        self.data = data
        self.header = ffi.from_buffer("Header[]", data[: ffi.sizeof("Header") // 8])[0]
        self._text = self.bytes_of("text").tobytes()

    def bytes_of(self, table: str) -> Array:
        span = self.header.tables[_NUMBERS[table]]
        return self.data.view(np.uint8)[span.first :][: span.count * ffi.sizeof(_TYPES[table])]

    def __getattr__(self, table: str) -> Any:
        if table not in _TYPES:
            raise AttributeError(table)
        vars(self)[table] = ffi.from_buffer(f"{_TYPES[table]}[]", self.bytes_of(table))
        return vars(self)[table]

    def rows(self, table: str, span: Any) -> list[Any]:
        return list(getattr(self, table)[span.first : span.first + span.count])

    def string(self, start: int) -> str:
        return self._text[start : self._text.index(0, start)].decode(errors="replace")

    def symbol(self, index: int) -> Symbol:
        row = self.symbols[index]
        low, high = (None if abs(n) >= _INT64 - 1 else n for n in (row.min, row.max))
        return Symbol(self.string(row.name), low, high, row.typical)

    def dim(self, row: Any) -> Dim:
        stack: list[Dim] = [row.value]
        for term in self.rows("terms", row.terms):
            if term.kind in (_NUMBER, _SYMBOL):
                stack.append(term.value if term.kind == _NUMBER else self.symbol(term.value))
            elif term.kind in (_ADD, _MULTIPLY):
                b, a = stack.pop(), stack.pop()
                stack.append(a + b if term.kind == _ADD else a * b)
            else:
                (name,) = (name for name, kind in _FUNCTIONS.items() if kind == term.kind)
                count = 3 if name == "if_negative" else 2
                stack[-count:] = [dims.FUNCTIONS[name](*stack[-count:])]
        return stack[-1]

    def shape(self, span: Any) -> tuple[Dim, ...]:
        return tuple(map(self.dim, self.rows("dims", span)))

    def type(self, tensor: int) -> TensorType:
        row, quantization = self.tensors[tensor], None
        if row.quantized:
            scales, points = (tuple(self.rows(t, row.scales)) for t in ("scales", "zero_points"))
            axis = None if row.quantized_axis < 0 else row.quantized_axis
            quantization = Quantization(scales, points, axis)
        return TensorType(dtype_of_number(row.dtype), self.shape(row.shape), quantization)

    def names(self, origins: Any) -> tuple[str, ...]:
        return tuple(self.string(row.name) for row in self.rows("origins", origins))

    def with_tables(self, changed: Mapping[str, Any], constant_count: int) -> Array:
        header = {name: getattr(self.header, name) for name, _ in ffi.typeof("Header").fields}
        tables = {table: self.bytes_of(table).tobytes() for table in _TYPES}
        return pack(header | {"constant_count": constant_count}, {**tables, **changed})
