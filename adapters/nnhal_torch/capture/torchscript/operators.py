"""TorchScript's operators: ATen's, and its own on numbers, lists, dicts and strings."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import torch
from torch.nn import functional

from nnhal import UnsupportedError
from nnhal_torch.capture.torchscript import scalars
from nnhal_torch.capture.torchscript.scalars import Size
from nnhal_torch.internals import aten, has_kernel, pytree, schema_of, without_modes

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
TRACED = (torch.Tensor, *_SYMBOLIC)
_Table = dict[str, Callable[..., Any]]


def _number(x: Any) -> Any:
    return x.number if isinstance(x, Size) else x.item() if isinstance(x, torch.Tensor) else x


def _integer(x: Any) -> Any:
    x = _number(x)
    return torch.sym_ite(x, 1, 0) if isinstance(x, torch.SymBool) else torch.sym_int(x)


def _truth(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return (x if x.dtype == torch.bool else x != 0).item()
    return x if isinstance(x, torch.SymBool) else _number(x) != 0


@cache
def _dtype_numbers() -> dict[torch.dtype, int]:
    """TorchScript holds an element type as its number."""
    dtypes = {x for x in vars(torch).values() if isinstance(x, torch.dtype)}
    with without_modes():
        return {dtype: aten.promote_types(dtype, dtype) for dtype in dtypes}


def _dtype(number: Any) -> Any:
    return next((dtype for dtype, n in _dtype_numbers().items() if n == number), number)


def _tensor(data: Any, dtype: Any = None, *placement: Any) -> Any:
    if isinstance(data, torch.Tensor):
        return data.to(_dtype(dtype))
    return torch.tensor(data, dtype=_dtype(dtype))


def _to(x: Any, *rest: Any) -> Any:
    """The forms that take None for a device or an element type."""
    *_, dtype, _, copy = None, *rest
    return x.to(x.dtype if dtype is None else _dtype(dtype), copy=copy)


def _convolution(*args: Any) -> Any:
    """What `torch.jit.trace` records. Its last arguments choose a kernel."""
    return aten.convolution.default(*args[:9])


def _interpolate(x: Any, size: Any, scale: Any, mode: str, *rest: Any) -> Any:
    return functional.interpolate(x, size, scale, mode, *rest)


def _equal(x: Any, y: Any) -> Any:
    """Comparing lists in Python would ask for the truth of each symbolic pair."""
    if isinstance(x, list) and isinstance(y, list):
        return len(x) == len(y) and reduce(operator.and_, map(_equal, x, y), True)
    return x == y


def _extreme(pick: Callable[[Any, Any], Any], *args: Any) -> Any:
    return reduce(pick, args[0] if len(args) == 1 else args)


def _range_length(start: Any, stop: Any, step: int) -> Any:
    return torch.sym_max(-((start - stop) // step), 0)


def _method(name: str, owner: Any, *args: Any) -> Any:
    result = getattr(owner, name)(*args)
    return owner if result is None and name not in ("get", "pop", "setdefault") else result


# PyTorch's own would turn a symbolic size into a number, or would need data.
_QUERIES: _Table = {
    "size": lambda x, *axis: x.shape[axis[0]] if axis else list(x.shape),
    "shape": lambda x: list(x.shape),
    "stride": lambda x, *axis: x.stride(*axis) if axis else list(x.stride()),
    "numel": torch.numel,
    "dim": lambda x: x.ndim,
    "len": lambda x: x.shape[0] if isinstance(x, torch.Tensor) else len(x),
    "dtype": lambda x: _dtype_numbers()[x.dtype],
    "is_floating_point": torch.is_floating_point,
    "is_contiguous": lambda x, *layout: x.is_contiguous() if not layout or not layout[0] else False,
    "data": torch.detach,
    "requires_grad": lambda x: False,
    **{
        name: operator.attrgetter(name)
        for name in ("device", "is_nested", "is_cuda", "is_cpu", "is_sparse", "is_quantized")
    },
    "tolist": lambda x, *annotation: x.tolist(),
    "_convolution": _convolution,
    "__interpolate": _interpolate,
    "_shape_as_tensor": lambda x: torch.tensor(x.shape),
}
_CONVERSIONS: _Table = {
    **dict.fromkeys(["Int", "IntImplicit"], _integer),
    **dict.fromkeys(["Float", "FloatImplicit"], lambda x: torch.sym_float(_number(x))),
    **dict.fromkeys(["item", "ScalarImplicit"], _number),
    **dict.fromkeys(["Bool", "is_nonzero"], _truth),
    "NumToTensor": lambda x: Size(x) if type(x) in (int, torch.SymInt) else scalars.as_tensor(x),
}
_METHODS = "append extend insert pop clear copy reverse index count get update setdefault"
# For the overloads that are not on tensors.
_BUILT_IN: _Table = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "gt", "ge", "floordiv")
    },
    "add_": operator.iadd,
    "div": operator.truediv,
    "remainder": operator.mod,
    "pow": lambda x, y: torch.sym_float(x) ** y,
    "sqrt": lambda x: torch.sym_sqrt(x) if isinstance(x, _SYMBOLIC) else math.sqrt(x),
    "floor": math.floor,
    "ceil": math.ceil,
    "min": partial(_extreme, torch.sym_min),
    "max": partial(_extreme, torch.sym_max),
    "sum": sum,
    "all": lambda items: reduce(operator.and_, map(_truth, items), True),
    "any": lambda items: reduce(operator.or_, map(_truth, items), False),
    "eq": _equal,
    "ne": lambda x, y: torch.sym_not(_equal(x, y)),
    "__not__": torch.sym_not,
    "__and__": operator.and_,
    "__or__": operator.or_,
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "__contains__": operator.contains,
    "__range_length": _range_length,
    "__derive_index": lambda index, start, step: start + index * step,
    "__getitem__": operator.getitem,
    "TupleIndex": operator.getitem,
    "_set_item": partial(_method, "__setitem__"),
    "Delete": operator.delitem,
    "slice": lambda items, *limits: items[slice(*limits)],
    "list": list,
    "dict": dict,
    **{name: partial(_method, name) for name in _METHODS.split()},
    "keys": list,
    "values": lambda table: list(table.values()),
    "items": lambda table: list(table.items()),
    "format": str.format,
    "str": str,
    "tensor": _tensor,
    "as_tensor": _tensor,
    "to": _to,
    **dict.fromkeys(["unchecked_cast", "unchecked_unwrap_optional"], lambda x: x),
    "_unwrap_optional": lambda x: x,
    **dict.fromkeys(["warn", "Print", "Uninitialized", "set_grad_enabled"], lambda *_: None),
    **dict.fromkeys(["_record_function_enter_new", "_record_function_exit"], lambda *_: None),
}


def _operator(kind: str, overload: str) -> Any:
    namespace, _, name = kind.partition("::")
    return getattr(getattr(getattr(torch.ops, namespace), name, None), overload, None)


@cache
def writes_tensor(kind: str, overload: str) -> bool:
    return has_kernel(kind, overload) and schema_of(_operator(kind, overload)).is_mutable


def call(kind: str, overload: str, args: Sequence[Any]) -> Any:
    namespace, _, name = kind.partition("::")
    own = namespace in ("aten", "prim", "profiler")
    if own and name in _CONVERSIONS:
        return _CONVERSIONS[name](*args)
    if own and name in _BUILT_IN and not (namespace == "aten" and has_kernel(kind, overload)):
        return _BUILT_IN[name](*args)
    if own and (size := scalars.on_sizes(name, args)) is not NotImplemented:
        return size
    args = list(map(scalars.materialized, args))
    if own and name in _QUERIES:
        return _QUERIES[name](*args)
    op = _operator(kind, overload)
    if op is None:
        raise UnsupportedError(f"TorchScript's {kind} is not supported")
    schema = schema_of(op)
    given = list(zip(schema.arguments, args, strict=True))
    positional = [_typed(x, value) for x, value in given if not x.kwarg_only]
    keywords = {x.name: _typed(x, value) for x, value in given if x.kwarg_only}
    if namespace != "prim" and has_kernel(kind, overload):
        result = op(*positional, **keywords)
        return _dtype_numbers().get(result, result) if type(result) is torch.dtype else result
    if schema.is_mutable or any(isinstance(x, _SYMBOLIC) for x in pytree.tree_leaves(args)):
        raise UnsupportedError(f"TorchScript's {kind}.{overload} is not supported on these values")
    return op(*positional, **keywords)


def _typed(argument: Any, value: Any) -> Any:
    """Element types, layouts and memory formats are numbers to TorchScript."""
    if type(value) is not int:
        return value
    kind = str(argument.real_type).removeprefix("Optional[").removesuffix("]")
    if argument.name == "layout" and value == 0:
        return torch.strided
    return _dtype(value) if kind == "ScalarType" else value
