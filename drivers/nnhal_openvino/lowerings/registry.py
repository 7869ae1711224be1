"""The table of lowerings. None may refuse for a size: a claim stands for all sizes."""

from collections.abc import Callable
from typing import Any, TypeVar

from nnhal import ops
from nnhal.driver import Node
from nnhal_openvino.emitter import Emitter, Tensor

# It gives a tensor, a `ChannelsFirst`, or a list with one for each output.
Lowering = Callable[[Emitter, Any, Node], Tensor]
LOWERINGS: dict[type[ops.Operator], Lowering] = {}

_Lowering = TypeVar("_Lowering", bound=Lowering)


def lowers(*operators: type[ops.Operator]) -> Callable[[_Lowering], _Lowering]:
    def register(lowering: _Lowering) -> _Lowering:
        LOWERINGS.update(dict.fromkeys(operators, lowering))
        return lowering

    return register
