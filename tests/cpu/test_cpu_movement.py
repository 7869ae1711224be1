import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal.driver import Execution, TensorType

dtypes = st.sampled_from(["uint8", "float16", "float32", "int64"])
shapes = st.lists(st.integers(1, 5), min_size=1, max_size=4)


def counting(shape, dtype="float32"):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def random_view(draw, b, x):
    kind = draw(st.sampled_from(["transpose", "slice", "split", "merge", "broadcast"]))
    shape = list(x.shape)
    axis = draw(st.integers(0, x.rank - 1))
    if kind == "transpose":
        return b.transpose(x, perm=draw(st.permutations(range(x.rank))))
    if kind == "slice":
        starts, steps = [0] * x.rank, [1] * x.rank
        starts[axis] = draw(st.integers(0, shape[axis] - 1))
        steps[axis] = draw(st.sampled_from([1, 2, -1]))
        shape[axis] = len(range(shape[axis])[starts[axis] :: steps[axis]])
        return b.slice(x, starts=starts, steps=steps, shape=shape)
    if kind == "split":
        size = draw(st.sampled_from([n for n in range(1, 7) if shape[axis] % n == 0]))
        shape[axis : axis + 1] = [shape[axis] // size, size]
    elif kind == "merge":
        shape[axis : axis + 2] = [int(np.prod(shape[axis : axis + 2]))]
    else:
        return b.broadcast(x, shape=[2, *(2 if size == 1 else size for size in shape)])
    return b.reshape(x, shape=shape)


@settings(max_examples=300)
@given(st.data(), shapes)
def test_views_and_reused_memory_keep_every_value(bench, data, shape):
    def build(b, x):
        values = [b.neg(x)]
        for _ in range(data.draw(st.integers(1, 8))):
            source = data.draw(st.sampled_from(values[-3:]))
            peer = data.draw(st.sampled_from([v for v in values if v.shape == source.shape]))
            steps = [
                lambda x=source: random_view(data.draw, b, x),
                lambda x=source, y=peer: b.sub(b.add(x, 1), y),
                lambda x=source, y=peer: b.abs(b.add(x, y)),
                lambda x=source, y=peer: b.concat(x, y, axis=0),
            ]
            values.append(steps[data.draw(st.sampled_from([0, 0, 0, 1, 2, 3]))]())
        return list(
            dict.fromkeys([values[-1], *data.draw(st.lists(st.sampled_from(values), max_size=2))])
        )

    bench.agrees(build, counting(shape))


@pytest.mark.parametrize("shape", [(2, 3, 700), (1, 130, 67), (3, 16, 32), (5, 300, 2)])
def test_large_transposes(bench, isa, shape):
    for dtype in ("float32", "int16"):
        perms = [(0, 2, 1), (2, 1, 0), (1, 0, 2), (2, 0, 1)]
        bench.agrees(
            lambda b, x, perms=perms: [b.transpose(x, perm=p) for p in perms],
            counting(shape, dtype),
        )


@settings(max_examples=150)
@given(st.data(), shapes, dtypes)
def test_padding_of_any_width(bench, data, shape, dtype):
    widths = st.lists(st.integers(0, 9), min_size=len(shape), max_size=len(shape))
    mode = data.draw(st.sampled_from(["constant", "edge", "reflect", "symmetric", "wrap"]))
    before, after = data.draw(widths), data.draw(widths)
    x = counting(shape, dtype)
    bench.agrees(lambda b, x: b.pad(x, before=before, after=after, mode=mode, value=7), x)


@given(st.data(), shapes, dtypes, st.sampled_from(["int32", "int64"]))
def test_gathers_and_scatters(bench, data, shape, dtype, index_dtype):
    axis, depth = data.draw(st.integers(0, len(shape) - 1)), data.draw(st.integers(1, len(shape)))
    ways = ["replace"] if dtype == "float16" else ["replace", "add", "max", "min"]
    combine = data.draw(st.sampled_from(ways))
    picked = [data.draw(st.integers(0, size)) for size in shape]
    along = bench.random.integers(-shape[axis], shape[axis], picked).astype(index_dtype)
    rows = bench.random.integers(0, shape[:depth], (2, 3, depth)).astype(index_dtype)

    def build(b, x, along, rows, flipped):
        elements, slices = b.gather_elements(flipped, along, axis=axis), b.gather_nd(flipped, rows)
        return [
            b.gather(x, along, axis=axis),
            b.scatter_elements(x, along, elements, axis=axis, combine=combine),
            b.scatter_nd(x, rows, slices, combine=combine),
        ]

    x = counting(shape, dtype)
    bench.agrees(build, x, along, rows, np.flip(x).copy())


@pytest.mark.parametrize(("index", "wraps"), [(4, True), (-5, True), (-1, False), (2**62, True)])
@pytest.mark.parametrize("width", [0, 3])
def test_an_index_out_of_range_is_an_error(bench, index, wraps, width):
    x, indices = bench.normal(4, width), np.int64([0, index])
    graph = bench.graph(lambda b, x, i: b.gather(x, i, axis=0, wrap_negative=wraps), x, indices)
    with pytest.raises(nnhal.InvalidArgumentError, match=f"index {index} is out of range"):
        bench.run(graph, [x, indices])


@pytest.mark.parametrize(("dtype", "zero"), [("int8", -128), ("int8", 7), ("uint8", 131)])
def test_bytes_change_their_quantization_without_arithmetic(bench, dtype, zero):
    """As the state of a streaming model does, twice in each call."""
    steps = nnhal.Quantization((0.037,), (zero,))

    def build(b, x):
        typed = b.reinterpret(b.bitwise_not(x), steps)
        moved = TensorType(typed.dtype, (16, 16), steps)
        (square,) = b.apply(nnhal.ops.Reshape(shape=(16, 16)), typed, quantized=moved)
        return [b.bitwise_not(b.reinterpret(square, None)), b.dequantize(typed)]

    x = counting([256], dtype)
    graph = bench.graph(build, x)
    timings = np.zeros(len(graph.nodes), np.uint64)
    same, real = bench.prepare(graph).run([x], Execution(timings_ns=timings))
    np.testing.assert_array_equal(same.ravel(), x)
    np.testing.assert_allclose(real, ((~x).astype(float) - zero) * 0.037, rtol=1e-6)
    assert np.count_nonzero(timings) == 3


def test_arithmetic_that_changes_a_byte_is_kept(bench):
    def build(b, x):
        return b.cast(b.mul(b.round(b.div(b.cast(x, dtype="float32"), 2.0)), 2.0), dtype="int8")

    bench.agrees(build, counting([256], "int8"))
