"""Rearrangements as frameworks spell them, which a driver may match to a unit of its own."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

from nnhal import ops
from nnhal.ops import Operand
from nnhal_conformance.cases.layers import Layers

# Before and after, in the notation of einops. `p` and `q` are the sides of a block, `g` is groups.
_PATTERNS = (
    # Depth to space and back, with channels first and last, in PyTorch's and TensorFlow's order.
    *("n cpq h w > n c hp wq", "n pqc h w > n c hp wq"),
    *("n h w cpq > n hp wq c", "n h w pqc > n hp wq c"),
    *("n c hp wq > n cpq h w", "n c hp wq > n pqc h w"),
    *("n hp wq c > n h w cpq", "n hp wq c > n h w pqc"),
    # Space to batch and back.
    *("n hp wq c > pqn h w c", "pqn h w c > n hp wq c"),
    # Channel shuffles.
    *("n gc h w > n cg h w", "n h w gc > n h w cg"),
    # Windows, grids and patches.
    *("n hp wq c > nhw pq c", "nhw pq c > n hp wq c", "n ph qw c > nhw pq c"),
    *("n c hp wq > n hw pqc", "n c hp wq > n hw cpq"),
    # Heads, also of a joint projection, and the outputs of a detector.
    *("n h gc > n g h c", "n h gc > n g c h", "n g h c > n h gc", "n h pgc > p n g h c"),
    *("n gc h w > n ghw c", "n h w c > n chw", "n c h w > n hw c"),
)


def _sizes(n: Layers) -> dict[str, int]:
    draw = n.draw
    side = draw.pick(2, 2, 3, 4)
    return {
        "n": draw.pick(1, 1, 2),
        "c": draw.pick(2, 3, 4, 8),
        "h": draw.pick(2, 3, 4),
        "w": draw.pick(2, 4, 5),
        "g": draw.pick(2, 3, 4),
        "p": side,
        "q": draw.pick(side, side, side, 2),
    }


def _shape(axes: Sequence[str], sizes: dict[str, int]) -> tuple[int, ...]:
    return tuple(math.prod(map(sizes.__getitem__, axis)) for axis in axes)


def _reshaped(n: Layers, x: Operand, shape: tuple[int, ...]) -> Operand:
    return x if x.shape == shape else n(ops.Reshape(shape=shape), x)


def _permuted(pattern: str, n: Layers) -> None:
    before, after = (side.split() for side in pattern.split(">"))
    old, new, sizes = "".join(before), "".join(after), _sizes(n)
    x = _reshaped(n, n.data(*_shape(before, sizes)), _shape(old, sizes))
    _reshaped(n, n(ops.Transpose(perm=tuple(map(old.index, new))), x), _shape(after, sizes))


def _repeated(pattern: str, n: Layers) -> None:
    """Nearest upsampling, tiling, and the heads of keys that several queries share."""
    before, after = (side.split() for side in pattern.split(">"))
    new, sizes = "".join(after), _sizes(n)
    narrow = tuple(sizes[axis] if axis in before else 1 for axis in new)
    x = _reshaped(n, n.data(*_shape(before, sizes)), narrow)
    _reshaped(n, n(ops.Broadcast(shape=_shape(new, sizes)), x), _shape(after, sizes))


def _focus(n: Layers) -> None:
    """Space to depth from strided slices, in either order of the corners."""
    batch, rows, columns, channels = shape = _shape("nhwc", _sizes(n))
    x, step = n.data(batch, 2 * rows, 2 * columns, channels), n.draw.pick(1, -1)
    cuts = (
        ops.Slice(starts=(0, *corner[::step], 0), steps=(1, 2, 2, 1), shape=shape)
        for corner in itertools.product((0, 1), repeat=2)
    )
    n(ops.Concat(axis=3), *(n(cut, x) for cut in cuts))


def _rolled(n: Layers) -> None:
    x = n.data(*_shape(("n", "hp", "wq", "cg"), _sizes(n)))
    for axis in n.draw.pick((1, 2), (3,)):
        size = x.shape[axis]
        shift = n.draw.pick(1, size // 2, size - 1)
        x = n(
            ops.Concat(axis=axis), n.part(x, axis, shift, size - shift), n.part(x, axis, 0, shift)
        )


_REPEATS = (
    *("n h w c > n hp wq c", "n c h w > n c hp wq", "n h w c > n ph qw c"),
    *("n g h c > n gp h c", "n g h c > n pg h c"),
)
_IDIOMS: tuple[Callable[[Layers], None], ...] = (
    *(partial(_permuted, pattern) for pattern in _PATTERNS),
    *(partial(_repeated, pattern) for pattern in _REPEATS),
    *(_focus, _focus, _rolled),
)


def rearrangements(n: Layers) -> None:
    """Successive cases take all in turn, four at a time."""
    for place in range(4):
        _IDIOMS[(4 * n.draw.turn + place) % len(_IDIOMS)](n)
