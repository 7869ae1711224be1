"""The builder that lowerings get: nnhal's, with variables and a memory of what it has built."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import nnhal
from nnhal import Value, ops
from nnhal.adapter import Array, Dim, DType, Expr, Operand, Shape
from nnhal_tensorflow.graph.operands import Refusal, Refused, Variable

_Op = TypeVar("_Op", bound=ops.Operator)


class Spread(NamedTuple):
    """The operands of a SpaceToBatchND."""

    source: Value
    blocks: list[int]
    padding: Shape


class GraphBuilder(nnhal.Builder):
    def __init__(self, assigned: Iterable[Variable] = ()) -> None:
        """The `assigned` variables become states, and all others constants."""
        super().__init__()
        self._made: dict[Value, tuple[ops.Operator, tuple[Any, ...]]] = {}
        self.symbols: list[nnhal.Symbol] = []
        self.spreads: dict[Value, Spread] = {}
        self._constants: dict[Variable, Value] = {}
        self.states: dict[Variable, Value] = {}
        names: set[str] = set()
        for variable in assigned:
            name = variable.name
            while name in names:
                name += "_"
            names.add(name)
            self.states[variable] = self.state(name, self.constant(variable.load()))
        self.contents = dict(self.states)
        self.assigned = dict.fromkeys(self.states)
        # What could not be converted and matters whatever the outputs are.
        self.lost_effects: list[Refusal] = []

    def apply(self, op: ops.Operator, *operands: Operand, **options: Any) -> tuple[Value, ...]:
        outputs = super().apply(op, *operands, **options)
        self._made.update(dict.fromkeys(outputs[:1], (op, operands)))
        return outputs

    def new_symbol(self, min: int | None = 0, max: int | None = None) -> nnhal.Symbol:
        self.symbols.append(super().new_symbol(min, max))
        return self.symbols[-1]

    def made_by(self, value: Any, kind: type[_Op]) -> tuple[_Op, tuple[Any, ...]] | None:
        """The operator and operands that gave `value`, if it is of this kind."""
        op, operands = self._made.get(value, (None, ())) if isinstance(value, Value) else (None, ())
        return (op, operands) if isinstance(op, kind) else None

    def operands(self, value: Any, kind: type[ops.Operator]) -> tuple[Any, ...]:
        """The operands that gave `value`; none unless its operator is of this kind."""
        made = self.made_by(value, kind)
        return made[1] if made else ()

    def read(self, variable: Variable) -> Value:
        if variable in self.contents:
            return self.contents[variable]
        if variable not in self._constants:
            self._constants[variable] = self.constant(variable.load(), copy=False)
        return self._constants[variable]

    def write(self, variable: Variable, value: Value) -> None:
        """A write to what was taken for a constant is only noted: the model is then built anew."""
        self.assigned[variable] = None
        if variable in self.contents:
            self.contents[variable] = value

    def lose_effect(self, refused: Refused) -> None:
        self.lost_effects += refused.causes

    def fixed(self, value: Value, role: str) -> Array:
        """The content of a tensor that must not depend on the inputs."""
        known = self.known(value)
        if known is None or known.dtype == object:
            raise nnhal.UnsupportedError(f"{role} must be constant")
        return known

    def ints(self, value: Value, role: str) -> list[int]:
        return [int(item) for item in self.fixed(value, role).flat]

    def one_int(self, value: Value, role: str) -> int:
        return self.ints(value, role)[0]

    def number(self, operand: Any) -> float | None:
        """The value of an operand that is one constant number, whatever it broadcasts with."""
        if not isinstance(operand, Value):
            return None if isinstance(operand, Expr) else float(operand)
        known = self.known(operand) if operand.rank == 0 else None
        return None if known is None or known.dtype == object else float(known)

    def as_type(self, x: Value, dtype: DType | str) -> Value:
        return x if x.dtype == dtype else self.cast(x, dtype=dtype)

    def as_shape(self, x: Value, shape: Iterable[Dim]) -> Value:
        shape = tuple(shape)
        return x if x.shape == shape else self.reshape(x, shape=shape)

    def full(self, shape: Iterable[Dim], number: float, dtype: DType | str) -> Value:
        return self.broadcast(self.scalar(number, dtype), shape=tuple(shape))

    def count(self, count: Dim, dtype: DType | str = "int64") -> Value:
        """The numbers from 0 to `count - 1`."""
        return self.as_type(self.iota(count=count), dtype)
