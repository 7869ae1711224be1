"""Checks for `infer`. What symbolic sizes leave undecided becomes a constraint."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Self

from nnhal.errors import InvalidModelError
from nnhal.graph import dims
from nnhal.graph.constraints import require_any, require_equal
from nnhal.graph.dims import Dim, Shape
from nnhal.graph.nodes import Operator
from nnhal.graph.operator import family
from nnhal.graph.types import DType, TensorType


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise InvalidModelError(problem)


def require_dtype(tensor: TensorType, allowed: Sequence[DType], role: str) -> None:
    if tensor.dtype not in allowed:
        raise InvalidModelError(f"{role} must be {' or '.join(map(str, allowed))}, not {tensor}")


def require_same_dtype(first: TensorType, *others: TensorType | None) -> None:
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise InvalidModelError(f"the element types of {first} and {other} differ")


def require_rank(tensor: TensorType, rank: int, role: str) -> None:
    if tensor.rank != rank:
        raise InvalidModelError(f"{role} must have rank {rank}, but is {tensor}")


def require_at_most(a: Dim, b: Dim, problem: str, *, unless_zero: Sequence[Dim] = ()) -> None:
    require_any("{}: {} > {}", problem, a, b, zero=unless_zero, not_negative=[b - a])


def same_dim(a: Dim, b: Dim, role: str) -> Dim:
    """The more definite of two sizes that must be equal."""
    require_equal([a], [b], "{} differ: {} and {}", role, a, b)
    return b if isinstance(b, int) else a


def require_shape(tensor: TensorType, shape: Shape, role: str) -> None:
    problem = ("{} must have the shape {}, but is {}", role, shape, tensor)
    require_equal([tensor.rank], [len(shape)], *problem)
    require_equal(tensor.shape, shape, *problem)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = []
    for column in zip_longest(*map(reversed, shapes), fillvalue=1):
        size: Dim = 1
        for dim in column:
            if dim != size and 1 not in (dim, size):
                problem = f"the shapes {' and '.join(['{}'] * len(shapes))} do not broadcast"
                require_any(problem, *shapes, zero=[dim - size, dim - 1, size - 1])
            size = dims.broadcast(size, dim)
        result.append(size)
    return tuple(reversed(result))


def require_broadcasts_to(tensor: TensorType, shape: Shape, role: str) -> None:
    problem = ("{} {} does not broadcast to {}", role, tensor, shape)
    require_any(*problem, not_negative=[len(shape) - tensor.rank])
    for a, b in zip(reversed(tensor.shape), reversed(shape), strict=False):
        if a not in (b, 1):
            require_any(*problem, zero=[a - b, a - 1])


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidModelError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


@family
class AlongAxis(Operator):
    """An operator that works along one axis of its first input."""

    axis: int

    def canonical(self, *inputs: TensorType) -> Self:
        require(bool(inputs), "needs at least one input")
        return self.replace(axis=normalize_axis(self.axis, inputs[0].rank))

    def resized(self, x: TensorType, *sizes: Dim) -> Shape:
        """The shape of `x` with `sizes` in place of the axis."""
        return (*x.shape[: self.axis], *sizes, *x.shape[self.axis + 1 :])
