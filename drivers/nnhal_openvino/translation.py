"""From an nnhal graph to an OpenVINO model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import Array, Node, Value
from nnhal_openvino.emitter import Emitter, Refusal, Tensor
from nnhal_openvino.library import runtime
from nnhal_openvino.lowerings import LOWERINGS
from nnhal_openvino.lowerings.empty import without_elements

_COMPUTED = frozenset(map(np.dtype, ("bool", "int32", "int64", "float32")))
# OpenVINO widens these, or saturates where they should wrap around.
_STORED = frozenset(map(np.dtype, ("int8", "uint8", "int16", "uint16", "float16")))
_CONVERSIONS = (ops.Cast, ops.Quantize, ops.Dequantize)


def translate(emit: Emitter, nodes: Sequence[Node], wanted: Sequence[Value]) -> Any:
    """A model with the inputs `emit.inputs` and the outputs `wanted`, none of which is empty."""
    for index, node in enumerate(nodes):
        try:
            lower(emit, node)
        except Refusal as refusal:
            raise nnhal.UnsupportedError(str(refusal), operation=index) from None
    results = [emit.op.result(emit.plain(value)) for value in wanted]
    model = runtime().Model(results, list(emit.inputs.values()), "partition")
    if emit.on_cpu:
        _isolate_transposes(emit, model)
    return model


def _isolate_transposes(emit: Emitter, model: Any) -> None:
    """Gives a copy of its own to each transpose whose source has other readers.

    The CPU turns a transpose before a windowed operator into a view, and that view reads the wrong
    memory if a reshape is another view of the same source.
    """
    for node in model.get_ops():
        if node.get_type_name() == "Transpose" and _is_shared(source := node.input_value(0)):
            perm, shape = node.input_value(1).get_node().data.tolist(), list(source.get_shape())
            if perm[:2] == [0, len(perm) - 1] and len(perm) >= 3:
                # OpenVINO would optimize a plain copy away.
                zero, one = emit.ints([0]), emit.ints([1])
                longer = emit.op.pad(emit.reshape(source, [-1]), zero, one, "constant")
                copy = emit.reshape(emit.op.slice(longer, zero, emit.ints([-1]), one), shape)
                node.input(0).replace_source_output(copy.output(0))


def _is_shared(source: Tensor) -> bool:
    node = source.get_node()
    viewed = node.get_type_name() in ("Reshape", "Transpose") and _is_shared(node.input_value(0))
    return viewed or len(source.get_target_inputs()) > 1


def lower(emit: Emitter, node: Node) -> None:
    op, values = node.op, node.inputs + node.outputs
    if type(op) not in LOWERINGS:
        raise Refusal(f"OpenVINO has no operator that computes {op.name}")
    if node.quantized and not isinstance(op, ops.Quantize | ops.Dequantize):
        raise Refusal("quantized tensors are only converted, not computed with")
    for value in values:
        if value.dtype not in _COMPUTED | _STORED:
            raise Refusal(f"OpenVINO would narrow {value.dtype}")
        if value.dtype in _STORED and not (op.moves_data or isinstance(op, _CONVERSIONS)):
            raise Refusal(f"{value.dtype} is only moved and cast, not computed with")
        if value.data is not None and (number := beyond_int32(value.data)) is not None:
            raise Refusal(f"OpenVINO computes int64 in 32 bits, which cannot hold {number}")
    empty = any(value.type.size == 0 for value in values)
    results = without_elements(emit, node) if empty else LOWERINGS[type(op)](emit, op, node)
    for value, result in zip(
        node.outputs, results if isinstance(results, list) else [results], strict=True
    ):
        emit.bind(value, result)


def beyond_int32(data: Array) -> int | None:
    """An element that does not fit int32, if there is one."""
    if data.dtype != np.int64:
        return None
    lost = data.astype(np.int32) != data
    return int(data[lost][0]) if lost.any() else None
