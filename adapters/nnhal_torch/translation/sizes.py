"""PyTorch's symbolic numbers, which are SymPy expressions, as nnhal's sizes and tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import sympy

from nnhal import Builder, UnsupportedError, Value
from nnhal.adapter import Dim, bounds, differ, floor_divide, maximum, minimum

_ON_SIZES: dict[str, Callable[[Any, Any], Dim]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": floor_divide,
    "CleanDiv": floor_divide,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": minimum,
    "Max": maximum,
    "Identity": operator.add,
}
_ON_FLOATS = {
    "Add": "add",
    "Mul": "mul",
    "Pow": "pow",
    "FloatPow": "pow",
    "PowByNatural": "pow",
    "FloatTrueDiv": "div",
    "IntTrueDiv": "div",
    "FloorDiv": "floor_div",
    "Mod": "mod",
    "PythonMod": "mod",
    "Min": "minimum",
    "Max": "maximum",
    "Abs": "abs",
    "TruncToInt": "trunc",
    "TruncToFloat": "trunc",
    "FloorToInt": "floor",
    "floor": "floor",
    "CeilToInt": "ceil",
    "ceiling": "ceil",
    "RoundToInt": "round",
    **{
        f"OpaqueUnaryFn_{name}": name
        for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "asin", "acos", "atan")
    },
}
# Each relation as the builder's method, and whether its sides change places.
_RELATIONS = {
    "==": ("equal", False),
    "!=": ("not_equal", False),
    "<": ("less", False),
    "<=": ("less_equal", False),
    ">": ("less", True),
    ">=": ("less_equal", True),
}
# PyTorch writes "to the end" as the greatest int64, and notes that no size is that.
_BEYOND_ANY_SIZE = 2**62


class Sizes:
    """Translates the expressions of one `ShapeEnv`, given what its symbols stand for."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self.dims: dict[sympy.Expr, Dim] = {}
        self.floats: dict[sympy.Symbol, Value] = {}

    def dim(self, expr: sympy.Expr) -> Dim:
        found = self.polynomial(expr)
        if found is not None:
            return found
        return self._b.dims(self._b.cast(self.real(expr), dtype=np.dtype(np.int64)))[0]

    def polynomial(self, expr: sympy.Expr) -> Dim | None:
        """`expr` as a size, if that takes no operator."""
        if expr.is_Integer:
            return int(expr)
        if expr in self.dims:
            return self.dims[expr]
        name = type(expr).__name__
        if name in ("TruncToInt", "FloorToInt", "CeilToInt"):
            return self._rounded(name, expr.args[0])
        if name in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] > 0:
            name, args = "Mul", [expr.args[0]] * int(expr.args[1])
        else:
            args = expr.args
        parts = [self.polynomial(arg) for arg in args] if name in _ON_SIZES else [None]
        return None if None in parts else reduce(_ON_SIZES[name], parts)

    def _rounded(self, rounding: str, expr: sympy.Expr) -> Dim | None:
        fraction = self._fraction(expr)
        if fraction is None:
            return None
        above, below = fraction
        if rounding == "CeilToInt":
            return -floor_divide(-above, below)
        if rounding == "FloorToInt" or min(bounds(above)[0], bounds(below)[0]) >= 0:
            return floor_divide(above, below)
        return None

    def _fraction(self, expr: sympy.Expr) -> tuple[Dim, Dim] | None:
        """A float as a quotient of sizes, where floating point rounds it the same way."""
        name, factor = type(expr).__name__, Fraction(1)
        if name == "Mul" and len(expr.args) == 2 and expr.args[0].is_Number:
            factor, expr = Fraction(float(expr.args[0])), expr.args[1]
        elif name == "IntTrueDiv":
            above, below = map(self.polynomial, expr.args)
            return None if above is None or below is None else (above, below)
        size = self.polynomial(expr.args[0] if type(expr).__name__ == "ToFloat" else expr)
        if size is None or factor.denominator > 1024:
            return None
        return size * factor.numerator, factor.denominator

    def real(self, expr: sympy.Expr) -> Value:
        """`expr` as a 0-d float64 tensor."""
        b, name = self._b, type(expr).__name__
        if expr in self.floats:
            return self.floats[expr]
        size = self.polynomial(expr)
        if size is not None or expr.is_number:
            return b.scalar(float(expr) if size is None else size, np.float64)
        if name in ("ToFloat", "Identity"):
            return self.real(expr.args[0])
        if name == "Piecewise":
            result = self.real(expr.args[-1][0])
            for choice, condition in reversed(expr.args[:-1]):
                result = b.select(self.truth(condition), self.real(choice), result)
            return result
        if name not in _ON_FLOATS:
            raise UnsupportedError(f"the symbolic number {expr} cannot be computed")
        method, parts = getattr(b, _ON_FLOATS[name]), [self.real(arg) for arg in expr.args]
        computed: Value = method(*parts) if len(parts) == 1 else reduce(method, parts)
        return computed

    def truth(self, expr: sympy.Basic) -> bool | Value:
        """A condition: a bool if the bounds of the sizes decide it, else a 0-d tensor."""
        if expr in (sympy.true, sympy.false):
            return bool(expr)
        if isinstance(expr, sympy.And | sympy.Or):
            join = every if isinstance(expr, sympy.And) else some
            return join(self._b, map(self.truth, expr.args))
        if isinstance(expr, sympy.Not):
            inner = self.truth(expr.args[0])
            return not inner if isinstance(inner, bool) else self._b.bitwise_not(inner)
        if not expr.is_Relational:
            raise UnsupportedError(f"the condition {expr} cannot be computed")
        method, swapped = _RELATIONS[expr.rel_op]
        sides = expr.args[::-1] if swapped else expr.args
        left, right = map(self.polynomial, sides)
        if left is None or right is None:
            result: Value = getattr(self._b, method)(*map(self.real, sides))
            return result
        return compare(self._b, method, left, right)

    def spell(self, expr: sympy.Basic) -> str:
        """`expr` for a message, in the names that the user gave to the sizes."""
        names = {s: sympy.Symbol(str(self.dims.get(s, s))) for s in expr.free_symbols}
        if expr.is_Relational:
            return f" {expr.rel_op} ".join(str(side.xreplace(names)) for side in expr.args)
        return str(expr.xreplace(names))


