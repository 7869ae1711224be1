"""Arguments that are not tensors, which a converted model has built in."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_DEEPEST = 5


class ConstantArgument:
    """An argument as it was when the model was converted."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._fingerprint = _fingerprint(value, _DEEPEST)

    def matches(self, given: Any) -> bool:
        """2 and 2.0 differ, and so do 0.0 and -0.0, and an object and its later self."""
        return _fingerprint(given, _DEEPEST) == self._fingerprint

    def __repr__(self) -> str:
        return repr(self.value)


def _fingerprint(value: Any, depth: int) -> tuple[Any, ...]:
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return kind, value
    if isinstance(value, float | complex):
        return kind, repr(value)
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype, value.shape, value.tobytes()
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        # A framework's tensors compare element by element.
        return kind, id(value)
    if isinstance(value, Mapping):
        return kind, _fingerprint(list(value.items()), depth + 1)
    if isinstance(value, tuple | list | set | frozenset):
        parts = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        return kind, [_fingerprint(part, depth - 1) for part in parts] if depth > 0 else len(value)
    if depth > 0 and hasattr(value, "__dict__") and not callable(value):
        public = {name: x for name, x in vars(value).items() if not name.startswith("__")}
        return kind, value, _fingerprint(public, depth - 1)
    return kind, value
