"""Matrix products and linear layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnhal import ops
from nnhal.driver import DType, Node, Value
from nnhal_opencl.fusion import Fused
from nnhal_opencl.lowerings.movement import bits_of, permuted
from nnhal_opencl.lowerings.registry import lowers, lowers_fused
from nnhal_opencl.lowerings.tiles import tiles
from nnhal_opencl.plan import Launch, Memory, Plan, broadcast, dense
from nnhal_opencl.sources import Program, computed_as, macros

_HAS_BIAS, _HAS_ADDEND = 1, 2
# Up to this depth, rounding costs a sum of tiles under 2e-5 of its terms, even if all are equal.
_LONGEST_PLAIN_SUM = 8192


@dataclass
class Product:
    """`c[rows, columns] = a[rows, depth] b[depth, columns]`, for each position in `batches`.

    `steps` has the strides of a, b and c along `batches`. `window` makes it a convolution.
    """

    dtype: DType
    rows: int
    columns: int
    depth: int
    batches: Sequence[int] = ()
    steps: Sequence[Sequence[int]] = ()
    window: Sequence[Memory] = ()
    c_pitch: int | None = None
    _extra: list[str] = field(default_factory=list)

    def weights(self, plan: Plan, b: Value, shape: Sequence[int], perm: Sequence[int]) -> Memory:
        """`b` rearranged for this product, and halved if it is a constant that is or will be."""
        halved = b.data is not None and (b.data.dtype == np.float16 or self._in_halves(plan))
        self._extra += ["HALF_WEIGHTS"] * halved
        return permuted(plan, b, shape, perm, np.dtype(np.float16) if halved else None)

    def _in_halves(self, plan: Plan) -> bool:
        return plan.device.half_math and self.dtype == np.float32

    def launch(
        self, plan: Plan, a: Memory, b: Memory, c: Memory, fused: Fused | None = None
    ) -> None:
        # Signed and unsigned integers wrap around alike.
        dtype = self.dtype if self.dtype.kind == "f" else bits_of(self.dtype)
        extra = (
            self._extra + ["WINDOWED"] * bool(self.window) + ["HALF_MATH"] * self._in_halves(plan)
        )
        extra += ["COMPENSATED"] * (self.dtype.kind == "f" and self.depth > _LONGEST_PLAIN_SUM)
        sizes, count = (self.rows, self.columns, self.depth), math.prod(self.batches)
        pitches = self.c_pitch or self.columns, self.columns * bool(self.window)
        layout = plan.walk(self.batches, *self.steps), *sizes, *pitches
        source: Sequence[Memory | int] = self.window if self.window else [self.depth]
        arguments = (*layout, *source, a, b, c, *epilogue(plan, dtype, fused))
        variants = {
            str(tile): Launch(
                Program("product", (*macros(dtype), *extra, *tile.macros)),
                "product",
                arguments,
                count * -(-self.rows // tile.rows) * -(-self.columns // tile.columns),
                tile.items,
            )
            for tile in tiles(plan.device, self.rows, computed_as(dtype).itemsize)
        }
        problem = " ".join(map(str, ["product", dtype, *extra, count, *sizes]))
        plan.add(problem, count * math.prod(sizes) // 16, variants)


def epilogue(plan: Plan, dtype: DType, fused: Fused | None) -> tuple[Any, ...]:
    """`EPILOGUE_ARGUMENTS` of `geometry.cl`."""
    number = computed_as(dtype).type
    if fused is None:
        limits = (-math.inf, math.inf) if dtype.kind == "f" else (0, np.iinfo(dtype).max)
        return 0, None, None, *map(number, limits)
    bias = plan[fused.node.inputs[2]] if len(fused.node.inputs) > 2 else None
    addend = plan[fused.addend] if fused.addend else None
    parts = _HAS_BIAS * bool(bias) + _HAS_ADDEND * bool(addend)
    with np.errstate(over="ignore"):
        return parts, bias, addend, number(fused.low), number(fused.high)


@lowers(ops.MatMul)
def mat_mul(plan: Plan, op: ops.MatMul, node: Node) -> None:
    (a, b), c = node.inputs, node.output
    (*batches, rows, columns), depth = c.type.static_shape, a.type.static_shape[-1]
    steps = [broadcast(a.shape, c.rank), broadcast(b.shape, c.rank), dense(c.shape)]
    product = Product(c.dtype, rows, columns, depth, batches, steps)
    if math.prod(b.type.static_shape[:-2]) == 1:
        product = Product(c.dtype, math.prod(batches) * rows, columns, depth)
    matrix = (
        plan[b] if b.data is None else product.weights(plan, b, b.type.static_shape, range(b.rank))
    )
    product.launch(plan, plan[a], matrix, plan[c])


@lowers_fused(ops.Linear)
def linear(plan: Plan, op: ops.Linear, fused: Fused) -> None:
    x, weights = fused.node.inputs[:2]
    columns, depth = weights.type.static_shape
    product = Product(x.dtype, math.prod(x.type.static_shape[:-1]), columns, depth)
    matrix = product.weights(plan, weights, (columns, depth), (1, 0))
    product.launch(plan, plan[x], matrix, plan[fused.result], fused)
