"""If, Loop and Scan."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnhal import InvalidModelError, Symbol, UnsupportedError, Value
from nnhal.adapter import Dim, differ
from nnhal_onnx.builder import Body, Builder, Divergence, require
from nnhal_onnx.lowerings.looping import repeat_while, settled
from nnhal_onnx.lowerings.sequences import as_tensors, from_tensors
from nnhal_onnx.registry import lowers


@lowers("If")
def branch(b: Builder, condition: Value, *, then_branch: Body, else_branch: Body) -> Sequence[Any]:
    condition = b.single(condition)
    require(condition.dtype == bool, f"its condition must be a boolean, not {condition.dtype}")
    known = b.numbers(condition)
    if known is not None:
        return (then_branch if known else else_branch).inline()
    kinds: list[Any] = []

    def trace(body: Body) -> list[Value]:
        results = body.inline()
        kinds[:] = kinds or results
        return as_tensors(b, results, kinds)

    try:
        tensors = b.cond(condition, lambda: trace(then_branch), lambda: trace(else_branch))
    except (Divergence, InvalidModelError, UnsupportedError):
        # The branches disagree, or one of them is never taken with inputs of these shapes.
        raise Divergence(condition, then_branch.inline, else_branch.inline) from None
    return from_tensors(tensors, kinds)


def _as_declared(b: Builder, scalar: Value, body: Body, position: int) -> Value:
    """Some exporters declare the round and the condition as vectors of one element."""
    return b.shaped(scalar, *[1] * len(body.graph.input[position].type.tensor_type.shape.dim))


@lowers("Loop", any_input=True)
def loop(
    b: Builder, limit: Value | None, condition: Value | None, *start: Any, body: Body
) -> Sequence[Any]:
    count = len(start)
    require(len(body.graph.input) == count + 2, f"its body must take {count + 2} inputs")
    true, first = b.constant(True), b.constant(0, np.int64)
    condition = true if condition is None else b.single(condition)

    def lower(index: Value, *values: Any) -> Sequence[Any]:
        return body.lower(_as_declared(b, index, body, 0), _as_declared(b, true, body, 1), *values)

    def once(index: Value, *tensors: Value) -> Sequence[Any]:
        given = iter(tensors)
        flag, *results = lower(index, *(next(given) if isinstance(v, Value) else v for v in start))
        return [b.numbers(flag), *results]

    outer = body.outer_symbols()
    flag, *results = b.probe(once, [first, *(v for v in start if isinstance(v, Value))])
    kinds, samples = results[:count], results[count:]
    tensors = as_tensors(b, start, kinds)

    def step(index: Value, *carried: Value) -> list[Value]:
        flag, *results = lower(index, *from_tensors(carried, kinds))
        return [b.single(flag), *as_tensors(b, results[:count], kinds), *results[count:]]

    endless = all(known is not None and known.all() for known in (flag, b.numbers(condition)))
    require(limit is not None or not endless, "it never ends")
    limit = b.constant(np.iinfo(np.int64).max) if limit is None else b.single(limit)
    steady = all(settled(size, outer) for sample in samples for size in sample.shape)
    # What looks constant in the first round need not stay so while the sizes change.
    same = all(isinstance(v, Value) and v.type == k.type for v, k in zip(start, kinds, strict=True))
    if endless and steady and same:
        rounds = b.size(b.maximum(limit, 0))
        finals = [*b.repeat(rounds, lambda *values: step(*values)[1:], tensors, samples)]
    else:
        _, *finals = repeat_while(
            b, limit, lambda i, _, *values: step(i, *values), [condition, *tensors], samples, outer
        )
    return [*from_tensors(finals[: len(tensors)], kinds), *finals[len(tensors) :]]


def _scan(
    b: Builder,
    body: Body,
    states: Sequence[Value],
    inputs: Sequence[Value],
) -> Sequence[Value]:
    """Along the first axis of each of `inputs`."""
    count: Dim = inputs[0].shape[0]
    for other in (x.shape[0] for x in inputs if x.shape[0] != count):
        require(not differ(other, count), f"its inputs have {count} and {other} steps")
        b.check(b.equal(other, count), message="the inputs of a Scan differ in length")

    def step(index: Value, *states: Value) -> Sequence[Value]:
        return body.lower(*states, *(b.gather(x, index, axis=0) for x in inputs))

    return _collect(b, count, step, states, body.outer_symbols())


def _collect(
    b: Builder,
    count: Dim,
    step: Callable[..., Sequence[Value]],
    states: Sequence[Value],
    outer: set[Symbol],
) -> Sequence[Value]:
    """As `b.repeat`, for rows whose types are still to be found."""
    samples = b.probe(step, [b.constant(0, np.int64), *states])[len(states) :]
    if all(settled(size, outer) for sample in samples for size in sample.shape):
        return b.repeat(count, step, states, samples)
    limit, true = b.scalar(count, np.int64), b.constant(True)
    return repeat_while(
        b, limit, lambda i, _, *values: [true, *step(i, *values)], [true, *states], samples, outer
    )[1:]


def _oriented(b: Builder, x: Value, directions: Sequence[int], index: int) -> Value:
    return b.slice_axis(x, 0, step=-1) if directions and directions[index] else x


@lowers("Scan", since=9)
def scan(
    b: Builder,
    *values: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    require(0 < num_scan_inputs <= len(values), f"num_scan_inputs={num_scan_inputs} does not fit")
    count = len(values) - num_scan_inputs
    inputs = [
        _oriented(
            b,
            b.move_axis(x, scan_input_axes[i] if scan_input_axes else 0, 0),
            scan_input_directions,
            i,
        )
        for i, x in enumerate(values[count:])
    ]
    results = _scan(b, body, values[:count], inputs)
    outputs = [
        b.move_axis(
            _oriented(b, y, scan_output_directions, i),
            0,
            scan_output_axes[i] if scan_output_axes else 0,
        )
        for i, y in enumerate(results[count:])
    ]
    return [*results[:count], *outputs]


@lowers("Scan")
def batched_scan(
    b: Builder,
    lengths: Value | None,
    *values: Value,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> Sequence[Value]:
    """In opset 8, every input and output has a batch axis first."""
    if lengths is not None:
        raise UnsupportedError("its input `sequence_lens` is not supported")

    def one(index: Value) -> Sequence[Value]:
        rows = (b.gather(x, index, axis=0) for x in values)
        return scan(
            b, *rows, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )

    return _collect(b, values[0].shape[0], one, [], body.outer_symbols())
