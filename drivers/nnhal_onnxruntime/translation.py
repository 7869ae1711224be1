"""From an nnhal graph to an ONNX model.

Windowed operators are wrapped in transposes. ONNX Runtime's own optimizer cancels those, and then
picks the layout that the provider likes.
"""

from collections.abc import Sequence

from nnhal.driver import Node, Value
from nnhal_onnxruntime.emitter import Emitter
from nnhal_onnxruntime.lowerings import lowers


class Translation:
    """`outputs` names the wanted values, but for empty ones, which no provider gets to see."""

    def __init__(self, emit: Emitter, nodes: Sequence[Node], wanted: Sequence[Value]) -> None:
        lowers.translate(emit, nodes, wanted)
        self.outputs = {value: emit.output(value) for value in wanted if value.type.size != 0}
        emit.prune(self.outputs.values())
        self.inputs, self.sizes, self.weights = emit.inputs, emit.sizes, emit.weights
        self.model = emit.model(self.outputs)
