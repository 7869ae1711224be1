"""The operators of language models as onnxruntime-genai and Optimum write them."""

import ml_dtypes
import numpy as np
import pytest

import nnhal
from tests.onnx_adapter.oracle import (
    assert_close,
    check,
    expected,
    integers,
    normal,
    parse,
    single,
    types_in,
)

TOKENS = np.array([[3, 0, -2], [9, 9, 1]])
COS, SIN = (f(normal(16, 8) * 3) for f in (np.cos, np.sin))


def microsoft(operator, inputs, **options):
    return single(f"com.microsoft.{operator}", inputs, **options)


def nibbles(*shape, signed=True):
    codes = integers(*shape).astype(np.int8) & 15
    return (codes - 8).astype(ml_dtypes.int4) if signed else codes.astype(ml_dtypes.uint4)


def saved_bytes(model, folder):
    converted = nnhal.convert(model)
    assert not {op.type for op in converted.ops} & {"Gather", "Linear", "MatMul", "Mul"}
    converted.save(folder / "model.nnhal")
    return (folder / "model.nnhal").stat().st_size


@pytest.mark.parametrize("depth", [64, 40, 37])
@pytest.mark.parametrize(
    ("bits", "zeros"), [(2, None), (4, None), (4, "packed"), (4, "float"), (8, None), (8, "packed")]
)
def test_mat_mul_n_bits(bits, zeros, depth):
    blocks = -(-depth // 16)
    points = {"packed": integers(5, -(-blocks * bits // 8)), "float": normal(5, blocks) + 7}
    weights = [integers(5, blocks, 2 * bits), normal(5, blocks), points.get(zeros), None, normal(5)]
    sizes = {"K": depth, "N": 5, "bits": bits, "block_size": 16}
    model = microsoft("MatMulNBits", [normal(2, 3, depth), *weights], stored=range(1, 6), **sizes)
    assert types_in(check(*model)) == {"BlockLinear"}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_accuracy_level_4_rounds_the_input(dtype):
    inputs = [normal(3, 64, dtype=dtype), integers(8, 2, 16), normal(8, 2, dtype=dtype)]
    sizes = {"K": 64, "N": 8, "block_size": 32, "stored": [1, 2]}
    rounded, exact = (
        check(*microsoft("MatMulNBits", inputs, accuracy_level=level, **sizes), tolerance=1e-2)
        for level in (4, 1)
    )
    assert not np.array_equal(rounded(inputs[0]), exact(inputs[0]))


@pytest.mark.parametrize(
    ("data", "zeros", "attributes"),
    [
        (nibbles(10, 40), None, {}),
        (nibbles(10, 40, signed=False), nibbles(10, 3, signed=False), {}),
        (integers(10, 24), None, {}),
        (integers(10, 24), integers(10, 2), {}),
        (integers(10, 48), integers(10, 3), {"bits": 8}),
        (nibbles(40, 10), nibbles(3, 10), {"gather_axis": 1, "quantize_axis": 0}),
    ],
)
def test_gather_block_quantized(data, zeros, attributes):
    scales = normal(3, 10) if "gather_axis" in attributes else normal(10, 3)
    model, feed = microsoft(
        "GatherBlockQuantized",
        [data, TOKENS, scales, zeros],
        stored=[0, 2, 3],
        block_size=16,
        **attributes,
    )
    assert "BlockGather" in types_in(check(model, feed, {"x1": TOKENS * 2}))


def test_a_tied_embedding_is_held_once(tmp_path):
    model = parse(
        """g (int64[2, 3] tokens) => (y) {
            table = Reshape(w, shape)
            x = com.microsoft.GatherBlockQuantized<block_size=32>(table, tokens, s)
            y = com.microsoft.MatMulNBits<K=128, N=2000, block_size=32>(x, w, s)
        }""",
        w=integers(2000, 4, 16),
        s=normal(2000, 4),
        shape=[2000, 64],
    )
    check(model, {"tokens": TOKENS})
    assert 8 * saved_bytes(model, tmp_path) / (2000 * 128) < 6


@pytest.mark.parametrize(
    ("use", "axis"), [("MatMul(x, w)", 0), ("Gemm<transB=1>(x, w)", 1), ("Gather(w, i)", 1)]
)
@pytest.mark.parametrize("bits", [4, 8])
def test_blocked_qdq_stays_packed(use, axis, bits, tmp_path):
    draw = nibbles if bits == 4 else lambda *shape: integers(*shape, dtype=np.int8)
    blocks = (8, 512) if axis == 0 else (512, 8)
    model = parse(
        f"""g (float[2, 512] x, int64[2, 3] i) => (y) {{
            w = DequantizeLinear<axis={axis}, block_size=64>(q, s, z)
            y = {use}
        }}""",
        q=draw(512, 512),
        s=normal(*blocks),
        z=draw(*blocks),
    )
    # ONNX Runtime's optimiser is off, so it multiplies floats.
    check(model, {"x": normal(2, 512), "i": TOKENS})
    assert 8 * saved_bytes(model, tmp_path) / 512**2 < bits + 1.2


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((2, 3, 32), {}), ((2, 2, 3, 16), {}), ((2, 3, 48), {"rotary_embedding_dim": 16})],
)
def test_rotary_embedding(shape, attributes, interleaved):
    x, positions = normal(*shape), np.abs(TOKENS)
    attributes = {**attributes, "interleaved": interleaved, "num_heads": 2}
    for model in (
        microsoft("RotaryEmbedding", [x, positions, COS, SIN], scale=2.0, **attributes),
        microsoft("RotaryEmbedding", [x, np.array([4]), COS, SIN], **attributes),
        single("RotaryEmbedding", [x, COS, SIN, positions], opset=23, **attributes),
        single("RotaryEmbedding", [x, COS[positions], SIN[positions]], opset=23, **attributes),
    ):
        assert "RotaryEmbedding" in types_in(check(*model))


Q, K, V, PAST = normal(2, 3, 32), normal(2, 3, 32, seed=1), normal(2, 3, 32, seed=2), (2, 4, 5, 8)
CACHE = [normal(*PAST), normal(*PAST, seed=1)]
FLAGS = np.int32([[0, 1, 1, 1, 0, 1, 1, 1], [1] * 8])


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ([Q, K, V, normal(96)], {"scale": 0.5}),
        ([Q, K, V, None, np.int32([2, 3])], {"unidirectional": 1}),
        ([Q, normal(2, 7, 32), normal(2, 7, 16), None, None, normal(1, 4, 3, 7)], {}),
        ([Q, *CACHE, np.concatenate([normal(32), np.zeros(64, np.float32)])], {}),
        ([Q, K, V, normal(96), FLAGS, normal(2, 1, 3, 8), *CACHE], {"unidirectional": 1}),
        ([Q, K, V, None, None, None, *CACHE], {"unidirectional": 1}),
    ],
)
def test_multi_head_attention(inputs, attributes):
    outputs = 3 if len(inputs) == 8 else 1
    check(*microsoft("MultiHeadAttention", inputs, outputs=outputs, num_heads=4, **attributes))


