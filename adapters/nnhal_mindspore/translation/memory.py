"""Tensors that operators change in place, as `x += y` does.

A write gives one tensor a new value. Any other that may share its memory is then out of date, and
reading it is refused.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

from nnhal import UnsupportedError, Value

_WAY_OUT = "Use the form that gives a new tensor, such as `x = x + y` for `x += y`."


@dataclass(eq=False)
class Block:
    """A piece of memory. An input's is not `writable`."""

    birth: int
    writable: bool
    version: int = 0


@dataclass(eq=False)
class Tensor:
    """Also a number that only a run can tell. `seen` has the version of each block it may be in."""

    value: Value
    seen: dict[Block, int]
    birth: int

    def read(self) -> Value:
        if any(block.version != version for block, version in self.seen.items()):
            raise UnsupportedError(
                f"it reads a tensor that was changed in place through a view of it. {_WAY_OUT}"
            )
        return self.value


class Escapes(Exception):
    """A branch or a round writes a tensor from outside. It must be traced again, and carry that."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


class Memory:
    def __init__(self) -> None:
        self._clock = count(1)
        # When the innermost branch or round began, and what it carries.
        self._start = 0
        self._carried: Sequence[Tensor] = ()

    def new(self, value: Value, writable: bool = True) -> Tensor:
        block = Block(next(self._clock), writable)
        return Tensor(value, {block: 0}, block.birth)

    def view(self, value: Value, of: Iterable[Tensor]) -> Tensor:
        seen = {block: block.version for tensor in of for block in tensor.seen}
        return Tensor(value, seen, next(self._clock)) if seen else self.new(value)

    def write(self, tensor: Tensor, value: Value) -> None:
        if not all(block.writable for block in tensor.seen):
            raise UnsupportedError(f"it changes an input of the model in place. {_WAY_OUT}")
        if tensor not in self._carried:
            if tensor.birth < self._start:
                raise Escapes(tensor)
            if any(block.birth < self._start for block in tensor.seen):
                raise UnsupportedError(
                    f"it changes in place what may be a view from outside its branch. {_WAY_OUT}"
                )
        for block in tensor.seen:
            block.version = tensor.seen[block] = next(self._clock)
        tensor.value = value

    @contextmanager
    def region(self, carried: Sequence[Tensor]) -> Iterator[None]:
        """A branch or a round. What it writes into `carried` is undone at its end."""
        outer = self._start, self._carried
        saved = [(tensor, tensor.value, dict(tensor.seen)) for tensor in carried]
        versions = {block: block.version for tensor in carried for block in tensor.seen}
        self._start, self._carried = next(self._clock), carried
        try:
            yield
        finally:
            self._start, self._carried = outer
            for tensor, value, seen in saved:
                tensor.value, tensor.seen = value, seen
            for block, version in versions.items():
                block.version = version
