"""Finds the installed adapters."""

import warnings
from collections.abc import Iterator
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from nnhal.adapter.hooks import Adapter


@cache
def _entries() -> list[EntryPoint]:
    return sorted(entry_points(group="nnhal.adapters"), key=lambda entry: entry.name)


@cache
def _loaded(entry: EntryPoint) -> Adapter | None:
    try:
        adapter: Adapter = entry.load()()
    except Exception as error:
        warnings.warn(f"skipping the broken adapter '{entry.name}': {error!r}", stacklevel=2)
        return None
    return adapter


def adapters() -> Iterator[tuple[str, Adapter]]:
    """With their names. Each is imported only when its turn comes."""
    return ((entry.name, adapter) for entry in _entries() if (adapter := _loaded(entry)))


_owners: dict[type, Adapter | None] = {}


def adapter_of_tensor(tensor_type: type) -> Adapter | None:
    if tensor_type not in _owners:
        _owners[tensor_type] = next((a for _, a in adapters() if a.owns(tensor_type)), None)
    return _owners[tensor_type]
