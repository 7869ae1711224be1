"""Einstein summation, lowered to matrix products."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from nnhal.graph import dims
from nnhal.graph.dims import Dim
from nnhal.graph.nodes import Value
from nnhal.model.builder import Builder
from nnhal.ops.checks import broadcast_shapes, require, same_dim

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True)
class _Term:
    """A tensor with a distinct label for each axis."""

    value: Value
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> list[Dim]:
        """The size along each of `labels`; 1 for one that the term lacks."""
        found = dict(zip(self.labels, self.value.shape, strict=True))
        return [found.get(label, 1) for label in labels]


def einsum(b: Builder, equation: str, *operands: Value) -> Value:
    """As NumPy's `einsum`. An ellipsis that the output leaves out is summed over, as in PyTorch."""
    inputs, output = _parse(equation, [operand.rank for operand in operands])
    terms = [_diagonal(b, *pair) for pair in zip(operands, inputs, strict=True)]
    for label in set(chain(*inputs)):
        broadcast_shapes(*(tuple(term.sizes([label])) for term in terms))
    result = terms.pop(0)
    while terms:
        # An operand with no label in common would make a large outer product.
        shared = [len({*result.labels} & {*term.labels}) for term in terms]
        other = terms.pop(shared.index(max(shared)))
        wanted = [*dict.fromkeys(chain(output, *(term.labels for term in terms)))]
        result = _contract(b, result, other, wanted)
    return _arrange(b, _sum_others(b, result, output), output)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the output. An ellipsis's axes count from its end."""

    def expand(subscripts: str, hidden: int) -> list[str]:
        parts = _SUBSCRIPTS.fullmatch(subscripts)
        require(parts is not None, f"the einsum equation '{equation}' is malformed")
        assert parts
        return [*parts[1], *(f".{i}" for i in range(hidden if parts[2] else 0, 0, -1)), *parts[3]]

    left, arrow, right = "".join(equation.split()).partition("->")
    parts = left.split(",")
    misfit = f"the einsum equation '{equation}' does not fit operands of ranks {list(ranks)}"
    require(len(parts) == len(ranks), misfit)
    hidden = [rank - len(expand(part, 0)) for part, rank in zip(parts, ranks, strict=True)]
    inputs = list(map(expand, parts, hidden))
    require(list(map(len, inputs)) == list(ranks), misfit)
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    output = expand(right, max(hidden))
    require(
        len({*output}) == len(output) and {*output} <= {*chain(*inputs)},
        f"the output of the einsum equation '{equation}' has a repeated or unknown label",
    )
    return inputs, output


def _diagonal(b: Builder, x: Value, labels: list[str]) -> _Term:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            pair = [axis for axis, other in enumerate(labels) if other == label][:2]
            rest = [axis for axis in range(x.rank) if axis not in pair]
            size = same_dim(x.shape[pair[0]], x.shape[pair[1]], f"the sizes of '{label}'")
            flat = b.reshape(
                b.transpose(x, perm=rest + pair), shape=[*(x.shape[i] for i in rest), size * size]
            )
            x = b.gather(flat, b.mul(b.iota(count=size), size + 1), axis=-1)
            labels = [*(labels[axis] for axis in rest), label]
    return _Term(x, labels)


def _sum_others(b: Builder, term: _Term, kept: Sequence[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    if not axes:
        return term
    return _Term(b.reduce_sum(term.value, axes=axes), [x for x in term.labels if x in kept])


def _arrange(b: Builder, term: _Term, labels: Sequence[str]) -> Value:
    """The term's axes in the order of `labels`, with one of size 1 for each that it lacks."""
    perm = [term.labels.index(label) for label in labels if label in term.labels]
    x = term.value if perm == sorted(perm) else b.transpose(term.value, perm=perm)
    return b.as_shape(x, term.sizes(labels))


def _without_broadcast_axes(b: Builder, term: _Term, other: _Term) -> _Term:
    """Leaving out an axis of size 1 that `other` stretches lets the product be larger and fewer."""
    pairs = zip(term.labels, term.value.shape, other.sizes(term.labels), strict=True)
    labels = [label for label, size, other_size in pairs if size != 1 or other_size == 1]
    return _Term(b.as_shape(term.value, term.sizes(labels)), labels)


def _contract(b: Builder, x: _Term, y: _Term, wanted: list[str]) -> _Term:
    """The product of two terms, summed over all labels but `wanted`, and near to its order."""
    x, y = _without_broadcast_axes(b, x, y), _without_broadcast_axes(b, y, x)
    x, y = _sum_others(b, x, wanted + y.labels), _sum_others(b, y, wanted + x.labels)
    kept = [label for label in wanted if label in x.labels + y.labels]
    if {*x.labels} <= {*kept}:
        return _Term(b.mul(_arrange(b, x, kept), _arrange(b, y, kept)), kept)

    # Weights go on the right, where drivers pack them; else the order that saves a transpose wins.
    x_is_weights, y_is_weights = (term.value.data is not None for term in (x, y))
    if x_is_weights if x_is_weights != y_is_weights else kept and kept[-1] not in y.labels:
        x, y = y, x
    batch = [label for label in kept if label in x.labels and label in y.labels]
    rows = [label for label in kept if label not in y.labels]
    columns = [label for label in kept if label not in x.labels]
    summed = [label for label in x.labels if label not in kept]
    inner = broadcast_shapes(tuple(x.sizes(summed)), tuple(y.sizes(summed)))

    def factor(term: _Term, first: list[str], second: list[str], tail: Sequence[Dim]) -> Value:
        value = _arrange(b, term, batch + first + second)
        sizes = (inner if part is summed else term.sizes(part) for part in (first, second))
        full = tuple(chain(term.sizes(batch), *sizes))
        value = value if value.shape == full else b.broadcast(value, shape=full)
        return b.as_shape(value, [*term.sizes(batch), *tail])

    # With no batch, the rows' axes can stay apart: they broadcast over the right factor.
    height = x.sizes(rows) if rows and not batch else [dims.product(x.sizes(rows))]
    product = b.mat_mul(
        factor(x, rows, summed, [*height, dims.product(inner)]),
        factor(y, summed, columns, [dims.product(inner), dims.product(y.sizes(columns))]),
    )
    shape = [*product.shape[: len(batch)], *x.sizes(rows), *y.sizes(columns)]
    return _Term(b.as_shape(product, shape), batch + rows + columns)
