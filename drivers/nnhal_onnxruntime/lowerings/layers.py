"""Matrix products, attention and normalisation."""

from nnhal import ops
from nnhal.driver import Graph, Node, formula
from nnhal_onnxruntime.emitter import Emitter, lowers


@lowers(ops.MatMul)
def mat_mul(emit: Emitter, op: ops.MatMul, node: Node) -> str:
    return emit("MatMul", *node.inputs)


@lowers(ops.Linear)
def linear(emit: Emitter, op: ops.Linear, node: Node) -> str:
    x, *parameters = node.inputs
    rows = emit.reshape(x, (-1, x.shape[-1]))
    return emit.reshape(emit("Gemm", rows, *parameters, transB=1), node.output.shape)


@lowers(ops.Softmax, ops.LogSoftmax)
def softmax(emit: Emitter, op: ops.Softmax | ops.LogSoftmax, node: Node) -> str:
    return emit(op.name, *node.inputs, axis=op.axis)


@lowers(ops.LayerNorm)
def layer_norm(emit: Emitter, op: ops.LayerNorm, node: Node) -> str:
    return emit("LayerNormalization", *node.inputs, axis=-1, epsilon=op.epsilon)


@lowers(ops.Attention)
def attention(emit: Emitter, op: ops.Attention, node: Node) -> Graph:
    return formula(node)
