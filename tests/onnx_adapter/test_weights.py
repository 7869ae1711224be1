"""Weights are taken out of a file before it is parsed, and those of a large one stay mapped."""

import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal.graph import pages
from nnhal.model.model import network_of
from nnhal_onnx import wire
from tests.onnx_adapter.oracle import OPTIONS, assert_close, normal, parse

TEXT = "g (float[n, ?] x) => (y) { h = MatMul(x, w) y = Gemm<transB=1>(h, v, b) }"
SMALL = parse(TEXT, w=normal(3, 50), v=normal(2, 50), b=normal(2)).SerializeToString()


def whole(data):
    model, contents = wire.parse(memoryview(data))
    for tensor, content in zip(model.graph.initializer, contents, strict=True):
        if content is not None:
            assert not tensor.raw_data
            tensor.raw_data = bytes(content)
    return model


def outcome(parser, data):
    try:
        return parser(data).SerializeToString()
    except DecodeError:
        return None


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(SMALL) - 1), st.integers(0, 255)), max_size=2))
def test_the_parts_are_what_protobuf_reads(changes):
    # Protobuf merges a message that is repeated.
    data = bytearray(SMALL * 2)
    for place, byte in changes:
        data[place] = byte
    found, wanted = (outcome(parser, bytes(data)) for parser in (whole, onnx.ModelProto.FromString))
    assert found == wanted or (changes and found is None)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("room", [True, False])
def test_a_large_file_stays_mapped_and_is_not_needed_again(tmp_path, monkeypatch, external, room):
    monkeypatch.setenv("TMPDIR", str(tmp_path if room else tmp_path / "missing"))
    w, v, b, x = normal(600, 1000), normal(700, 1000), normal(700), normal(2, 600)
    onnx.save(
        parse(TEXT, w=w, v=v, b=b),
        tmp_path / "m.onnx",
        save_as_external_data=external,
        location="m.data",
    )
    model = nnhal.convert(tmp_path / "m.onnx")
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    constants = [x.data for node in network_of(model).graph.nodes for x in node.inputs]
    large = [data for data in constants if data is not None and data.ndim == 2]
    assert [pages.is_mapped(data) for data in large] == [room, room]
    # The second compilation reads pages that the first has given back.
    for _ in range(2):
        assert_close(nnhal.compile(model, options=OPTIONS)(x), x @ w @ v.T + b)
