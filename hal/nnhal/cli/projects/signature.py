"""The inputs, outputs, attributes and element types that a new operator is asked to have."""

import json
import keyword
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnhal.errors import InvalidArgumentError, InvalidModelError, UnsupportedError
from nnhal.graph.attributes import Attribute, Kind
from nnhal.graph.custom import can_name_attribute
from nnhal.graph.types import DType, as_dtype

_KINDS: dict[str, tuple[Kind, bool]] = {
    **dict.fromkeys(("str", "string"), ("str", False)),
    **dict.fromkeys(("int32", "int64"), ("int", False)),
    **dict.fromkeys(("float32", "float64", "double"), ("float", False)),
    **{kind: (kind, False) for kind in ("int", "float", "bool")},
    **{
        form.format(kind): (kind, True)
        for kind in ("int", "float", "bool")
        for form in ("{}s", "{}[]", "list[{}]", "tuple[{},...]")
    },
}
_SHORTHANDS = {"float": "float32", "half": "float16", "double": "float64", "int": "int32"}
_SHORTHANDS |= {f"{stem}{bits}": f"float{bits}" for stem in ("f", "fp") for bits in (16, 32, 64)}
# Any other comma belongs to a default.
_NEXT_ATTRIBUTE = re.compile(r",\s*(?=[A-Za-z]\w*[:=])")
# What the generated definition calls other things.
_TAKEN = {"self", "cls", "builder", "draw", "ops", "np", "files", "classmethod", "zip"}
_TAKEN |= {"int", "float", "bool", "str", "tuple"}
_MOST = 32


@dataclass(frozen=True)
class Signature:
    """An attribute's `default` is None where it has none."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: tuple[Attribute, ...]
    dtypes: tuple[DType, ...]


def parse_signature(
    inputs: Sequence[str], outputs: Sequence[str], attributes: Sequence[str], dtypes: Sequence[str]
) -> Signature:
    """From the words of the command line. Each may hold several, between commas."""
    spec = Signature(
        _tensors(inputs, "x", "--inputs"),
        _tensors(outputs, "y", "--outputs"),
        tuple(_attribute(text) for word in attributes for text in _NEXT_ATTRIBUTE.split(word)),
        tuple(dict.fromkeys(map(_dtype, _split(dtypes or ["float32"])))),
    )
    names = [*spec.inputs, *spec.outputs, *(a.name for a in spec.attributes)]
    for name in names:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
            problem = "use ASCII letters, digits and '_', with a letter first"
        elif keyword.iskeyword(name) or name in _TAKEN:
            problem = f"Python or the template has a use for it; try {name}_"
        elif names.count(name) > 1:
            problem = "it is given twice"
        else:
            continue
        raise InvalidArgumentError(f"{name!r} cannot name a tensor or an attribute: {problem}")
    for name in (a.name for a in spec.attributes if not can_name_attribute(a.name)):
        raise InvalidArgumentError(f"every operator has a member called '{name}'; try {name}_")
    return spec


def _split(words: Sequence[str]) -> list[str]:
    return [item.strip() for word in words for item in word.split(",")]


def _tensors(words: Sequence[str], stem: str, flag: str) -> tuple[str, ...]:
    names = _split(words or ["1"])
    counted = len(names) == 1 and re.fullmatch(r"-?[0-9]{1,9}", names[0])
    count = int(names[0]) if counted else len(names)
    if not 1 <= count <= _MOST:
        raise InvalidArgumentError(f"{flag} takes 1 to {_MOST} names, or how many there are")
    if not counted:
        return tuple(names)
    return (stem,) if count == 1 else tuple(f"{stem}{i}" for i in range(count))


def _dtype(name: str) -> DType:
    try:
        return as_dtype(_SHORTHANDS.get(name.lower(), name.lower()))
    except UnsupportedError as error:
        raise InvalidArgumentError(f"--dtypes: {error}") from None


def _attribute(text: str) -> Attribute:
    """`NAME[:TYPE][=DEFAULT]`. Without a type it has its default's, or else is a float."""
    head, equals, written = text.partition("=")
    name, _, declared = (part.replace(" ", "") for part in head.partition(":"))
    if not declared and written in _KINDS:
        declared, equals = written, ""
    declared = declared.lower() or (_type_of(written) if equals else "float")
    if declared not in _KINDS:
        raise InvalidArgumentError(
            f"--attribute {text}: the type must be int, float, bool, str, ints, floats or bools"
        )
    attribute = Attribute(name, *_KINDS[declared], (), None)
    if not equals:
        return attribute
    try:
        value = written if attribute.kind == "str" else _literal(written, attribute.many)
        default = attribute.convert(value)
    except (InvalidModelError, ValueError):
        raise InvalidArgumentError(f"--attribute {text}: {written!r} is no {declared}") from None
    return attribute._replace(default=default)


def _literal(text: str, many: bool) -> Any:
    if many:
        return [_literal(item, False) for item in text.strip("[]() ").split(",") if item.strip()]
    try:
        return json.loads(text.lower())
    except ValueError:
        return float(text)


def _type_of(text: str) -> str:
    many = "," in text or text.startswith(("[", "("))
    try:
        kinds = {type(item).__name__ for item in _literal(text, True)}
    except ValueError:
        return "str"
    if not (kinds or many) or not kinds <= {"int", "float", "bool"}:
        return "str"
    return ("float" if "float" in kinds else "bool" if kinds == {"bool"} else "int") + "s" * many


def literal(value: Any) -> str:
    """An attribute's value as Python source."""
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return json.dumps(value) if isinstance(value, str) and value.isascii() else ascii(value)
