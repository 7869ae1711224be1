"""Symbolic sizes: integer polynomials over symbols and a few functions, in a canonical form.

Equal expressions are equal for all sizes. Unequal ones may still agree, so shape inference accepts
what it cannot decide, and the host checks again once the sizes are known.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from nnhal.graph import limits
from nnhal.graph.cached import cached_property

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
Sizes: TypeAlias = Mapping[str, int]
Bounds: TypeAlias = tuple[float, float]
_Monomial: TypeAlias = "tuple[Expr, ...]"
_Terms: TypeAlias = "dict[_Monomial, int]"

# A bound beyond this is loosened, since Python cannot mix a larger integer with an infinity.
_FAR = 1 << 300


class Expr:
    """A size that is known only at run time. Supports `+`, `-`, `*`, `//` and `%`."""

    key: str
    symbols: frozenset[Symbol]
    # How deeply functions are nested in it.
    depth = 0

    @cached_property
    def bounds(self) -> Bounds:
        raise NotImplementedError

    def evaluate(self, sizes: Sizes) -> int:
        return evaluate(self, sizes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.key

    def __bool__(self) -> bool:
        raise TypeError(f"the symbolic size {self} has no truth value")

    def __add__(self, other: Dim) -> Dim:
        terms = dict(_terms(self))
        for monomial, factor in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _polynomial(terms)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, Expr):
            length = len(self.key) * len(_terms(other)) + len(other.key) * len(_terms(self))
            limits.SIZE_LENGTH.check(length, "a product of symbolic sizes")
        terms: _Terms = {}
        for left, a in _terms(self).items():
            for right, b in _terms(other).items():
                monomial = tuple(sorted(left + right, key=repr))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return _polynomial(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self


class Symbol(Expr):
    """A named size between `min` and `max`, inclusive. `example` is a typical value.

    Symbols with the same name are the same symbol.
    """

    def __init__(
        self, name: str, min: int | None = 0, max: int | None = None, example: int | None = None
    ) -> None:
        self.name, self.min, self.max, self.example = name, min, max, example
        self.key = name if name.isidentifier() else repr(name)
        self.symbols = frozenset([self])

    @cached_property
    def bounds(self) -> Bounds:
        return (
            -math.inf if self.min is None else self.min,
            math.inf if self.max is None else self.max,
        )

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return Symbol, (self.name, self.min, self.max, self.example)


class Polynomial(Expr):
    """A sum of products of symbols and calls."""

    def __init__(self, terms: _Terms) -> None:
        limits.SIZE_FACTOR.check(max(map(int.bit_length, terms.values())), "a symbolic size")
        self.depth = max([atom.depth for monomial in terms for atom in monomial])
        self.terms = dict(sorted(terms.items(), key=lambda term: _order(term[0])))
        self.symbols = symbols_of(atom for monomial in terms for atom in monomial)
        self.key = " + ".join(_spell(*term) for term in self.terms.items()).replace("+ -", "- ")
        limits.SIZE_LENGTH.check(len(self.key), "a symbolic size")

    @cached_property
    def bounds(self) -> Bounds:
        low: float = 0
        high: float = 0
        for monomial, factor in self.terms.items():
            term: Bounds = (factor, factor)
            for atom in monomial:
                corners = [a * b if a and b else 0 for a in term for b in atom.bounds]
                term = _loosened(min(corners), max(corners))
            low, high = low + term[0], high + term[1]
        return low, high


class Call(Expr):
    """One of `FUNCTIONS`, applied to sizes that do not let it simplify."""

    def __init__(self, function: str, *args: Dim) -> None:
        self.function, self.args = function, args
        self.symbols = symbols_of(args)
        if function == "//":
            a, b = (f"({arg!r})" if isinstance(arg, Polynomial) else repr(arg) for arg in args)
            self.key = f"({a} // {b})"
        else:
            self.key = f"{function}({', '.join(map(repr, args))})"
        self.depth = 1 + max(arg.depth for arg in args if isinstance(arg, Expr))
        limits.SIZE_LENGTH.check(len(self.key), "a symbolic size")
        limits.SIZE_DEPTH.check(self.depth, "a symbolic size")

    @cached_property
    def bounds(self) -> Bounds:
        lows, highs = zip(*map(bounds, self.args), strict=True)
        if self.function == "min":
            return min(lows), min(highs)
        if self.function == "max":
            return max(lows), max(highs)
        if self.function == "broadcast":
            return min(lows), max(highs)
        if self.function == "if_negative":
            return min(lows[1:]), max(highs[1:])
        divisor = self.args[1]
        if isinstance(divisor, int) and divisor > 0:
            low, high = (b if math.isinf(b) else b // divisor for b in (lows[0], highs[0]))
            return low, high
        return (0, highs[0]) if min(lows) >= 0 else (-math.inf, math.inf)


def substitute(
    dim: Dim, symbols: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]]
) -> Any:
    """`dim` in numbers, or a framework's own symbolic sizes. `functions` stand for `FUNCTIONS`."""
    if isinstance(dim, Symbol):
        return symbols[dim.name]
    if isinstance(dim, Call):
        return functions[dim.function](*(substitute(x, symbols, functions) for x in dim.args))
    if not isinstance(dim, Polynomial):
        return dim
    total = 0
    for monomial, term in dim.terms.items():
        for atom in monomial:
            term = term * substitute(atom, symbols, functions)
        total = total + term
    return total


