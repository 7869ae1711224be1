"""The builder that lowerings get: nnhal's, with variables."""

from __future__ import annotations

from collections.abc import Iterable

import nnhal
from nnhal import Value
from nnhal.adapter import Array, Dim, Expr
from nnhal_tensorflow.graph.operands import Refusal, Refused, Variable


class GraphBuilder(nnhal.Builder):
    def __init__(self, assigned: Iterable[Variable] = ()) -> None:
        """The `assigned` variables become states, and all others constants."""
        super().__init__()
        self.symbols: list[nnhal.Symbol] = []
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

    def new_symbol(self, min: int | None = 0, max: int | None = None) -> nnhal.Symbol:
        self.symbols.append(super().new_symbol(min, max))
        return self.symbols[-1]

    def is_from_data(self, *sizes: Dim, since: int = 0) -> bool:
        """Whether one of them has a symbol that is not the inputs', past the first `since`."""
        found = {symbol for size in sizes if isinstance(size, Expr) for symbol in size.symbols}
        return not found.isdisjoint(self.symbols[since:])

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

    def number(self, x: Value) -> float | None:
        """The value of a 0-d tensor, if it is constant."""
        known = self.known(x) if x.rank == 0 else None
        return None if known is None or known.dtype == object else float(known)
