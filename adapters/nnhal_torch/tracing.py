"""Runs a module's own Python code into a builder, for adapters of libraries above PyTorch.

With no exported graph between, the caller can add operators and states of its own in mid-trace.
Nothing checks the result: the trace takes sizes of 1 down the path of larger ones, so compare the
model with its source.
"""

import copy
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import sympy
import torch

from nnhal import Error, UnsupportedError, Value, ops
from nnhal.adapter import HALVES, Dim, Operand, Refusals
from nnhal_torch.capture.calling import refuse_autocast
from nnhal_torch.capture.substitutes import Substitutes
from nnhal_torch.conversion import exporting
from nnhal_torch.internals import as_if_exporting
from nnhal_torch.lowerings import Site
from nnhal_torch.storages import identity
from nnhal_torch.tensors import numpy_dtype, snapshot, to_numpy
from nnhal_torch.translation.dispatch import Dispatcher, bypassed
from nnhal_torch.translation.interpreter import report, translation

__all__ = ["Tracer", "Weights", "to_numpy", "trace"]

# The copies of a module's tensors. Traces that share this hold each once.
Weights = dict[Hashable, Value]
_HALVES = (torch.float16, torch.bfloat16)


class _Widening(Site):
    """Widens 16-bit weights as late as it can, so that they are stored as they are."""

    def __init__(self) -> None:
        super().__init__()
        self._stored: dict[object, Value] = {}

    def widened(self, x: Value) -> Value:
        if x.dtype not in HALVES:
            return x
        self._stored[wide := self.cast(x, dtype="float32")] = x
        return wide

    def stored(self, x: Value) -> Value:
        return self._stored.get(x, x)

    def apply(self, op: ops.Operator, *operands: Operand, **options: Any) -> tuple[Value, ...]:
        first, second, *_ = *(self._stored.get(x) for x in operands if type(x) is Value), None, None
        if first and isinstance(op, ops.Transpose | ops.Reshape | ops.Slice | ops.Gather):
            return (self.widened(super().apply(op, first, *operands[1:])[0]),)
        if second and second.rank == 2 and isinstance(op, ops.Linear | ops.MatMul):
            weights = second if isinstance(op, ops.Linear) else self.move_axis(second, 0, 1)
            return super().apply(ops.MixedLinear(), operands[0], weights, *operands[2:])
        return super().apply(op, *operands, **options)


def _narrowest(real: torch.Tensor) -> torch.Tensor:
    """A float32 matrix in 16 bits, if that changes no element. Many were trained in 16 bits."""
    for dtype in _HALVES if real.dtype == torch.float32 and real.ndim == 2 else ():
        if all(torch.equal(part.to(dtype).float(), part) for part in real.detach().split(256)):
            return real.detach().to(dtype)
    return real


class Tracer:
    """Goes between the builder `b` and tensors without data, whose floats are never 16 bits."""

    def __init__(
        self, b: _Widening, dispatcher: Dispatcher, weights: Weights, narrow: bool
    ) -> None:
        self.b, self._dispatcher, self._weights, self._narrow = b, dispatcher, weights, narrow
        self._held: dict[str, torch.Tensor] = {}

    def input(
        self, name: str, dtype: torch.dtype, shape: Sequence[Dim], example: Sequence[int]
    ) -> torch.Tensor:
        """Code that asks about a symbolic size takes the path of its `example`."""
        with bypassed():
            for dim, size in zip(shape, example, strict=True):
                self._dispatcher.fakes.declare(dim, size)
        return self.tensor(self.b.input(name, numpy_dtype(dtype), shape))

    def tensor(self, value: Value) -> torch.Tensor:
        return self._dispatcher.tensor(self.b.widened(value))

    def value(self, tensor: torch.Tensor) -> Value:
        return self._dispatcher.value(tensor)

    def twin(self, module: torch.nn.Module) -> Any:
        """A copy of `module` to call in its place, whose parameters and buffers are constants."""
        stand_ins = {}
        with bypassed():
            for name, real in (*module.named_parameters(), *module.named_buffers()):
                stand_ins[id(real)] = self._held[name] = self._weight(real)
            twin = copy.deepcopy(module, stand_ins)
        for path, child in twin.named_modules():
            child.forward = partial(self._call, path, child.forward)
            child.forward.__wrapped__ = child.forward.args[1]
        return twin

    def _weight(self, real: torch.Tensor) -> torch.Tensor:
        if real.dtype not in _HALVES:
            return self._dispatcher.weight(real, self._constant)
        wide = torch.empty(real.shape, dtype=torch.float32, device="meta")
        return self._dispatcher.weight(wide, lambda _: self._constant(real))

    def _constant(self, real: torch.Tensor) -> Value:
        if (key := (identity(real), self._narrow)) not in self._weights:
            stored = _narrowest(real) if self._narrow else real
            self._weights[key] = self.b.constant(snapshot(stored), copy=False)
        return self.b.widened(self._weights[key])

    def _call(self, path: str, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer, self._dispatcher.source = self._dispatcher.source, path
        try:
            with self.b.source(path):
                return forward(*args, **kwargs)
        finally:
            self._dispatcher.source = outer

    def changed(self) -> list[str]:
        """The parameters and buffers that have been written to."""
        return [name for name, x in self._held.items() if self._dispatcher.changed(x)]


@contextmanager
def trace(weights: Weights, narrow: bool = False) -> Iterator[Tracer]:
    """In the block, PyTorch's calls add operators. After it, `tracer.b.build()` gives the model.

    `narrow` is for a model whose time goes into reading weights: they take no more bits than they
    need to stay exact.
    """
    refuse_autocast()
    b, refusals = _Widening(), Refusals()
    with exporting, as_if_exporting(), translation(b, refusals) as dispatcher:
        tracer = Tracer(b, dispatcher, weights, narrow)
        try:
            with Substitutes(), dispatcher:
                yield tracer
        except Exception as error:
            report(refusals)
            if isinstance(error, Error | MemoryError):
                raise
            cause = str(error).strip().partition("\n")[0]
            raise UnsupportedError(f"cannot trace it: {type(error).__name__}: {cause}") from error
        for name in tracer.changed():
            refusals.add("a change in place", name, "a parameter or a buffer must stay as it is")
        report(refusals)
        guards = dispatcher.fakes.env.guards
        guards[:] = [guard for guard in guards if not _only_rules_out_one(guard.expr)]


def _only_rules_out_one(guard: sympy.Basic) -> bool:
    bound = {"!=": 1, ">": 1, ">=": 2}
    if not guard.is_Relational:
        return False
    guard = guard.canonical
    return bool(guard.rhs == bound.get(guard.rel_op) and not guard.lhs.is_Add)
