"""Proves that a loop is an LSTM or a GRU, from the arithmetic of its body alone.

No name or attribute is trusted, so this holds for every version of Keras and for loops written
without it. A loop that differs in anything, such as a mask or an activation, stays a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import permutations
from typing import Any

import numpy as np

from nnhal import Value, ops
from nnhal.adapter import Array, Dim, differ, is_float, minimum
from nnhal_tensorflow.graph.builder import GraphBuilder


@dataclass
class Loop:
    """A traced loop. `carried` are the body's inputs, and `outside` the tensors handed to it."""

    outside: Sequence[Value]
    start: Sequence[Value] = ()
    carried: Sequence[Value] = ()
    results: Sequence[Value] = ()
    test: Value | None = None


@dataclass(frozen=True)
class _Affine:
    """The sum of `source @ matrix` over `terms`, plus `bias`."""

    terms: dict[Value, Array]
    bias: Array


@dataclass(frozen=True)
class _Cell:
    """A composite, its constant inputs, and the tensor that the body reads in each step."""

    kind: type[ops.Lstm | ops.Gru]
    attributes: dict[str, Any]
    constants: Sequence[Array]
    x: Value


def whole_sequence(b: GraphBuilder, loop: Loop) -> list[Value] | None:
    """The loop's results from one Lstm or Gru, if that is all that it does."""
    after = dict(zip(loop.carried, loop.results, strict=True))
    first = dict(zip(loop.carried, loop.start, strict=True))
    counters = [x for x in after if b.number(first[x]) == 0 and _counts(b, x, after[x])]
    lists = [x for x in after if b.operands(after[x], ops.ScatterNd)[:1] == (x,)]
    others = [x for x in after if x not in counters + lists]
    if any(x.rank != 2 or not is_float(x.dtype) or x.shape != first[x].shape for x in others):
        return None
    for states in permutations(others) if len(others) in (1, 2) else ():
        cell = (_lstm if len(states) == 2 else _gru)(b, *states, *(after[x] for x in states))
        if cell:
            break
    else:
        return None

    read = b.made_by(cell.x, ops.Gather)
    if (
        not read
        or read[0].axis != 0
        or read[1][0] not in loop.outside
        or read[1][1] not in counters
    ):
        return None
    sequence = read[1][0]
    steps = sequence.shape[0]
    kept = [_kept_steps(b, after[x], after[states[0]], counters, steps) for x in lists]
    alike = all(x.shape[0] == sequence.shape[1] for x in states)
    if None in kept or not alike or _rounds(b, loop.test, counters) != steps:
        return None

    constants = (b.constant(array, sequence.dtype) for array in cell.constants)
    op = cell.kind(**cell.attributes)
    y, *last = b.apply(op, sequence, *constants, *(first[x] for x in states))
    results = dict(zip(states, last, strict=True))
    results |= {x: b.scalar(steps, x.dtype) for x in counters}
    for x, which in zip(lists, kept, strict=True):
        results[x] = y if which == "all" else b.unsqueeze(last[0], 0)
        if which == "last" and not differ(steps, 0):
            results[x] = b.select(b.equal(b.scalar(steps, "int64"), 0), first[x], results[x])
    return [results[x] for x in loop.carried]


def _counts(b: GraphBuilder, x: Value, following: Value) -> bool:
    steps = _either_way(b, following, ops.Add)
    return x.dtype.kind == "i" and any(left is x and b.number(right) == 1 for left, right in steps)


def _rounds(b: GraphBuilder, test: Value | None, counters: Sequence[Value]) -> Dim | None:
    """How often a loop runs whose test only compares counters with known limits."""
    if parts := b.operands(test, ops.BitwiseAnd):
        limits = [limit for part in parts if (limit := _rounds(b, part, counters)) is not None]
        return reduce(minimum, limits) if len(limits) == len(parts) else None
    match b.operands(test, ops.Less):
        case (counter, Value() as end) if counter in counters and b.known(end) is not None:
            return b.dims(end)[0]
    return None


def _kept_steps(
    b: GraphBuilder, written: Value, hidden: Value, counters: Sequence[Value], steps: Dim
) -> str | None:
    """Whether a list ends up with `all` hidden states, or only the `last`."""
    made = b.made_by(written, ops.ScatterNd)
    assert made
    op, (items, place, item) = made
    if op.combine != "replace" or item is not hidden or place.shape != (1,):
        return None
    for index in b.operands(place, ops.Reshape):
        if index in counters and items.shape[0] == steps:
            return "all"
        if b.number(index) == 0 and items.shape[0] == 1:
            return "last"
    return None


def _either_way(b: GraphBuilder, x: Any, kind: type[ops.Operator]) -> Iterator[tuple[Any, ...]]:
    return permutations(b.operands(x, kind), 2)


def _constant(b: GraphBuilder, x: Any, rank: int) -> Array | None:
    known = b.known(x) if isinstance(x, Value) and x.rank == rank else None
    return known if known is not None and np.isfinite(known).all() else None


def _terms(b: GraphBuilder, source: Value, matrix: Array) -> dict[Value, Array]:
    """TensorFlow 1's cells join their input and their state for one product."""
    match b.made_by(source, ops.Concat):
        case (op, (first, second)) if op.axis == 1 and first is not second:
            if isinstance(rows := first.shape[1], int):
                return {first: matrix[:rows], second: matrix[rows:]}
    return {source: matrix}


