"""ResNet-50, MiniLM-L6 and a decoder like SmolLM2-135M, at full size and with seeded weights."""

import math
from typing import Any

import numpy as np

import nnhal
from nnhal.driver import Array, Value

Feed = dict[str, Array]
_SWAP = (0, 2, 1, 3)
_CAPACITY, _HEAD, _VOCABULARY = 256, 64, 49152


class _Layers:
    def __init__(self) -> None:
        self.b, self.rng = nnhal.Builder(), np.random.default_rng(0)

    def weights(self, *shape: Any, gain: float = 1) -> Value:
        spread = np.float32(gain / math.sqrt(math.prod(shape[1:])))
        return self.b.constant(self.rng.standard_normal(shape, np.float32) * spread)

    def conv(self, x: Value, outputs: int, size: int = 1, stride: int = 1) -> Value:
        weights, pads = self.weights(outputs, size, size, x.shape[-1]), (size // 2,) * 2
        bias = self.weights(outputs, gain=0.1)
        return self.b.conv(x, weights, bias, strides=(stride,) * 2, before=pads, after=pads)

    def linear(self, x: Value, outputs: int) -> Value:
        return self.b.linear(x, self.weights(outputs, x.shape[-1]), self.weights(outputs, gain=0.1))

    def blocks(self, outputs: int, depth: Any) -> list[Value]:
        codes = self.rng.integers(0, 256, (outputs, depth // 2), np.uint8)
        scales = self.rng.uniform(0.1, 0.3, (outputs, depth // 32)) / math.sqrt(depth)
        parts = codes, scales.astype(np.float16), np.array(7.5, np.float16)
        return [self.b.constant(part) for part in parts]

    def block_linear(self, x: Value, outputs: int) -> Value:
        codes, scales, zero_points = self.blocks(outputs, x.shape[-1])
        return self.b.block_linear(x, codes, scales, zero_points, bits=4)

    def split_heads(self, x: Value, width: int) -> Value:
        heads = self.b.reshape(x, shape=(*x.shape[:2], x.shape[2] // width, width))
        return self.b.transpose(heads, perm=_SWAP)

    def join_heads(self, x: Value) -> Value:
        batch, heads, length, width = x.shape
        return self.b.reshape(self.b.transpose(x, perm=_SWAP), shape=(batch, length, heads * width))


def resnet50() -> tuple[nnhal.Model, Feed]:
    n = _Layers()
    b, image = n.b, n.rng.standard_normal((1, 224, 224, 3), np.float32)
    x = b.clamp(n.conv(b.input("image", "float32", image.shape), 64, 7, 2), low=0)
    x = b.max_pool(x, window=(3, 3), strides=(2, 2), before=(1, 1), after=(1, 1))
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for index in range(count):
            stride = 1 + (index == 0 and width > 64)
            y = b.clamp(n.conv(b.clamp(n.conv(x, width), low=0), width, 3, stride), low=0)
            shortcut = x if index else n.conv(x, 4 * width, 1, stride)
            x = b.clamp(b.add(n.conv(y, 4 * width), shortcut), low=0)
    b.output("logits", n.linear(b.reduce_mean(x, axes=(1, 2)), 1000))
    return b.build(), {"image": image}


def minilm() -> tuple[nnhal.Model, Feed]:
    n = _Layers()
    b, tokens = n.b, n.rng.integers(0, 30522, (1, 128))

    def normalised(x: Value, y: Value) -> Value:
        return b.layer_norm(b.add(x, y), n.weights(384), n.weights(384, gain=0.1), epsilon=1e-12)

    x = b.gather(n.weights(30522, 384), b.input("tokens", "int64", tokens.shape), axis=0)
    x = normalised(x, n.weights(128, 384))
    for _ in range(6):
        query, key, value = (n.split_heads(n.linear(x, 384), 32) for _ in range(3))
        mixed = n.join_heads(b.attention(query, key, value, scale=32**-0.5))
        x = normalised(x, n.linear(mixed, 384))
        x = normalised(x, n.linear(b.gelu(n.linear(x, 1536)), 384))
    b.output("states", x)
    return b.build(), {"tokens": tokens}


def decoder(stateful: bool) -> nnhal.Model:
    """Its weights have 4 bits. Unless `stateful`, the caches and their length are inputs."""
    n = _Layers()
    b = n.b

    def state(name: str, initial: Array) -> Value:
        return b.state(name, initial) if stateful else b.input(name, initial.dtype, initial.shape)

    def normalised(x: Value) -> Value:
        return b.rms_norm(x, b.constant(np.ones(576, np.float32)), epsilon=1e-5)

    def cached(name: str, rows: Value) -> Value:
        cache = state(name, np.zeros((1, 3, _CAPACITY, _HEAD), np.float32))
        written = b.cache_write(cache, rows, length, axis=2)
        if stateful:
            b.update(cache, written)
        return written

    tokens = b.input("tokens", "int64", [1, "count"])
    cos, sin = (b.input(name, "float32", ["count", _HEAD]) for name in ("cos", "sin"))
    last, end = b.input("last", "int64", [1]), b.input("end", "int64", [])
    length, start = state("length", np.array(0, np.int64)), b.constant(np.array(0, np.int64))
    codes, scales, zero_points = n.blocks(_VOCABULARY, 576)
    x = b.block_gather(codes, scales, zero_points, tokens, bits=4)
    for layer in range(30):
        y = normalised(x)
        query, key, value = (n.split_heads(n.block_linear(y, w), _HEAD) for w in (576, 192, 192))
        query, key = (b.rotary_embedding(part, cos, sin) for part in (query, key))
        keys, values = cached(f"keys{layer}", key), cached(f"values{layer}", value)
        mixed = b.cache_attention(query, keys, values, end, start, scale=_HEAD**-0.5)
        y = normalised(x := b.add(x, n.block_linear(n.join_heads(mixed), 576)))
        gated = b.mul(b.silu(n.block_linear(y, 1536)), n.block_linear(y, 1536))
        x = b.add(x, n.block_linear(gated, 576))
    y = normalised(b.gather(x, last, axis=1))
    b.output("logits", b.block_linear(y, codes, scales, zero_points, bits=4))
    if stateful:
        b.update(length, end)
    return b.build()


def decoder_feed(first: int, count: int) -> Feed:
    """For `count` tokens that follow `first` others."""
    positions = np.arange(first, first + count)
    angles = np.tile(positions[:, None] * 1e5 ** np.linspace(0, -1, _HEAD // 2, False), 2)
    return {
        "tokens": (positions * 7919 % _VOCABULARY)[None],
        "cos": np.cos(angles).astype(np.float32),
        "sin": np.sin(angles).astype(np.float32),
        "last": np.array([count - 1]),
        "end": np.array(first + count),
    }
