"""Steps through a TorchScript graph.

What the data decides becomes `cond` and `while_loop`. The rest is followed, as Python would be.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch.fx import traceback

from nnhal import UnsupportedError
from nnhal_torch import internals
from nnhal_torch.capture.substitutes import Substitutes
from nnhal_torch.capture.torchscript import operators, scalars
from nnhal_torch.capture.torchscript.graphs import Block, Node
from nnhal_torch.capture.torchscript.known_tensors import KnownTensors
from nnhal_torch.internals import pytree, symbolic_shapes
from nnhal_torch.translation.interpreter import INLINED_FROM

_NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)
# The context managers that change no result.
_IDLE_CONTEXTS = ("no_grad", "record_function")
_LIST_WRITERS = {f"aten::{name}" for name in ("append", "extend", "insert", "_set_item", "pop")}
_PYTHON_TYPES: dict[str, Any] = {
    "Tensor": torch.Tensor | scalars.Size,
    "int": int | torch.SymInt,
    "float": float | torch.SymFloat,
    "bool": bool | torch.SymBool,
    "str": str,
    "list": list,
    "tuple": tuple,
}


class ScriptObject(SimpleNamespace):
    """An instance of a TorchScript class."""


def run(graph: Block, args: Sequence[Any]) -> Any:
    with traceback.preserve_node_meta():
        (result,) = _Frame({}).block(graph, args)
    return pytree.tree_map_only(scalars.Size, scalars.materialized, result)


def _decided(test: Any) -> bool | None:
    """None if only a run can tell."""
    if symbolic_shapes.guard_or_false(test):
        return True
    return None if symbolic_shapes.guard_or_true(test) else False


class _Frame:
    def __init__(self, values: dict[int, Any]) -> None:
        self._values, self._known = values, KnownTensors()

    def block(self, block: Block, args: Sequence[Any]) -> list[Any]:
        self._values.update(zip(block.inputs, args, strict=True))
        for node in block.nodes:
            marked = node.source and not node.blocks
            with traceback.annotate({INLINED_FROM: node.source}) if marked else nullcontext():
                results = self._results(node, [self._values[x] for x in node.inputs])
            self._values.update(zip(node.outputs, results, strict=True))
        return [self._values[x] for x in block.outputs]

    def _results(self, node: Node, args: list[Any]) -> Sequence[Any]:
        match node.kind.removeprefix("prim::"):
            case "Constant":
                return [pytree.tree_map(lambda x: x, node.detail)]
            case "If":
                return self._if(node, *args)
            case "Loop":
                return self._loop(node, args[0], args[1], args[2:])
            case "GetAttr":
                return [self._values.get(-node.outputs[0], getattr(args[0], node.detail))]
            case "SetAttr":
                setattr(args[0], node.detail, scalars.materialized(args[1]))
                return []
            case "CallMethod":
                return [getattr(args[0], node.detail)(*args[1:])]
            case "CreateObject":
                return [ScriptObject(class_name=node.detail)]
            case "Enter" | "Exit":
                if not args[0].class_name.endswith(_IDLE_CONTEXTS):
                    raise UnsupportedError(f"a `with` block of {args[0].class_name} in TorchScript")
                return [None]
            case "ListConstruct":
                return [args]
            case "TupleConstruct":
                return [node.detail(args)]
            case "DictConstruct":
                return [dict(zip(args[::2], args[1::2], strict=True))]
            case "ListUnpack" | "TupleUnpack":
                return list(args[0])
            case "ConstantChunk":
                return list(args[0].chunk(*node.detail))
            case "isinstance":
                return [_is_instance(args[0], node.detail)]
            case "RaiseException":
                raise RuntimeError(f"the TorchScript code raises: {args[0]}")
        result = self._known.call(node.kind, node.overload, args)
        return [result] if len(node.outputs) == 1 else result if node.outputs else []

    def _if(self, node: Node, test: Any) -> Sequence[Any]:
        then, otherwise = node.blocks
        taken = _decided(test)
        if taken is None and (then.raises or otherwise.raises):
            taken = otherwise.raises
            internals.check(test if taken else torch.sym_not(test))
        if taken is not None:
            return self.block(then if taken else otherwise, ())
        closure = _Closure(self._values, node.blocks)
        kinds: list[_Kinds] = []

        def branch(block: Block) -> Callable[..., Any]:
            def function(*operands: Any) -> tuple[torch.Tensor, ...]:
                results = closure.call(block, (), operands)
                kinds.append(_Kinds(results, *kinds[:1]))
                return kinds[-1].tensors(results)

            return function

        results = torch.ops.higher_order.cond(test, branch(then), branch(otherwise), closure.held)
        return kinds[0].restored(results)

    def _loop(self, node: Node, count: Any, goes_on: Any, carried: list[Any]) -> Sequence[Any]:
        (body,) = node.blocks
        if any(inner.kind in _LIST_WRITERS for inner in body.walk()):
            # A list's length must be a number.
            count = int(count)
        done = 0
        while isinstance(count, int) and (test := done < count and _decided(goes_on)) is not None:
            if not test:
                return carried
            goes_on, *carried = self.block(body, [done, *carried])
            done += 1
        closure, start = _Closure(self._values, [body]), [count, done, goes_on, *carried]
        kinds = _Kinds(start)
        first = kinds.tensors(start)

        def condition(limit: Any, index: Any, flag: Any, *_: Any) -> Any:
            return (index < limit) & flag

        def step(*operands: Any) -> tuple[torch.Tensor, ...]:
            _, index, _, *values = kinds.restored(operands[: len(first)])
            internals.check(index >= 0)
            results = closure.call(body, [index, *values], operands[len(first) :])
            results = [0, 0, *results]
            return (
                operands[0].clone(),
                operands[1] + 1,
                *_Kinds(results, kinds).tensors(results)[2:],
            )

        ends = torch.ops.higher_order.while_loop(condition, step, first, closure.held)
        return kinds.restored(ends)[3:]


class _Closure:
    """What blocks read from around them. A subgraph must be given each tensor and each symbol."""

    def __init__(self, values: dict[int, Any], blocks: Sequence[Block]) -> None:
        nodes = [node for block in blocks for node in block.walk()]
        inside = {x for node in nodes for x in node.outputs}
        read = {x for block in blocks for x in block.reads()} - inside
        outer = {x: values[x] for x in sorted(read & values.keys())}
        # An attribute is read ahead, and kept under the negative of its number.
        for node in nodes:
            if node.kind == "prim::SetAttr":
                raise UnsupportedError(
                    f"whether TorchScript sets {node.detail} depends on the data"
                )
            if node.kind == "prim::GetAttr":
                owner = outer.get(node.inputs[0], outer.get(-node.inputs[0]))
                if owner is not None:
                    outer[-node.outputs[0]] = getattr(owner, node.detail)
        self._leaves, self.structure = pytree.tree_flatten(outer)
        traced = {id(x): x for x in self._leaves if isinstance(x, operators.TRACED)}
        self._places = {key: place for place, key in enumerate(traced)}
        self.held = tuple(x if torch.is_tensor(x) else _passed(x) for x in traced.values())

    def call(self, block: Block, args: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
        def inner(x: Any) -> Any:
            if id(x) not in self._places:
                return x
            operand = operands[self._places[id(x)]]
            return operand if isinstance(x, torch.Tensor | torch.SymInt) else operand.item()

        leaves = list(map(inner, self._leaves))
        outer = pytree.tree_unflatten(leaves, self.structure)
        with Substitutes():
            results = _Frame(dict(outer)).block(block, args)
        if list(map(id, pytree.tree_leaves(outer))) != list(map(id, leaves)):
            raise UnsupportedError("what a TorchScript list or dict holds depends on the data")
        return results


def _passed(number: Any) -> Any:
    return number if isinstance(number, torch.SymInt) else scalars.as_tensor(number)


class _Kinds:
    """Which of some values are tensors and numbers. A subgraph gives both as new tensors."""

    def __init__(self, values: Sequence[Any], like: _Kinds | None = None) -> None:
        self._leaves, self.structure = pytree.tree_flatten(list(values))
        self._places = [i for i, x in enumerate(self._leaves) if _varies(x)]
        self.rest = [None if _varies(x) else [x] for x in self._leaves]
        if like and (like.structure, like.rest) != (self.structure, self.rest):
            raise UnsupportedError(
                "the data decides between TorchScript values that differ in more than their "
                "tensors and numbers, such as a tensor and None, or lists of two lengths"
            )

    def tensors(self, values: Sequence[Any]) -> tuple[torch.Tensor, ...]:
        leaves = pytree.tree_leaves(list(values))
        return tuple(_fresh(leaves[place]) for place in self._places)

    def restored(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        leaves = list(self._leaves)
        for place, tensor in zip(self._places, tensors, strict=True):
            leaves[place] = tensor.item() if isinstance(leaves[place], _NUMBERS) else tensor
        return list(pytree.tree_unflatten(leaves, self.structure))


def _varies(item: Any) -> bool:
    return isinstance(item, (torch.Tensor, scalars.Size, *_NUMBERS))


def _fresh(item: Any) -> torch.Tensor:
    tensor = scalars.as_tensor(item) if isinstance(item, _NUMBERS) else scalars.materialized(item)
    return tensor.clone(memory_format=torch.contiguous_format)


def _is_instance(item: Any, names: str) -> bool:
    """Only a union or `Any` leaves this to the run."""
    if not set(names.split(", ")) <= _PYTHON_TYPES.keys():
        raise UnsupportedError(f"TorchScript's isinstance is not supported for {names}")
    return any(isinstance(item, _PYTHON_TYPES[name]) for name in names.split(", "))
