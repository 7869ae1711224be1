import math

import numpy as np
import pytest
from hypothesis import given, settings

from nnhal import Quantization
from nnhal.driver import validate
from nnhal.model.model import network_of
from nnhal.model.passes.pipeline import PASSES, simplify
from nnhal.model.passes.rewriter import Rewriter
from tests.hal.graphs import as_built, assert_close, interpret, model_of, networks, normal


def simplified(function, tolerance=1e-5, **inputs):
    """The operators that are left, after checking them against the graph as it was built."""
    model = model_of(function, **inputs)
    arrays = [normal(*tensor.shape, seed=i) for i, tensor in enumerate(model.inputs)]
    graph = simplify(network_of(model).graph, {})
    validate(graph)
    expected = as_built(model, *arrays)
    assert all(np.unique(array).size > 1 for array in expected)
    assert_close(interpret(graph, arrays), expected, tolerance)
    return ["q" * node.quantized + node.op.name for node in graph.nodes]


@settings(max_examples=200)
@given(networks())
def test_each_pass_alone_and_all_together_keep_the_results(model):
    x, graph = normal(2, 3, 4, 5), network_of(model).graph
    expected = as_built(model, x)
    for result in [
        *(Rewriter(rules, {}).run(graph) for rules in PASSES.values()),
        simplify(graph, {}),
    ]:
        validate(result)
        assert_close(interpret(result, [x]), expected, 1e-4)


