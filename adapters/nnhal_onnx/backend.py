"""The standard `onnx.backend` interface. Pass this module wherever a backend is expected."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import nnhal

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    def __init__(self, compiled: nnhal.CompiledModel, outputs: Sequence[str]) -> None:
        self.compiled = compiled
        self._names = outputs
        self._outputs = base.namedtupledict("Outputs", outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list or a dict. The result is indexed by position or by name."""
        if not isinstance(inputs, Mapping):
            names = [info.name for info in self.compiled.model.inputs]
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(names):
                raise nnhal.InvalidArgumentError(f"expected the inputs {names}, got {len(given)}")
            inputs = dict(zip(names, given, strict=True))
        results = self.compiled.run({name: _array(x) for name, x in inputs.items()})
        return self._outputs(*(results[name] for name in self._names))


def _array(tensor: Any) -> Any:
    if isinstance(tensor, onnx.TensorProto):
        return onnx.numpy_helper.to_array(tensor)
    return np.asarray(tensor) if isinstance(tensor, np.generic) else tensor


def supports_device(device: str) -> bool:
    """ONNX's devices say where tensors live, which is the host. `options` picks nnhal's devices."""
    return device.partition(":")[0] == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    try:
        nnhal.convert(model)
    except (nnhal.InvalidModelError, nnhal.UnsupportedError):
        return False
    return supports_device(device)


def prepare(
    model: onnx.ModelProto,
    device: str = "CPU",
    *,
    options: nnhal.Options | None = None,
    **kwargs: Any,
) -> PreparedModel:
    """Compiles `model`. ONNX's test runner passes further keywords, which mean nothing here."""
    if not supports_device(device):
        raise nnhal.DeviceUnavailableError(
            f"the device '{device}' is not supported. Pass 'CPU', and choose among nnhal's devices "
            "with `options`."
        )
    compiled = nnhal.compile(model, options=options)
    own = model.graph.output if isinstance(model, onnx.ModelProto) else compiled.model.outputs
    return PreparedModel(compiled, [info.name for info in own])


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    prepared = prepare(model, device, **kwargs)
    with prepared.compiled:
        return prepared.run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Runs one node, by default in the newest opset. The outputs' types follow from the inputs."""
    if not isinstance(inputs, Mapping):
        names = [name for name in node.input if name]
        if len(inputs) != len(names):
            raise nnhal.InvalidArgumentError(f"expected the inputs {names}, got {len(inputs)}")
        inputs = dict(zip(names, inputs, strict=True))
    arrays = {name: np.asarray(_array(x)) for name, x in inputs.items()}
    infos = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid("", opset_version or onnx.defs.onnx_opset_version())
    model = helper.make_model(
        helper.make_graph([node], "node", infos, outputs), opset_imports=[opset]
    )
    return run_model(model, arrays, device, **kwargs)
