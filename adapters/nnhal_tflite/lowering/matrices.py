"""Matrix products and normalisation."""

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import lowerings as shared
from nnhal_tflite.lowering import hybrid, tabulated
from nnhal_tflite.lowering.operation import Operation, lowers, require


@lowers("FULLY_CONNECTED", options="FullyConnected", stored=True)
def fully_connected(op: Operation, x: Value, weights: Value, _: Value | None = None) -> Value:
    b, options = op.b, op.options
    if options.weights_format:
        raise UnsupportedError("shuffled weights are not supported")
    require(weights.rank == 2, f"its weights are {weights.type}, but must be a matrix")
    weights = op.weights(1, x)
    bias, rows = op.bias(2, x, weights), op.real(x)
    if not options.keep_num_dims and (x.rank != 2 or x.shape[1] != weights.shape[1]):
        rows = op.typed_like(x, b.reshape(rows, shape=[-1, weights.shape[1]]))
    if hybrid.is_hybrid(x, weights):
        scheme = hybrid.scheme_for(asymmetric=options.asymmetric_quantize_inputs)
        return op.activated(b.dynamic_linear(rows, hybrid.signed(b, weights), bias, scheme=scheme))
    if op.tensor(1).blocks and x.quantization is None:
        rows = hybrid.rounded(b, rows, rows.rank - 1, "int8")
    return op.activated(b.linear(rows, b.to(op.real(weights), rows.dtype), bias))


@lowers("BATCH_MATMUL", options="BatchMatMul", stored=True)
def batch_matmul(op: Operation, x: Value, y: Value) -> Value:
    def operand(matrix: Value, adjoint: bool) -> Value:
        rank = matrix.rank
        perm = [*range(rank - 2), rank - 1, rank - 2]
        return op.permuted(matrix, perm) if adjoint else op.real(matrix)

    b, options = op.b, op.options
    if x.dtype == np.int8 and op.output_dtype() == np.int32:
        raise UnsupportedError("an int32 result of int8 matrices is not supported")
    left = operand(x, options.adj_x)
    if hybrid.is_hybrid(x, y):
        scheme = hybrid.scheme_for(asymmetric=options.asymmetric_quantize_inputs)
        if y.rank == 2:
            weights = y if options.adj_y else op.permuted_stored(y, [1, 0])
            return b.dynamic_linear(left, weights, scheme=scheme)
        left = hybrid.rounded(b, left, left.rank - 1, scheme)
    return b.mat_mul(left, operand(y, options.adj_y))


@lowers("SOFTMAX", options="Softmax")
def softmax(op: Operation, x: Value) -> Value:
    beta = float(op.options.beta)
    if tabulated.applies(op):
        return tabulated.softmax(op, beta)
    return op.b.softmax(x if beta == 1 else op.b.mul(x, beta), axis=-1)


@lowers("LOG_SOFTMAX")
def log_softmax(op: Operation, x: Value) -> Value:
    return op.b.log_softmax(x, axis=-1)


@lowers("L2_NORMALIZATION", options="L2Norm")
def l2_normalization(op: Operation, x: Value) -> Value:
    b = op.b
    length = b.sqrt(b.reduce_sum(b.mul(x, x), axes=[-1], keep_dims=True))
    return op.activated(b.div(x, b.maximum(length, 1e-6)))


@lowers("LOCAL_RESPONSE_NORMALIZATION", options="LocalResponseNormalization")
def local_response_normalization(op: Operation, x: Value) -> Value:
    options = dict(vars(op.options))
    return shared.local_response_norm(op.b, x, depth_radius=options.pop("radius"), **options)