def compare(b: Builder, method: str, left: Dim, right: Dim) -> bool | Value:
    """One of the builder's comparisons, on sizes."""
    low, high = bounds(right - left)
    for side, sign in ((right, 1), (left, -1)):
        if isinstance(side, int) and side > _BEYOND_ANY_SIZE and low != high:
            low = high = sign
    apart = differ(left, right) or low > 0 or high < 0
    true, false = {
        "equal": (low == high == 0, apart),
        "not_equal": (apart, low == high == 0),
        "less": (low > 0, high <= 0),
        "less_equal": (low >= 0, high < 0),
    }[method]
    if true or false:
        return true
    result: Value = getattr(b, method)(left, right)
    return result


def every(b: Builder, conditions: Iterable[bool | Value]) -> bool | Value:
    return _join(b.bitwise_and, conditions, decisive=False)


def some(b: Builder, conditions: Iterable[bool | Value]) -> bool | Value:
    return _join(b.bitwise_or, conditions, decisive=True)


def _join(
    method: Callable[[Value, Value], Value], conditions: Iterable[bool | Value], decisive: bool
) -> bool | Value:
    open_ones = []
    for condition in conditions:
        if condition is decisive:
            return decisive
        if isinstance(condition, Value):
            open_ones.append(condition)
    return reduce(method, open_ones) if open_ones else not decisive


def enforce(b: Builder, condition: bool | Value, message: str) -> None:
    """Makes a call fail with `message` unless `condition` holds."""
    if condition is not True:
        b.check(b.constant(False) if condition is False else condition, message=message)
