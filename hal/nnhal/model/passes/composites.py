"""Recognises composite operators that a source wrote as simple ones."""

import math

from nnhal import ops
from nnhal.graph.nodes import Node, Value
from nnhal.model.passes import attention, rotary
from nnhal.model.passes.algebra import close, factors, polynomial, shifted
from nnhal.model.passes.rewriter import Rewriter, rule

_ROOT = math.sqrt(2 / math.pi)
# Each activation is `x * (a * gate(p(x)) + c)`: the gate, p's coefficients, a and c.
_GATED: list[tuple[ops.Operator, list[float], float, float, ops.Operator]] = [
    (ops.Sigmoid(), [0, 1], 1, 0, ops.Silu()),
    (ops.Erf(), [0, math.sqrt(0.5)], 0.5, 0.5, ops.Gelu()),
    (ops.Erf(), [0, -math.sqrt(0.5)], -0.5, 0.5, ops.Gelu()),
    (ops.Tanh(), [0, _ROOT, 0, _ROOT * 0.044715], 0.5, 0.5, ops.Gelu(approximate=True)),
    (ops.Clamp(low=0, high=6), [3, 1], 1 / 6, 0, ops.HardSwish()),
    (ops.HardSigmoid(), [0, 1], 1, 0, ops.HardSwish()),
]


def _same_operator(found: ops.Operator, wanted: ops.Operator) -> bool:
    numbers = ([*op.attributes.values()] for op in (found, wanted))
    return type(found) is type(wanted) and close(*numbers)


@rule(ops.Mul, ops.Div)
def gated_activation(b: Rewriter, node: Node, op: ops.Operator) -> Value | None:
    coefficient, values = factors(b, node)
    for x, other in (values, values[::-1]) if len(values) == 2 else ():
        slope, inner, offset = shifted(b, other)
        gate = b.producer(inner, ops.Sigmoid, ops.Erf, ops.Tanh, ops.Clamp, ops.HardSigmoid)
        for wanted, argument, a, c, activation in _GATED if gate else ():
            if (
                _same_operator(gate.op, wanted)
                and close([coefficient * slope, coefficient * offset], [a, c])
                and close(polynomial(b, gate.inputs[0], x), argument)
            ):
                b.fuse()
                return b.apply(activation, x)[0]
    return None


def _last_axis_mean(b: Rewriter, value: Value) -> Value | None:
    """What `value` is the mean of, along the last axis."""
    mean = b.producer(value, ops.ReduceMean)
    fits = mean and mean.op.keep_dims and mean.op.axes == (value.rank - 1,)
    return mean.inputs[0] if fits and isinstance(mean.inputs[0].shape[-1], int) else None


def _uncorrected(b: Rewriter, value: Value) -> tuple[Value, Value | None]:
    """`(power, d)` if `value` is `max(power - mean(d) ** 2, 0)`, TensorFlow's variance."""
    clamp = b.producer(value, ops.Clamp)
    difference = (
        b.producer(clamp.inputs[0], ops.Sub) if clamp and clamp.op == ops.Clamp(low=0) else None
    )
    square = b.producer(difference.inputs[1], ops.Mul) if difference else None
    if (
        difference
        and square
        and len(set(square.inputs)) == 1
        and (d := _last_axis_mean(b, square.inputs[0]))
    ):
        return difference.inputs[0], d
    return value, None


def _root_mean_square(b: Rewriter, value: Value, inverse: bool) -> tuple[Value, float] | None:
    """`(x, epsilon)` if `value` is `sqrt(mean(x * x) + epsilon)`, or its `inverse`."""
    if inverse and (division := b.producer(value, ops.Div)) and b.number(division.inputs[0]) == 1:
        return _root_mean_square(b, division.inputs[1], inverse=False)
    root = b.producer(value, ops.Rsqrt if inverse else ops.Sqrt)
    if not root:
        return None
    slope, power, epsilon = shifted(b, root.inputs[0])
    power, correction = _uncorrected(b, power)
    squares = _last_axis_mean(b, power)
    square = b.producer(squares, ops.Mul) if squares else None
    if correction and not (square and square.inputs[0] is correction and _centered(b, correction)):
        return None
    if not square or square.inputs[0] is not square.inputs[1] or slope != 1 or not epsilon >= 0:
        return None
    return square.inputs[0], epsilon


def _centered(b: Rewriter, value: Value) -> tuple[Value, Value] | None:
    """`(x, mean)` if `value` is `x - mean`, along the last axis."""
    difference = b.producer(value, ops.Sub)
    fits = difference and _last_axis_mean(b, difference.inputs[1]) is difference.inputs[0]
    return difference.inputs if fits else None


