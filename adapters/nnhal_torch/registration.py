"""Makes a custom operator one of PyTorch's, for eager calls and for export."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch

import nnhal
from nnhal import ops
from nnhal.adapter import (
    CustomLowering,
    Dim,
    custom_definitions,
    model_of,
    substitute,
)
from nnhal_torch.internals import pytree
from nnhal_torch.lowerings.custom import REGISTERED
from nnhal_torch.tensors import TORCH_DTYPES, from_numpy, numpy_dtype, to_numpy

_TYPES = {"bool": "bool", "int": "int", "float": "float", "str": "str", "dtype": "ScalarType"}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "//": lambda a, b: a // b,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "broadcast": lambda a, b: b if a == 1 else a,
    "if_negative": lambda test, negative, otherwise: negative if test < 0 else otherwise,
}
_functions: dict[type[ops.Operator], Callable[..., Any]] = {}


def torch_name(definition: type[ops.Operator]) -> str:
    """`com_acme::deform_conv` for `com.acme.DeformConv`."""
    short = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", definition.name.rpartition(".")[2]).lower()
    return f"{definition.namespace.replace('.', '_')}::{short}"


def register(definition: type[ops.Operator], outputs: int | None) -> Callable[..., Any]:
    if not definition.namespace:
        raise nnhal.InvalidArgumentError(f"{definition.__name__} is not a custom operator")
    if definition not in _functions:
        _functions[definition] = _define(definition, outputs or _output_count(definition))
        REGISTERED[torch_name(definition)] = CustomLowering(definition)
    return _functions[definition]


def register_mapped() -> None:
    """The operators that an exported program may have had from `custom_op`."""
    for definition in custom_definitions():
        name = torch_name(definition)
        known = hasattr(getattr(torch.ops, name.partition("::")[0]), name.partition("::")[2])
        newest = not known and ops.find(definition.name) is definition
        if newest and ops.Mapping("torch", name) in definition.mappings:
            register(definition, None)


def _output_count(definition: type[ops.Operator]) -> int:
    sample = ops.sample_of(definition)
    return len(sample.op.output_types([operand.type for operand in sample.operands]))


def _schema(definition: type[ops.Operator], outputs: int) -> str:
    """None stands for an attribute's default, since a schema cannot spell every value."""
    arguments = [
        f"Tensor[] {p.name}"
        if p.kind is p.VAR_POSITIONAL
        else f"Tensor {p.name}"
        if p.default is p.empty
        else f"Tensor? {p.name}=None"
        for p in definition.operands()
    ]
    for attribute in definition.schema():
        kind = _TYPES[attribute.kind] + "[]" * attribute.many
        if attribute.default is not dataclasses.MISSING:
            arguments.append(f"{kind}? {attribute.name}=None")
            continue
        if "*" not in arguments and any(text.endswith("=None") for text in arguments):
            arguments.append("*")
        arguments.append(f"{kind} {attribute.name}")
    results = ", ".join(["Tensor"] * outputs)
    return f"({', '.join(arguments)}) -> " + (results if outputs == 1 else f"({results})")


def _define(definition: type[ops.Operator], outputs: int) -> Callable[..., Any]:
    operands = [parameter.name for parameter in definition.operands()]
    names = [*operands, *(attribute.name for attribute in definition.schema())]

    def calling(compute: Callable[..., Sequence[torch.Tensor]]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            given = dict(zip(names, args, strict=False)) | kwargs
            tensors = pytree.tree_leaves([given.pop(name, None) for name in operands])
            plain = pytree.tree_map_only(torch.dtype, numpy_dtype, given)
            op = definition(**{name: x for name, x in plain.items() if x is not None})
            present = [tensor for tensor in tensors if tensor is not None]
            if any(tensor is None for tensor in tensors[: len(present)]):
                raise nnhal.InvalidArgumentError(f"{op.name} can leave out only its last inputs")
            results = compute(op, present)
            return results[0] if outputs == 1 else tuple(results)

        return call

    function: Any = torch.library.custom_op(
        torch_name(definition), calling(_run), mutates_args=(), schema=_schema(definition, outputs)
    )
    function.register_fake(calling(_infer))
    return function  # type: ignore[no-any-return]


@lru_cache(maxsize=32)
def _compiled(op: ops.Operator, types: tuple[Any, ...]) -> nnhal.CompiledModel:
    return nnhal.compile(model_of(op, types), options=nnhal.Options(devices=["cpu"]))


def _run(op: ops.Operator, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    compiled = _compiled(op, tuple((numpy_dtype(x.dtype), tuple(x.shape)) for x in tensors))
    results = compiled.run({f"x{i}": to_numpy(x) for i, x in enumerate(tensors)})
    return [from_numpy(result).to(tensors[0].device) for result in results.values()]


def _infer(op: ops.Operator, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Inference sees a symbol for each of PyTorch's sizes, so that none is fixed to its example."""
    sizes: dict[str, Any] = {}

    def symbolic(size: Any) -> Dim:
        if not isinstance(size, torch.SymInt) or size.node.expr.is_number:
            return int(size)
        name = re.sub(r"\W", lambda match: f"_{ord(match[0])}", f"s{size.node.expr}")
        sizes[name] = size
        return nnhal.Symbol(name)

    types = [ops.TensorType(numpy_dtype(x.dtype), tuple(map(symbolic, x.shape))) for x in tensors]
    return [
        tensors[0].new_empty(
            [substitute(dim, sizes, _FUNCTIONS) for dim in result.shape],
            dtype=TORCH_DTYPES[result.dtype],
        )
        for result in op.canonical(*types).output_types(types)
    ]
