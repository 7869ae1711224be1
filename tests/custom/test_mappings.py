"""The forms in which frameworks hold an operator that they do not know."""

import io

import numpy as np
import pytest
import tensorflow as tf
import torch
from flatbuffers import flexbuffers
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

import nnhal
import nnhal_tensorflow
import nnhal_torch
from nnhal import ops
from nnhal.adapter import DType
from tests.custom.definitions import uninstall
from tests.tflite_adapter import writing

X = np.array([[1, 2, 3, 4, 5]], np.float32)
# Every second element times 1.5, and the two picks as int32.
EXPECTED = [[[1.5, 4.5, 7.5]], [[5, 1]]]


@pytest.fixture(autouse=True)
def thin():
    @ops.custom("tests.mapped")
    class Thin(ops.Operator):
        scale: float
        picks: tuple[int, ...] = (0,)
        dtype: DType = np.dtype("int32")
        mappings = (
            ops.Mapping("torch", "theirs::thin"),
            ops.Mapping("torch", "tests_mapped::thin"),
            ops.Mapping("tensorflow", "Thin"),
            ops.Mapping("onnx", "theirs::Thin"),
            ops.Mapping("tflite", "Thin"),
            ops.Mapping("tflite", "Packed", lambda b, xs, given: b.apply(unpacked(given), *xs)),
        )

        def infer(self, x):
            ops.require(x.rank == 2, "not a matrix")
            halved = x.with_shape([x.shape[0], (x.shape[1] + 1) // 2])
            return halved, ops.TensorType(self.dtype, (x.shape[0], len(self.picks)))

        def reference(self, x):
            return x[:, ::2] * self.scale, x[:, self.picks]

    def unpacked(given):
        return Thin(scale=np.frombuffer(given["custom_options"], "<f4")[0], picks=(4, 0))

    return Thin


def assert_converts(source, *args):
    compiled = nnhal.compile(source, args)
    assert "tests.mapped.Thin" in [op.type for op in compiled.model.ops]
    first, second = compiled.run({compiled.model.inputs[0].name: X}).values()
    assert [first.tolist(), second.tolist()] == EXPECTED and second.dtype == np.int32


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x, 1.5, [4, 0], dtype=torch.int32)


def test_a_torch_library_operator(monkeypatch):
    @torch.library.custom_op("theirs::thin", mutates_args=())
    def theirs(
        x: torch.Tensor, scale: float, picks: list[int], *, dtype: torch.dtype
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return x[:, ::2] * scale, x[:, picks].to(dtype)

    theirs.register_fake(theirs._init_fn)
    assert_converts(Calling(theirs).eval(), torch.tensor(X))
    uninstall(monkeypatch, "tests.mapped.Thin")
    with pytest.raises(
        nnhal.UnsupportedError, match=r"theirs\.thin.*no installed operator package"
    ):
        nnhal.convert(Calling(theirs).eval(), torch.tensor(X))


def test_the_pytorch_registration_exports_with_symbolic_sizes(thin):
    module = Calling(nnhal_torch.custom_op(thin)).eval()
    assert [y.tolist() for y in module(torch.tensor(X))] == EXPECTED
    assert [y.tolist() for y in torch.compile(module, backend="nnhal")(torch.tensor(X))] == EXPECTED
    free = [{1: torch.export.Dim("width", min=4)}]
    program = torch.export.export(module, (torch.ones(1, 8),), dynamic_shapes=free)
    torch.export.save(program, stored := io.BytesIO())
    assert_converts(stored.getvalue())


def graph_def(**attributes):
    message = tf.compat.v1.GraphDef()
    x = message.node.add(name="x", op="Placeholder")
    x.attr["dtype"].type = tf.float32.as_datatype_enum
    x.attr["shape"].shape.CopyFrom(tf.TensorShape(X.shape).as_proto())
    node = message.node.add(name="thin", op="Thin", input=["x"])
    node.attr["T"].type, node.attr["dtype"].type = 1, tf.int32.as_datatype_enum
    node.attr["picks"].list.i.extend([4, 0])
    for name, value in attributes.items():
        node.attr[name].f = value
    for i in range(2):
        message.node.add(name=f"y{i}", op="Identity", input=[f"thin:{i}"]).attr["T"].type = (
            1 + 2 * i
        )
    return message.SerializeToString()


def test_a_tensorflow_operator_whose_library_is_not_loaded(tmp_path):
    def stored(**attributes):
        (tmp_path / "graph.pb").write_bytes(graph_def(**attributes))
        return tmp_path / "graph.pb"

    assert_converts(stored(scale=1.5))
    with pytest.raises(nnhal.UnsupportedError, match="has no attribute shift"):
        nnhal.convert(stored(scale=1.5, shift=1))
    with pytest.raises(nnhal.InvalidModelError, match="needs the attribute scale"):
        nnhal.convert(stored())


def test_an_operator_that_tensorflow_knows_inside_a_function():
    @ops.custom("tests")
    class Next(ops.Operator):
        mappings = (ops.Mapping("tensorflow", "NextAfter"),)

        def infer(self, x, towards):
            return x

        def reference(self, x, towards):
            return np.nextafter(x.astype(np.float32), towards.astype(np.float32))

    inner = tf.function(lambda x: tf.math.nextafter(x, -x))
    net = tf.function(lambda x: inner(x) - x)
    found = nnhal.compile(net, (X,))(X)
    assert found.tolist() == net(X).numpy().tolist() and (found < 0).all()


def test_a_tensorflow_function(thin, monkeypatch):
    function = nnhal_tensorflow.custom_function(thin)
    net = tf.function(lambda x: function(x, scale=1.5, picks=[4, 0]))
    concrete = net.get_concrete_function(tf.TensorSpec([None, None]))
    assert [y.numpy().tolist() for y in concrete(X)] == EXPECTED
    assert_converts(concrete)
    uninstall(monkeypatch, "tests.mapped.Thin")
    with pytest.raises(nnhal.UnsupportedError, match=r"Thin .*no installed operator package"):
        nnhal.convert(concrete)


def onnx_model(**attributes):
    node = helper.make_node("Thin", ["x"], ["y", "z"], domain="theirs", **attributes)
    infos = [helper.make_tensor_value_info("x", TensorProto.FLOAT, X.shape)]
    outputs = [helper.make_empty_tensor_value_info(name) for name in "yz"]
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("theirs", 1)]
    return helper.make_model(helper.make_graph([node], "g", infos, outputs), opset_imports=opsets)


def test_an_onnx_domain(monkeypatch):
    assert_converts(onnx_model(scale=1.5, picks=[4, 0], dtype=TensorProto.INT32))
    with pytest.raises(nnhal.InvalidModelError, match="bad attribute picks"):
        nnhal.convert(onnx_model(scale=1.5, picks=[0.5]))
    uninstall(monkeypatch, "tests.mapped.Thin")
    with pytest.raises(
        nnhal.UnsupportedError, match=r"theirs\.Thin.*no installed operator package"
    ):
        nnhal.convert(onnx_model(scale=1.5))


def tflite_model(code, options):
    outputs = [writing.result(), writing.result(np.int32)]
    return writing.single(code, writing.given(X), out=outputs, custom=bytes(options)).build()[0]


OPTIONS = flexbuffers.Dumps({"scale": 1.5, "picks": [4, 0], "dtype": "int32", "T": 0})


def test_a_tflite_custom_code():
    assert_converts(tflite_model("Thin", OPTIONS))
    assert_converts(tflite_model("Packed", np.float32(1.5).tobytes()))
    with pytest.raises(nnhal.InvalidModelError, match="not a FlexBuffer map"):
        nnhal.convert(tflite_model("Thin", np.float32(1.5).tobytes()))


@given(st.integers(0, len(OPTIONS) - 1), st.integers(0, 255))
def test_damaged_tflite_options_convert_or_are_refused(position, byte):
    options = bytearray(OPTIONS)
    options[position] = byte
    try:
        assert len(nnhal.convert(tflite_model("Thin", options)).outputs) == 2
    except (nnhal.InvalidModelError, nnhal.UnsupportedError) as error:
        assert "Thin" in str(error)