def _columns(b: GraphBuilder, x: Value, find: Callable[[Value], _Affine | None]) -> _Affine | None:
    """If `x` is some columns of a tensor, their part of what `find` gives for that."""
    if not (sliced := b.made_by(x, ops.Slice)) or x.rank != 2:
        return None
    op, (whole,) = sliced
    start, count = op.starts[1], op.shape[1]
    columns = op.starts[0] == 0 and op.shape[0] == whole.shape[0] and op.steps == (1, 1)
    inner = find(whole)
    if not (inner and columns and isinstance(start, int) and isinstance(count, int)):
        return None
    part = slice(start, start + count)
    return _Affine({s: m[:, part] for s, m in inner.terms.items()}, inner.bias[part])


def _affine(b: GraphBuilder, x: Any) -> _Affine | None:
    if not isinstance(x, Value) or x.rank != 2:
        return None
    match b.operands(x, ops.MatMul):
        case (source, weights) if (matrix := _constant(b, weights, 2)) is not None:
            return _Affine(_terms(b, source, matrix), np.zeros(matrix.shape[1]))
    for left, right in _either_way(b, x, ops.Add):
        one, bias = _affine(b, left), _constant(b, right, 1)
        if one and (number := _constant(b, right, 0)) is not None:
            return _Affine(one.terms, one.bias + number)
        other = _affine(b, right) if bias is None else _Affine({}, bias)
        if one and other and one.bias.shape == other.bias.shape:
            apart = one.terms.keys().isdisjoint(other.terms)
            return _Affine(one.terms | other.terms, one.bias + other.bias) if apart else None
    return _columns(b, x, partial(_affine, b))


def _gate(b: GraphBuilder, x: Any, activation: type[ops.Operator]) -> _Affine | None:
    for inner in b.operands(x, activation):
        return _affine(b, inner)
    return _columns(b, x, lambda whole: _gate(b, whole, activation))


def _step_input(gates: Sequence[_Affine], hidden: Value) -> Value | None:
    """The one tensor that each gate reads beside `hidden`."""
    sources = {source for gate in gates for source in gate.terms} - {hidden}
    complete = all(len(g.terms) == 2 and len(g.bias) == hidden.shape[1] for g in gates)
    return sources.pop() if complete and len(sources) == 1 else None


def _stacked(gates: Sequence[_Affine], source: Value) -> Array:
    return np.concatenate([gate.terms[source].T for gate in gates])


def _lstm(b: GraphBuilder, hidden: Value, cell: Value, *after: Value) -> _Cell | None:
    new_hidden, new_cell = after
    found = (
        [
            _gate(b, admit, ops.Sigmoid),
            _gate(b, forget, ops.Sigmoid),
            _gate(b, candidate, ops.Tanh),
            _gate(b, emit, ops.Sigmoid),
        ]
        for emit, squashed in _either_way(b, new_hidden, ops.Mul)
        if b.operands(squashed, ops.Tanh) == (new_cell,)
        for old, new in _either_way(b, new_cell, ops.Add)
        for forget, source in _either_way(b, old, ops.Mul)
        if source is cell
        for admit, candidate in _either_way(b, new, ops.Mul)
    )
    for candidates in found:
        gates = [gate for gate in candidates if gate]
        if len(gates) == 4 and (x := _step_input(gates, hidden)):
            bias = np.concatenate([gate.bias for gate in gates])
            return _Cell(ops.Lstm, {}, [_stacked(gates, x), _stacked(gates, hidden), bias], x)
    return None


def _gru(b: GraphBuilder, hidden: Value, new_hidden: Value) -> _Cell | None:
    found = (
        (update, *parts)
        for old, new in _either_way(b, new_hidden, ops.Add)
        for update, source in _either_way(b, old, ops.Mul)
        if source is hidden
        for rest, candidate in _either_way(b, new, ops.Mul)
        if (pair := b.operands(rest, ops.Sub)) and b.number(pair[0]) == 1 and pair[1] is update
        for inner in b.operands(candidate, ops.Tanh)
        for parts in _gru_candidates(b, inner, hidden)
    )
    for update, reset, candidate, recurrent_bias in found:
        parts = _gate(b, reset, ops.Sigmoid), _gate(b, update, ops.Sigmoid), candidate
        gates = [gate for gate in parts if gate]
        if len(gates) == 3 and (x := _step_input(gates, hidden)):
            bias = np.concatenate([gate.bias for gate in gates])
            inner_bias = np.zeros_like(bias)
            if recurrent_bias is not None:
                inner_bias[-len(recurrent_bias) :] = recurrent_bias
            constants = [_stacked(gates, x), _stacked(gates, hidden), bias, inner_bias]
            return _Cell(ops.Gru, {"reset_after": recurrent_bias is not None}, constants, x)
    return None


def _gru_candidates(
    b: GraphBuilder, inner: Value, hidden: Value
) -> Iterator[tuple[Value, _Affine, Array | None]]:
    """The reset gate, the candidate's weights, and the bias that the gate scales, if it does."""
    for given, scaled in _either_way(b, inner, ops.Add):
        direct = _affine(b, given)
        if not direct or hidden in direct.terms:
            continue
        for reset, carried in _either_way(b, scaled, ops.Mul):
            past = _affine(b, carried)
            if past and list(past.terms) == [hidden] and past.bias.shape == direct.bias.shape:
                yield reset, _Affine(direct.terms | past.terms, direct.bias), past.bias
    whole = _affine(b, inner)
    if whole and hidden not in whole.terms:
        for product in whole.terms:
            for reset, source in _either_way(b, product, ops.Mul):
                if source is hidden:
                    terms = {hidden if s is product else s: m for s, m in whole.terms.items()}
                    yield reset, _Affine(terms, whole.bias), None
