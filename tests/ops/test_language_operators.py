"""The references, against the same thing said in PyTorch one query or one block at a time."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import nnhal
from nnhal import ops
from nnhal.driver import Deviation
from tests.ops.peers import LANGUAGE, check_peer, only_if


def matrix(op, codes, scales, zero_points):
    only_if(codes.numel())
    codes = codes.long()
    if op.bits == 4:
        codes = torch.stack([codes % 16, codes // 16], -1).flatten(1)
    blocks = enumerate(codes.split(op.block_size, 1))
    zero_points = zero_points.expand(scales.shape)
    return torch.cat([(x - zero_points[:, [i]].double()) * scales[:, [i]] for i, x in blocks], 1)


def rounded(x):
    reach = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-30)
    return (x.float() * torch.div(127, reach)).round().double() * (reach / 127)


def block_linear(op, x, codes, scales, zero_points, bias=None):
    weights = matrix(op, codes, scales, zero_points)
    x = torch.cat([*map(rounded, x.split(32, -1))], -1) if op.round_input else x
    return functional.linear(x, weights, bias)


def cache_write(op, cache, rows, length):
    only_if(rows.numel())
    for batch, start in enumerate(length.ravel()):
        part = slice(batch, batch + 1) if length.ndim else slice(None)
        cache[part].narrow(op.axis, start, rows.shape[op.axis]).copy_(rows[part])
    return cache


def cache_attention(op, query, key, value, length, start, mask=None):
    batches, heads, queries, _ = query.shape
    y = torch.zeros(batches, heads, queries, value.shape[3], dtype=torch.float64)
    key, value = (x.repeat_interleave(heads // x.shape[1], 1) for x in (key, value))
    if mask is None:
        mask = torch.zeros(key.shape[2])
    elif mask.dtype == torch.bool:
        mask = mask.double().log()
    mask = mask.expand(batches, heads, queries, mask.shape[-1])
    for b, i in np.ndindex(batches, queries):
        end = int(length.expand(batches)[b])
        position = end - queries + i
        first = max(int(start.expand(batches)[b]), position - op.window + 1 if op.window else 0)
        keys = slice(first, max(min(position + 1 if op.causal else end, mask.shape[3]), 0))
        scores = op.scale * torch.einsum("hd,htd->ht", query[b, :, i], key[b, :, keys])
        scores = (scores / op.soft_cap).tanh() * op.soft_cap if op.soft_cap else scores
        weights = (scores + mask[b, :, i, keys]).softmax(1).nan_to_num()
        y[b, :, i] = torch.einsum("ht,hte->he", weights, value[b, :, keys])
    return y


def rotary_embedding(op, x, cos, sin):
    only_if(cos.numel())
    part, rest = x[..., : cos.shape[-1]], x[..., cos.shape[-1] :]
    if op.interleaved:
        turned = torch.stack([-part[..., 1::2], part[..., ::2]], -1).flatten(-2)
    else:
        first, second = part.chunk(2, -1)
        turned = torch.cat([-second, first], -1)
    return torch.cat([part * cos + turned * sin, rest], -1)


PEERS = {
    "BlockGather": lambda op, *inputs: matrix(op, *inputs[:3])[inputs[3]],
    "BlockLinear": block_linear,
    "CacheAttention": cache_attention,
    "CacheWrite": cache_write,
    "MixedLinear": lambda op, *inputs: functional.linear(*inputs),
    "RotaryEmbedding": rotary_embedding,
}


def run(node, arrays):
    only_if(node.output.dtype == np.float32)
    wide = (x.astype(np.float64) if x.dtype.kind not in "biu" else x for x in arrays)
    return [PEERS[node.op.name](node.op, *map(torch.tensor, wide)).numpy()]


@pytest.mark.parametrize("name", LANGUAGE)
def test_pytorch_agrees_with_the_reference_within_its_bounds(name):
    check_peer(name, run, Deviation.NONE, ("edge", "special", "small", "degenerate"))


def test_codes_are_packed_with_the_earlier_one_in_the_low_bits():
    codes = np.array([[1, 2, 15, 0]])
    assert ops.pack_codes(codes, 4).tolist() == [[0x21, 0x0F]]
    assert ops.unpack_codes(ops.pack_codes(codes, 4), 4).tolist() == codes.tolist()
    for wrong in (codes + 1, codes - 1, codes[:, :3]):
        with pytest.raises(nnhal.InvalidArgumentError):
            ops.pack_codes(wrong, 4)