def evaluate(dim: Dim, sizes: Sizes) -> int:
    return int(substitute(dim, sizes, FUNCTIONS))


def static(shape: Iterable[Dim], sizes: Sizes | None = None) -> tuple[int, ...]:
    """`shape` as numbers; `sizes` has a value for each symbol in it."""
    known = sizes or {}
    return tuple([dim.evaluate(known) if isinstance(dim, Expr) else dim for dim in shape])


def bounds(dim: Dim) -> Bounds:
    """The least and the greatest value that `dim` can have; either may be infinite."""
    return dim.bounds if isinstance(dim, Expr) else (dim, dim)


def symbols_of(dims: Iterable[Dim]) -> frozenset[Symbol]:
    return frozenset().union(*(dim.symbols for dim in dims if isinstance(dim, Expr)))


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def differ(a: Dim, b: Dim) -> bool:
    """Whether `a` and `b` are certainly unequal."""
    low, high = bounds(a - b)
    return low > 0 or high < 0


def minimum(a: Dim, b: Dim) -> Dim:
    for least, other in ((a, b), (b, a)):
        if isinstance(other, Call) and other.function == "max" and least in other.args:
            return least
    low, high = bounds(a - b)
    return a if high <= 0 else b if low >= 0 else _commutative("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    return b if high <= 0 else a if low >= 0 else _commutative("max", a, b)


def if_negative(test: Dim, negative: Dim, otherwise: Dim) -> Dim:
    low, high = bounds(test)
    if low >= 0 or negative == otherwise:
        return otherwise
    return negative if high < 0 else Call("if_negative", test, negative, otherwise)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that `a` and `b` broadcast to, given that they do."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    for capped, size in ((a, b), (b, a)):
        caps = capped.args if isinstance(capped, Call) and capped.function == "min" else ()
        if size in caps and all(bounds(cap)[0] >= 1 for cap in caps if cap != size):
            return size
    return a if differ(a, 1) else b if differ(b, 1) else _commutative("broadcast", a, b)


def floor_divide(a: Dim, b: Dim) -> Dim:
    """`a // b`. Dividing by 0 gives 0, which is what a size inferred beside an empty axis needs."""
    if isinstance(b, Expr):
        exact = _exact_quotient(a, b)
        return Call("//", a, b) if exact is None else exact
    if b == 0:
        return 0
    if not isinstance(a, Expr):
        return int(a // b)
    if b < 0:
        return floor_divide(-a, -b)
    whole: _Terms = {}
    rest: _Terms = {}
    for monomial, factor in _terms(a).items():
        if monomial and factor % b:
            rest[monomial] = factor
        else:
            whole[monomial], rest[monomial] = divmod(factor, b)
    offset = rest.pop((), 0)
    shared = math.gcd(b, *rest.values())
    inner = _polynomial({monomial: factor // shared for monomial, factor in rest.items()})
    offset, b = offset // shared, b // shared
    if isinstance(inner, int):
        return _polynomial(whole)
    if isinstance(inner, Call) and inner.function == "//":
        dividend, divisor = inner.args
        if isinstance(divisor, int):
            return _polynomial(whole) + floor_divide(dividend + offset * divisor, divisor * b)
    return _polynomial(whole) + Call("//", inner + offset, b)


FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "//": floor_divide,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "if_negative": if_negative,
}


def _loosened(low: float, high: float) -> Bounds:
    return (
        -math.inf if low < -_FAR else min(low, _FAR),
        math.inf if high > _FAR else max(high, -_FAR),
    )


def _commutative(function: str, a: Dim, b: Dim) -> Dim:
    for outer, other in ((a, b), (b, a)):
        if isinstance(outer, Call) and outer.function == function and other in outer.args:
            return outer
    return Call(function, *sorted((a, b), key=repr))


def _exact_quotient(a: Dim, b: Expr) -> Dim | None:
    """Polynomial long division; None unless it leaves no remainder."""
    lead, lead_factor = next(iter(_terms(b).items()))
    quotient: Dim = 0
    while a != 0:
        monomial, factor = next(iter(_terms(a).items()))
        atoms = list(monomial)
        for atom in lead:
            if atom not in atoms:
                return None
            atoms.remove(atom)
        if factor % lead_factor:
            return None
        term = _polynomial({tuple(atoms): factor // lead_factor})
        quotient, a = quotient + term, a - term * b
    return quotient


def _terms(dim: Dim) -> _Terms:
    if isinstance(dim, Polynomial):
        return dim.terms
    return {(dim,): 1} if isinstance(dim, Expr) else {(): int(dim)}


def _polynomial(terms: _Terms) -> Dim:
    terms = {monomial: int(factor) for monomial, factor in terms.items() if factor}
    if len(terms) <= 1:
        monomial, factor = next(iter(terms.items()), ((), 0))
        if not monomial:
            return factor
        if len(monomial) == 1 and factor == 1:
            return monomial[0]
    return Polynomial(terms)


def _order(monomial: _Monomial) -> tuple[int, list[str]]:
    return -len(monomial), [atom.key for atom in monomial]


def _spell(monomial: _Monomial, factor: int) -> str:
    atoms = "*".join(atom.key for atom in monomial)
    if not atoms:
        return str(factor)
    return {1: atoms, -1: f"-{atoms}"}.get(factor, f"{factor}*{atoms}")
