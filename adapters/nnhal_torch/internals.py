"""All that the adapter uses of PyTorch beyond its public interface.

PyTorch may rename or remove any of this in a release. That is then an `UnsupportedError` which
names what is gone. No other file of the adapter spells a private name, but for those of operators,
which it looks up in `aten` and `prims`.
"""

import operator
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch

from nnhal import UnsupportedError

# The oldest and the newest release that the adapter's tests have passed with.
TESTED = ("2.13", "2.14")


def _gone(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"PyTorch {torch.__version__} has no {name}, which nnhal needs. Install a release from "
        f"{TESTED[0]} to {TESTED[1]}, or a newer nnhal."
    )


def _find(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise _gone(path) from error


def _member(owner: str, name: str) -> Callable[[Any], Any]:
    """A function that reads the attribute `name` of an instance of `owner`."""
    read = operator.attrgetter(name)

    def member(instance: Any) -> Any:
        try:
            return read(instance)
        except AttributeError as error:
            raise _gone(f"{owner}.{name}") from error

    return member


class _Namespace:
    """A module, or a namespace of operators."""

    def __init__(self, path: str) -> None:
        self._path, self._namespace = path, _find(path)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and not hasattr(self._namespace, name):
            raise AttributeError(name)
        found = vars(self)[name] = _member(self._path, name)(self._namespace)
        return found


# Operators.
aten = _Namespace("torch.ops.aten")
prim = _Namespace("torch.ops.prim")
prims = _Namespace("torch.ops.prims")
_find("torch.ao.quantization.fx._decomposed")  # Importing it defines the next ones.
quantized_decomposed = _Namespace("torch.ops.quantized_decomposed")
HigherOrderOperator = _find("torch._ops.HigherOrderOperator")
decomposition_table = _find("torch._decomp.decomposition_table")
schema_of = _member("OpOverload", "_schema")
_can_decompose = _member("OpOverload", "_can_decompose")
_has_kernel = _find("torch._C._dispatch_has_kernel")
pack_padded_sequence = _find("torch._pack_padded_sequence")
pad_packed_sequence = _find("torch._pad_packed_sequence")
check = _find("torch._check")
set_grad_enabled = _find("torch._C._set_grad_enabled")

# Dispatch, and tensors without data.
pytree = _Namespace("torch.utils._pytree")
node_type_of = _find("torch.utils._pytree._get_node_type")
TorchDispatchMode = _find("torch.utils._python_dispatch.TorchDispatchMode")
disable_current_modes = _find("torch.utils._python_dispatch._disable_current_modes")
enable_python_dispatcher = _find("torch._dispatch.python.enable_python_dispatcher")
is_wrapper_subclass = _find("torch.utils._python_dispatch.is_traceable_wrapper_subclass")
FakeTensorMode = _find("torch._subclasses.fake_tensor.FakeTensorMode")
_FakeTensor = _find("torch._subclasses.fake_tensor.FakeTensor")
_as_meta = _find("torch._subclasses.fake_tensor.in_kernel_invocation_manager")
as_if_exporting = _find("torch._export.utils._compiling_state_context")
_DisableTorchFunction = _find("torch._C.DisableTorchFunction")

# Symbolic sizes.
symbolic_shapes = _Namespace("torch.fx.experimental.symbolic_shapes")
ConstantSource = _find("torch._dynamo.source.ConstantSource")
DerivedDim = _find("torch.export.dynamic_shapes._DerivedDim")
DimHint = _find("torch.export.dynamic_shapes._DimHint")
StaticDim = _find("torch.export.dynamic_shapes._StaticDim")
unsimplified_expression = _member("SymInt", "node._expr")
stored_guards = _member("ExportedProgram", "_guards_code")
_symbolic_config = _Namespace("torch.fx.experimental._config")
_find("torch.fx.experimental._config.backed_size_oblivious")

# Memory.
storage_address = _member("UntypedStorage", "_cdata")
is_copy_on_write = _find("torch._C._is_cow_tensor")
lazy_clone = _find("torch._lazy_clone")
_tensor_use_count = _find("torch.Tensor._use_count")
_storage_use_count = _find("torch._C._storage_Use_Count")

# Modules.
tensor_tables = _member("Module", "_buffers"), _member("Module", "_parameters")
child_table = _member("Module", "_modules")
_hook_tables = _member("Module", "_forward_pre_hooks"), _member("Module", "_forward_hooks")
GLOBAL_HOOK_TABLES = (
    _find("torch.nn.modules.module._global_forward_pre_hooks"),
    _find("torch.nn.modules.module._global_forward_hooks"),
)
_DETECT_CAUSAL_MASK = "torch.nn.modules.transformer._detect_is_causal_mask"
_find(_DETECT_CAUSAL_MASK)
# What a module keeps for PyTorch. A recurrent layer's list of its own parameters changes when
# export swaps those.
MODULE_BOOKKEEPING = frozenset([*vars(torch.nn.Module()), "_flat_weights", "_flat_weight_refs"])

# TorchScript.
_script_of = _member("ScriptModule", "_c")
_script_iterators = _find("torch._C._jit_debug_module_iterators")
_method_names = _member("ScriptObject", "_method_names")
_method_of = _member("ScriptObject", "_get_method")
_class_of = _member("ScriptObject", "_type")


def script_attributes(script: torch.jit.ScriptModule) -> list[tuple[str, Any]]:
    """All that the module holds: parameters, buffers, children and the rest."""
    return list(_script_iterators(_script_of(script))["named_attributes"])


def script_methods(script: torch.jit.ScriptModule) -> dict[str, Any]:
    compiled = _script_of(script)
    return {name: _method_of(compiled)(name) for name in _method_names(compiled)()}


def script_class_of(item: torch.ScriptObject) -> str:
    return str(_class_of(item)().name())


def load_script(file: Any) -> torch.jit.ScriptModule:
    """The inputs of a traced module's graph get the types and shapes that it was traced with."""
    return torch.jit.load(file, map_location="cpu", _restore_shapes=True)


def has_kernel(name: str, overload: str) -> bool:
    """Whether the operator is the dispatcher's, and not one that only TorchScript has."""
    return bool(_has_kernel(f"{name}.{overload}".removesuffix(".default")))


@contextmanager
def without_modes() -> Iterator[None]:
    """Lets calls reach PyTorch itself, also while it traces."""
    with disable_current_modes(), _DisableTorchFunction():
        yield


def is_composite(op: Any) -> bool:
    """Whether PyTorch itself runs the operator as calls of others."""
    return bool(_can_decompose(op)())


def fake_alias(tensor: Any) -> Any:
    """Another tensor without data, with the same sizes, strides and storage."""
    with _as_meta(tensor.fake_mode):
        return _FakeTensor(tensor.fake_mode, tensor, tensor.fake_device)


def guarding_size_one() -> Any:
    """A context in which a branch on a size of 1 leaves a guard, and is not taken for granted."""
    return _symbolic_config.patch(backed_size_oblivious=True)


def is_sole_user(tensor: torch.Tensor) -> bool:
    """Whether no view, DLPack capsule or other holder in C++ keeps the tensor or its memory."""
    storage = tensor.untyped_storage()
    # The two that remain are the tensor itself and `storage`.
    return bool(
        _tensor_use_count(tensor) == 1 and _storage_use_count(storage_address(storage)) == 2
    )


def hook_tables(module: torch.nn.Module) -> list[dict[int, Any]]:
    """The hooks that run around `forward`, of a module and of all that are in it."""
    return [read(child) for child in module.modules() for read in _hook_tables]


def without_causal_mask_detection() -> Any:
    """A context in which the transformer stacks apply a mask without first reading it."""
    return mock.patch(_DETECT_CAUSAL_MASK, lambda mask, hint=None, size=None: hint is True)


def uncompiled(module: torch.nn.Module) -> torch.nn.Module:
    """The module that `torch.compile` has wrapped, if it has."""
    return getattr(module, "_orig_mod", module)


def is_static_input(node: torch.fx.Node) -> bool:
    """Whether Dynamo expects the same tensor for this input of a graph in each call."""
    return bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))
