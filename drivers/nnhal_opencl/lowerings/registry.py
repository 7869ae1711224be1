"""The tables of lowerings."""

from collections.abc import Callable
from typing import Any, TypeVar

from nnhal import ops
from nnhal.driver import Node
from nnhal_opencl.fusion import Fused
from nnhal_opencl.plan import Plan

LOWERINGS: dict[type[ops.Operator], Callable[[Plan, Any, Node], None]] = {}
# For the operators that `fuse` joins others to.
FUSED_LOWERINGS: dict[type[ops.Operator], Callable[[Plan, Any, Fused], None]] = {}

# What `combine` in `prelude.cl` takes.
COMBINATIONS = {
    "replace": 0,
    "add": ops.Add.number,
    "mul": ops.Mul.number,
    "max": ops.Maximum.number,
    "min": ops.Minimum.number,
}

_Lowering = TypeVar("_Lowering")


def lowers(
    *operators: type[ops.Operator], table: dict[type[ops.Operator], Any] = LOWERINGS
) -> Callable[[_Lowering], _Lowering]:
    def register(lowering: _Lowering) -> _Lowering:
        table.update(dict.fromkeys(operators, lowering))
        return lowering

    return register
