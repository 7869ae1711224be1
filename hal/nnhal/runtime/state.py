"""The state of a compiled model, read as it is asked for."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

import _nnhal
from nnhal.graph.types import Array
from nnhal.runtime.signature import Signature


def read_states(instance: _nnhal.Instance, names: Collection[str]) -> dict[str, Array]:
    """All at one point between two runs."""
    states = instance.model.host.signature.states
    arrays: list[Any] = [np.empty(0, x.dtype) if n in names else None for n, x in states.items()]
    instance.read_state(arrays)
    found = dict(zip(states, arrays, strict=True))
    return {name: found[name] for name in names}


class State(Mapping[str, Array]):
    """Each lookup waits for the calls that came before it, and gives a copy of the value."""

    def __init__(self, signature: Signature, instance: Callable[[], _nnhal.Instance]) -> None:
        self._types, self._instance = signature.states, instance

    def __getitem__(self, name: str) -> Array:
        return read_states(self._instance(), [name])[name]

    def __contains__(self, name: object) -> bool:
        return name in self._types

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)

    def __repr__(self) -> str:
        return f"<state {', '.join(f'{name!r}: {kind}' for name, kind in self._types.items())}>"
