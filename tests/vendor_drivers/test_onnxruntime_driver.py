import numpy as np
import pytest

import nnhal
from nnhal import ops
from nnhal.driver import (
    Deviation,
    Graph,
    Node,
    OpenDevice,
    Settings,
    TensorType,
    Value,
    evaluate,
    graph_of,
    register,
    unregister,
)
from nnhal_onnxruntime import OnnxRuntimeDriver
from nnhal_onnxruntime.library import runtime
from tests.vendor_drivers.subjects import (
    agrees,
    assert_close,
    encoder,
    model_of,
    normal,
    on,
    require,
    used,
)


@pytest.fixture
def with_cuda(monkeypatch):
    """Pretends that there are TensorRT and CUDA, which lacks Tanh. The CPU does their work.

    Gives the provider options of each session that was opened on them.
    """
    require("onnxruntime:CPU")
    real, opened = runtime().InferenceSession, []

    class Session(real):
        def __init__(self, model, options, providers, **rest):
            ((self.name, provider_options),) = providers
            try:
                whole = options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"
            except RuntimeError:
                whole = False
            if self.name.startswith(("CUDA", "Tensorrt")):
                opened.append(provider_options)
            if self.name.startswith("CUDA") and whole and b"Tanh" in model:
                raise RuntimeError("some nodes are assigned to the default CPU provider")
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "0")
            super().__init__(model, options, providers=["CPUExecutionProvider"], **rest)

        def get_providers(self):
            return [self.name] * (not self.name.startswith("ROCM")) + ["CPUExecutionProvider"]

    built = [f"{name}ExecutionProvider" for name in ("ROCM", "Tensorrt", "CUDA", "Azure", "CPU")]
    monkeypatch.setattr(runtime(), "get_available_providers", lambda: built)
    monkeypatch.setattr(runtime(), "InferenceSession", Session)
    register(OnnxRuntimeDriver())
    yield opened
    unregister("onnxruntime")


def test_only_providers_that_start_and_compute_here_are_devices(with_cuda):
    found = [(d.name, d.kind) for d in nnhal.devices() if d.driver == "onnxruntime"]
    assert found == [
        ("onnxruntime:CUDA", "gpu"),
        ("onnxruntime:Tensorrt", "gpu"),
        ("onnxruntime:CPU", "cpu"),
    ]


def test_what_a_provider_would_leave_to_the_cpu_is_refused(with_cuda):
    x = normal(4, 5)
    model = model_of(lambda b, x: b.exp(b.tanh(b.neg(b.sin(x)))), x=x)
    compiled = nnhal.compile(model, options=nnhal.Options(devices=["onnxruntime:CUDA"]))
    np.testing.assert_allclose(compiled(x), np.exp(np.tanh(-np.sin(x))), rtol=1e-5)
    assert [(r.op, r.device) for r in compiled.report.refusals] == [("tanh_0", "onnxruntime:CUDA")]
    assert used(compiled) == {"onnxruntime:CUDA", "cpu"}


def test_provider_options_are_passed_on(with_cuda):
    options = {"onnxruntime": {"provider_options": {"device_id": 1, "prefer_nhwc": True}}}
    agrees("onnxruntime:CUDA", *encoder(), driver_options=options)
    assert with_cuda[-1] == {"use_tf32": "0", "device_id": "1", "prefer_nhwc": "1"}


def test_tensorrt_gets_booleans_as_words(with_cuda):
    given = {"trt_engine_cache_enable": True, "trt_fp16_enable": False, "device_id": 1}
    options = {"onnxruntime": {"provider_options": given}}
    agrees("onnxruntime:Tensorrt", *encoder(), driver_options=options)
    assert with_cuda[-1] == {
        "trt_engine_cache_enable": "True",
        "trt_fp16_enable": "False",
        "device_id": "1",
    }


