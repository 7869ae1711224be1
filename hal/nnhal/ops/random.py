"""Random bits are a function of a key and a counter, so every device gives the same ones.

[`Builder.random`](api.md#random-numbers) keeps both in a state.
"""

from __future__ import annotations

import numpy as np

from nnhal.graph import dims
from nnhal.graph.dims import Dim, Sizes
from nnhal.graph.nodes import Node, Value
from nnhal.graph.operator import Composite, operator
from nnhal.graph.types import Array, TensorType
from nnhal.ops import work
from nnhal.ops.builder import GraphBuilder
from nnhal.ops.cases.draw import Draw, Operand, Sample
from nnhal.ops.checks import require, require_at_most, require_same_dtype, require_shape

WORD = np.dtype(np.uint32)
_ROUNDS = 10
# For the words 0 and 2 of a block, and for the two words of the key.
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


@operator(number=155, since=2)
class RandomBits(Composite):
    """`count` words from Philox 4x32-10, of Salmon and others, for `key[2]` and `counter[4]`.

    The words from `4 * i` on are the block of `counter + i`. A counter is one number of 128 bits,
    with its lowest word first.
    """

    dtypes = (WORD,)
    continuous = False
    effort = 2

    count: Dim

    def infer(self, key: TensorType, counter: TensorType) -> TensorType:
        require_same_dtype(key, counter)
        require_shape(key, (2,), "key")
        require_shape(counter, (4,), "counter")
        require_at_most(0, self.count, "count is negative")
        return TensorType(WORD, (self.count,))

    def reference(self, key: Array, counter: Array) -> Array:
        (count,) = dims.static([self.count])
        words, carry = [], np.arange(-(-count // 4), dtype=np.uint64)
        for word in counter:
            words.append((carry + word).astype(WORD))
            carry = (carry + word) >> 32
        for keys in key + np.arange(_ROUNDS, dtype=WORD)[:, None] * np.array(_KEY_STEPS, WORD):
            first, second = (words[2 * i] * np.uint64(_MULTIPLIERS[i]) for i in (0, 1))
            mixed = (second >> 32) ^ words[1] ^ keys[0], (first >> 32) ^ words[3] ^ keys[1]
            words = [word.astype(WORD) for word in (mixed[0], second, mixed[1], first)]
        return np.stack(words, 1).ravel()[:count]

    def decompose(self, b: GraphBuilder, key: Value, counter: Value) -> Value:
        blocks, wide = (self.count + 3) // 4, np.uint64
        words, carry = [], b.cast(b.unsqueeze(b.iota(count=blocks), 0), dtype=wide)
        for place in range(4):
            total = b.add(carry, b.cast(b.narrow(counter, 0, place, 1), dtype=wide))
            words.append(b.cast(total, dtype=WORD))
            carry = b.shift_right(total, 32)
        # The two halves of a round are the rows of one tensor.
        even, odd = b.concat(*words[::2], axis=0), b.concat(*words[1::2], axis=0)
        keys = b.unsqueeze(key, 1)
        for _ in range(_ROUNDS):
            products = b.mul(b.cast(even, dtype=wide), np.array(_MULTIPLIERS, wide)[:, None])
            swapped = b.narrow(products, 0, 1, 2, -1)
            high = b.cast(b.shift_right(swapped, 32), dtype=WORD)
            even, odd = b.bitwise_xor(b.bitwise_xor(high, odd), keys), b.cast(swapped, dtype=WORD)
            keys = b.add(keys, np.array(_KEY_STEPS, WORD)[:, None])
        pairs = b.concat(b.unsqueeze(even, 2), b.unsqueeze(odd, 2), axis=2)
        ordered = b.reshape(b.transpose(pairs, perm=(1, 0, 2)), shape=(4 * blocks,))
        return b.narrow(ordered, 0, 0, self.count)

    @classmethod
    def cases(cls, draw: Draw) -> Sample:
        require(draw.given is None, "it takes no data")
        (count,) = draw.bounded(draw.shape(1, 1))
        key, counter = (draw.rng.integers(0, 2**32, size, WORD) for size in (2, 4))
        if draw.chance(0.5):
            # The count of blocks carries into the higher words.
            counter[: draw.integer(1, 4)] = 2**32 - 1
            counter[0] -= min(draw.integer(0, 9), count // 8)
        operands = Operand(key, None, draw.chance(0.3)), Operand(counter, None, draw.chance(0.1))
        return Sample(cls(count=count), *operands)

    def _overhead(self, node: Node, sizes: Sizes) -> int:
        return 3 * _ROUNDS * work.count(node.output.shape, sizes)
