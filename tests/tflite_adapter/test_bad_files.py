"""Damaged and unsupported files get a typed error that says what is wrong."""

import pickle
import subprocess
import sys

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given as generated
from hypothesis import settings
from hypothesis import strategies as st

import nnhal
from tests.tflite_adapter import programs
from tests.tflite_adapter.writing import Tensor, Writer, floats, given, quantized, result, single


def convolution(**changes):
    image = quantized(1, 4, 4, 2, scale=0.1, role="input")
    weights = quantized(2, 3, 3, 2, scale=[0.1, 0.2])
    options = {"options": "Conv2D", "strideH": 1, "strideW": 1} | changes
    return single(
        "CONV_2D", image, weights, np.int32([1, 2]), out=result(np.int8, 1.0), **options
    ).build()[0]


SAMPLES = [
    convolution(),
    programs.growing_loop(),
    programs.conditional_update(),
    programs.composite(),
]


def test_every_truncation_is_refused():
    content = convolution()
    # The last bytes only end a string and pad it.
    for size in range(8, len(content) - 4):
        with pytest.raises(nnhal.InvalidModelError, match="truncated"):
            nnhal.convert(content[:size])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>404 Not Found</html>", "not a TFLite model"),
        (b"abc", "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_a_mislabelled_file_is_named(content, message, tmp_path):
    (tmp_path / "model.tflite").write_bytes(content)
    with pytest.raises(nnhal.InvalidModelError, match=rf"model\.tflite.*{message}"):
        nnhal.convert(tmp_path / "model.tflite")


def test_a_file_is_known_by_its_content_whatever_follows_it(tmp_path):
    (tmp_path / "model.bin").write_bytes(convolution() + b"PK\x03\x04 labels")
    assert "Conv" in [op.type for op in nnhal.convert(tmp_path / "model.bin").ops]


@settings(max_examples=400)
@generated(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.integers(8, 2**16), st.integers(0, 255)), max_size=3),
)
def test_damage_gives_a_model_or_one_of_our_errors(content, changes):
    damaged = bytearray(content)
    for position, byte in changes:
        damaged[position % len(damaged)] = byte
    try:
        model = nnhal.convert(damaged)
    except (nnhal.InvalidModelError, nnhal.UnsupportedError):
        assert damaged != content
    else:
        # Reading a model back checks all of it.
        assert pickle.loads(pickle.dumps(model)).ops == model.ops


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (convolution(strideH=0), "strides"),
        (programs.composite(calls=0), "calls itself"),
        (programs.composite(calls=7), "subgraph 7"),
        (single("NEG", 40).build()[0], "tensor 40"),
        (single("NEG", result(shape=(2,))).build()[0], "nothing computes it"),
        (single("NEG", Tensor(floats(2), fields={"shape": [3]})).build()[0], "needs 12 bytes"),
        (single("ADD", floats(2), options="Add").build()[0], "needs 2 inputs"),
        (single("ADD", floats(2), floats(3), options="Add").build()[0], "ADD"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_inconsistent_graph_is_invalid(content, message):
    with pytest.raises(nnhal.InvalidModelError, match=message):
        nnhal.convert(content)


def test_all_that_is_unsupported_is_listed_at_once():
    writer = Writer()
    g, shaped = writer.subgraph(), result(shape=(2, 4))
    y = g.op("Mystery", given(floats(2, 4)), custom=b"", out=shaped)
    y = g.op(
        "FULLY_CONNECTED", y, floats(4, 4), options="FullyConnected", weightsFormat=1, out=shaped
    )
    y = g.op(
        "FULLY_CONNECTED", y, floats(4, 4), options="FullyConnected", quantSpec=[1], out=shaped
    )
    y = g.op("MUL", y, y, options="Mul", fusedActivationFunction=5, out=shaped)
    text = g.op(
        "FlexAsString", g.op("NEG", y), custom=b"", out=result(type=schema.TensorType.STRING)
    )
    g.gives(g.op("SKIP_GRAM", text))
    with pytest.raises(nnhal.UnsupportedError) as refused:
        nnhal.convert(writer.content())
    for part in (
        "6 operators",
        "Mystery (t1)",
        "shuffled",
        "not known",
        "SIGN_BIT",
        "FlexAsString",
        "SKIP_GRAM",
    ):
        assert part in str(refused.value)


def test_an_operator_of_a_newer_schema_is_refused_by_its_number():
    writer = Writer()
    g = writer.subgraph()
    g.gives(g.op("NEG", given(floats(2))))
    writer.model.operatorCodes[0].builtinCode = 999
    with pytest.raises(nnhal.UnsupportedError, match="builtin 999"):
        nnhal.convert(writer.content())


def test_weights_after_the_flatbuffer_are_read():
    writer, weights = Writer(), floats(3)
    g = writer.subgraph()
    g.gives(g.op("MUL", given(floats(3)), weights, options="Mul"))
    writer.model.buffers[1] = schema.BufferT(offset=4096, size=12)
    content = writer.content().ljust(4096, b"\0") + weights.tobytes()
    np.testing.assert_array_equal(nnhal.compile(content)(*g.feeds), g.feeds[0] * weights)
    with pytest.raises(nnhal.InvalidModelError, match="truncated"):
        nnhal.convert(content[:-1])


def test_neither_tensorflow_nor_litert_is_imported(tmp_path):
    (tmp_path / "model.tflite").write_bytes(convolution())
    script = (
        "import sys, nnhal, nnhal_tflite;"
        "nnhal.convert(sys.argv[1]);"
        "nnhal_tflite.Interpreter(sys.argv[1]).allocate_tensors();"
        "assert not {'tensorflow', 'ai_edge_litert'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.tflite"], check=True)


def test_subgraphs_that_inline_to_billions_of_operators_are_refused():
    writer = Writer()
    for level in range(30):
        g = writer.subgraph()
        call = {"options": "StableHLOComposite", "decompositionSubgraphIndex": level + 1}
        y = g.op("STABLEHLO_COMPOSITE", given(floats(2)), **call)
        g.gives(g.op("STABLEHLO_COMPOSITE", y, **call))
    g = writer.subgraph()
    g.gives(g.op("NEG", given(floats(2))))
    with pytest.raises(nnhal.InvalidModelError, match=r"inlined.*operators.*limit"):
        nnhal.convert(writer.content())


def test_a_variable_of_gigabytes_is_refused():
    state = Tensor(floats(1), role="variable", fields={"shape": [2**15, 2**15]})
    with pytest.raises(nnhal.InvalidModelError, match="limit"):
        nnhal.convert(single("NEG", state).build()[0])


def test_tables_that_share_their_bytes_cannot_unfold_without_end():
    builder = flatbuffers.Builder()

    def table_of(slot, item):
        builder.StartVector(4, 2000, 4)
        for _ in range(2000):
            builder.PrependUOffsetTRelative(item)
        vector = builder.EndVector()
        builder.StartObject(slot + 1)
        builder.PrependUOffsetTRelativeSlot(slot, vector, 0)
        return builder.EndObject()

    builder.StartObject(0)
    builder.Finish(table_of(2, table_of(0, builder.EndObject())), file_identifier=b"TFL3")
    with pytest.raises(nnhal.InvalidModelError, match="over and over"):
        nnhal.convert(bytes(builder.Output()))
