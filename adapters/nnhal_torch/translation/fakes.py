"""Tensors and numbers with no data, which stand for a builder's values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sympy
import torch

from nnhal import Builder, Value
from nnhal.adapter import Dim, Expr, bounds, is_float
from nnhal_torch.internals import (
    ConstantSource,
    FakeTensorMode,
    symbolic_shapes,
    unsimplified_expression,
)
from nnhal_torch.tensors import TORCH_DTYPES
from nnhal_torch.translation.sizes import Sizes


class Fakes:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self.env = symbolic_shapes.ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self.env, allow_non_fake_inputs=True)
        self.mode.cache_enabled = False
        self.sizes = Sizes(b)
        self._symints: dict[Expr, torch.SymInt] = {}
        self._examples: dict[str, int] = {}

    def declare(self, dim: Dim, example: int) -> None:
        """Introduces a size of an input. Code that branches on it takes the path of `example`."""
        if isinstance(dim, Expr) and dim not in self._symints:
            self.equate(self._with_example(example, may_be_small=example < 2), dim)
            if len(dim.symbols) == 1:
                # It is `factor * symbol + offset`.
                (name,) = (symbol.name for symbol in dim.symbols)
                offset = dim.evaluate({name: 0})
                if factor := dim.evaluate({name: 1}) - offset:
                    self._examples.setdefault(name, (example - offset) // factor)

    def _with_example(self, example: int, may_be_small: bool) -> torch.SymInt:
        source = ConstantSource(f"size{len(self._symints)}")
        symbol = self.env.create_symbol(
            example,
            source,
            symbolic_shapes.DimDynamic.DYNAMIC,
            positive=None if may_be_small else True,
            do_not_specialize_zero_one=may_be_small,
        )
        return self.env.create_symintnode(symbol, hint=example, source=source)

    def equate(self, size: Any, dim: Dim) -> None:
        if isinstance(size, torch.SymInt):
            for expr in (unsimplified_expression(size), size.node.expr):
                self.sizes.dims.setdefault(expr, dim)
            if isinstance(dim, Expr):
                self._symints.setdefault(dim, size)

    def size(self, dim: Dim) -> Any:
        """An int or a `SymInt`."""
        if not isinstance(dim, Expr):
            return int(dim)
        if dim not in self._symints:
            # PyTorch's rules for shapes can ask anything of a size that has an example.
            if all(symbol.name in self._examples for symbol in dim.symbols):
                size = self._with_example(dim.evaluate(self._examples), may_be_small=True)
            else:
                size = self.env.create_unbacked_symint()
            self.equate(size, dim)
            if bounds(dim)[0] >= 0:
                self.env.constrain_symbol_range(size.node.expr, 0, 2**62)
        return self._symints[dim]

    def empty(self, shape: Sequence[Any], dtype: torch.dtype) -> torch.Tensor:
        with self.mode, self.env.suppress_guards():
            return torch.empty(shape, dtype=dtype, device="cpu")

    def like(self, value: Value) -> torch.Tensor:
        return self.empty([self.size(dim) for dim in value.shape], TORCH_DTYPES[value.dtype])

    def number(self, value: Value) -> Any:
        """The one element of `value`: a Python number if it is known, else a symbolic one."""
        b = self._b
        known = b.known(value)
        if known is not None and known.dtype != object:
            return known.item()
        if is_float(value.dtype):
            number = self.env.create_unbacked_symfloat()
            self.sizes.floats[number.node.expr] = b.reshape(
                b.cast(value, dtype="float64"), shape=()
            )
            return number
        size = self.size(b.dims(b.cast(value, dtype="int64"))[0])
        return size != 0 if value.dtype == bool else size

    def operand(self, number: Any) -> Dim | bool | Value:
        """A `SymInt` as a size, and a `SymFloat` or a `SymBool` as a 0-d tensor."""
        expr: sympy.Basic = number.node.expr
        if isinstance(number, torch.SymInt):
            return self.sizes.dim(expr)
        return (
            self.sizes.real(expr) if isinstance(number, torch.SymFloat) else self.sizes.truth(expr)
        )
