"""The builder that lowerings get, and the ways in which they read an argument."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from nnhal import Builder, InvalidModelError, UnsupportedError, Value
from nnhal.adapter import Dim, DType, Expr, Operand, Shape, limits
from nnhal_mindspore.file.records import Opaque

TRAINING = "the model is in training mode. Call set_train(False) before converting or exporting it."


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidModelError(problem)


def only(name: str, given: Any, *supported: Any) -> None:
    if given not in supported:
        raise UnsupportedError(f"{name}={given!r} is not supported")


def named(given: Any, *names: str) -> str:
    """An enumeration's member in lower case. A file has its name, or its place among `names`."""
    name = names[given] if given in range(len(names)) else str(given).lower()
    if not name or name not in names:
        raise UnsupportedError(f"{given!r} is not supported, only {', '.join(filter(None, names))}")
    return name


class Site(Builder):
    """The builder, at a node whose first result has the element type `result`."""

    result: DType | None = None

    @property
    def dtype(self) -> DType:
        if self.result is None:
            raise InvalidModelError("the file gives no type for its result")
        return self.result

    def tensor(self, x: Any) -> Value:
        """A tensor, a size, a number, or a sequence of those."""
        if isinstance(x, Value):
            return x
        if isinstance(x, tuple | list):
            parts = list(map(self.tensor, x))
            return self.stack(parts, 0) if parts else self.constant([], np.int64)
        return self.typed(x, np.int64 if isinstance(self.operand(x), Expr) else _natural(x))

    def operand(self, x: Any) -> Operand:
        if isinstance(x, Opaque):
            raise UnsupportedError(f"an input is {x.description}")
        require(isinstance(x, Value | Expr | int | float), "an input is not a tensor or a number")
        checked: Operand = x
        return checked

    def typed(self, x: Operand, dtype: npt.DTypeLike | None = None) -> Value:
        """A tensor, a size or a number as a tensor of `dtype`, by default the result's."""
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if isinstance(x, Value):
            return self.to(x, dtype)
        if isinstance(x, Expr):
            return self.scalar(x, dtype)
        with np.errstate(all="ignore"):
            return self.constant(np.asarray(x).astype(dtype))

    def expanded(self, x: Value, shape: Sequence[Dim]) -> Value:
        return x if x.shape == tuple(shape) else self.broadcast(x, shape=shape)

    def size_list(self, x: Any) -> Shape:
        """One size or several, in a sequence or a tensor."""
        if isinstance(x, tuple | list):
            return tuple(size for item in x for size in self.size_list(item))
        if isinstance(x, Value):
            return self.dims(self.to(x, np.int64))
        require(isinstance(self.operand(x), int | Expr), f"{x} is not a size")
        return (x,)

    def number_list(self, x: Any) -> list[Any]:
        """One number or several, which no run can change."""
        if isinstance(x, tuple | list):
            return [number for item in x for number in self.number_list(item)]
        known = self.known(x) if isinstance(x, Value) else np.array(self.operand(x))
        if known is None or known.dtype == object:
            raise UnsupportedError("an argument that must be constant depends on sizes or data")
        limits.ENTRIES.check(known.size, "a list")
        return list(known.ravel().tolist())


def _natural(number: float) -> npt.DTypeLike:
    return bool if isinstance(number, bool) else np.int64 if isinstance(number, int) else np.float32


def _single(items: Sequence[Any]) -> Any:
    require(len(items) == 1, f"an argument has {len(items)} numbers in place of one")
    return items[0]


def _tensors(b: Site, x: Any) -> list[Value]:
    if not isinstance(x, tuple | list):
        raise UnsupportedError("a sequence of tensors must have a fixed length")
    return list(map(b.tensor, x))


# By a parameter's annotation.
READERS: dict[str, Callable[[Site, Any], Any]] = {
    "Any": lambda b, x: x,
    "Value": Site.tensor,
    "Operand": Site.operand,
    "Sequence[Value]": _tensors,
    "Dim": lambda b, x: _single(b.size_list(x)),
    "Sequence[Dim]": Site.size_list,
    "int": lambda b, x: int(_single(b.number_list(x))),
    "bool": lambda b, x: bool(_single(b.number_list(x))),
    "float": lambda b, x: float(_single(b.number_list(x))),
    "Sequence[int]": lambda b, x: list(map(int, b.number_list(x))),
    "Sequence[float]": lambda b, x: list(map(float, b.number_list(x))),
}
