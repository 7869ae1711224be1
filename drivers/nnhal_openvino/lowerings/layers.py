"""Matrix products, attention and normalisation."""

from nnhal import UnsupportedError, ops
from nnhal.driver import Graph, Node, formula
from nnhal_openvino.emitter import Emitter, Tensor, lowers


@lowers(ops.MatMul)
def mat_mul(emit: Emitter, op: ops.MatMul, node: Node) -> Tensor:
    if node.output.dtype.kind != "f":
        raise UnsupportedError("OpenVINO multiplies matrices of integers in floating point")
    x, y = node.inputs
    if y.data is None:
        return emit.op.matmul(emit.plain(x), emit.plain(y), False, False)
    # The CPU keeps packed weights by their address, and would take those of a Linear for these.
    weights = emit.shared(y, y.data.swapaxes(-1, -2), "swapped")
    return emit.op.matmul(emit.plain(x), weights, False, True)


@lowers(ops.Linear)
def linear(emit: Emitter, op: ops.Linear, node: Node) -> Tensor:
    x, weights, *bias = map(emit.plain, node.inputs)
    result = emit.op.matmul(x, weights, False, True)
    return emit.op.add(result, *bias) if bias else result


@lowers(ops.Softmax, ops.LogSoftmax)
def softmax(emit: Emitter, op: ops.Softmax | ops.LogSoftmax, node: Node) -> Tensor:
    return getattr(emit.op, op.method)(emit.plain(node.inputs[0]), op.axis)


@lowers(ops.LayerNorm)
def layer_norm(emit: Emitter, op: ops.LayerNorm, node: Node) -> Tensor:
    x, scale, bias = map(emit.plain, node.inputs)
    normal = emit.op.mvn(x, emit.ints([node.output.rank - 1]), True, op.epsilon, "inside_sqrt")
    return emit.op.add(emit.op.multiply(normal, scale), bias)


@lowers(ops.Attention)
def attention(emit: Emitter, op: ops.Attention, node: Node) -> Graph:
    return formula(node)
