"""What commands print."""

import json
import math
from collections.abc import Sequence
from typing import Any


def show(as_json: bool, result: Any, lines: Sequence[str]) -> None:
    print(json.dumps(_strict(result), indent=2, default=str) if as_json else "\n".join(lines))


def _strict(item: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(item, dict):
        return {key: _strict(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_strict(value) for value in item]
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item
