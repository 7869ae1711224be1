"""nnhal's adapter for MindSpore. Importing it does not import MindSpore."""

from collections.abc import Callable
from functools import partial
from typing import Any

from nnhal import ops
from nnhal_mindspore.adapter import MindSporeAdapter

__all__ = ["MindSporeAdapter", "custom_primitive"]


def custom_primitive(definition: type[ops.Operator]) -> Callable[..., Any]:
    """A function of a custom operator's attributes that gives a MindSpore primitive.

    The primitive runs in MindSpore, and is exported under the name of the definition's mapping
    from `mindspore`.
    """
    from nnhal_mindspore.registration import Primitive

    return partial(Primitive, definition)
