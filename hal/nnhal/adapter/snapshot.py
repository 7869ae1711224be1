"""Undoes what running a model's Python code does to the objects around it."""

import argparse
import contextlib
import functools
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

# Far enough for a list in an object that a layer's hook is a method of.
_DEEPEST = 6
# A container with more items holds data. It is restored, but its items are not searched.
_MOST_SEARCHED = 1024
_ABSENT = object()


@dataclass(frozen=True)
class _Holder:
    """Something that can change: `read` lists what it holds, and `write` takes such a list."""

    read: Callable[[], list[Any]]
    write: Callable[[list[Any]], None]


class Snapshot:
    """The containers, attributes, closures and global variables that `roots` lead to.

    Objects and functions of the standard library and of the packages `closed` are left alone, but
    for instances of `layers`. They are among the `leaves`.
    """

    def __init__(
        self, roots: Iterable[Any], closed: Iterable[str], layers: tuple[type, ...]
    ) -> None:
        self._closed = {*closed, *sys.stdlib_module_names, "nnhal", "numpy"} - {"__main__"}
        self._layers = (*layers, SimpleNamespace, argparse.Namespace)
        self._held: list[tuple[_Holder, list[Any]]] = []
        self.leaves: list[Any] = []
        # A class's member is searched only once some code names it: most methods never run.
        self._classes: set[type] = set()
        self._members: dict[str, list[Any]] = {}
        self._used = {"__call__", "call", "forward"}
        # Imports are not to be undone.
        seen: dict[int, Any] = {id(sys.modules): sys.modules}
        pending = deque((root, _DEEPEST) for root in roots)
        while pending:
            item, depth = pending.popleft()
            if id(item) not in seen and not isinstance(item, int | float | str | None):
                seen[id(item)] = item
                # A layer is as near as a root, however deeply it is nested.
                depth = _DEEPEST if issubclass(type(item), layers) else depth
                parts = list(self._parts(item))
                pending.extend((part, depth - 1) for part in parts if depth)

    def restore(self) -> None:
        for holder, content in self._changed():
            holder.write(content)

    @property
    def changed(self) -> bool:
        return bool(self._changed())

    def _changed(self) -> list[tuple[_Holder, list[Any]]]:
        return [(x, old) for x, old in self._held if [*map(id, x.read())] != [*map(id, old)]]

    def _hold(self, holder: _Holder) -> list[Any]:
        content = holder.read()
        self._held.append((holder, content))
        return content if len(content) <= _MOST_SEARCHED else []

    def _is_open(self, module: object) -> bool:
        # A class may define `__module__` for its instances, and then has a descriptor there.
        return isinstance(module, str) and module.partition(".")[0] not in self._closed

    def _parts(self, item: Any) -> Iterator[Any]:
        kind = type(item)
        if container := _container(item):
            yield from self._hold(container)
            # A framework's list may keep its items in an attribute.
            yield from self._attributes(item)
        elif issubclass(kind, tuple):
            yield from item[:_MOST_SEARCHED]
        elif kind is MethodType:
            yield from (item.__self__, item.__func__)
        elif kind is BuiltinMethodType:
            yield item.__self__
        elif kind is functools.partial:
            yield from (item.func, *item.args, *item.keywords.values())
        elif kind is FunctionType:
            yield from self._variables(item)
        elif issubclass(kind, type | ModuleType):
            return
        elif issubclass(kind, self._layers) or self._is_open(kind.__module__):
            yield from self._attributes(item)
            for base in kind.__mro__:
                if base not in self._classes and self._is_open(base.__module__):
                    self._classes.add(base)
                    for name, member in vars(base).items():
                        self._members.setdefault(name, []).append(member)
            yield from self._used_members()
        else:
            self.leaves.append(item)

    def _used_members(self) -> list[Any]:
        return [x for name in self._used & self._members.keys() for x in self._members.pop(name)]

    def _attributes(self, item: Any) -> list[Any]:
        # Not `getattr`, which would run the object's own code.
        with contextlib.suppress(AttributeError):
            if holder := _container(object.__getattribute__(item, "__dict__")):
                return self._hold(holder)
        return []

    def _variables(self, function: Any) -> Iterator[Any]:
        if not self._is_open(function.__globals__.get("__name__")):
            # A decorator of the framework's, such as `no_grad`, around the user's function.
            yield vars(function).get("__wrapped__")
            return
        yield from (function.__defaults__, function.__kwdefaults__)
        for cell in function.__closure__ or ():
            yield from self._hold(_cell(cell))
        scope = function.__globals__
        names = _names(function.__code__)
        self._used |= names
        yield from self._used_members()
        for value in self._hold(_globals(scope, sorted(names))):
            # Functions of other modules lead into whole libraries.
            if type(value) is not FunctionType or value.__globals__ is scope:
                yield value


def _container(item: Any) -> _Holder | None:
    """It uses the built-in type's methods, since a subclass's may record the change."""
    bases = (OrderedDict, dict, list, set, deque)
    base: Any = next((base for base in bases if issubclass(type(item), base)), None)
    if base is None:
        return None
    keyed = issubclass(base, dict)

    def read() -> list[Any]:
        return list(chain.from_iterable(base.items(item)) if keyed else base.__iter__(item))

    def write(content: list[Any]) -> None:
        base.clear(item)
        if keyed:
            for key, value in zip(content[::2], content[1::2], strict=True):
                base.__setitem__(item, key, value)
        else:
            (set.update if base is set else base.extend)(item, content)

    return _Holder(read, write)


def _cell(cell: CellType) -> _Holder:
    def read() -> list[Any]:
        with contextlib.suppress(ValueError):
            return [cell.cell_contents]
        return []

    def write(content: list[Any]) -> None:
        if content:
            (cell.cell_contents,) = content
        else:
            del cell.cell_contents

    return _Holder(read, write)


def _globals(scope: dict[str, Any], names: list[str]) -> _Holder:
    def write(content: list[Any]) -> None:
        for name, value in zip(names, content, strict=True):
            if value is _ABSENT:
                scope.pop(name, None)
            else:
                scope[name] = value

    return _Holder(lambda: [scope.get(name, _ABSENT) for name in names], write)


def _names(code: CodeType) -> set[str]:
    inner = (_names(x) for x in code.co_consts if isinstance(x, CodeType))
    return set(code.co_names).union(*inner)