def conv(b, x, size=3):
    pads = (size // 2,) * 2
    y = b.conv(b.move_axis(x, 1, -1), normal(4, size, size, x.shape[1]), before=pads, after=pads)
    return b.move_axis(y, -1, 1)


def norm(b, x):
    y = b.batch_norm(b.move_axis(x, 1, -1), *normal(3, 4), abs(normal(4)), epsilon=1e-3)
    return b.move_axis(y, -1, 1)


def test_transposes_remain_only_at_the_borders_and_batch_norms_fold():
    def block(b, x):
        y = b.clamp(norm(b, conv(b, x)), low=0)
        pooled = b.reduce_mean(y, axes=[2, 3])
        gate = b.reshape(b.sigmoid(b.mat_mul(pooled, normal(4, 4))), shape=(2, 4, 1, 1))
        return conv(b, b.concat(b.add(b.mul(y, gate), x), y, axis=1), size=1)

    left = simplified(block, x=[2, 4, 5, 6])
    assert [i for i, name in enumerate(left) if name == "Transpose"] == [0, len(left) - 1]
    assert "BatchNorm" not in left


def test_a_layer_with_a_second_user_keeps_its_weights():
    def shared(b, x):
        y = conv(b, x)
        return norm(b, y), y

    assert "BatchNorm" in simplified(shared, x=[1, 4, 5, 6])


def test_zero_padding_joins_a_convolution_but_not_a_max_pool():
    def padded(b, x):
        return b.pad(b.sub(b.neg(b.abs(x)), 1), before=(0, 1, 1, 0), after=(0, 1, 0, 0))

    assert "Pad" not in simplified(
        lambda b, x: b.conv(padded(b, x), normal(2, 3, 3, 4)), x=[1, 5, 5, 4]
    )
    assert "Pad" in simplified(lambda b, x: b.max_pool(padded(b, x), window=(2, 2)), x=[1, 5, 5, 4])


def test_multiplying_by_zero_and_the_remainder_of_one_are_kept():
    model = model_of(lambda b, x: [b.mul(x, 0), b.mod(x, 1), b.add(x, 0)], x=[3])
    x = np.array([np.inf, 1.25, -0.0], np.float32)
    product, remainder, total = interpret(simplify(network_of(model).graph, {}), [x])
    assert np.isnan(product[0]) and remainder[1] == 0.25 and not np.signbit(total[2])


def cubic(b, x, factor=0.044715):
    return b.tanh(b.mul(math.sqrt(2 / math.pi), b.add(x, b.mul(factor, b.pow(x, 3)))))


def standardized(b, x, axis=-1):
    centered = b.sub(x, b.reduce_mean(x, axes=[axis], keep_dims=True))
    variance = b.reduce_mean(b.pow(centered, 2), axes=[axis], keep_dims=True)
    return b.div(centered, b.sqrt(b.add(variance, 1e-5)))


def distributed(b, x):
    mean = b.reduce_mean(x, axes=[-1], keep_dims=True)
    variance = b.reduce_mean(b.pow(b.sub(x, mean), 2), axes=[-1], keep_dims=True)
    k = b.mul(b.rsqrt(b.add(variance, 1e-3)), normal(8))
    return b.add(b.mul(x, k), b.add(b.mul(b.neg(mean), k), normal(8, seed=1)))


def corrected(b, x):
    def mean(value):
        return b.reduce_mean(value, axes=[-1], keep_dims=True)

    d = b.sub(x, mean(x))
    variance = b.maximum(b.sub(mean(b.pow(d, 2)), b.pow(mean(d), 2)), 0)
    return b.add(b.mul(d, b.mul(b.rsqrt(b.add(variance, 1e-3)), normal(8))), normal(8, seed=1))


def below_maximum(b, x):
    shifted = b.sub(x, b.reduce_max(x, axes=[1], keep_dims=True))
    return shifted, b.reduce_sum(b.exp(shifted), axes=[1], keep_dims=True)


def root_mean_square(b, x):
    power = b.reduce_mean(b.pow(x, 2), axes=[-1], keep_dims=True)
    return b.mul(normal(8), b.mul(x, b.rsqrt(b.add(power, 1e-6))))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("Silu", lambda b, x: b.mul(b.sigmoid(x), x)),
        ("Gelu", lambda b, x: b.mul(b.mul(x, b.add(b.erf(b.div(x, math.sqrt(2))), 1)), 0.5)),
        ("Gelu", lambda b, x: b.mul(b.mul(0.5, x), b.sub(1, b.erf(b.mul(b.neg(x), 0.5**0.5))))),
        ("Gelu", lambda b, x: b.mul(b.mul(0.5, x), b.add(1, cubic(b, x)))),
        ("HardSwish", lambda b, x: b.div(b.mul(x, b.minimum(b.maximum(b.add(x, 3), 0), 6)), 6)),
        ("LayerNorm", lambda b, x: b.add(b.mul(standardized(b, x), normal(8)), normal(8, seed=1))),
        ("LayerNorm", distributed),
        ("Softmax", lambda b, x: b.div(b.exp(below_maximum(b, x)[0]), below_maximum(b, x)[1])),
        ("LogSoftmax", lambda b, x: b.sub(below_maximum(b, x)[0], b.log(below_maximum(b, x)[1]))),
        ("LayerNorm", corrected),
        ("RmsNorm", root_mean_square),
        ("Linear", lambda b, x: b.add(b.mat_mul(x, normal(8, 5)), normal(5))),
    ],
)
def test_a_spelled_out_composite_is_recognised(name, function):
    assert simplified(function, x=[2, 3, 8]) == [name]


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: b.mul(b.mul(0.5, x), b.add(1, cubic(b, x, 0.0447))),
        lambda b, x: b.mul(x, b.sigmoid(b.mul(x, 1.702))),
        lambda b, x: standardized(b, x, axis=1),
    ],
)
def test_a_near_miss_is_left_alone(function):
    assert not {"Gelu", "Silu", "LayerNorm", "RmsNorm"} & set(simplified(function, x=[2, 3, 8]))


@pytest.mark.parametrize("batch", [[2], [2, 3]])
def test_attention_is_recognised_with_its_scale_and_mask(batch):
    def attention(b, q, k, v, mask):
        scores = b.div(b.mat_mul(b.mul(q, 0.5), b.move_axis(k, -1, -2)), 3)
        return b.mat_mul(b.softmax(b.add(mask, scores), axis=-1), v)

    left = simplified(attention, q=[*batch, 4, 8], k=[*batch, 5, 8], v=[*batch, 5, 6], mask=[4, 5])
    assert [name for name in left if name != "Reshape"] == ["Attention"]


