"""Operators on complex tensors. One that has no entry goes through PyTorch's decompositions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from nnhal import UnsupportedError, Value
from nnhal.adapter import Complex, complex_numbers
from nnhal_torch.internals import aten, pytree, schema_of
from nnhal_torch.lowerings.registry import Site, lowers_complex, rewrites_complex
from nnhal_torch.tensors import is_complex, part_dtype


@dataclass(frozen=True)
class Parts:
    real: torch.Tensor
    imag: torch.Tensor


def _has_parts(x: Any) -> bool:
    return isinstance(x, Parts | complex)


def _part(which: str, x: Any) -> Any:
    if _has_parts(x):
        return getattr(x, which)
    if which == "real" or x is None:
        return x
    return torch.zeros_like(x) if isinstance(x, torch.Tensor) else 0


# The arguments of the operators below that hold elements, and not indices, masks or attributes.
_DATA = frozenset("self other src source tensors value values fill_value s weight".split())  # noqa: SIM905
_LINEAR = """
    alias clone contiguous detach lift_fresh lift_fresh_copy _to_copy resolve_conj resolve_neg
    reshape _unsafe_view flatten unflatten squeeze unsqueeze permute transpose t expand repeat
    slice select narrow split split_with_sizes unbind diagonal unfold flip roll tril triu
    cat stack pad constant_pad_nd index index_select gather embedding where masked_fill
    copy fill zero index_put index_add slice_scatter select_scatter scatter_add
    neg add sub rsub sum mean cumsum
    empty empty_like new_empty zeros zeros_like new_zeros full full_like new_full scalar_tensor
    rand rand_like
"""


def _by_parts(op: Any, *args: Any, **kwargs: Any) -> Any:
    """For an operator that does the same to both parts."""
    names = [argument.name for argument in schema_of(op).arguments]
    given = dict(zip(names, args, strict=False)) | kwargs
    if any(_has_parts(x) for name, x in given.items() if name not in _DATA):
        return NotImplemented
    dtype = given.get("dtype") or (op is aten.copy.default and getattr(args[0], "dtype", None))
    if dtype == torch.bool:
        raise UnsupportedError("a cast from complex to bool is not supported; compare with 0")

    def call(which: str) -> Any:
        own = {n: pytree.tree_map(partial(_part, which), given[n]) for n in _DATA & given.keys()}
        own = given | own | ({"dtype": part_dtype(dtype)} if is_complex(given.get("dtype")) else {})
        return op(*(own[name] for name in names[: len(args)]), **{n: own[n] for n in kwargs})

    if dtype and not is_complex(dtype):
        return call("real")
    return pytree.tree_map(Parts, call("real"), call("imag"))


rewrites_complex(aten.view.default, *(getattr(aten, name) for name in _LINEAR.split()))(_by_parts)


@rewrites_complex(aten.mul, aten.matmul, aten.mm, aten.bmm, aten.mv, aten.dot, aten.outer)
def product(op: Any, x: Any, y: Any) -> Parts:
    if not _has_parts(y):
        return Parts(op(x.real, y), op(x.imag, y))
    if not _has_parts(x):
        return Parts(op(x, y.real), op(x, y.imag))
    return Parts(op(x.real, y.real) - op(x.imag, y.imag), op(x.real, y.imag) + op(x.imag, y.real))


@rewrites_complex(aten.ones, aten.ones_like, aten.new_ones, aten.eye)
def real_numbers(op: Any, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    reals = pytree.tree_map_only(Parts, lambda z: z.real, args)
    real = op(*reals, dtype=dtype and part_dtype(dtype), **kwargs)
    return real if dtype and not is_complex(dtype) else Parts(real, torch.zeros_like(real))


@rewrites_complex(aten.randn, aten.randn_like)
def normal(op: Any, *args: Any, **kwargs: Any) -> Any:
    z = _by_parts(op, *args, **kwargs)
    return product(aten.mul, z, math.sqrt(0.5)) if isinstance(z, Parts) else z


_SPELLED: dict[Any, Callable[..., Any]] = {
    aten.complex: lambda x, y: Parts(*(part.clone() for part in torch.broadcast_tensors(x, y))),
    aten.view_as_complex: lambda x: Parts(x.select(-1, 0), x.select(-1, 1)),
    aten.view_as_real: lambda z: torch.stack([z.real, z.imag], -1),
    aten.real: lambda z: aten.alias(z.real),
    aten.imag: lambda z: aten.alias(z.imag),
    **dict.fromkeys(
        (aten._conj, aten.conj_physical, aten._conj_physical),
        lambda z: Parts(z.real.clone(), -z.imag),
    ),
    aten.isnan: lambda z: z.real.isnan() | z.imag.isnan(),
    aten.isinf: lambda z: z.real.isinf() | z.imag.isinf(),
    aten.isfinite: lambda z: z.real.isfinite() & z.imag.isfinite(),
    aten._assert_tensor_metadata: lambda *args, **kwargs: None,
}
# In PyTorch these give views, and here copies.
FALSE_VIEWS = (aten.view_as_real, aten._conj)


@rewrites_complex(*_SPELLED)
def spelled(op: Any, *args: Any, **kwargs: Any) -> Any:
    return _SPELLED[op.overloadpacket](*args, **kwargs)


def _operand(b: Site, x: Any) -> Complex:
    if isinstance(x, complex):
        return Complex(b.typed(x.real), b.typed(x.imag))
    return x.map(b.typed) if isinstance(x, Complex) else complex_numbers.as_complex(b, b.typed(x))


def _elementwise(function: Callable[..., Any], b: Site, *operands: Any) -> Any:
    return function(b, *(_operand(b, x) for x in operands))


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    aten.abs: complex_numbers.magnitude,
    aten.angle: complex_numbers.angle,
    aten.reciprocal: complex_numbers.reciprocal,
    aten.sgn: complex_numbers.sign,
    aten.exp: complex_numbers.exp,
    aten.log: complex_numbers.log,
    aten.sqrt: complex_numbers.sqrt,
    aten.sin: complex_numbers.sin,
    aten.cos: complex_numbers.cos,
    aten.eq: complex_numbers.equal,
    aten.ne: complex_numbers.not_equal,
}
for _op, _function in _FUNCTIONS.items():
    lowers_complex(_op)(partial(_elementwise, _function))


@lowers_complex(aten.polar)
def polar(b: Site, radius: Value, angle: Value) -> Complex:
    return complex_numbers.polar(b, radius, angle)


@lowers_complex(aten.div.Tensor, aten.div.Scalar)
def divide(b: Site, x: Any, y: Any) -> Complex:
    if isinstance(y, Complex | complex):
        return complex_numbers.divide(b, _operand(b, x), _operand(b, y))
    return _operand(b, x).map(lambda part: b.div(part, b.typed(y)))


@lowers_complex(aten.pow)
def power(b: Site, x: Any, exponent: Any) -> Complex:
    z = _operand(b, x)
    if isinstance(exponent, int | float) and exponent == 2:
        return complex_numbers.multiply(b, z, z)
    return complex_numbers.power(b, z, _operand(b, exponent))
