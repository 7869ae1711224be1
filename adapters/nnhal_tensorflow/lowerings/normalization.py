"""Softmax and the normalisations that TensorFlow has an operator for."""

from nnhal import Value
from nnhal.adapter import lowerings as shared
from nnhal.adapter import maximum, product
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers


@lowers("Softmax")
def softmax(b: GraphBuilder, x: Value) -> Value:
    return b.softmax(x, axis=-1)


@lowers("LogSoftmax")
def log_softmax(b: GraphBuilder, x: Value) -> Value:
    return b.log_softmax(x, axis=-1)


def _cross_entropy(b: GraphBuilder, logits: Value, labels: Value) -> tuple[Value, Value]:
    """The loss and its gradient."""
    loss = b.neg(b.reduce_sum(b.mul(labels, b.log_softmax(logits, axis=-1)), axes=[-1]))
    return loss, b.sub(b.softmax(logits, axis=-1), labels)


lowers("SoftmaxCrossEntropyWithLogits")(_cross_entropy)


@lowers("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(b: GraphBuilder, logits: Value, labels: Value) -> tuple[Value, Value]:
    labels = b.unsqueeze(labels, 1)
    picked = b.gather_elements(b.log_softmax(logits, axis=1), labels, axis=1, wrap_negative=False)
    hot = b.cast(b.equal(labels, b.arange(logits.shape[1], labels.dtype)), dtype=logits.dtype)
    return b.neg(b.squeeze(picked, 1)), b.sub(b.softmax(logits, axis=1), hot)


@lowers("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    b: GraphBuilder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> list[Value]:
    """The result and the running statistics. The outputs after those only serve gradients."""
    x, channel_axis = b.to(x, scale.dtype), 1 if data_format.startswith("NC") else x.rank - 1
    if not is_training:
        y = b.batch_norm(
            b.move_axis(x, channel_axis, -1), scale, offset, mean, variance, epsilon=epsilon
        )
        return [b.move_axis(y, -1, channel_axis), mean, variance]

    # Keras 2 spells layer normalisation this way, with a channel for each row.
    rows = b.move_axis(x, channel_axis, 0)
    count = product(rows.shape[1:])
    flat = b.reshape(rows, shape=[rows.shape[0], count])
    y = b.layer_norm(
        flat, b.full([count], 1, x.dtype), b.full([count], 0, x.dtype), epsilon=epsilon
    )
    y = b.add(b.mul(y, b.unsqueeze(scale, 1)), b.unsqueeze(offset, 1))
    centre = b.reduce_mean(flat, axes=[1])
    distance = b.sub(flat, b.unsqueeze(centre, 1))
    spread = b.div(b.reduce_sum(b.mul(distance, distance), axes=[1]), maximum(count - 1, 1))
    statistics = [centre, spread]
    if exponential_avg_factor != 1:
        statistics = [
            b.add(b.mul(old, 1 - exponential_avg_factor), b.mul(new, exponential_avg_factor))
            for old, new in zip((mean, variance), statistics, strict=True)
        ]
    return [b.move_axis(b.reshape(y, shape=rows.shape), 0, channel_axis), *statistics]


lowers("LRN")(shared.local_response_norm)
