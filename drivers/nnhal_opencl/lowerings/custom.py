"""Custom operators, whose packages bring their own programs: see `docs/custom-operators.md`."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

import nnhal
from nnhal import UnsupportedError, ops
from nnhal.driver import DType, Node, Value
from nnhal_opencl.plan import Launch, Parameter, Plan
from nnhal_opencl.sources import Program, computed_as

_FUNCTION = "compute"
_TYPES = {"bool": "uchar", "float16": "half", "float32": "float", "float64": "double"} | {
    f"{sign}int{bits}": sign + name
    for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "long"))
    for sign in ("", "u")
}
_Arguments = Iterator[tuple[Parameter, Any]]


def lower(plan: Plan, node: Node) -> None:
    op = node.op
    kernel = op.kernel_for("opencl")
    if kernel is None:
        raise UnsupportedError(f"no installed package has a kernel of {op.name} for opencl")
    if reason := kernel.refusal(node):
        raise UnsupportedError(reason)
    dtype, count = node.inputs[0].dtype, _work_items(kernel, node)
    if count > plan.device.elements:
        raise UnsupportedError(
            f"it needs {count} work-items, and a grid has {plan.device.elements}"
        )
    text = _text(kernel)
    file = f"{op.name}-{xxhash.xxh3_64_hexdigest(text.encode())}"
    program = Program(file, _macros(dtype), text)
    named = [
        (Parameter("the count", "int"), count),
        *_tensors(plan, node),
        *_attributes(plan, node),
    ]
    parameters, arguments = zip(*named, strict=True)
    variants = {
        str(size): Launch(program, _FUNCTION, arguments, -(-count // size), size, parameters)
        for size in plan.group_sizes()
    }
    plan.add(f"{file} {dtype} 2^{count.bit_length()}", count, variants)


@cache
def _text(kernel: ops.Kernel) -> str:
    """Read once, as the digest that keys the caches is."""
    return Path(kernel.path).read_text("utf-8-sig", errors="replace")


def _work_items(kernel: ops.Kernel, node: Node) -> int:
    inputs, outputs = ([value.type for value in side] for side in (node.inputs, node.outputs))
    if kernel.work_items is None:
        return max(math.prod(tensor.static_shape) for tensor in outputs)
    count = int(kernel.work_items(node.op, inputs, outputs))
    if count < 0:
        raise nnhal.InvalidArgumentError(f"the kernel of {node.op.name} has {count} work-items")
    return count


def _real(dtype: DType) -> DType:
    return np.dtype("float64" if dtype == np.float64 else "float32")


def _macros(dtype: DType) -> tuple[str, ...]:
    computed = _TYPES[computed_as(dtype).name]
    return (
        f"NNHAL_{dtype.name.upper()}",
        f"STORED={_TYPES[dtype.name]}",
        f"T={computed}",
        f"REAL={_TYPES[_real(dtype).name]}",
        f"WIDE={computed if dtype.kind == 'f' else 'ulong'}",
    )


def _tensors(plan: Plan, node: Node) -> _Arguments:
    """Each has its elements, and its rank followed by its sizes. An absent one has the rank -1."""
    given: list[Value | None] = [*node.inputs]
    fixed = [p for p in node.op.operands() if p.kind is not p.VAR_POSITIONAL]
    given += [None] * (len(fixed) - len(given))
    for side, values in (("input", given), ("output", node.outputs)):
        for number, value in enumerate(values, start=1):
            role = f"{side} {number}"
            if value is None:
                yield Parameter(role, "*"), plan.constant([0], np.int64)
            else:
                yield Parameter(role, f"{_TYPES[value.dtype.name]}*"), plan[value]
            sizes = [-1] if value is None else [value.rank, *value.shape]
            yield Parameter(f"the shape of {role}", "int*"), plan.constant(sizes, np.int32)


def _attributes(plan: Plan, node: Node) -> _Arguments:
    numbers = {"float": _real(node.inputs[0].dtype), "int": np.dtype("int64")}
    for attribute in node.op.schema():
        role, value = f"the attribute {attribute.name}", getattr(node.op, attribute.name)
        items, many = list(attribute.items(value)), attribute.many
        dtype = numbers.get(attribute.kind, np.dtype("int32"))
        if attribute.choices:
            items = [attribute.choices.index(value)]
        elif attribute.kind == "dtype":
            items = [ops.Operator.dtypes.index(item) + 1 for item in items]
        elif attribute.kind == "str":
            dtype, many, items = np.dtype("uint8"), True, list(value.encode())
        with np.errstate(over="ignore"):
            array = np.array(items, dtype)
        if many:
            yield Parameter(role, f"{_TYPES[dtype.name]}*"), plan.constant(array)
            yield Parameter(f"the length of {role}", "int"), array.size
        else:
            yield Parameter(role, _TYPES[dtype.name]), array[0]
