"""Options as the pairs of text that other runtimes pass on to a plugin."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from nnhal.compiler.options import Options
from nnhal.errors import InvalidArgumentError

_SEPARATORS = {"devices": ",", "certificates": os.pathsep}
# They need a compiled model of Python's.
_UNUSABLE = ("isolation", "isolation_timeout", "targets", "certifiers")


class PluginOptions(BaseModel):
    """`report` is a file to append to, or "-" for standard error."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    report: str | None = None
    min_operations: NonNegativeInt = 100_000


def settings_of(options: Options | Mapping[str, Any] | None) -> dict[str, str]:
    """Checks them too. A mapping has the fields of `Options`, and those of a plugin."""
    if not isinstance(options, Options | Mapping | None):
        raise InvalidArgumentError(
            f"`options` must be nnhal.Options or a mapping, not {type(options).__name__}"
        )
    given = options.model_dump(exclude_defaults=True) if isinstance(options, Options) else options
    settings: dict[str, str] = {}
    for name, value in (given or {}).items():
        _flatten(name, value, settings)
    read_settings(settings)
    return settings


def _flatten(name: str, value: Any, settings: dict[str, str]) -> None:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            _flatten(f"{name}.{key}", inner, settings)
    elif name.count(".") > 1 and name.startswith("driver_options."):
        settings[name] = json.dumps(value, ensure_ascii=False)
    elif name in _SEPARATORS and isinstance(value, list | tuple):
        settings[name] = _SEPARATORS[name].join(map(str, value))
    elif value is not None:
        settings[name] = str(value)


def read_settings(settings: Mapping[str, str]) -> tuple[Options, PluginOptions]:
    fields: dict[str, Any] = {"op_devices": {}, "driver_options": {}}
    for name, text in settings.items():
        field, _, key = name.partition(".")
        if field in _UNUSABLE and text.lower() != "none":
            raise InvalidArgumentError(f"the option '{field}' does not work in a plugin")
        if field == "driver_options" and "." in key:
            driver, _, own = key.partition(".")
            fields[field].setdefault(driver, {})[own] = text
            with suppress(ValueError):
                fields[field][driver][own] = json.loads(text)
        elif field == "op_devices" and key:
            fields[field][key] = text
        else:
            fields[name] = text.split(_SEPARATORS[name]) if name in _SEPARATORS else text
    own_fields = {name: fields.pop(name) for name in PluginOptions.model_fields if name in fields}
    try:
        return Options.model_validate(fields, strict=False), PluginOptions(**own_fields)
    except ValidationError as error:
        problems = (f"the option '{e['loc'][0]}': {e['msg']}" for e in error.errors())
        raise InvalidArgumentError("; ".join(problems)) from None
