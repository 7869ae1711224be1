"""Finds the installed adapters."""

import warnings
from functools import cache
from importlib.metadata import entry_points

from nnhal.adapter.hooks import Adapter


@cache
def adapters() -> dict[str, Adapter]:
    found = {}
    for entry in sorted(entry_points(group="nnhal.adapters"), key=lambda entry: entry.name):
        try:
            found[entry.name] = entry.load()()
        except Exception as error:
            warnings.warn(f"skipping the broken adapter '{entry.name}': {error!r}", stacklevel=2)
    return found


@cache
def adapter_of_tensor(tensor_type: type) -> Adapter | None:
    return next((adapter for adapter in adapters().values() if adapter.owns(tensor_type)), None)
