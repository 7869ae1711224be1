"""An exported graph, with the sizes that it is valid for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from nnhal import Builder, UnsupportedError, Value
from nnhal.adapter import Shape
from nnhal_torch.capture.trees import Tree
from nnhal_torch.translation.sizes import Sizes, compare, every


def expression(size: Any) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


@dataclass(eq=False)
class Trace:
    """`guards` are what tracing assumed of the sizes, beyond the shapes of `inputs`.

    `assigned` are the paths of the attributes that the call has filled. Those that are tensors are
    also `cached`, and are the graph's last results.
    """

    program: torch.export.ExportedProgram
    results: Tree
    guards: Sequence[sympy.Basic]
    assigned: Sequence[str] = ()
    cached: Sequence[str] = ()

    @cached_property
    def placeholders(self) -> list[tuple[torch.fx.Node, Any]]:
        """Each input of the graph, with its entry in the program's signature."""
        nodes = self.program.graph.find_nodes(op="placeholder")
        return list(zip(nodes, self.program.graph_signature.input_specs, strict=True))

    @cached_property
    def inputs(self) -> list[Any]:
        """The user's inputs, but for constants: tensors without data, and `SymInt`s."""
        return [
            node.meta["val"]
            for node, spec in self.placeholders
            if spec.kind == InputKind.USER_INPUT and not isinstance(spec.arg, ConstantArgument)
        ]

    @cached_property
    def weights(self) -> dict[str, torch.Tensor]:
        """The parameters, buffers and other tensors of the module, by their paths."""
        stored = {**self.program.state_dict, **self.program.constants}
        found = {}
        for _, spec in self.placeholders:
            if spec.kind != InputKind.USER_INPUT:
                if not isinstance(stored.get(spec.target), torch.Tensor):
                    raise UnsupportedError(f"the program's input {spec.arg.name} is not a tensor")
                found[spec.target] = stored[spec.target]
        return found

    def arguments(self, inputs: Sequence[Any], weights: Mapping[str, Any]) -> list[Any]:
        """What to call the graph with, given a stand-in for each of `inputs` and `weights`."""
        given = iter(inputs)

        def argument(spec: Any) -> Any:
            if spec.kind != InputKind.USER_INPUT:
                return weights[spec.target]
            return spec.arg.value if isinstance(spec.arg, ConstantArgument) else next(given)

        return [argument(spec) for _, spec in self.placeholders]

    def user_results(self, results: Sequence[Any]) -> list[Any]:
        """Those of the graph's results that the module returns."""
        pairs = zip(self.program.graph_signature.output_specs, results, strict=True)
        given = [result for spec, result in pairs if spec.kind == OutputKind.USER_OUTPUT]
        return given[: len(given) - len(self.cached)]

    @property
    def example_results(self) -> list[Any]:
        nodes = self.user_results(self.program.graph.output_node().args[0])
        return [node.meta["val"] for node in nodes]

    def axes(self, shapes: Sequence[Sequence[Any]]) -> Iterator[tuple[sympy.Expr, Any]]:
        """Each size of each input, paired with its counterpart in `shapes`."""
        for example, shape in zip(self.inputs, shapes, strict=True):
            yield from zip(map(expression, getattr(example, "shape", ())), shape, strict=True)

    def solve(self, shapes: Sequence[Sequence[Any]]) -> dict[sympy.Symbol, Any]:
        """What the trace's symbols are, if the inputs have these shapes."""
        solved: dict[sympy.Symbol, Any] = {}
        for expr, size in sorted(self.axes(shapes), key=lambda axis: not axis[0].is_Symbol):
            if form := linear_form(expr):
                symbol, factor, offset = form
                solved.setdefault(symbol, (size - offset) // factor)
        return solved

    def substitution(self, shapes: Sequence[Sequence[int]]) -> Mapping[sympy.Symbol, sympy.Integer]:
        return {symbol: sympy.Integer(size) for symbol, size in self.solve(shapes).items()}

    def covers(self, shapes: Sequence[Sequence[int]]) -> bool:
        values = self.substitution(shapes)
        fits = [sympy.Eq(expr, size, evaluate=False) for expr, size in self.axes(shapes)]
        return holds([*fits, *self.guards], values)

    def condition(self, b: Builder, shapes: Sequence[Shape]) -> tuple[bool | Value, str]:
        """Whether the trace covers a call, and the same in words."""
        sizes = Sizes(b)
        sizes.dims.update(self.solve(shapes))
        parts = {sizes.spell(guard): sizes.truth(guard) for guard in self.guards}
        for expr, dim in self.axes(shapes):
            parts[f"{dim} == {sizes.spell(expr)}"] = compare(b, "equal", dim, sizes.dim(expr))
        words = " and ".join(text for text, truth in parts.items() if truth is not True)
        return every(b, parts.values()), words


def holds(guards: Sequence[sympy.Basic], values: Mapping[sympy.Symbol, sympy.Integer]) -> bool:
    try:
        return all(guard.xreplace(values).doit() == sympy.true for guard in guards)
    except (ZeroDivisionError, AssertionError):
        return False


def linear_form(expr: sympy.Expr) -> tuple[sympy.Symbol, int, int] | None:
    """`(symbol, a, b)` if `expr` is `a * symbol + b`."""
    offset, term = expr.as_coeff_Add()
    factor, symbol = term.as_coeff_Mul()
    return (symbol, int(factor), int(offset)) if symbol.is_Symbol and factor.is_Integer else None


def guards_of(inputs: Sequence[Any]) -> list[sympy.Basic]:
    """What was assumed while these inputs were traced."""
    sizes = (size for x in inputs for size in getattr(x, "shape", [x]))
    env = next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)
    return [env.replace(guard.expr) for guard in env.guards] if env else []
