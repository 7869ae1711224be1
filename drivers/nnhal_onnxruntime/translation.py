"""From an nnhal graph to an ONNX model.

Windowed operators are wrapped in transposes. ONNX Runtime's own optimizer cancels those, and then
picks the layout that the provider likes.
"""

from collections.abc import Iterable, Sequence

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import Node, Value
from nnhal_onnxruntime.emitter import Emitter, Refusal
from nnhal_onnxruntime.lowerings import LOWERINGS
from nnhal_onnxruntime.lowerings.empty import without_elements


class Translation:
    """`outputs` names the wanted values, but for empty ones, which no provider gets to see."""

    def __init__(self, nodes: Sequence[Node], wanted: Iterable[Value], on_cpu: bool) -> None:
        emit = Emitter(on_cpu)
        for index, node in enumerate(nodes):
            try:
                lower(emit, node)
            except Refusal as refusal:
                raise nnhal.UnsupportedError(str(refusal), operation=index) from None
        self.outputs = {value: emit("Identity", value) for value in wanted if value.type.size}
        self.inputs, self.weights = emit.inputs, emit.weights
        self.model = emit.model(self.outputs)


def lower(emit: Emitter, node: Node) -> None:
    op, values = node.op, node.inputs + node.outputs
    if type(op) not in LOWERINGS:
        raise Refusal(f"ONNX has no operator that computes {op.name}")
    if node.quantized and not isinstance(op, ops.Quantize | ops.Dequantize):
        raise Refusal("quantized tensors are only converted, not computed with")
    halves = any(value.dtype == np.float16 for value in values)
    if halves and not (op.moves_data or isinstance(op, ops.Cast)):
        raise Refusal("float16 is only moved and cast, not computed with")
    empty = any(value.type.size == 0 for value in values)
    results = without_elements(emit, node) if empty else LOWERINGS[type(op)](emit, op, node)
    for value, result in zip(
        node.outputs, results if isinstance(results, list) else [results], strict=True
    ):
        emit.bind(value, result)
