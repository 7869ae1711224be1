"""Collects unsupported operators, so that one error can list them all."""

from nnhal.errors import UnsupportedError


class Refusals:
    def __init__(self) -> None:
        self._lines: dict[str, None] = {}

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, operator: str, source: str, reason: str) -> None:
        self._lines[f"  {operator} ({source}): {reason}"] = None

    def check(self, way_out: str) -> None:
        """Raises an `UnsupportedError` that ends with the sentence `way_out`, if any was added."""
        if self._lines:
            count = f"{len(self._lines)} operator{'s' * (len(self._lines) > 1)}"
            raise UnsupportedError("\n".join([f"cannot convert {count}:", *self._lines, way_out]))
