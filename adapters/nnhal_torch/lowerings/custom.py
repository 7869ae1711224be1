"""Operators that an operator package maps to its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from nnhal import UnsupportedError, Value
from nnhal.adapter import CustomLowering, Expr, custom_lowering
from nnhal_torch.internals import schema_of
from nnhal_torch.lowerings.registry import Site
from nnhal_torch.tensors import numpy_dtype

# The operators that `custom_op` has registered, by their names in PyTorch.
REGISTERED: dict[str, CustomLowering] = {}


def mapped_lowering(op: Any) -> Callable[..., list[Value]] | None:
    """It takes every argument of the schema."""
    name, overload = schema_of(op).name, schema_of(op).overload_name
    names = [f"{name}.{overload}", name] if overload else [name]
    found = REGISTERED.get(name) or next(
        filter(None, (custom_lowering("torch", n) for n in names)), None
    )
    return partial(_lower, found, schema_of(op)) if found else None


def _lower(
    lowering: CustomLowering, schema: Any, b: Site, /, *args: Any, **kwargs: Any
) -> list[Value]:
    inputs: list[Value | None] = []
    attributes = {}
    for place, argument in enumerate(schema.arguments):
        given = args[place] if place < len(args) else kwargs[argument.name]
        if "Tensor" in str(argument.type):
            inputs += given if isinstance(given, list | tuple) else [given]
        elif isinstance(given, list | tuple):
            attributes[argument.name] = [_attribute(argument.name, item) for item in given]
        elif given is not None:
            attributes[argument.name] = _attribute(argument.name, given)
    return lowering(b, inputs, attributes)


def _attribute(name: str, given: Any) -> Any:
    if isinstance(given, Value | Expr):
        raise UnsupportedError(f"{name} must not depend on the sizes or the data")
    return numpy_dtype(given) if isinstance(given, torch.dtype) else given
