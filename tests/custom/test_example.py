"""`examples/deform_conv`, installed, inside a model of each framework."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import torch
from onnx import TensorProto, helper, numpy_helper

import nnhal
from nnhal.cli.main import main
from tests.c_api.binding import Model, refusal
from tests.custom.packages import install, visible
from tests.hal.graphs import on
from tests.vendor_drivers.subjects import require

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/deform_conv"
GEOMETRY = {"strides": (2, 1), "pads": (1, 2), "dilations": (1, 2)}
_rng = np.random.default_rng(0)
X, WEIGHTS, OFFSETS, MASK = (
    _rng.normal(size=shape).astype(np.float32)
    for shape in [(2, 7, 6, 5), (4, 3, 3, 5), (2, 4, 6, 18), (2, 4, 6, 9)]
)


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    with visible(install(EXAMPLE, tmp_path_factory.mktemp("example") / "site")):
        nnhal.ops.find("example.DeformConv")
        yield


@pytest.fixture(params=["cpu", "opencl"])
def device(request):
    return "cpu" if request.param == "cpu" else require("opencl")


def first(array):
    return np.ascontiguousarray(array.transpose(0, 3, 1, 2))


def onnx_model(nodes, inputs, weights, domains=()):
    infos = [
        helper.make_tensor_value_info(n, TensorProto.FLOAT, x.shape) for n, x in inputs.items()
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "g", infos, [output], [numpy_helper.from_array(weights, "w")])
    opsets = [helper.make_opsetid("", 22), *(helper.make_opsetid(name, 1) for name in domains)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def expected(x=X, offsets=OFFSETS, mask=MASK):
    """`relu(deform_conv(tanh(x)))`, by ONNX Runtime's own operator."""
    named = {"x": x, "offsets": offsets} | ({} if mask is None else {"mask": mask})
    inputs = {name: first(array) for name, array in named.items()}
    operands = ["t", "w", "offsets", *["", "mask"] * (mask is not None)]
    nodes = [
        helper.make_node("Tanh", ["x"], ["t"]),
        helper.make_node("DeformConv", operands, ["c"], **GEOMETRY | {"pads": (1, 2, 1, 2)}),
        helper.make_node("Relu", ["c"], ["y"]),
    ]
    model = onnx_model(nodes, inputs, first(WEIGHTS)).SerializeToString()
    return onnxruntime.InferenceSession(model).run(None, inputs)[0].transpose(0, 2, 3, 1)


def assert_matches(found, wanted):
    assert wanted.std() > 1
    np.testing.assert_allclose(found, wanted, atol=2e-5)


def assert_runs_its_kernel(model, device, **options):
    compiled = nnhal.compile(model, options=on(device, profile=True, **options))
    assert_matches(compiled(X, OFFSETS, MASK), expected())
    assert [partition.device for partition in compiled.report.partitions] == [device]
    assert "example.DeformConv" in [timing.type for timing in compiled.report.profile]
    return compiled


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.tensor(WEIGHTS))

    def forward(self, x, offsets, mask):
        from nnhal_op_deform_conv.torch import deform_conv

        return deform_conv(x.tanh(), self.weights, offsets, mask, **GEOMETRY).relu()


def tensors(*arrays):
    return tuple(map(torch.tensor, arrays or (X, OFFSETS, MASK)))


def tensorflow_module():
    from nnhal_op_deform_conv.tensorflow import deform_conv

    weights = tf.Variable(WEIGHTS)

    @tf.function(input_signature=[tf.TensorSpec(x.shape) for x in (X, OFFSETS, MASK)])
    def net(x, offsets, mask):
        return tf.nn.relu(deform_conv(tf.tanh(x), weights, offsets, mask, **GEOMETRY))

    module = tf.Module()
    module.weights, module.net = weights, net
    return module


def from_onnx():
    nodes = [
        helper.make_node("Tanh", ["x"], ["t"]),
        helper.make_node(
            "DeformConv", ["t", "w", "offsets", "mask"], ["c"], domain="example", **GEOMETRY
        ),
        helper.make_node("Relu", ["c"], ["y"]),
    ]
    inputs = {"x": X, "offsets": OFFSETS, "mask": MASK}
    return nnhal.convert(onnx_model(nodes, inputs, WEIGHTS, ["example"]))


def test_its_own_tests_pass(capfd):
    assert main(["op", "test", str(EXAMPLE), "--quick", "--json"]) == 0
    report = json.loads(capfd.readouterr().out)
    assert report["unit_tests"] == "passed" and not report["refused"] + report["skipped"]
    assert all(run["passed"] > 10 for run in report.get("devices", [report]))


