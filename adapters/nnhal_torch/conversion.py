"""Converts each kind of source."""

import inspect
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path as FilePath
from typing import Any
from unittest import mock

import numpy as np
import torch

from nnhal import Error, InvalidArgumentError, Model, UnsupportedError
from nnhal.adapter import Request, Shape
from nnhal_torch import archive
from nnhal_torch.assembly import assemble
from nnhal_torch.capture import programs, trees
from nnhal_torch.capture.attributes import Contents
from nnhal_torch.capture.caches import require_transparent
from nnhal_torch.capture.calling import Arguments, refuse_autocast
from nnhal_torch.capture.coverage import Path, cover, dynamic_axes
from nnhal_torch.capture.declarations import Declaration, declare
from nnhal_torch.capture.export import ExportError, blame, export
from nnhal_torch.capture.replacements import traceable
from nnhal_torch.capture.torchscript.modules import traced_inputs
from nnhal_torch.capture.verification import verify
from nnhal_torch.compiled_module import holds_keywords, settings_of
from nnhal_torch.internals import uncompiled
from nnhal_torch.lowerings.activations import TRAINING
from nnhal_torch.tensors import from_numpy, is_dense, numpy_dtype, part_dtype

# Exporting patches Python's built-ins and PyTorch's global settings while it runs.
exporting = threading.RLock()


def convert(request: Request) -> Model:
    request.forbid("a PyTorch model", "signature", "inputs", "outputs")
    refuse_autocast()
    source = request.source
    if isinstance(source, FilePath | bytes):
        source = archive.load(source)
        if isinstance(source, torch.jit.ScriptModule):
            return _from_script_file(source, request)
    if isinstance(source, torch.jit.ScriptFunction):
        source, function = torch.nn.Module(), source
        source.forward = function
    if isinstance(source, torch.nn.Module):
        with exporting:
            return _from_module(uncompiled(source), request)
    request.forbid("an exported program, whose sizes are settled", "dynamic_shapes")
    arguments, shapes, trace = programs.read(source)
    return assemble(arguments, shapes, [Path(trace)], {})[0]


def _from_script_file(script: torch.jit.ScriptModule, request: Request) -> Model:
    if not (request.args or request.kwargs):
        request = replace(request, args=traced_inputs(script))
    try:
        return convert(replace(request, source=script))
    except UnsupportedError as error:
        if TRAINING in str(error):
            error.args = (f"{error}\nFor a file, convert torch.jit.load(path).eval().",)
        raise


def _from_module(module: torch.nn.Module, request: Request) -> Model:
    try:
        with traceable(module) as traced:
            signature = inspect.signature(traced.forward)
            with _suggesting_kwargs(signature, request):
                arguments, declared = _example_call(traced, signature, request)
                shapes, paths = _cover(traced, arguments, declared)
            # Freezing a script, which needs eval(), removes its `training`.
            evaluating = not getattr(module, "training", False)
            model, states = assemble(arguments, shapes, paths, settings_of(module), evaluating)
            require_transparent(traced, arguments, declared, shapes, paths[0].trace, states)
    except ExportError as error:
        raise blame(error, module, arguments) from error.__cause__
    verify(model, module, arguments, declared, shapes, paths, states)
    return model


@contextmanager
def _suggesting_kwargs(signature: inspect.Signature, request: Request) -> Iterator[None]:
    try:
        yield
    except (ExportError, InvalidArgumentError) as error:
        if not holds_keywords(signature.parameters, request.args):
            raise
        raise InvalidArgumentError(
            f"the example is a dict with the keys {list(request.args[0])}, and forward does not "
            "take it as its first argument. To pass its entries by name, give it as `kwargs=`."
        ) from error


def _cover(
    module: torch.nn.Module, arguments: Arguments, declared: Declaration
) -> tuple[list[Shape], list[Path]]:
    """As `cover`. Code that cannot be traced may be only for training, as dropping layers is."""
    try:
        return cover(module, arguments, declared)
    except ExportError as error:
        training = [child for child in module.modules() if child.training]
        if not training:
            raise
        try:
            with ExitStack() as undo:
                for child in training:
                    undo.enter_context(mock.patch.object(child, "training", False))
                shapes = [x.shape for x in arguments.examples]
                export(module, arguments, shapes, dynamic_axes(declared.shapes, ()))
        except Error:
            raise error from error.__cause__
        raise UnsupportedError(f"torch.export cannot trace it: {TRAINING}") from error


def _example_call(
    module: torch.nn.Module, signature: inspect.Signature, request: Request
) -> tuple[Arguments, Declaration]:
    arguments = Arguments(signature, request.args, request.kwargs)
    for end in trees.ends(arguments.tree):
        hidden = Contents({"": end.value}).items if isinstance(end, trees.Constant) else {}
        if any(map(torch.is_tensor, hidden.values())):
            raise UnsupportedError(
                "an argument holds tensors in an object that is not a tuple, list, mapping or "
                "dataclass. Wrap the module to take the tensors themselves."
            )
    arguments.examples = list(map(_example, arguments.names, arguments.examples))
    dynamic_shapes = request.dynamic_shapes
    if isinstance(dynamic_shapes, torch.export.ShapesCollection | torch.export.AdditionalInputs):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, request.args, dict(request.kwargs))
    return arguments, declare(arguments, dynamic_shapes)


def _example(name: str, example: Any) -> torch.Tensor:
    try:
        tensor = from_numpy(example.copy()) if isinstance(example, np.ndarray) else example
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"the example for '{name}' is unusable: {error}") from None
    if tensor.layout != torch.strided or (not is_dense(tensor) and not tensor.is_meta):
        raise UnsupportedError(f"the input '{name}' is sparse or nested; pass a dense tensor")
    numpy_dtype(part_dtype(tensor.dtype))
    return tensor
