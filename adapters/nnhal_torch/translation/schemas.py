"""What an ATen operator's schema says about a call of it."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch

from nnhal import UnsupportedError
from nnhal_torch.internals import schema_of

# Lowerings never see these. A result's element type is in `Site.dtype`, and the others say where
# and how elements are stored.
_IMPLIED = frozenset(
    ["dtype", "out_dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"]
)


def spelled_out(
    op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], with_implied: bool = False
) -> tuple[list[Any], dict[str, Any]]:
    """Every argument of a call, defaults included; by keyword only where the schema demands it."""
    positional, keywords = [], {}
    for place, argument in enumerate(schema_of(op).arguments):
        if argument.name in _IMPLIED and not with_implied:
            continue
        given = (
            args[place] if place < len(args) else kwargs.get(argument.name, argument.default_value)
        )
        if argument.kwarg_only:
            keywords[argument.name] = given
        else:
            positional.append(given)
    return positional, keywords


@cache
def written_arguments(op: Any) -> tuple[tuple[int, str], ...]:
    """The place and name of each argument that the operator changes."""
    return tuple(
        (place, argument.name)
        for place, argument in enumerate(schema_of(op).arguments)
        if argument.alias_info and argument.alias_info.is_write
    )


@cache
def functional_form(op: Any) -> Any:
    """The operator that returns what `op` writes: `add` for `add_` and for `add.out`."""
    name = op.overloadpacket.__name__
    name = f"__{name[3:]}" if name.startswith("__i") else name
    name = name if name.endswith("__") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, op.namespace), name, None)
    for overload in packet.overloads() if packet else ():
        candidate = getattr(packet, overload)
        if not written_arguments(candidate) and _inputs(candidate) == _inputs(op):
            return candidate
    raise UnsupportedError(f"{op} changes a tensor in place, and has no form that does not")


def _inputs(op: Any) -> list[str]:
    """The types of the arguments, without those that an `out=` tensor stands for."""
    return [
        str(argument.type)
        for argument in schema_of(op).arguments
        if not (argument.is_out or (argument.kwarg_only and argument.name in _IMPLIED))
    ]
