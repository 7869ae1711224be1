"""Recognises rotary embeddings: of halves or of neighbours, over a whole axis or its start."""

from nnhal import ops
from nnhal.graph.nodes import Node, Value
from nnhal.graph.types import is_float
from nnhal.model.passes.rewriter import Rewriter, rule


def _cut(b: Rewriter, value: Value) -> tuple[Value, object, int] | None:
    """`(x, start, step)` if `value` is a slice of `x` along its last axis alone."""
    node = b.producer(value, ops.Slice)
    if not node or not value.rank or node.inputs[0].shape[:-1] != value.shape[:-1]:
        return None
    whole = set(node.op.starts[:-1]) <= {0} and set(node.op.steps[:-1]) <= {1}
    return (node.inputs[0], node.op.starts[-1], node.op.steps[-1]) if whole else None


def _paired(b: Rewriter, first: Value, second: Value, interleaved: bool) -> Value | None:
    """The tensor whose pairs these are."""
    cut, half = _cut(b, first), first.shape[-1]
    if not cut or first.shape != second.shape or not isinstance(half, int):
        return None
    x, step = cut[0], 2 if interleaved else 1
    fits = (cut, _cut(b, second)) == ((x, 0, step), (x, 1 if interleaved else half, step))
    return x if fits and x.shape[-1] == 2 * half else None


def _two_parts(node: Node | None) -> tuple[Value, ...]:
    joins = node and isinstance(node.op, ops.Concat) and node.op.axis == node.output.rank - 1
    return node.inputs if node and joins and len(node.inputs) == 2 else ()


def _turned(b: Rewriter, value: Value) -> tuple[Value, bool] | None:
    """`(x, interleaved)` if `value` has `(-b, a)` for each pair `(a, b)` of `x`."""
    merging = b.producer(value, ops.Reshape)
    parts = _two_parts(b.producer(merging.inputs[0] if merging else value, ops.Concat))
    if merging:
        stacked = [b.producer(part, ops.Reshape) for part in parts]
        fits = all(node and node.output.shape == (*node.inputs[0].shape, 1) for node in stacked)
        parts = tuple(node.inputs[0] for node in stacked) if fits else ()
    negation = b.producer(parts[0], ops.Neg) if parts else None
    x = _paired(b, parts[1], negation.inputs[0], bool(merging)) if negation else None
    return (x, bool(merging)) if x and x.shape == value.shape else None


def _products(b: Rewriter, value: Value) -> list[tuple[Value, ...]]:
    node = b.sole_producer(value, ops.Mul)
    return [node.inputs, node.inputs[::-1]] if node else []


def _are_angles(x: Value, cos: Value, sin: Value) -> bool:
    """Whether they have one shape, which broadcasts to that of `x` but for its last axis."""
    pairs = zip(cos.shape[::-1], x.shape[::-1], strict=False)
    return (
        is_float(x.dtype)
        and cos.shape == sin.shape
        and cos.shape[-1:] == x.shape[-1:]
        and cos.rank <= x.rank
        and all(size in (1, own) for size, own in pairs)
    )


@rule(ops.Add)
def turned_sum(b: Rewriter, node: Node, op: ops.Add) -> Value | None:
    """`x * cos + turned * sin`."""
    for left, right in (node.inputs, node.inputs[::-1]):
        for other, sin in _products(b, right):
            found = _turned(b, other)
            for x, cos in _products(b, left) if found else ():
                if found and x is found[0] and _are_angles(x, cos, sin):
                    b.fuse()
                    return b.rotary_embedding(x, cos, sin, interleaved=found[1])
    return None


@rule(ops.Concat)
def joined_halves(b: Rewriter, node: Node, op: ops.Concat) -> Value | None:
    """`[first * cos - second * sin, second * cos + first * sin]`."""
    parts = _two_parts(node)
    low, high = map(b.sole_producer, parts, (ops.Sub, ops.Add)) if parts else (None, None)
    if not (low and high):
        return None
    terms = [_products(b, term) for term in high.inputs]
    for first, cos in _products(b, low.inputs[0]):
        for second, sin in _products(b, low.inputs[1]):
            x = _paired(b, first, second, False) if first.rank else None
            matched = any((second, cos) in p and (first, sin) in q for p, q in (terms, terms[::-1]))
            if x and matched and _are_angles(first, cos, sin):
                b.fuse()
                return b.rotary_embedding(x, *(b.concat(t, t, axis=-1) for t in (cos, sin)))
    return None


@rule(ops.Concat)
def partly_turned(b: Rewriter, node: Node, op: ops.Concat) -> Value | None:
    """The start of an axis turns, and is joined to its rest again."""
    parts = _two_parts(node)
    rotation = b.sole_producer(parts[0], ops.RotaryEmbedding) if parts else None
    cut = _cut(b, rotation.inputs[0]) if rotation else None
    if not (rotation and cut):
        return None
    x = cut[0]
    if (cut, _cut(b, parts[1])) != ((x, 0, 1), (x, parts[0].shape[-1], 1)):
        return None
    if x.shape != node.output.shape:
        return None
    b.fuse()
    return b.apply(rotation.op, x, *rotation.inputs[1:])[0]


RULES = (turned_sum, joined_halves, partly_turned)
