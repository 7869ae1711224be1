"""The standard `onnx.backend` interface. Pass this module wherever a backend is expected."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import nnhal
from nnhal_onnx.borders import Borders, Forms, as_array

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    """If it takes sequences or optionals, a run compiles it, and again when they change form."""

    compiled: nnhal.CompiledModel

    def __init__(self, model: Any, options: nnhal.Options | None) -> None:
        self._options, self._forms = options, dict[str, Any]()
        self._lock = threading.Lock()
        if isinstance(model, onnx.ModelProto):
            self._borders = Borders(model)
            if not self._borders.vary:
                self._compiled_for({})
        else:
            self.compiled = nnhal.compile(model, options=options)
            self._borders = Borders(_signature(self.compiled.model))
        self._outputs = base.namedtupledict("Outputs", self._borders.output_names)

    def _compiled_for(self, forms: Forms) -> nnhal.CompiledModel:
        with self._lock:
            if forms != self._forms or not hasattr(self, "compiled"):
                self.compiled = nnhal.compile(self._borders.plain(forms), options=self._options)
                self._forms = dict(forms)
            return self.compiled

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list or a dict. The result is indexed by position or by name."""
        if not isinstance(inputs, Mapping):
            names = self._borders.input_names
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(names):
                raise nnhal.InvalidArgumentError(f"expected the inputs {names}, got {len(given)}")
            inputs = dict(zip(names, given, strict=True))
        feed, forms = self._borders.flattened(inputs)
        return self._outputs(*self._borders.restored(self._compiled_for(forms).run(feed)))


def _signature(model: nnhal.Model) -> onnx.ModelProto:
    """Only the names of its inputs and outputs."""
    inputs, outputs = ([{"name": x.name} for x in side] for side in (model.inputs, model.outputs))
    return onnx.ModelProto(graph={"input": inputs, "output": outputs})


def supports_device(device: str) -> bool:
    """ONNX's devices say where tensors live, which is the host. `options` picks nnhal's devices."""
    return device.partition(":")[0] == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    """Of a model that takes sequences or optionals, only a run can tell."""
    borders = Borders(model) if isinstance(model, onnx.ModelProto) else None
    try:
        if not (borders and borders.vary):
            nnhal.convert(borders.plain({}) if borders else model)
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
    return PreparedModel(model, options)


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    prepared = prepare(model, device, **kwargs)
    results = prepared.run(inputs)
    prepared.compiled.close()
    return results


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
    arrays = {name: np.asarray(as_array(x)) for name, x in inputs.items()}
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
