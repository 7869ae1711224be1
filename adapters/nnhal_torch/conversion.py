"""Converts each kind of source."""

import inspect
import threading
from pathlib import Path as FilePath
from typing import Any

import numpy as np
import torch

from nnhal import InvalidArgumentError, Model, UnsupportedError
from nnhal.adapter import Request
from nnhal_torch import archive
from nnhal_torch.assembly import assemble
from nnhal_torch.capture import programs, trees
from nnhal_torch.capture.attributes import Contents
from nnhal_torch.capture.calling import Arguments, refuse_autocast
from nnhal_torch.capture.coverage import Path, cover
from nnhal_torch.capture.declarations import declare
from nnhal_torch.capture.verification import verify
from nnhal_torch.internals import uncompiled
from nnhal_torch.tensors import from_numpy, is_dense, numpy_dtype, part_dtype

# Exporting patches Python's built-ins and PyTorch's global settings while it runs.
exporting = threading.RLock()


def convert(request: Request) -> Model:
    request.forbid("a PyTorch model", "signature", "inputs", "outputs")
    refuse_autocast()
    source = request.source
    if isinstance(source, torch.nn.Module):
        with exporting:
            return _from_module(uncompiled(source), request)
    request.forbid("an exported program, whose sizes are settled", "dynamic_shapes")
    program = archive.load(source) if isinstance(source, FilePath | bytes) else source
    arguments, shapes, trace = programs.read(program)
    return assemble(arguments, shapes, [Path(trace)])[0]


def _from_module(module: torch.nn.Module, request: Request) -> Model:
    if isinstance(module, torch.jit.ScriptModule):
        raise UnsupportedError("TorchScript is not supported; convert the module that it came from")
    arguments = Arguments(inspect.signature(module.forward), request.args, request.kwargs)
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
    declared = declare(arguments, dynamic_shapes)
    shapes, paths = cover(module, arguments, declared)
    model, states = assemble(arguments, shapes, paths, evaluating=not module.training)
    verify(model, module, arguments, declared, shapes, paths, states)
    return model


def _example(name: str, example: Any) -> torch.Tensor:
    try:
        tensor = from_numpy(example.copy()) if isinstance(example, np.ndarray) else example
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"the example for '{name}' is unusable: {error}") from None
    if tensor.layout != torch.strided or (not is_dense(tensor) and not tensor.is_meta):
        raise UnsupportedError(f"the input '{name}' is sparse or nested; pass a dense tensor")
    numpy_dtype(part_dtype(tensor.dtype))
    return tensor
