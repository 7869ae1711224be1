"""Which value each tensor holds, as views share memory and operators write to it.

A view remembers how it was made from its parent. Writing to it computes the parent's new value,
and so on up to the tensor that owns the memory. Other views are made again when they are next read.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from nnhal import Builder, UnsupportedError, Value
from nnhal.adapter import product


@dataclass(frozen=True)
class View:
    """`take(parent)` gives the view. `put(parent, view)`, if there is one, undoes that."""

    take: Callable[[Value], Value]
    put: Callable[[Value, Value], Value] | None = None


@dataclass(eq=False)
class Owner:
    """`value` starts as a function for a weight, so that one which is never read is not copied."""

    value: Value | Callable[[], Value]
    strides: tuple[Any, ...]
    writes: int = 0
    # Those that share memory with it in PyTorch, and not here. A write makes them `stale`.
    linked: list["Owner"] = field(default_factory=list)
    stale: bool = False

    @property
    def owner(self) -> "Owner":
        return self


@dataclass(eq=False)
class _Borrower:
    value: Value
    parent: "Owner | _Borrower"
    view: View
    owner: Owner
    writes: int


class Memory:
    def __init__(self, b: Builder) -> None:
        self._b = b
        # The tensors are kept so that their ids stay theirs.
        self._cells: dict[int, tuple[torch.Tensor, Owner | _Borrower]] = {}

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._cells

    def owner(self, tensor: torch.Tensor) -> Owner:
        return self._cell(tensor).owner

    def changed(self, tensor: torch.Tensor) -> bool:
        """Whether a tensor that began as the owner of its memory was written to, or reshaped."""
        cell = self._cell(tensor)
        return cell is not cell.owner or cell.writes > 0 or cell.owner.stale

    def own(self, tensor: torch.Tensor, value: Value | Callable[[], Value]) -> None:
        self._cells[id(tensor)] = tensor, Owner(value, tensor.stride())

    def borrow(self, tensor: torch.Tensor, value: Value, parent: torch.Tensor, view: View) -> None:
        cell = self._cell(parent)
        self._cells[id(tensor)] = (
            tensor,
            _Borrower(value, cell, view, cell.owner, cell.owner.writes),
        )

    def borrow_storage(self, tensor: torch.Tensor, sibling: torch.Tensor, view: View) -> None:
        """Makes `tensor` a view of all the memory behind `sibling`."""
        owner = self.owner(sibling)
        value = view.take(self._read(owner))
        self._cells[id(tensor)] = tensor, _Borrower(value, owner, view, owner, owner.writes)

    def link(self, copies: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]) -> None:
        """For copies that stand for views."""
        owners = [*map(self.owner, sources)]
        for source in {*owners, *(other for owner in owners for other in owner.linked)}:
            for copy in map(self.owner, copies):
                source.linked.append(copy)
                copy.linked.append(source)

    def redirect(self, tensor: torch.Tensor, target: torch.Tensor) -> None:
        self._cells[id(tensor)] = tensor, self._cell(target)

    def read(self, tensor: torch.Tensor) -> Value:
        return self._read(self._cell(tensor))

    def write(self, tensor: torch.Tensor, value: Value) -> None:
        cell = self._cell(tensor)
        while isinstance(cell, _Borrower):
            parent = self._read(cell.parent)
            put = cell.view.put
            value = put(parent, value) if put else self._scatter(parent, cell.view, value)
            cell = cell.parent
        cell.value = value
        cell.writes += 1
        for other in cell.linked:
            other.stale = True

    def _cell(self, tensor: torch.Tensor) -> Owner | _Borrower:
        return self._cells[id(tensor)][1]

    def _read(self, cell: Owner | _Borrower) -> Value:
        if cell.owner.stale:
            raise UnsupportedError(
                "a tensor is changed in place across view_as_real or conj, and then read; clone it"
            )
        if isinstance(cell, _Borrower) and cell.writes != cell.owner.writes:
            cell.value, cell.writes = cell.view.take(self._read(cell.parent)), cell.owner.writes
        elif isinstance(cell, Owner) and not isinstance(cell.value, Value):
            cell.value = cell.value()
        assert isinstance(cell.value, Value)
        return cell.value

    def _scatter(self, parent: Value, view: View, value: Value) -> Value:
        """Undoes any view: the same view of the numbers 0, 1, 2... tells where elements lie."""
        b, count = self._b, product(parent.shape)
        places = view.take(b.reshape(b.iota(count=count), shape=parent.shape))
        flat = (b.reshape(x, shape=[product(x.shape)]) for x in (parent, places, value))
        return b.reshape(b.scatter_elements(*flat, axis=0), shape=parent.shape)
