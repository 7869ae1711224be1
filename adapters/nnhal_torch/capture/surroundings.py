"""Leaves a module as it was after its Python code has run, and what it and its hooks reach."""

from collections.abc import Iterable
from typing import Any, Self

import torch

from nnhal.adapter import Snapshot
from nnhal_torch.internals import GLOBAL_HOOK_TABLES, script_attributes
from nnhal_torch.tensors import is_dense


class Surroundings:
    """A context that undoes assignments, and writes to tensors.

    Of the module's parameters and buffers, it guards the content of only those in `written`.
    """

    def __init__(self, module: torch.nn.Module, written: Iterable[torch.Tensor] = ()) -> None:
        self._snapshot = snapshot(module)
        registered = {id(x) for x in (*module.parameters(), *module.buffers())}
        plain = (x for x in self._snapshot.leaves if id(x) not in registered)
        self._contents = [(x, x.detach().clone()) for x in (*plain, *written) if _has_elements(x)]
        # A TorchScript module keeps its attributes where the snapshot does not see them.
        self._scripted = [
            (script, name, item)
            for script in module.modules()
            if isinstance(script, torch.jit.ScriptModule)
            for name, item in script_attributes(script)
            if isinstance(item, torch.Tensor | int | float | None)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._snapshot.restore()
        for script, name, item in self._scripted:
            setattr(script, name, item)
        for tensor, content in self._contents:
            # A version counter would miss a write through `.data`.
            if not torch.equal(_bytes(tensor), _bytes(content)):
                with torch.inference_mode(tensor.is_inference()):
                    tensor.data.copy_(content)


def snapshot(module: torch.nn.Module) -> Snapshot:
    return Snapshot([module, *GLOBAL_HOOK_TABLES], closed=["torch"], layers=(torch.nn.Module,))


def _has_elements(item: Any) -> bool:
    plain = type(item) in (torch.Tensor, torch.nn.Parameter) and is_dense(item)
    return bool(plain and item.numel() and not (item.is_quantized or item.is_complex()))


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)
