"""Operators that other packages define: how one is declared, and how it is found."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar, dataclass_transform

from nnhal.errors import Error, UnsupportedError
from nnhal.graph.attributes import Kind
from nnhal.graph.extension import LAYOUTS, dtypes_of
from nnhal.graph.nodes import Operator
from nnhal.graph.operator import OPERATORS, Composite, HostOperator, family

GROUP = "nnhal.operators"
NAME = re.compile(r"(?:[A-Za-z_][A-Za-z0-9_]*\.)+[A-Za-z_][A-Za-z0-9_]*")
VERSIONS = range(1, 2**31)
KINDS: tuple[Kind, ...] = ("bool", "int", "float", "str", "dtype")
_MEMBERS = frozenset({*dir(Operator), "name", "number", "since", "infer", "reference", "decompose"})

_Definition = TypeVar("_Definition", bound=type[Operator])

# By name, then by the module and class that define it: running a definition again replaces it.
_defined: dict[str, dict[tuple[str, str, int], type[Operator]]] = {}


@dataclass_transform(frozen_default=True, kw_only_default=True)
def custom(
    namespace: str, *, version: int = 1, name: str | None = None
) -> Callable[[_Definition], _Definition]:
    """Makes a definition the operator `namespace.name`, where `name` is the class's by default."""

    def register(cls: _Definition) -> _Definition:
        short = name or cls.__name__
        cls.name, cls.namespace, cls.version = f"{namespace}.{short}", namespace, version
        cls.number, cls.since = 0, 1
        if clash := [field for field in _own_fields(cls) if not can_name_attribute(field)]:
            raise TypeError(f"{cls.name}: an attribute cannot be called {', '.join(clash)}")
        family(cls)
        cls.dtypes = dtypes_of(cls.dtypes)
        if problem := next(_problems(cls, short), None):
            raise TypeError(f"{cls.name}: {problem}")
        define(cls)
        return cls

    return register


def define(cls: type[Operator]) -> None:
    """Makes a finished definition known, such as one that came from another process."""
    _defined.setdefault(cls.name, {})[cls.__module__, cls.__qualname__, cls.version] = cls


def can_name_attribute(name: str) -> bool:
    """An attribute is a field of the definition, so it cannot be called like another member."""
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)) and name not in _MEMBERS


def _own_fields(cls: type) -> list[str]:
    hints = cls.__annotations__.items()
    return [name for name, hint in hints if "ClassVar" not in str(hint)]


def _problems(cls: type[Operator], short: str) -> Iterator[str]:
    if not NAME.fullmatch(cls.name) or "." in short:
        yield "a namespace and a name have ASCII letters, digits and '_', and a namespace dots"
    if type(cls.version) is not int or cls.version not in VERSIONS:
        yield f"the version must be a positive integer, not {cls.version!r}"
    if issubclass(cls, (HostOperator, *OPERATORS.values())):
        yield "derive it from Operator, Composite or Elementwise"
    for needed in ("infer", "reference", *["decompose"] * issubclass(cls, Composite)):
        if not hasattr(cls, needed):
            yield f"it lacks the method {needed}"
    if hasattr(cls, "decompose") and not issubclass(cls, Composite):
        yield "it has a decomposition, so derive it from Composite"
    operands = cls.operands()
    if not operands or operands[0].default is not operands[0].empty:
        yield "infer must take at least one input"
    for attribute in cls.schema():
        if attribute.kind not in KINDS or (attribute.many and attribute.kind == "str"):
            yield f"the attribute {attribute.name} must be a string, or numbers, flags or dtypes"
    drivers = [kernel.driver for kernel in cls.kernels]
    for kernel in cls.kernels:
        where = f"the kernel for {kernel.driver}"
        if drivers.count(kernel.driver) > 1:
            yield f"it has two kernels for {kernel.driver}"
        if extra := [str(dtype) for dtype in kernel.dtypes if dtype not in cls.dtypes]:
            yield f"{where} declares {', '.join(extra)}, which the prototype does not take"
        for operand, layout in kernel.layouts.items():
            if operand not in [parameter.name for parameter in operands]:
                yield f"{where} has a layout for '{operand}', which is no input of the prototype"
            if layout not in LAYOUTS:
                yield f"{where} has the layout '{layout}'; there are {', '.join(LAYOUTS)}"


@cache
def _entries() -> dict[str, list[EntryPoint]]:
    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=GROUP):
        found.setdefault(entry.name, []).append(entry)
    return found


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def names() -> list[str]:
    """Those of the installed operators, and of the ones defined in this process."""
    return sorted(_entries().keys() | _defined.keys())


def package_of(name: str) -> str:
    """The installed package that has the operator, or an empty string."""
    return next(map(_package, _entries().get(name, ())), "")


def _load(entry: EntryPoint) -> list[type[Operator]]:
    where = f"the operator {entry.name} of the package {_package(entry)}"
    try:
        loaded = entry.load()
    except Exception as error:
        reason = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise UnsupportedError(
            f"cannot load {where}: {reason}. Repair the package, or uninstall it."
        ) from error
    found = list(loaded) if isinstance(loaded, tuple | list) else [loaded]
    known = _defined.get(entry.name, {}).values()
    if not found or not all(definition in known for definition in found):
        raise UnsupportedError(
            f"cannot load {where}: its entry point gives {loaded!r}, which is not a class that "
            f"nnhal.ops.custom has named {entry.name}"
        )
    return found


def versions(name: str) -> dict[int, type[Operator]]:
    """The operator's definitions, oldest first. It imports only what an installed package names."""
    entries = _entries().get(name, [])
    if len(entries) > 1:
        packages = " and ".join(sorted(map(_package, entries)))
        raise UnsupportedError(
            f"the packages {packages} both define the operator {name}. Uninstall one of them."
        )
    for entry in entries:
        _load(entry)
    found: dict[int, type[Operator]] = {}
    for cls in _defined.get(name, {}).values():
        if (other := found.setdefault(cls.version, cls)) is not cls:
            raise UnsupportedError(
                f"{other.__module__}.{other.__qualname__} and {cls.__module__}.{cls.__qualname__} "
                f"both define version {cls.version} of the operator {name}. Rename one of them."
            )
    return dict(sorted(found.items()))


def find(name: str, version: int | None = None) -> type[Operator]:
    """The definition of a built-in or a custom operator: by default its newest version."""
    if name in OPERATORS:
        return OPERATORS[name]
    found = versions(name)
    if (version := version or max(found, default=None)) not in found:
        raise UnsupportedError(absence(name, version, ""))
    return found[version]


def absence(name: str, version: int | None, package: str) -> str:
    """Says what is missing for an operator that has no definition here."""
    wanted = name if version is None else f"version {version} of {name}"
    if others := ", ".join(map(str, versions(name))):
        return f"needs {wanted}, but {package_of(name) or 'this process'} has version {others}"
    where = f"the package {package}, which" if package else "a package that"
    return f"needs {wanted}, from {where} is not installed"


@cache
def _load_all() -> None:
    for entry in (entry for entries in _entries().values() for entry in entries):
        try:
            _load(entry)
        except UnsupportedError as error:
            warnings.warn(str(error), stacklevel=2)


def custom_definitions() -> list[type[Operator]]:
    """Those of this process and of all packages, of which a broken one gets a warning."""
    _load_all()
    return [cls for found in _defined.values() for cls in found.values()]
