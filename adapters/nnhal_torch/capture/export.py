"""Traces a module once, with `torch.export`."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import sympy
import torch

from nnhal import Error, InvalidArgumentError, UnsupportedError
from nnhal_torch.capture import trees
from nnhal_torch.capture.attributes import Attributes, Buffers, Contents, lost_assignment
from nnhal_torch.capture.calling import Arguments
from nnhal_torch.capture.detection import traceable_detection
from nnhal_torch.capture.recurrent_layers import traceable_recurrent_layers
from nnhal_torch.capture.substitutes import Substitutes
from nnhal_torch.capture.surroundings import Surroundings
from nnhal_torch.capture.trace import Trace, expression, guards_of
from nnhal_torch.capture.transformers import traceable_transformers
from nnhal_torch.internals import guarding_size_one, symbolic_shapes
from nnhal_torch.storages import identity
from nnhal_torch.translation.interpreter import ROOT

_TRACED = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


class ExportError(UnsupportedError):
    """`torch.export` failed, which it may not for other sizes."""


def export(
    module: torch.nn.Module,
    arguments: Arguments,
    shapes: Sequence[Sequence[int]],
    dynamic: Sequence[Sequence[bool]],
) -> Trace:
    """Traces the example call on inputs of these shapes, whose `dynamic` axes stay symbolic."""
    attributes = Attributes(module)
    found: list[tuple[trees.Tree, list[str], list[str]]] = []

    class Flat(torch.nn.Module):  # type: ignore[misc]
        def forward(self, inputs: list[torch.Tensor]) -> list[Any]:
            args, kwargs = arguments.call_with(inputs)
            buffers, given = Buffers(module), Contents({"args": args, "kwargs": kwargs})
            with Substitutes():
                tree, outputs = trees.flatten(getattr(self, ROOT)(*args, **kwargs))
            filled = attributes.observe() | buffers.take_filled()
            if changed := given.changed_in(Contents({"args": args, "kwargs": kwargs})):
                raise UnsupportedError(
                    f"forward assigns to {changed[0]}, but the caller's arguments are only read. "
                    "Wrap the module to take tensors and to return the new ones."
                )
            traced = {path: x for path, x in filled.items() if isinstance(x, _TRACED)}
            if lost := [p for p, x in traced.items() if symbolic_shapes.free_unbacked_symbols(x)]:
                raise lost_assignment(lost)
            cached = {path: x for path, x in traced.items() if torch.is_tensor(x)}
            found.append((tree, list(filled), list(cached)))
            return buffers.write_back([*outputs, *cached.values()])

    flat = Flat()
    flat.add_module(ROOT, module)
    inputs = [
        torch.zeros(s, dtype=x.dtype) for s, x in zip(shapes, arguments.examples, strict=True)
    ]
    auto = [{i: torch.export.Dim.AUTO for i, on in enumerate(axes) if on} for axes in dynamic]
    try:
        with (
            Surroundings(module),
            traceable_transformers(),
            traceable_recurrent_layers(),
            traceable_detection(),
            warnings.catch_warnings(),
            torch.inference_mode(any(x.is_inference() for x in module.parameters())),
            torch.no_grad(),
            guarding_size_one(),
        ):
            warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
            program = torch.export.export(
                flat, (inputs,), dynamic_shapes=(auto,) if any(map(any, dynamic)) else None
            )
    except Error:
        raise
    except Exception as error:
        raise ExportError(_explanation(error)) from error
    results, assigned, cached = found[-1]
    trace = Trace(program, results, (), assigned, cached)
    # SymPy knows the symbols as positive, so comparing one with 0 leaves no guard of its own.
    symbols = {s: None for x in trace.inputs for n in x.shape for s in expression(n).free_symbols}
    trace.guards = [*guards_of(trace.inputs), *(sympy.Gt(s, 0, evaluate=False) for s in symbols)]
    used = [spec.target for node, spec in trace.placeholders if node.users]
    attributes.check({identity(trace.weights[path]) for path in used if path in trace.weights})
    return trace


def blame(error: ExportError, module: torch.nn.Module, arguments: Arguments) -> Error:
    """The error to raise for a failed export: the example's fault, if the module rejects it too."""
    try:
        twin = copy.deepcopy(module)
    except Exception:
        return UnsupportedError(str(error))
    args, kwargs = arguments.call_with([x.detach().clone() for x in arguments.examples])
    try:
        # The twin's hooks are the module's own.
        with Surroundings(twin), torch.random.fork_rng(devices=[]), torch.no_grad():
            twin(*args, **kwargs)
    except Exception as own:
        return InvalidArgumentError(f"the module itself fails on the example inputs: {own!r}")
    return UnsupportedError(str(error))


def _explanation(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, symbolic_shapes.GuardOnDataDependentSymNode):
        return (
            f"torch.export cannot trace the module, whose Python code depends on the data: "
            f"{first_line}\nUse torch.cond, torch.while_loop or torch.where, or "
            'torch.compile(backend="nnhal"), which leaves such code to Python.'
        )
    return (
        f"torch.export cannot trace the module: {type(error).__name__}: {first_line}\n"
        'Change that code, or use torch.compile(backend="nnhal"), which leaves it to Python.'
    )