def test_in_pytorch(device):
    assert_matches(Net()(*tensors()).detach(), expected())
    assert_runs_its_kernel(nnhal.convert(Net().eval(), tensors()), device)


def test_export_keeps_sizes_symbolic(tmp_path):
    free = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    program = torch.export.export(Net().eval(), tensors(), dynamic_shapes=[free] * 3)
    x, offsets, mask = (np.tile(a, (2, 3, 1, 1))[:3] for a in (X, OFFSETS, MASK))
    arrays = x, offsets[:, :11], mask[:, :11]
    assert_matches(nnhal.compile(program, options=on("cpu"))(*tensors(*arrays)), expected(*arrays))


def test_a_mapping_with_its_own_lowering(device):
    numbers = [f"{name}_{axis}" for name in ("stride", "pad", "dilation") for axis in "hw"]
    numbers += ["groups", "offset_groups"]
    operands = [f"Tensor {name}" for name in ("input", "weight", "offset", "mask", "bias")]
    schema = ", ".join([*operands, *(f"SymInt {name}" for name in numbers), "bool use_mask"])

    class Vision(torch.nn.Module):
        def forward(self, x, offsets):
            rest = torch.zeros(2, 1), torch.zeros(4), 2, 1, 1, 2, 1, 2, 1, 1, False
            weights = torch.tensor(first(WEIGHTS))
            return torch.ops.torchvision.deform_conv2d(x.tanh(), weights, offsets, *rest).relu()

    with torch.library._scoped_library("torchvision", "FRAGMENT") as library:
        library.define(f"deform_conv2d({schema}) -> Tensor")
        library.impl("deform_conv2d", lambda x, *rest: x.new_empty(2, 4, 4, 6), "Meta")
        inputs = tensors(first(X), first(OFFSETS))
        found = nnhal.compile(Vision().eval(), inputs, options=on(device))(*inputs)
    assert_matches(found, first(expected(mask=None)))


def test_in_tensorflow(device, tmp_path):
    module = tensorflow_module()
    assert_matches(module.net(X, OFFSETS, MASK), expected())
    assert_runs_its_kernel(nnhal.convert(module.net), device)
    tf.saved_model.save(module, str(tmp_path), module.net)
    compiled = nnhal.compile(tmp_path, options=on(device))
    (found,) = compiled.run({"x": X, "offsets": OFFSETS, "mask": MASK}).values()
    assert_matches(found, expected())


def test_in_onnx(device):
    assert_runs_its_kernel(from_onnx(), device)


def test_in_tflite(device):
    module = tensorflow_module()
    functions = [module.net.get_concrete_function()]
    converter = tf.lite.TFLiteConverter.from_concrete_functions(functions, module)
    converter.allow_custom_ops = True
    compiled = nnhal.compile(converter.convert(), options=on(device, profile=True))
    (found,) = compiled.run({"x": X, "offsets": OFFSETS, "mask": MASK}).values()
    assert_matches(found, expected())
    assert (device, "example.DeformConv") in [(t.device, t.type) for t in compiled.report.profile]


def test_a_saved_model_runs_without_the_package(tmp_path, monkeypatch):
    from_onnx().save(tmp_path / "model.nnhal")
    np.savez(tmp_path / "inputs.npz", x=X, offsets=OFFSETS, mask=MASK)
    monkeypatch.delenv("PYTHONPATH")
    code = """if True:
        import sys, numpy, nnhal
        options = nnhal.Options(devices=["cpu"], fallback=False)
        compiled = nnhal.compile("model.nnhal", options=options)
        numpy.save("y.npy", compiled(**numpy.load("inputs.npz")))
        assert "nnhal_op_deform_conv" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_matches(np.load(tmp_path / "y.npy"), expected())


def test_the_tutorials_program_runs(capsys):
    page = (ROOT / "docs/custom-operator-tutorial.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {"__name__": "tutorial"})
    assert re.search(r"(?s)cpu +3 .*deform_conv.*True", capsys.readouterr().out)


def test_the_c_api_names_the_operator_whose_kernel_it_lacks(tmp_path):
    with pytest.warns(UserWarning, match="needs Python"):
        assert_runs_its_kernel(from_onnx(), "cpu").save(path := tmp_path / "m.nnhal")
    lines = refusal("UNSUPPORTED", Model, path).splitlines()
    assert "custom kernels on device 'cpu'" in lines[0]
    assert len(lines) == 3 and lines[1].endswith("DeformConv")
