"""Calls on complex tensors. Each is only a handle here, for two real ones that hold its parts."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any, Protocol

import torch

from nnhal import Value
from nnhal.adapter import Complex
from nnhal_torch import lowerings
from nnhal_torch.internals import aten, pytree
from nnhal_torch.lowerings import Site
from nnhal_torch.lowerings.complex_arithmetic import FALSE_VIEWS, Parts
from nnhal_torch.tensors import is_complex, numpy_dtype, part_dtype
from nnhal_torch.translation import schemas
from nnhal_torch.translation.fakes import Fakes
from nnhal_torch.translation.memory import Memory

# These give complex tensors, and need not take any.
_SOURCES = {aten.complex, aten.polar, aten.view_as_complex, aten._fft_r2c, aten.stft}


class _Dispatcher(AbstractContextManager[Any], Protocol):
    b: Site
    fakes: Fakes
    memory: Memory

    def tensor(self, value: Value) -> torch.Tensor: ...


def is_complex_call(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return op.overloadpacket in _SOURCES or any(map(is_complex, pytree.tree_leaves((args, kwargs))))


class ComplexTensors:
    """`operand` gives what a lowering gets for a real tensor or a number."""

    def __init__(self, dispatcher: _Dispatcher, operand: Callable[[Any], Any]) -> None:
        self._dispatcher, self._real_operand = dispatcher, operand
        # The handles are kept so that their ids stay theirs.
        self._parts: dict[int, tuple[torch.Tensor, Parts]] = {}

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._parts

    def parts(self, handle: torch.Tensor) -> Parts:
        return self._parts[id(handle)][1]

    def handle(self, parts: Parts, handle: torch.Tensor | None = None) -> torch.Tensor:
        """Makes `handle`, or a new one, stand for `parts`."""
        if handle is None:
            handle = self._dispatcher.fakes.empty(parts.real.shape, parts.real.dtype.to_complex())
        self._parts[id(handle)] = handle, parts
        return handle

    def plain(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """The real tensors that hold its elements."""
        return [self.parts(tensor).real, self.parts(tensor).imag] if tensor in self else [tensor]

    def value(self, handle: torch.Tensor) -> Complex:
        return Complex(*map(self._dispatcher.memory.read, self.plain(handle)))

    def rewrite(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        function = lowerings.complex_rewrite_of(op)
        if function is None:
            return NotImplemented
        given, named = pytree.tree_map(self._as_parts, (args, kwargs))
        with self._dispatcher:
            results = function(op, *given, **named)
        results = pytree.tree_map_only(Parts, self.handle, results)
        if op.overloadpacket in FALSE_VIEWS:
            self._dispatcher.memory.link(self.plain(results), self.plain(args[0]))
        return results

    def _as_parts(self, item: Any) -> Any:
        return self.parts(item) if isinstance(item, torch.Tensor) and item in self else item

    def lower(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        lowering, dispatcher = lowerings.complex_lowering_of(op), self._dispatcher
        if lowering is None:
            return NotImplemented
        dispatcher.b.dtypes = [numpy_dtype(_promoted(args))]
        given, named = pytree.tree_map(self._operand, schemas.spelled_out(op, args, kwargs))
        result = lowering(dispatcher.b, *given, **named)
        if isinstance(result, Value):
            return dispatcher.tensor(result)
        return self.handle(Parts(*map(dispatcher.tensor, (result.real, result.imaginary))))

    def _operand(self, item: Any) -> Any:
        is_handle = isinstance(item, torch.Tensor) and item in self
        return self.value(item) if is_handle else self._real_operand(item)


def _promoted(args: Sequence[Any]) -> torch.dtype:
    """The type of the parts that a call computes in. Tensors of rank 0 give way to others."""
    floats = [x for x in args if torch.is_tensor(x) and (x.is_floating_point() or x.is_complex())]
    dtypes = [part_dtype(x.dtype) for x in [x for x in floats if x.ndim] or floats]
    return reduce(torch.promote_types, dtypes or [torch.get_default_dtype()])
