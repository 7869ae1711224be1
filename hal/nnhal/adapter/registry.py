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


_owners: dict[type, Adapter | None] = {}


def adapter_of_tensor(tensor_type: type) -> Adapter | None:
    if tensor_type not in _owners:
        _owners[tensor_type] = next((a for a in adapters().values() if a.owns(tensor_type)), None)
    return _owners[tensor_type]
