"""How a framework's operator becomes a custom one, and what a framework needs to call one."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy.typing as npt

from nnhal.errors import InvalidModelError, UnsupportedError
from nnhal.graph import custom, extension
from nnhal.graph.dims import Dim
from nnhal.graph.nodes import Operator, Value, own_faults
from nnhal.model.builder import Builder
from nnhal.model.model import Model

NO_MAPPING = "no installed operator package maps it (see `nnhal op list`)"


@dataclasses.dataclass(frozen=True)
class CustomLowering:
    definition: type[Operator]
    lower: Callable[..., Any] | None = None

    def __call__(
        self,
        b: Builder,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Any],
        implied: Collection[str] = (),
    ) -> list[Value]:
        """An input that is left out is None. `implied` attributes only repeat what inputs tell."""
        if self.lower is not None:
            with own_faults(self.definition, "lower"):
                given = self.lower(b, list(inputs), dict(attributes))
                results = [given] if isinstance(given, Value) else list(given)
                if not all(isinstance(result, Value) for result in results):
                    raise TypeError(f"it must give the builder's values, not {given!r}")
            return results
        name, operands = self.definition.name, [x for x in inputs if x is not None]
        if None in inputs[: len(operands)]:
            raise UnsupportedError(f"{name} can leave out only its last inputs")
        schema = {attribute.name: attribute for attribute in self.definition.schema()}
        if unknown := sorted(attributes.keys() - schema.keys() - set(implied)):
            raise UnsupportedError(f"{name} has no attribute {', '.join(unknown)}")
        values = {key: value for key, value in attributes.items() if key in schema}
        for key, attribute in schema.items():
            if attribute.default is dataclasses.MISSING and key not in values:
                raise InvalidModelError(f"{name} needs the attribute {key}")
            # TFLite's converter stores no lists, so they may come as JSON.
            if attribute.many and isinstance(values.get(key), str):
                with suppress(ValueError, RecursionError):
                    values[key] = json.loads(values[key])
        return list(b.apply(self.definition(**values), *operands))


def custom_lowering(framework: str, name: str, version: int | None = None) -> CustomLowering | None:
    """What an operator package maps `name` to. `version` picks among an operator's versions."""
    found: dict[type[Operator], extension.Mapping] = {
        definition: mapping
        for definition in custom.custom_definitions()
        for mapping in definition.mappings
        if (mapping.framework, mapping.name) == (framework, name)
    }
    names = sorted({definition.name for definition in found})
    if len(names) > 1:
        claims = " and ".join(f"{n} ({custom.package_of(n) or 'this process'})" for n in names)
        raise UnsupportedError(f"{claims} both map it. Uninstall one of them.")
    if not names:
        return None
    versions = {v: cls for v, cls in custom.versions(names[0]).items() if cls in found}
    definition = versions.get(version or 0, versions[max(versions)])
    return CustomLowering(definition, found[definition].lower)


def model_of(op: Operator, inputs: Sequence[tuple[npt.DTypeLike, Sequence[Dim | str]]]) -> Model:
    """`op` alone, for inputs of these element types and shapes."""
    b = Builder()
    values = [b.input(f"x{i}", dtype, shape) for i, (dtype, shape) in enumerate(inputs)]
    for i, value in enumerate(b.apply(op, *values)):
        b.output(f"y{i}", value)
    return b.build()
