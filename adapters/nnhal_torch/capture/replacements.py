"""Replaces, for as long as a module is traced, the parts of it that export refuses."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from nnhal import CompiledModel, UnsupportedError
from nnhal_torch.capture.packed_weights import refuse_static, unpacked
from nnhal_torch.capture.torchscript.modules import Function, Interpreted
from nnhal_torch.internals import child_table


@contextmanager
def traceable(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Gives the module to trace, which is `module` unless that is TorchScript."""
    found: dict[int, Any] = {}

    def replaced(item: Any, path: str) -> Any:
        if id(item) in found:
            return found[id(item)]
        found[id(item)] = item
        if isinstance(item, CompiledModel):
            raise UnsupportedError(
                f"{path or 'the module'} is compiled already. Convert the module that it came "
                "from, or pass its `model` to compile that again."
            )
        if isinstance(item, torch.ao.nn.quantized.Quantize):
            refuse_static()
        if isinstance(item, torch.jit.ScriptModule):
            found[id(item)] = Interpreted(item)
        elif isinstance(item, torch.jit.ScriptFunction):
            found[id(item)] = Function(item)
        elif isinstance(item, torch.ScriptObject):
            found[id(item)] = unpacked(item)
        elif isinstance(item, torch.nn.Module):
            for table in (child_table(item), vars(item)):
                new = {name: replaced(x, f"{path}.{name}".lstrip(".")) for name, x in table.items()}
                if any(new[name] is not x for name, x in table.items()):
                    undo.enter_context(mock.patch.dict(table, new))
        return found[id(item)]

    with ExitStack() as undo:
        yield replaced(module, "")
