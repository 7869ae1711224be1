"""`flex_attention`, whose scores and mask come from functions of their positions.

As in PyTorch without `torch.compile`, the mask's function decides, and its blocks are not read.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from nnhal import UnsupportedError
from nnhal_torch.internals import aten

_AXES = 4


def flex_attention(
    run: Callable[..., Any],
    query: Any,
    key: Any,
    value: Any,
    score_graph: torch.fx.GraphModule,
    block_mask: Sequence[Any],
    scale: Any,
    kernel_options: Any,
    score_operands: Sequence[Any] = (),
    mask_operands: Sequence[Any] = (),
) -> tuple[Any, Any, Any]:
    """`run(graph, *inputs)` calls a graph. The last two results are in units of log 2."""
    sizes = (*query.shape[:3], key.shape[2])
    positions = [torch.arange(size) for size in sizes]

    def everywhere(graph: Any, operands: Sequence[Any], *scores: Any) -> Any:
        def function(*leading: Any) -> Any:
            return run(graph, *leading, *operands)

        for axis in reversed(range(_AXES)):
            mapped = (0 if other == axis else None for other in range(_AXES))
            function = torch.vmap(function, (*[0] * len(scores), *mapped))
        return function(*scores, *positions)

    wide = torch.promote_types(query.dtype, torch.float32)
    keys, values = (x.repeat_interleave(sizes[1] // x.shape[1], 1) for x in (key, value))
    plain = query.to(wide) @ keys.to(wide).mT * scale
    visible = everywhere(block_mask[-1], mask_operands)
    scores = torch.where(visible, everywhere(score_graph, score_operands, plain), -math.inf)
    most = scores.amax(-1)
    if _is_identity(score_graph):
        y = functional.scaled_dot_product_attention(
            query, key, value, visible, scale=scale, enable_gqa=True
        )
    else:
        shares = torch.where((most == -math.inf).unsqueeze(-1), 0, scores.softmax(-1))
        y = shares.to(query.dtype) @ values.to(query.dtype)
    return y, scores.logsumexp(-1) / math.log(2), most / math.log(2)


def captured_index(function: Any, structure: Any, name: Any, *operands: Any) -> Any:
    """`x[i, j]` in one of those functions, which export records as a call of an opaque one."""
    if not (isinstance(name, str) and name.endswith(".ModIndex")):
        raise UnsupportedError("not implemented")
    return aten.index(operands[0], operands[1:])


def _is_identity(graph: torch.fx.GraphModule) -> bool:
    return graph.graph.output_node().args[0] is next(iter(graph.graph.nodes))
