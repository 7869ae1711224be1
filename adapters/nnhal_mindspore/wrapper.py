"""A cell that takes only tensors, by position. MindSpore compiles this file's source."""

from collections.abc import Mapping, Sequence
from typing import Any

import mindspore

from nnhal.adapter import Slot

# An export keeps only the values of a dict, so one leaves as this word, its keys and its values.
_DICT = "nnhal.dict"


def _plan(item: Any) -> tuple[Any, ...]:
    """In tuples, which are constants to MindSpore's compiler."""
    if isinstance(item, Slot):
        return "tensor", item.index
    if isinstance(item, Mapping):
        return "dict", tuple(map(_plan, item.values())), tuple(item)
    if isinstance(item, tuple | list):
        return "tuple" if isinstance(item, tuple) else "list", tuple(map(_plan, item))
    return "constant", item


def _filled(plan: Any, tensors: Any) -> Any:
    if plan[0] == "tensor":
        return tensors[plan[1]]
    if plan[0] == "constant":
        return plan[1]
    items = [_filled(part, tensors) for part in plan[1]]
    if plan[0] == "dict":
        return {plan[2][i]: items[i] for i in range(len(items))}
    return tuple(items) if plan[0] == "tuple" else items


def _tagged(result: Any) -> Any:
    if isinstance(result, dict):
        return _DICT, tuple(result.keys()), _tagged(tuple(result.values()))
    if isinstance(result, tuple):
        return tuple([_tagged(item) for item in result])
    return [_tagged(item) for item in result] if isinstance(result, list) else result


def untagged(result: Any) -> Any:
    """The cell's own results, from those of a `Flattened`."""
    if not isinstance(result, tuple | list):
        return result
    items = type(result)(map(untagged, result))
    tagged = len(items) == 3 and isinstance(items[0], str) and items[0] == _DICT
    return dict(zip(items[1], items[2], strict=True)) if tagged else items


class Flattened(mindspore.nn.Cell):  # type: ignore[misc]
    """Each conversion has a new one, since MindSpore would reuse what it compiled for a cell."""

    def __init__(self, cell: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        super().__init__(auto_prefix=False)
        self.cell, self.positional, self.named = cell, _plan(args), _plan(kwargs)

    def construct(self, *tensors: Any) -> Any:
        args = _filled(self.positional, tensors)
        kwargs = _filled(self.named, tensors)
        return _tagged(self.cell(*args, **kwargs))
