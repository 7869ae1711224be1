"""Runs those models in eager PyTorch, in float32, with blocks of weights expanded beforehand."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

import nnhal
from nnhal import ops
from nnhal.driver import Array, Node, Value
from nnhal.model.model import network_of

_TO_FIRST, _TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def _conv(op: Any, x: Any, weights: Any, bias: Any) -> Any:
    x, weights = x.permute(_TO_FIRST), weights.permute(_TO_FIRST)
    return functional.conv2d(x, weights, bias, op.strides, op.before).permute(_TO_LAST)


def _max_pool(op: Any, x: Any) -> Any:
    pooled = functional.max_pool2d(x.permute(_TO_FIRST), op.window, op.strides, op.before)
    return pooled.permute(_TO_LAST)


def _cache_write(op: Any, cache: Any, rows: Any, length: int) -> Any:
    cache[:, :, length : length + rows.shape[2]] = rows
    return cache


def _cache_attention(op: Any, query: Any, keys: Any, values: Any, end: int, start: int) -> Any:
    """Several queries come only as a prompt, to an empty cache."""
    filled = keys[:, :, start:end], values[:, :, start:end]
    return functional.scaled_dot_product_attention(
        query, *filled, is_causal=query.shape[2] > 1, enable_gqa=True
    )


def _rotary(op: Any, x: Any, cos: Any, sin: Any) -> Any:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


_OPERATORS: dict[str, Any] = {
    "Add": lambda op, x, y: x + y,
    "Attention": lambda op, *qkv: functional.scaled_dot_product_attention(*qkv),
    "BlockGather": lambda op, table, tokens: table[tokens],
    "BlockLinear": lambda op, x, weights: functional.linear(x, weights),
    "CacheAttention": _cache_attention,
    "CacheWrite": _cache_write,
    "Clamp": lambda op, x: x.relu(),
    "Conv": _conv,
    "Gather": lambda op, x, indices: x[:, indices] if op.axis else x[indices],
    "Gelu": lambda op, x: functional.gelu(x),
    "LayerNorm": lambda op, x, *rest: functional.layer_norm(x, x.shape[-1:], *rest, op.epsilon),
    "Linear": lambda op, *operands: functional.linear(*operands),
    "MaxPool": _max_pool,
    "Mul": lambda op, x, y: x * y,
    "ReduceMean": lambda op, x: x.mean(op.axes),
    "Reshape": lambda op, x: x.reshape([n if isinstance(n, int) else -1 for n in op.shape]),
    "RmsNorm": lambda op, x, scale: functional.rms_norm(x, x.shape[-1:], scale, op.epsilon),
    "RotaryEmbedding": _rotary,
    "Silu": lambda op, x: functional.silu(x),
    "Transpose": lambda op, x: x.permute(op.perm),
}


class Eager:
    """An input that a call leaves out starts as zeros, and stays on the device."""

    def __init__(self, model: nnhal.Model, device: str) -> None:
        torch.backends.cudnn.allow_tf32 = False
        graph, self._device = network_of(model).graph, device
        self._inputs = dict(zip((x.name for x in model.inputs), graph.inputs, strict=True))
        self._values: dict[Value, Any] = {}
        self._steps = [(node.op, self._operands(node), node.output) for node in graph.nodes]

    def _tensor(self, array: Array) -> Any:
        return torch.tensor(array, device=self._device) if array.ndim else array.item()

    def _operands(self, node: Node) -> list[Value]:
        operands = list(node.inputs)
        if isinstance(node.op, ops.BlockLinear | ops.BlockGather):
            first = int(isinstance(node.op, ops.BlockLinear))
            parts, operands[first + 1 : first + 3] = operands[first : first + 3], []
            weights = node.op.dequantized(*(np.asarray(part.data) for part in parts))
            self._values[parts[0]] = self._tensor(weights.astype(np.float32))
        for x in operands:
            if x.data is not None and x not in self._values:
                self._values[x] = self._tensor(x.data)
        return operands

    def __call__(self, feed: dict[str, Array]) -> Any:
        values = self._values
        for name, x in self._inputs.items():
            if name in feed:
                values[x] = self._tensor(feed[name])
            elif x not in values:
                values[x] = self._tensor(np.zeros(x.type.static_shape, x.dtype))
        for op, operands, result in self._steps:
            values[result] = _OPERATORS[op.name](op, *(values[x] for x in operands))
        return values[result].cpu().numpy()