def _filled(b: Rewriter, x: Value, number: float) -> Value:
    return b.broadcast(b.constant(number, x.dtype), shape=x.shape[-1:])


@rule(ops.Mul, ops.Div)
def normalization(b: Rewriter, node: Node, op: ops.Operator) -> Value | None:
    """With a scale of one and no bias: those that follow fold in afterwards."""
    product = isinstance(op, ops.Mul)
    for x, y in (node.inputs, node.inputs[::-1])[: 1 + product]:
        scaling = b.sole_producer(y, ops.Mul) if product else None
        root, *scales = scaling.inputs if scaling else (y,)
        found = _root_mean_square(b, root, inverse=product)
        if found and found[0] is x and x.shape == node.output.shape:
            b.fuse()
            ones, epsilon = _filled(b, x, 1), found[1]
            if centered := _centered(b, x):
                y = b.layer_norm(centered[0], ones, _filled(b, x, 0), epsilon=epsilon)
            else:
                y = b.rms_norm(x, ones, epsilon=epsilon)
            return b.mul(y, *scales) if scales else y
    return None


def _terms(b: Rewriter, node: Node, depth: int = 1) -> list[tuple[float, Value]]:
    terms = []
    for sign, value in zip(
        (1, 1 if isinstance(node.op, ops.Add) else -1), node.inputs, strict=True
    ):
        inner = b.sole_producer(value, ops.Add, ops.Sub) if depth else None
        terms += [(sign * s, v) for s, v in _terms(b, inner, 0)] if inner else [(sign * 1.0, value)]
    return terms


@rule(ops.Add, ops.Sub)
def distributed_layer_norm(b: Rewriter, node: Node, op: ops.Operator) -> Value | None:
    """TensorFlow's form: `x * k - mean * k + bias`, where `k` is `rsqrt(...) * scale`."""
    products, constants = [], []
    for sign, value in _terms(b, node):
        if product := b.sole_producer(value, ops.Mul):
            first, k = product.inputs
            negation = b.producer(first, ops.Neg)
            products.append((-sign, negation.inputs[0], k) if negation else (sign, first, k))
        else:
            constants.append((sign, value))
    if len(products) != 2 or any(s != 1 or v.data is None for s, v in constants):
        return None
    (plus, x, k), (minus, mean, same_k) = sorted(products, key=lambda product: -product[0])
    scaling = b.producer(k, ops.Mul)
    root, *scales = scaling.inputs if scaling else (k,)
    found = _root_mean_square(b, root, inverse=True)
    if (plus, minus) != (1, -1) or k is not same_k or not found or x.shape != node.output.shape:
        return None
    if _centered(b, found[0]) != (x, mean):
        return None
    b.fuse()
    y = b.layer_norm(x, _filled(b, x, 1), _filled(b, x, 0), epsilon=found[1])
    for scale in scales:
        y = b.mul(y, scale)
    for _, bias in constants:
        y = b.add(y, bias)
    return y


def _reduced(b: Rewriter, value: Value, kind: type[ops.Operator]) -> tuple[Value, int] | None:
    node = b.producer(value, kind)
    fits = node and node.op.keep_dims and len(node.op.axes) == 1
    return (node.inputs[0], node.op.axes[0]) if fits else None


@rule(ops.Div, ops.Sub)
def softmax(b: Rewriter, node: Node, op: ops.Operator) -> Value | None:
    """`exp(s) / sum(exp(s))` or `s - log(sum(exp(s)))`, where `s` is `x - max(x)`."""
    left, total = node.inputs
    if isinstance(op, ops.Sub):
        logarithm = b.producer(total, ops.Log)
        if not logarithm:
            return None
        (total,) = logarithm.inputs
    summed = _reduced(b, total, ops.ReduceSum)
    powers = b.producer(summed[0], ops.Exp) if summed else None
    shift = b.producer(powers.inputs[0], ops.Sub) if powers else None
    if not (summed and powers and shift):
        return None
    if left is not (shift if isinstance(op, ops.Sub) else powers).output:
        return None
    x, top = shift.inputs
    if _reduced(b, top, ops.ReduceMax) != (x, summed[1]):
        return None
    b.fuse()
    return (b.log_softmax if isinstance(op, ops.Sub) else b.softmax)(x, axis=summed[1])


RULES = (
    gated_activation,
    normalization,
    distributed_layer_norm,
    softmax,
    *attention.RULES,
    *rotary.RULES,
)
