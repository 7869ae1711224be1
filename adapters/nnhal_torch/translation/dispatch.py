"""Intercepts each ATen call, and lowers it or decomposes it into calls that can be lowered."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch

from nnhal import UnsupportedError, Value
from nnhal.adapter import NO_MAPPING, Expr, Refusals, complex_numbers, differ
from nnhal_torch import lowerings
from nnhal_torch.internals import (
    TorchDispatchMode,
    aten,
    decomposition_table,
    disable_current_modes,
    is_composite,
    is_wrapper_subclass,
    prim,
    pytree,
    schema_of,
)
from nnhal_torch.lowerings import Site, float16, quantized, strided
from nnhal_torch.lowerings.complex_arithmetic import Parts
from nnhal_torch.lowerings.custom import mapped_lowering
from nnhal_torch.subclasses import plain_parts, with_parts
from nnhal_torch.tensors import NUMPY_DTYPES, is_complex, numpy_dtype, part_dtype, snapshot
from nnhal_torch.translation import schemas
from nnhal_torch.translation.complex_tensors import ComplexTensors, is_complex_call
from nnhal_torch.translation.fakes import Fakes
from nnhal_torch.translation.memory import Memory, View
from nnhal_torch.translation.repeats import Repeats

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_Args = Sequence[Any]
_Kwargs = Mapping[str, Any]
# These ask about a tensor's layout, or state a fact about a size that is also asserted.
_QUERIES = {
    prim.device,
    prim.layout,
    aten.sym_size,
    aten.sym_stride,
    aten.sym_numel,
    aten.sym_storage_offset,
    aten.is_contiguous,
    aten.is_same_size,
    aten.sym_constrain_range,
    aten.sym_constrain_range_for_size,
}
# PyTorch's decompositions of an operator that nothing lowers often lead back to it.
_MOST_REENTRIES = 3
_PYTORCH = ("aten", "prims")


class Dispatcher(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, b: Site, refusals: Refusals) -> None:
        super().__init__()
        self.b, self.refusals = b, refusals
        self.fakes, self.memory = Fakes(b), Memory(b)
        self.complex = ComplexTensors(self, self._operand)
        self.source, self._repeats = "", Repeats()
        self._active: list[Any] = []
        self._special: dict[Any, Callable[..., Any]] = {
            aten._local_scalar_dense.default: self._item,
            aten.as_strided.default: self._as_strided,
        }

    def tensor(self, value: Value) -> torch.Tensor:
        """A new tensor that holds `value`."""
        with bypassed():
            tensor = self.fakes.like(value)
        self.memory.own(tensor, value)
        return tensor

    def entering(self, value: Value, dtype: torch.dtype) -> torch.Tensor:
        """As `tensor`, for an input or a state, which holds complex numbers as pairs."""
        if not dtype.is_complex:
            return self.tensor(value)
        z = complex_numbers.from_pairs(self.b, value)
        return self._joined(self.tensor(z.real), self.tensor(z.imaginary))

    def leaving(self, item: Any) -> Value:
        """As `value`, for an output or a state."""
        if isinstance(item, torch.Tensor) and item.is_complex():
            return complex_numbers.to_pairs(self.b, self.complex.value(self._adopted(item)))
        return self.value(item)

    def _joined(self, real: torch.Tensor, imaginary: torch.Tensor) -> torch.Tensor:
        with bypassed():
            return self.complex.handle(Parts(real, imaginary))

    def weight(self, real: torch.Tensor, read: Callable[[torch.Tensor], Value]) -> torch.Tensor:
        """A stand-in for `real`. `read` gives the constant for it, or for a part of it."""

        def plain(part: torch.Tensor) -> torch.Tensor:
            tensor = self.fakes.empty(part.shape, part.dtype)
            self.memory.own(tensor, partial(_unintercepted, partial(read, part)))
            return tensor

        with bypassed():
            if real.is_complex():
                return self._joined(plain(real.real), plain(real.imag))
            return with_parts(real, plain)

    def changed(self, tensor: torch.Tensor) -> bool:
        """Whether an input or a weight was written to."""
        parts = self.complex.plain(tensor) if tensor.is_complex() else plain_parts(tensor)
        changed = any(map(self.memory.changed, parts))
        if changed and is_wrapper_subclass(tensor):
            raise UnsupportedError(f"a {type(tensor).__name__} is changed in place; clone it")
        return changed

    def value(self, item: Any) -> Value:
        """What a tensor or a number holds now."""
        if is_complex(item):
            raise UnsupportedError("a complex tensor is not supported here; pass its view_as_real")
        if isinstance(item, torch.Tensor):
            return quantized.stored(self.b, self.memory.read(self._adopted(item)))
        kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(item))
        return self.b.typed(self._operand(item), kind or type(item))

    def __torch_dispatch__(
        self, op: Any, types: Any, args: _Args = (), kwargs: _Kwargs | None = None
    ) -> Any:
        if op.overloadpacket in _QUERIES:
            return op(*args, **kwargs or {})
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            # The wrapper spells the call with the tensors that it holds.
            return NotImplemented
        args, kwargs = pytree.tree_map_only(torch.Tensor, self._adopted, (args, kwargs or {}))
        if self._active:
            return self._call(op, args, kwargs)
        try:
            return self._call(op, args, kwargs)
        except Exception as error:
            self.refusals.add(str(op), self.source, str(error).strip().partition("\n")[0])
            return self.stand_in(self._trace(op, args, kwargs))

    def stand_in(self, results: Any) -> Any:
        """Gives the results of a refused call made-up values, so that the rest can be tried."""
        b = self.b
        for result in pytree.tree_leaves(results):
            if isinstance(result, torch.Tensor) and result.is_complex():
                with bypassed():
                    part = self.fakes.empty(result.shape, part_dtype(result.dtype))
                self.complex.handle(Parts(self.stand_in(part), part), result)
            elif isinstance(result, torch.Tensor) and result not in self.memory:
                shape = [size if isinstance(size, int) else b.new_symbol() for size in result.shape]
                dtype = NUMPY_DTYPES.get(result.dtype, "float32")
                self._keep(result, b.input(b.new_symbol().name, dtype, shape))
            elif isinstance(result, SYMBOLIC):
                for symbol in result.node.expr.free_symbols:
                    self.fakes.sizes.dims.setdefault(symbol, b.new_symbol(None))
        return results

    def _adopted(self, tensor: torch.Tensor) -> torch.Tensor:
        """`tensor`, or a stand-in if it has data, as those of `torch.tensor(...)` do."""
        if tensor in self.memory or tensor in self.complex:
            return tensor
        with bypassed():
            return self.entering(self.b.constant(snapshot(tensor), copy=False), tensor.dtype)

    def _call(self, op: Any, args: _Args, kwargs: _Kwargs) -> Any:
        ways = [self._widen, self._rewrite, self._lower]
        if on_complex := is_complex_call(op, args, kwargs):
            ways = [self.complex.rewrite, self.complex.lower]
        if self._active.count(op) < _MOST_REENTRIES:
            self._active.append(op)
            try:
                for way in (*ways, self._mutate, self._decompose):
                    if (result := way(op, args, kwargs)) is not NotImplemented:
                        return result
            finally:
                self._active.pop()
        if on_complex:
            raise UnsupportedError(f"{op} is not implemented for complex tensors; use their parts")
        if op.namespace not in _PYTORCH:
            raise UnsupportedError(f"not implemented, and {NO_MAPPING}")
        inner = self._active and op != self._active[0]
        raise UnsupportedError(
            f"needs {op}, which is not implemented" if inner else "not implemented"
        )

    def _trace(self, op: Any, args: _Args, kwargs: _Kwargs) -> Any:
        """The call's results, without data. What PyTorch assumes to choose strides is dropped."""
        with self.fakes.mode, self.fakes.env.suppress_guards():
            return op(*args, **kwargs)

    def _widen(self, op: Any, args: _Args, kwargs: _Kwargs) -> Any:
        if schemas.written_arguments(op) or not float16.widens(op, args, kwargs):
            return NotImplemented
        narrow = self._trace(op, args, kwargs)
        with self:
            args, kwargs = float16.widened((args, kwargs))
            return pytree.tree_map(lambda x, like: x.to(like.dtype), op(*args, **kwargs), narrow)

    def _rewrite(self, op: Any, args: _Args, kwargs: _Kwargs) -> Any:
        if op in self._special:
            return self._special[op](*args, **kwargs)
        rewrite = lowerings.rewrite_of(op)
        if rewrite is None:
            return NotImplemented
        with self:
            return rewrite(*args, **kwargs)

    def _lower(self, op: Any, args: _Args, kwargs: _Kwargs) -> Any:
        own = lowerings.lowering_of(op)
        mapped = None if own and op.namespace in _PYTORCH else mapped_lowering(op)
        lowering = mapped or own
        if lowering is None or schemas.written_arguments(op):
            return NotImplemented
        results = self._repeats.call(partial(self._trace, op, args, kwargs), op, args, kwargs)
        tensors = [x for x in pytree.tree_leaves(results) if isinstance(x, torch.Tensor)]
        if any(x.layout != torch.strided for x in tensors):
            raise UnsupportedError("sparse tensors are not supported")
        dtypes = [numpy_dtype(x.dtype) for x in tensors]
        given, named = pytree.tree_map(
            self._operand, schemas.spelled_out(op, args, kwargs, bool(mapped))
        )
        if op.overloadpacket not in quantized.READERS:
            given = pytree.tree_map_only(Value, partial(quantized.stored, self.b), given)
        if not _accepts(lowering, len(given), tuple(named)):
            raise UnsupportedError(f"unknown attributes in {schema_of(op)}")

        def lower(*operands: Any) -> Any:
            self.b.dtypes = dtypes
            values = lowering(self.b, *operands, **named)
            return [values] if isinstance(values, Value) else values

        if (values := lower(*given)) is NotImplemented:
            return NotImplemented
        replaced = {}
        for place, (tensor, value) in enumerate(zip(tensors, values or (), strict=True)):
            if tensor in self.memory:
                continue
            parent = args[0] if args else None
            if parent is not None and self._repeats.is_view(tensor, parent):
                undo = lowerings.inverse_of(op)
                view = View(
                    partial(lambda i, x: lower(x, *given[1:])[i], place),
                    undo and partial(lambda f, x, y: f(self.b, x, y, *given[1:]), undo),
                )
                self._match(tensor, value)
                self.memory.borrow(tensor, value, parent, view)
            else:
                replaced[id(tensor)] = self._keep(tensor, self.b.typed(value, dtypes[place]))
        return pytree.tree_map(lambda x: replaced.get(id(x), x), results)

    def _keep(self, tensor: torch.Tensor, value: Value) -> torch.Tensor:
        self._match(tensor, value)
        sizes = zip(tensor.shape, value.shape, strict=True)
        if any(isinstance(size, int) and isinstance(dim, Expr) for size, dim in sizes):
            # PyTorch's rule for the shape fell back on the example's size.
            return self.tensor(value)
        self.memory.own(tensor, value)
        return tensor

    def _match(self, tensor: torch.Tensor, value: Value) -> None:
        pairs = list(zip(tensor.shape, value.shape, strict=False))
        if tensor.ndim != value.rank or any(isinstance(a, int) and differ(a, b) for a, b in pairs):
            raise UnsupportedError(f"gives {list(tensor.shape)}, but nnhal's form {value.type}")
        for size, dim in pairs:
            self.fakes.equate(size, dim)

    def _operand(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            return self.memory.read(item)
        return self.fakes.operand(item) if isinstance(item, SYMBOLIC) else item

    def _mutate(self, op: Any, args: _Args, kwargs: _Kwargs) -> Any:
        written = schemas.written_arguments(op)
        if not written:
            return NotImplemented
        try:
            functional = schemas.functional_form(op)
        except UnsupportedError:
            if (result := self._decompose(op, args, kwargs)) is NotImplemented:
                raise
            return result
        targets = [args[place] if place < len(args) else kwargs[name] for place, name in written]
        others = {name: x for name, x in kwargs.items() if name not in dict(written).values()}
        if "dtype" in (a.name for a in schema_of(functional).arguments) and others != kwargs:
            others.setdefault("dtype", targets[0].dtype)
        results = pytree.tree_leaves(self._call(functional, args, others))
        for target, result in zip(pytree.tree_leaves(targets), results, strict=True):
            if torch.Tag.inplace_view in op.tags:
                self._trace(op, args, kwargs)
                for pair in zip(*map(self.complex.plain, (target, result)), strict=True):
                    self.memory.redirect(*pair)
            else:
                self.write(target, result, resizable=written[0][0] >= len(args))
        # PyTorch remembers how many elements of a tensor are not zero, until the epoch changes.
        self.fakes.mode.epoch += 1
        if not schema_of(op).returns:
            return None
        return targets[0] if len(targets) == 1 else tuple(targets)

    def write(self, target: torch.Tensor, result: torch.Tensor, resizable: bool = False) -> None:
        if target.is_complex():
            for part, new in zip(*map(self.complex.plain, (target, result)), strict=True):
                self.write(part, new)
            return
        old, new = self.memory.read(target), self.value(result)
        new = self.b.typed(new, old.dtype)
        if resizable and (old.rank != new.rank or any(map(differ, old.shape, new.shape))):
            self._trace(aten.resize_.default, (target, result.shape), {})
            self.memory.own(target, new)
        else:
            self.memory.write(target, self.b.shaped(new, old.shape))

    def _decompose(self, op: Any, args: _Args, kwargs: _Kwargs) -> Any:
        if is_composite(op):
            with self:
                return op.decompose(*args, **kwargs)
        function = decomposition_table.get(op) or getattr(op, "impl_aten", None)
        if function is None:
            return NotImplemented
        with self:
            results = function(*args, **kwargs)
            if any(result.alias_info for result in schema_of(op).returns):
                return results
            # The operator's results are new tensors, even where its decomposition's are not.
            return pytree.tree_map_only(torch.Tensor, aten.clone.default, results)

    def _item(self, tensor: torch.Tensor) -> Any:
        return self.fakes.number(self.value(tensor))

    def _as_strided(self, x: torch.Tensor, size: _Args, stride: _Args, offset: Any = None) -> Any:
        offset = x.storage_offset() if offset is None else offset
        result = self._trace(aten.as_strided.default, (x, size, stride, offset), {})
        layout = (self.memory.owner(x).strides, size, stride, offset)
        take = partial(strided.elements, self.b, *pytree.tree_map(self._operand, layout))
        self.memory.borrow_storage(result, x, View(take))
        return result


@contextmanager
def bypassed() -> Iterator[None]:
    """Lets calls reach PyTorch itself."""
    with disable_current_modes():
        yield


def _unintercepted(function: Callable[[], Value]) -> Value:
    with bypassed():
        return function()


@cache
def _accepts(lowering: Callable[..., Any], count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(lowering).bind(None, *range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True