@pytest.mark.parametrize("odd", [1.0, np.nan, np.inf])
@pytest.mark.parametrize("operand", range(3))
def test_attention_whose_weights_are_cleared_of_nan_keeps_its_results(operand, odd):
    def attention(b, q, k, v):
        mask = np.where(np.tri(4, 5, -1), 0, -np.inf).astype(np.float32)
        weights = b.softmax(b.add(b.mat_mul(q, b.move_axis(k, -1, -2)), mask), axis=-1)
        return b.mat_mul(b.select(b.not_equal(weights, weights), 0.0, weights), v)

    model = model_of(attention, q=[2, 4, 8], k=[2, 5, 8], v=[2, 5, 6])
    arrays = [normal(*tensor.shape, seed=i).copy() for i, tensor in enumerate(model.inputs)]
    arrays[operand][0, 2, 1] = odd
    graph = simplify(network_of(model).graph, {})
    assert "Attention" in [node.op.name for node in graph.nodes]
    (expected,) = as_built(model, *arrays)
    assert not expected[1, 0].any() and expected[1, 1:].all()
    np.testing.assert_allclose(interpret(graph, arrays)[0], expected, atol=1e-5)


@pytest.mark.parametrize(("zero_point", "clamps"), [(-128, []), (0, ["qClamp"])])
def test_quantize_pairs_fold_into_types_across_transposes(zero_point, clamps):
    def pair(b, x, scale, point):
        return b.dequantize(b.quantize(x, "int8", Quantization([scale], [point])))

    def network(b, x):
        x = b.move_axis(pair(b, x, 0.03, 5), 1, -1)
        x = b.move_axis(pair(b, b.pad_axis(x, 2, 1, 0), 0.03, 5), -1, 1)
        stored = np.rint(normal(4, 3, 2, 2) * 30).astype(np.int8)
        weights = b.constant(
            stored, quantization=Quantization([0.01, 0.02, 0.03, 0.04], [0] * 4, 0)
        )
        y = b.conv(b.move_axis(x, 1, -1), b.move_axis(b.dequantize(weights), 1, -1))
        y = pair(b, b.clamp(b.move_axis(y, -1, 1), low=0), 0.05, zero_point)
        return pair(b, b.add(y, y), 0.1, 0)

    left = simplified(network, tolerance=0.01, x=[1, 3, 5, 5])
    expected = ["qQuantize", "qTranspose", "qConv", *clamps, "qAdd", "qTranspose", "qDequantize"]
    assert left == expected


def test_constants_fold_and_equal_nodes_merge():
    def network(b, x):
        return b.add(b.mul(b.exp(x), b.exp(normal(4))), b.exp(x))

    assert simplified(network, x=[4]) == ["Exp", "Mul", "Add"]


@pytest.mark.parametrize(
    ("mask", "inputs", "causal"),
    [
        (np.ones((1, 1), bool), 3, False),
        (np.tri(4, dtype=bool), 3, True),
        (np.where(np.tri(4), 0, -np.inf).astype("float32"), 3, True),
        (np.where(np.tri(4), 0, -1e4).astype("float32"), 4, False),
        (np.tri(4, k=1, dtype=bool), 4, False),
    ],
)
def test_only_a_mask_that_adds_nothing_is_dropped(mask, inputs, causal):
    model = model_of(lambda b, x: b.attention(x, x, x, mask[None, None], scale=1), x=[1, 2, 4, 3])
    graph, x = simplify(network_of(model).graph, {}), normal(1, 2, 4, 3)
    assert [(len(node.inputs), node.op.causal) for node in graph.nodes] == [(inputs, causal)]
    assert_close(interpret(graph, [x]), as_built(model, x))


def test_transposes_that_could_trade_places_settle():
    def network(b, x, y):
        turned, other = b.transpose(x, perm=(1, 0)), b.transpose(y, perm=(1, 0))
        return turned, other, b.add(turned, y)

    assert simplified(network, x=[3, 3], y=[3, 3]).count("Transpose") <= 3


@pytest.mark.parametrize(("shape", "folds"), [((2, 3), True), ((3,), False), ((4, 2, 3), False)])
def test_a_bias_folds_past_a_reshape_if_it_spans_the_channels(shape, folds):
    def network(b, x):
        return b.add(b.reshape(b.linear(x, normal(6, 5)), shape=(4, 2, 3)), normal(*shape))

    assert ("Add" not in simplified(network, x=[4, 5])) == folds
