"""The tables of lowerings, and the builder that they get.

An entry is for one overload, such as `aten.sum.default`, or for all of an operator's, `aten.sum`.
One of a package that need not be installed goes by its name.
An operator with no entry goes through PyTorch's own decompositions.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from nnhal import UnsupportedError, Value
from nnhal.adapter import Dim, DType, Expr, Operand, normalize_axis
from nnhal_torch.internals import schema_of
from nnhal_torch.lowerings.stored_integers import TorchPacking

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Table: TypeAlias = dict[Any, Callable[..., Any]]
LOWERINGS: _Table = {}
_REWRITES: _Table = {}
_INVERSES: _Table = {}
_COMPLEX_LOWERINGS: _Table = {}
_COMPLEX_REWRITES: _Table = {}


class Site(TorchPacking):
    """The builder, at a call whose results have the element types `dtypes`."""

    dtypes: Sequence[DType] = ()
    # Whether the module is known to be in eval(), so that what it still drops is no oversight.
    dropout_is_meant = False

    @property
    def dtype(self) -> DType:
        return self.dtypes[0]

    def typed(self, x: Operand, dtype: npt.DTypeLike | None = None) -> Value:
        """A tensor, a size or a number as a tensor of `dtype`, by default the result's."""
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if isinstance(x, Value):
            return self.to(x, dtype)
        if isinstance(x, Expr):
            return self.scalar(x, dtype)
        with np.errstate(all="ignore"):
            return self.constant(np.asarray(x).astype(dtype))

    def shaped(self, x: Value, shape: Sequence[Dim]) -> Value:
        return self.as_shape(x, shape)

    def expanded(self, x: Value, shape: Sequence[Dim]) -> Value:
        return x if x.shape == tuple(shape) else self.broadcast(x, shape=shape)

    def permuted(self, x: Value, perm: Sequence[int]) -> Value:
        return x if list(perm) == list(range(x.rank)) else self.transpose(x, perm=perm)

    def filled(
        self, shape: Sequence[Dim], number: Operand, dtype: npt.DTypeLike | None = None
    ) -> Value:
        return self.expanded(self.typed(number, dtype), shape)

    def vector_if_scalar(self, x: Value) -> Value:
        """PyTorch lets axis 0 or -1 of a 0-d tensor be named, as if it had one element along it."""
        return self.shaped(x, x.shape or (1,))


def axis_of(x: Value, dim: int) -> int:
    return normalize_axis(dim, max(x.rank, 1))


def fixed(number: Any, role: str) -> Any:
    """A number that becomes an attribute."""
    if isinstance(number, Value | Expr):
        raise UnsupportedError(f"{role} must not depend on the sizes or the data")
    return number


def _registrar(table: _Table, ops: Sequence[Any]) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        table.update(dict.fromkeys(ops, function))
        return function

    return register


def lowers(*ops: Any) -> Callable[[_Function], _Function]:
    """Registers a function of a `Site` and all of the schema's arguments, as values and sizes.

    Its results are cast to `Site.dtypes`. It may return `NotImplemented` to have the call
    decomposed. A call with an argument that it has no parameter for is refused.
    """
    return _registrar(LOWERINGS, ops)


def rewrites(*ops: Any) -> Callable[[_Function], _Function]:
    """Registers a function that spells the operator in PyTorch, or returns `NotImplemented`."""
    return _registrar(_REWRITES, ops)


def inverts(*ops: Any) -> Callable[[_Function], _Function]:
    """Registers a short way to write a view back: `function(b, parent, view, *attributes)`."""
    return _registrar(_INVERSES, ops)


def lowers_complex(*ops: Any) -> Callable[[_Function], _Function]:
    """As `lowers`, for a call that takes or gives a `Complex`. `Site.dtype` is that of parts."""
    return _registrar(_COMPLEX_LOWERINGS, ops)


def rewrites_complex(*ops: Any) -> Callable[[_Function], _Function]:
    """As `rewrites`, for `function(op, *arguments)`, to which a complex tensor is its `Parts`."""
    return _registrar(_COMPLEX_REWRITES, ops)


def complex_lowering_of(op: Any) -> Callable[..., Any] | None:
    return _for_call(_COMPLEX_LOWERINGS, op)


def complex_rewrite_of(op: Any) -> Callable[..., Any] | None:
    return _for_call(_COMPLEX_REWRITES, op)


def _for_call(table: _Table, op: Any) -> Callable[..., Any] | None:
    return table.get(op, None if schema_of(op).is_mutable else table.get(op.overloadpacket))


def lowering_of(op: Any) -> Callable[..., Any] | None:
    whole = op.overloadpacket
    return LOWERINGS.get(op) or LOWERINGS.get(whole) or LOWERINGS.get(str(whole))


def rewrite_of(op: Any) -> Callable[..., Any] | None:
    return _for_call(_REWRITES, op)


def inverse_of(op: Any) -> Callable[..., Any] | None:
    return _INVERSES.get(op) or _INVERSES.get(op.overloadpacket)
