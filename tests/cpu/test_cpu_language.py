"""What the conformance cases of single operators do not reach: layers that share a step, every way
through the kernels on each instruction set, and caches in place."""

import numpy as np
import pytest

import nnhal
from nnhal.driver import BFLOAT16
from nnhal.ops import pack_codes

pytestmark = pytest.mark.usefixtures("isa")

# bits, block size, zero points for each block, rounded input; or the type of the weights.
FORMS = [
    (4, 32, False, True),
    (4, 64, True, True),
    (8, 32, True, True),
    (8, 4096, False, True),
    (4, 32, True, False),
    (8, 128, False, False),
    (4, 24, False, True),
    np.dtype(np.float16),
    BFLOAT16,
    np.dtype(np.float32),
]


def layer(bench, b, x, columns, form, bias=False):
    depth = x.shape[-1]
    bias = b.constant(bench.normal(columns)) if bias else None
    if isinstance(form, np.dtype):
        weights = bench.normal(columns, depth) / depth**0.5
        return b.mixed_linear(x, b.constant(weights.astype(form)), bias)
    bits, size, by_block, rounds = form
    blocks = (columns, -(-depth // size))
    codes = pack_codes(bench.random.integers(0, 2**bits, (columns, depth)), bits)
    scales = (bench.normal(*blocks) / 2**bits / depth**0.5).astype(np.float16)
    zeros = bench.random.integers(0, 2**bits, blocks if by_block else (), np.uint8)
    matrix = map(b.constant, (codes, scales, zeros))
    return b.block_linear(x, *matrix, bias, bits=bits, block_size=size, round_input=rounds)


@pytest.mark.parametrize("rows", [1, 3, 7, 270])
def test_every_form_of_weights_multiplies_any_number_of_rows(bench, rows):
    def build(b, x):
        return [layer(bench, b, x, 83, form, bias=i % 2) for i, form in enumerate(FORMS)]

    bench.agrees(build, bench.normal(rows, 288), tolerance=1e-5)


@pytest.mark.parametrize("rows", [1, 3])
def test_the_largest_codes_and_levels_do_not_overflow(bench, rows):
    codes = np.full((83, 320), 15)
    codes[1::2] = bench.random.integers(0, 16, (41, 320))
    matrix = pack_codes(codes, 4), bench.normal(83, 10).astype(np.float16), np.uint8(8)

    def build(b, x):
        return b.block_linear(x, *map(b.constant, matrix), bits=4, block_size=32, round_input=True)

    bench.agrees(build, np.repeat(bench.normal(rows, 10), 32, axis=1), tolerance=1e-5)


@pytest.mark.parametrize("rows", [1, 9])
def test_gates_and_residuals_join_the_layers_on_one_input(bench, rows):
    def build(b, x, other):
        def of(form, columns=70):
            return layer(bench, b, x, columns, FORMS[form], bias=True)

        gated = b.mul(b.silu(of(0)), of(2))
        first, kept = of(1), of(7)
        late = b.add(of(0), b.neg(other))
        square = of(4)
        results = [b.mul(of(3), b.gelu(first)), kept, b.mul(kept, of(5)), b.mul(square, square)]
        return [gated, *results, late, b.mul(of(0, 1), of(0)), b.add(of(0, 64), x)]

    bench.agrees(build, bench.normal(rows, 64), bench.normal(rows, 70), tolerance=1e-5)


def test_an_input_that_is_not_finite_spoils_only_its_own_row(bench):
    x = bench.normal(7, 160)
    x[1, 40], x[5, 159] = np.inf, np.nan
    graph = bench.graph(lambda b, x: [layer(bench, b, x, 20, FORMS[i]) for i in (0, 2, 6)], x)
    for y in bench.run(graph, [x]):
        assert np.isnan(y[[1, 5]]).all()
        assert np.isfinite(y[[0, 2, 3, 4, 6]]).all()


@pytest.mark.parametrize("queries", [1, 2, 21])
@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.float32])
def test_a_mask_hides_padding_and_holes_of_a_cache(bench, queries, dtype):
    mask = np.ones((4, 1, 1, 700), bool)
    mask[1, ..., :590] = mask[2, ..., 5:300:7] = mask[3] = False
    caches = [bench.normal(4, 2, 700, 40).astype(dtype) for _ in "kv"]
    for cache in caches:
        cache[:, :, 600:] = np.nan

    def build(b, *inputs):
        plain = b.cache_attention(*inputs, scale=0.2)
        return plain, b.cache_attention(*inputs, scale=0.2, window=70, soft_cap=2.0)

    query = bench.normal(4, 8, queries, 40)
    bench.agrees(build, query, *caches, np.int64(600), np.int32(0), mask, tolerance=1e-5)


def test_only_a_cache_that_nothing_else_reads_is_written_in_place(bench):
    def build(b, rows, length, own, shared):
        written = [b.cache_write(cache, rows, length, axis=1) for cache in (shared, own)]
        return [*written, b.reshape(shared, shape=(48,))]

    cache, rows = bench.normal(2, 6, 4).astype(np.float16), bench.normal(2, 2, 4)
    partition = bench.prepare(bench.graph(build, rows, np.int64(3), cache, cache))
    assert dict(partition.traits().in_place) == {1: 2}
    own, expected = cache.copy(), cache.copy()
    expected[:, 3:5] = rows
    outputs = [np.empty_like(cache), own, np.empty(48, np.float16)]
    partition.execute([rows, np.array(3), own, cache], outputs)
    np.testing.assert_array_equal(own, expected)
    with pytest.raises(nnhal.InvalidArgumentError, match="2 rows after 5 do not fit"):
        partition.execute([rows, np.array(5), own, cache], outputs)
    np.testing.assert_array_equal(own, expected)


def test_weights_are_not_copied_into_an_export(bench):
    def build(b, x):
        return [layer(bench, b, x, 512, form) for form in FORMS]

    assert len(bench.prepare(bench.graph(build, bench.normal(40, 256))).export()) < 1024
