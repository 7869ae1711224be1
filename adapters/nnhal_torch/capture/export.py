"""Traces a module once, with `torch.export`."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental import _config as symbolic_config
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from nnhal import Error, InvalidArgumentError, UnsupportedError
from nnhal_torch.capture import trees
from nnhal_torch.capture.attributes import Attributes
from nnhal_torch.capture.calling import Arguments
from nnhal_torch.capture.trace import Trace, guards_of
from nnhal_torch.lowerings.recurrent import WholeSequences
from nnhal_torch.tensors import identity
from nnhal_torch.translation.interpreter import ROOT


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
    results: list[trees.Tree] = []

    class Flat(torch.nn.Module):  # type: ignore[misc]
        def forward(self, inputs: list[torch.Tensor]) -> list[Any]:
            args, kwargs = arguments.call_with(inputs)
            with WholeSequences():
                tree, outputs = trees.flatten(getattr(self, ROOT)(*args, **kwargs))
            attributes.observe()
            results.append(tree)
            return outputs

    flat = Flat()
    flat.add_module(ROOT, module)
    inputs = [
        torch.zeros(s, dtype=x.dtype) for s, x in zip(shapes, arguments.examples, strict=True)
    ]
    auto = [{i: torch.export.Dim.AUTO for i, on in enumerate(axes) if on} for axes in dynamic]
    try:
        with (
            warnings.catch_warnings(),
            torch.inference_mode(False),
            torch.no_grad(),
            # Otherwise a branch on a size of 0 or 1 is taken for granted, and leaves no guard.
            symbolic_config.patch(backed_size_oblivious=True),
        ):
            warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
            program = torch.export.export(
                flat, (inputs,), dynamic_shapes=(auto,) if any(map(any, dynamic)) else None
            )
    except Exception as error:
        raise ExportError(_explanation(error)) from error
    finally:
        attributes.restore()
    trace = Trace(program, results[-1], ())
    trace.guards = guards_of(trace.inputs)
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
        with torch.no_grad():
            twin(*args, **kwargs)
    except Exception as own:
        return InvalidArgumentError(f"the module itself fails on the example inputs: {own!r}")
    return UnsupportedError(str(error))


def _explanation(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, GuardOnDataDependentSymNode):
        return (
            f"torch.export cannot trace the module, whose Python code depends on the data: "
            f"{first_line}\nUse torch.cond, torch.while_loop or torch.where, or "
            'torch.compile(backend="nnhal"), which leaves such code to Python.'
        )
    return (
        f"torch.export cannot trace the module: {type(error).__name__}: {first_line}\n"
        'Change that code, or use torch.compile(backend="nnhal"), which leaves it to Python.'
    )