@pytest.mark.parametrize("precision", ["exact", "relaxed"])
def test_by_default_cuda_comes_before_tensorrt(with_cuda, precision, monkeypatch):
    monkeypatch.setattr("nnhal.compiler.compilation.hold_trials", lambda *_: {})
    x = normal(400, 400)
    model = model_of(lambda b, x: b.tanh(b.mat_mul(x, x)), x=x)
    compiled = nnhal.compile(model, options=nnhal.Options(precision=precision))
    second = "cpu" if precision == "exact" else "onnxruntime:Tensorrt"
    assert [partition.device for partition in compiled.report.partitions] == [
        "onnxruntime:CUDA",
        second,
    ]
    assert_close(compiled(x), np.tanh(x.astype(float) @ x))


def test_tensorrt_gets_no_more_than_32_bits(with_cuda):
    name, x, counts = "onnxruntime:Tensorrt", np.array([1 + 2**-40, 2]), np.array([50_000, 3])
    for data, reason in ((x, "float64"), (counts, "int64 in 32 bits")):
        with pytest.raises(nnhal.UnsupportedError, match=reason):
            on(name, model_of(lambda b, x: b.mul(x, x), x=data))
    compiled = on(name, model_of(lambda b, x: b.maximum(x, 7), x=counts))
    assert compiled(counts).tolist() == [50_000, 7]
    with pytest.raises(nnhal.InvalidArgumentError, match="32 bits"):
        compiled(counts << 20)


def test_relaxed_precision_is_declared_where_a_provider_uses_it(with_cuda):
    halves = {
        (name, precision)
        for name in ("CPU", "CUDA")
        for precision in ("exact", "relaxed")
        if Deviation.HALF_FLOATS
        in OpenDevice(f"onnxruntime:{name}", Settings(precision)).traits().deviations
    }
    assert halves == {("CUDA", "relaxed")}


def test_the_cpu_provider_takes_no_provider_options():
    options = {"onnxruntime": {"provider_options": {"device_id": 1}}}
    with pytest.raises(nnhal.InvalidArgumentError, match="takes no provider_options"):
        on(require("onnxruntime:CPU"), encoder()[0], driver_options=options)


def test_sums_of_integers_are_exact():
    x = np.array([[2**62, 1, 2], [2**53, 1, -4]])
    compiled = on(require("onnxruntime:CPU"), model_of(lambda b, x: b.reduce_sum(x, axes=[1]), x=x))
    assert compiled(x).tolist() == [2**62 + 3, 2**53 - 3]


def test_the_answer_for_one_mode_does_not_stand_for_another():
    device, x = OpenDevice(require("onnxruntime:CPU")), normal(5).astype(float)
    for approximate in (True, False):
        graph = graph_of(model_of(lambda b, x, a=approximate: b.gelu(x, approximate=a), x=x))
        if device.support(graph) == [None]:
            assert_close(*device.context().prepare(graph).run([x]), *evaluate(*graph.nodes, [x]))


@pytest.mark.parametrize(
    "op", [ops.AveragePool(window=(2, 2)), ops.ReduceMean(axes=(1, 2), keep_dims=True)]
)
def test_an_integer_mean_is_claimed_only_for_scales_that_its_kernel_takes(op):
    def tensor(side, scale):
        quantization = nnhal.Quantization((scale,), (0,))
        return Value(TensorType(np.dtype("int8"), (1, side, side, 3), quantization))

    def graph(scale):
        x, y = tensor(2, 1.0), tensor(1, scale)
        return Graph((x,), (Node(op.canonical(x.type), (x,), (y,)),), (y,))

    device = OpenDevice(require("onnxruntime:CPU"))
    data = np.tile(np.array([-20, 0, 30], np.int8), (1, 2, 2, 1))
    assert device.support(graph(0.5)) == [None]
    assert device.context().prepare(graph(0.5)).run([data])[0].ravel().tolist() == [-40, 0, 60]
    for scale in (2.0**-12, 2.0**34):
        assert "range" in device.support(graph(scale))[0]


def test_transposed_batches_of_halves_meet_a_matrix():
    x, weights = normal(2, 3, 4).astype("float16"), normal(4, 5).astype("float16")
    model = model_of(lambda b, x: b.mat_mul(b.transpose(x, perm=(1, 0, 2)), weights), x=x)
    wanted = x.swapaxes(0, 1).astype(float) @ weights
    np.testing.assert_allclose(on(require("onnxruntime:CPU"), model)(x), wanted, atol=1e-2)
