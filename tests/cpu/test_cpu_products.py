import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

sizes = st.sampled_from([0, 1, 2, 5, 6, 7, 15, 16, 17, 33, 49, 64, 65, 130])


@given(sizes | st.just(300), sizes, sizes | st.just(1100), st.booleans(), st.booleans())
def test_linear_with_its_epilogue(bench, isa, rows, columns, depth, constant, gelu):
    weights = bench.normal(columns, depth) / np.float32(max(depth, 1) ** 0.5)

    def build(b, x, given_weights, bias, skip):
        y = b.linear(x, b.constant(weights) if constant else given_weights, bias)
        y = b.add(b.neg(skip), b.reshape(y, shape=skip.shape))
        y = b.gelu(y) if gelu else b.clamp(y, low=-1, high=2)
        return b.concat(b.reshape(y, shape=[rows * columns]), b.constant(np.float32([1])), axis=0)

    x, bias, skip = bench.normal(rows, depth), bench.normal(columns), bench.normal(1, rows, columns)
    bench.agrees(build, x, weights, bias, skip, tolerance=5e-6)


@pytest.mark.parametrize("columns", [24, 41, 150])
@pytest.mark.parametrize("depth", [19, 1100])
def test_a_row_has_the_same_bits_alone_and_among_others(bench, isa, columns, depth):
    weights, bias = bench.normal(columns, depth), bench.normal(columns)

    def layer(x, skip):
        def build(b, x, skip):
            return b.add(b.linear(x, b.constant(weights), b.constant(bias)), skip)

        bench.agrees(build, x, skip, tolerance=5e-6)
        return bench.run(bench.graph(build, x, skip), [x, skip], threads=1)[0]

    x, skip = bench.normal(11, depth), bench.normal(11, columns)
    np.testing.assert_array_equal(layer(x[2:3], skip[2:3]), layer(x, skip)[2:3])


@given(
    mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=3),
    st.tuples(sizes, sizes, sizes),
    st.sampled_from(["float32", "float32", "float64", "int8", "uint16", "int64"]),
    st.booleans(),
)
def test_batched_products(bench, isa, batches, shape, dtype, transposed):
    rows, columns, depth = shape
    x = bench.random.integers(-99, 99, (*batches.input_shapes[0], rows, depth)).astype(dtype)
    y = bench.random.integers(-99, 99, (*batches.input_shapes[1], depth, columns)).astype(dtype)
    perm = [*range(y.ndim - 2), y.ndim - 1, y.ndim - 2]
    if transposed:
        bench.agrees(lambda b, x, y: b.mat_mul(x, b.transpose(y, perm=perm)), x, y.transpose(perm))
    else:
        bench.agrees(lambda b, x: b.mat_mul(x, b.constant(y)), x)


@given(st.data(), sizes, sizes | st.just(250), st.booleans(), st.booleans())
def test_attention(bench, isa, data, queries, keys, causal, zero_masked_rows):
    depth, width = (data.draw(st.sampled_from([1, 7, 32, 40])) for _ in range(2))
    groups = data.draw(st.sampled_from([1, 2, 4]))
    mask_shape = [data.draw(st.sampled_from([1, size])) for size in (2, 4, queries, keys)]
    allowed = bench.random.random(mask_shape) < 0.7
    if data.draw(st.booleans()):
        allowed[:, :, :-1] = allowed[:, :, :1]
    additive = np.where(allowed, bench.normal(*mask_shape), -np.inf).astype(np.float32)
    masks = data.draw(st.sampled_from([[], [allowed], [additive]]))

    def build(b, *inputs):
        split = [b.transpose(x, perm=[0, 2, 1, 3]) for x in inputs[:3]]
        y = b.attention(
            *split, *inputs[3:], scale=0.3, causal=causal, zero_masked_rows=zero_masked_rows
        )
        return b.transpose(y, perm=[0, 2, 1, 3])

    query, key = bench.normal(2, queries, 4, depth), bench.normal(2, keys, groups, depth)
    bench.agrees(build, query, key, bench.normal(2, keys, groups, width), *masks, tolerance=5e-6)


@pytest.mark.parametrize(("keys", "depth", "width"), [(19, 7, 128), (3, 128, 5), (0, 4, 4)])
def test_attention_of_many_queries_to_interleaved_heads(bench, isa, keys, depth, width):
    def build(b, *inputs):
        return b.attention(*(b.transpose(x, perm=[0, 2, 1, 3]) for x in inputs), scale=0.3)

    query, key = bench.normal(2, 970, 4, depth), bench.normal(2, keys, 2, depth)
    bench.agrees(build, query, key, bench.normal(2, keys, 2, width), tolerance=5e-6)


@pytest.mark.parametrize(
    "shape",
    [(0, 2, 3, 4), (5, 1, 7, 17), (9, 3, 20, 130), (4, 1, 9, 200), (30, 3, 5, 9), (2, 53, 3, 70)],
)
@pytest.mark.parametrize("flag", [False, True])
def test_recurrent_layers(bench, isa, shape, flag):
    steps, batch, features, units = shape

    def build(b, x, hidden, cell):
        def parameters(gates, biases):
            shapes = [
                (gates * units, features),
                (gates * units, units),
                *[(gates * units,)] * biases,
            ]
            values = [b.constant(bench.normal(*shape) / np.float32(units**0.5)) for shape in shapes]
            return [b.neg(value) for value in values] if steps == 5 else values

        return [
            *b.lstm(x, *parameters(4, 1), hidden, cell, reverse=flag, cell_clip=0.5 + 9 * flag),
            *b.gru(x, *parameters(3, 2), hidden, reverse=not flag, reset_after=flag),
        ]

    states = [bench.normal(batch, units) for _ in range(2)]
    bench.agrees(build, bench.normal(steps, batch, features), *states, tolerance=5e-6)
