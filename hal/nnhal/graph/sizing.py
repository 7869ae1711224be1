"""Gives values to symbols, and turns a symbolic graph into a static one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from nnhal.graph import dims
from nnhal.graph.dims import Dim, Expr, Sizes, Symbol
from nnhal.graph.nodes import Graph, Node, Value


def linear_form(dim: Expr, symbol: Symbol) -> tuple[int, Dim] | None:
    """`(a, b)` such that `dim` is `a * symbol + b`, if it has that form."""
    if dim == symbol:
        return 1, 0
    factor = dim.terms.get((symbol,)) if isinstance(dim, dims.Polynomial) else None
    if factor is None or symbol in dims.symbols_of([rest := dim - factor * symbol]):
        return None
    return factor, rest


def solution_order(shape: Iterable[Dim]) -> list[tuple[Symbol, int, int, Dim]]:
    """How to read symbols off sizes: `(symbol, i, a, b)` for `sizes[i] == a * symbol + b`."""
    pending = [(i, dim) for i, dim in enumerate(shape) if isinstance(dim, Expr)]
    pending.sort(key=lambda entry: not isinstance(entry[1], Symbol))
    solved: set[Symbol] = set()
    order: list[tuple[Symbol, int, int, Dim]] = []
    while True:
        before = len(order)
        for i, dim in pending:
            unknown = list(dim.symbols - solved)
            if len(unknown) == 1 and (form := linear_form(dim, unknown[0])):
                solved.add(unknown[0])
                order.append((unknown[0], i, *form))
        if len(order) == before:
            return order


def within_bounds(symbol: Symbol, size: int) -> int:
    low, high = symbol.bounds
    return int(min(max(size, low), high))


def typical_sizes(symbols: Iterable[Symbol], guess: int = 64) -> dict[str, int]:
    """Each symbol's example, or else `guess`."""
    return {s.name: within_bounds(s, guess if s.example is None else s.example) for s in symbols}


class SizedGraph(Graph):
    """`template` with numbers for its symbols.

    Its nodes are made on first use: a C driver only needs the numbers patched into its flat form.
    """

    template: Graph
    sizes: Sizes
    # The template's value for each one with symbolic sizes.
    originals: dict[Value, Value]

    def __init__(self, template: Graph, sizes: Sizes) -> None:
        vars(self).update(template=template, sizes=sizes)

    def __getattr__(self, name: str) -> Any:
        if name not in ("inputs", "nodes", "outputs", "originals"):
            raise AttributeError(name)
        values: dict[Value, Value] = {}

        def sized(originals: tuple[Value, ...]) -> tuple[Value, ...]:
            for value in originals:
                if value not in values:
                    symbolic = bool(value.type.symbols)
                    values[value] = Value(value.type.sized(self.sizes)) if symbolic else value
            return tuple(values[value] for value in originals)

        vars(self).update(
            inputs=sized(self.template.inputs),
            nodes=tuple(
                Node(
                    node.op.sized(self.sizes), sized(node.inputs), sized(node.outputs), node.origins
                )
                for node in self.template.nodes
            ),
            outputs=sized(self.template.outputs),
        )
        vars(self)["originals"] = {new: old for old, new in values.items() if new is not old}
        return vars(self)[name]


def size_bounds(graph: Graph, value: Value) -> tuple[list[int], list[float]] | None:
    """The least and the greatest size of each axis, or None if the value's sizes are fixed.

    An axis with no bound has infinity for the greatest.
    """
    original = graph.originals.get(value) if isinstance(graph, SizedGraph) else None
    if original is None:
        return None
    lows, highs = zip(*map(dims.bounds, original.shape), strict=True)
    return [int(max(low, 0)) for low in lows], list(highs)