def test_attention_with_a_cache():
    inputs = [Q, normal(32, 96) / 4, normal(96), FLAGS, np.stack(CACHE)]
    check(*microsoft("Attention", inputs, outputs=2, num_heads=4, unidirectional=1))


@pytest.mark.parametrize(
    ("attributes", "more"),
    [
        ({}, ""),
        ({"do_rotary": 1, "softcap": 2.0, "scale": 0.4}, "packed"),
        ({"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 2}, ""),
        ({"do_rotary": 1}, "positions"),
        ({}, "bias"),
        ({"causal": 0}, ""),
        ({"do_rotary": 1}, "float16"),
    ],
)
@pytest.mark.parametrize(
    ("length", "past", "ends"),
    [(4, 0, [4, 4]), (1, 5, [6, 3]), (3, 5, [8]), (2, 12, [7])],
    ids=["prompt", "token", "chunk", "buffer"],
)
def test_group_query_attention(attributes, more, length, past, ends):
    batch, total, dtype = len(ends), max(ends), np.float16 if more == "float16" else np.float32
    new = [normal(batch, length, n, seed=i, dtype=dtype) for i, n in enumerate((64, 32, 32))]
    if more == "packed":
        new = [np.concatenate(new, 2), None, None]
    filled = np.arange(past)[:, None] < np.reshape(ends, (-1, 1, 1, 1)) - length
    cache = [normal(batch, 2, past, 16, seed=seed, dtype=dtype) * filled for seed in (0, 1)]
    tables = [x.astype(dtype) if "do_rotary" in attributes else None for x in (COS, SIN)]
    positions = integers(batch, length).astype(np.int64) % 9 if more == "positions" else None
    bias = normal(1, 4, length, total) if more == "bias" else None
    inputs = [*new, *cache, np.int32(ends) - 1, np.int32(total), *tables, positions, bias]
    model = microsoft(
        "GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes
    )
    assert "CacheAttention" in types_in(
        check(*model, tolerance=3e-3 if more == "float16" else 1e-4)
    )


@pytest.mark.parametrize("capacity", [3, 6])
def test_a_cache_for_a_sliding_window(capacity):
    attributes = {"local_window_size": 3, "sliding_window_cache": 1, "do_rotary": 1}
    cache, total = [np.zeros((1, 2, capacity, 16), np.float32)] * 2, 0
    for length in (7, 1, 1, 4, 1, 1):
        total += length
        inputs = [normal(1, length, 128, seed=total), None, None, *cache, np.int32([total - 1])]
        model, feed = microsoft(
            "GroupQueryAttention",
            [*inputs, np.int32(total), COS, SIN],
            outputs=3,
            num_heads=4,
            kv_num_heads=2,
            **attributes,
        )
        (y, *cache), (wanted, *theirs) = nnhal.compile(model)(**feed), expected(model, feed)
        assert_close(y, wanted)
        step = capacity - 2
        held = total + step * ((capacity - total) // step)
        assert_close(np.stack(cache)[..., :held, :], np.stack(theirs)[..., :held, :])


def test_an_attention_sink_is_refused():
    inputs = [Q, K, V, None, None, np.int32([2, 2]), np.int32(3), *[None] * 4, normal(4)]
    model, _ = microsoft("GroupQueryAttention", inputs, num_heads=4, kv_num_heads=4)
    with pytest.raises(nnhal.UnsupportedError, match="head_sink"):
        nnhal.convert(model)


def test_bfloat16_runs_as_onnx_runtime_runs_float32():
    inputs = [normal(*shape).astype("bfloat16") for shape in ((3, 16), (16, 8), (8,))]
    wide, feed = single("Gemm", [x.astype(np.float32) for x in inputs], stored=[1], alpha=0.5)
    found = nnhal.compile(single("Gemm", inputs, stored=[1], alpha=0.5)[0])(inputs[0], inputs[2])
    assert found.dtype == "bfloat16"
    assert_close(found.astype(np.float32), check(wide, feed)(*feed.values()), 2**-8)
