"""Control flow. A subgraph shares symbols and constants with its parent, and no other value."""

from __future__ import annotations

from collections.abc import Sequence

from nnhal.graph import dims
from nnhal.graph.dims import Symbol
from nnhal.graph.nodes import Graph, Value
from nnhal.graph.operator import HostOperator, family, operator
from nnhal.graph.types import BOOL, TensorType
from nnhal.ops.checks import require


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [value.type for value in values]


def _require_flag(flag: TensorType) -> None:
    require(flag.dtype == BOOL and not dims.differ(flag.size, 1), f"{flag} is not one boolean")


@family
class ControlFlow(HostOperator):
    """`sizes` are the symbols that stand for the sizes which depend on the path taken."""

    sizes: tuple[Symbol, ...]

    def _require_like(
        self, given: Sequence[TensorType], declared: Sequence[TensorType], role: str
    ) -> None:
        require(len(given) == len(declared), f"{role}: expected {len(declared)}, got {len(given)}")
        for a, b in zip(given, declared, strict=True):
            fixed = (p for p in zip(a.shape, b.shape, strict=False) if p[1] not in self.sizes)
            fits = a.is_like(b) and not any(dims.differ(*pair) for pair in fixed)
            require(fits, f"{role}: {a} is not {b}")

    def output_types(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        # Quantized tensors pass through as they are.
        self.check_arity(len(inputs))
        results = self.infer(*inputs)
        assert isinstance(results, tuple)
        found = {dim for result in results for dim in result.shape}
        require(found.issuperset(self.sizes), "a symbol of `sizes` is not a size of any result")
        return results


@operator(number=210, since=1)
class If(ControlFlow):
    """Runs `then` or `otherwise` on `operands`. Built with `Builder.cond`."""

    then: Graph
    otherwise: Graph
    results: tuple[TensorType, ...]

    def infer(self, condition: TensorType, *operands: TensorType) -> tuple[TensorType, ...]:
        _require_flag(condition)
        for branch in (self.then, self.otherwise):
            self._require_like(operands, _types(branch.inputs), "a branch's inputs")
            self._require_like(_types(branch.outputs), self.results, "a branch's results")
        return self.results


@operator(number=211, since=1)
class While(ControlFlow):
    """Runs `body` for as long as `condition` gives true. Built with `Builder.while_loop`.

    Both take all of `operands`. The body's results replace the first ones, and are the loop's.
    """

    condition: Graph
    body: Graph

    @property
    def _binds_on_entry(self) -> tuple[Symbol, ...]:
        return self.binds

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        for graph in (self.condition, self.body):
            self._require_like(operands, _types(graph.inputs), "the loop's inputs")
        require(len(self.condition.outputs) == 1, "the condition must have one result")
        _require_flag(self.condition.outputs[0].type)
        carried = _types(self.body.inputs[: len(self.body.outputs)])
        self._require_like(_types(self.body.outputs), carried, "the body's results")
        return tuple(carried)
