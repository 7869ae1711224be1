"""The execution provider, against ONNX Runtime alone."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidGraph

import nnhal
from benchmarks import public_files
from nnhal_onnx import provider
from tests.onnx_adapter.oracle import assert_close, expected, normal, parse

W = normal(64, 64) / 8
SPLIT = """g (float[n, 64] x, string[n] tag) => (float[n, 64] y, string[n] twice) {
    a = MatMul(x, w)
    number = Cast<to = 1>(tag)
    scale = Unsqueeze(number, axes)
    b = Det(square)
    c = Mul(a, scale)
    e = MatMul(c, w)
    y = Add(e, b)
    twice = StringConcat(tag, tag)
}"""


class Session:
    """Also tells which provider ran each node, from ONNX Runtime's own profile."""

    def __init__(self, model, folder, entries=(), **options):
        self._report, given = folder / "report.txt", onnxruntime.SessionOptions()
        given.enable_profiling, given.profile_file_prefix = True, str(folder / "profile")
        given.log_severity_level = 3
        for entry in entries:
            given.add_session_config_entry(*entry)
        options = {"devices": ["cpu"], "report": self._report, **options}
        self.inner = provider.session(model, options=options, session_options=given)

    def __call__(self, feed):
        return self.inner.run(None, feed)

    @property
    def report(self):
        return self._report.read_text()

    def providers(self):
        with open(self.inner.end_profiling()) as file:
            return {event["args"].get("provider") for event in json.load(file)} - {None}


def assert_as_alone(session, model, *feeds):
    for feed in feeds:
        wanted = expected(model, feed)
        assert any(len(np.unique(array)) > 1 for array in wanted)
        for ours, theirs in zip(session(feed), wanted, strict=True):
            if theirs.dtype.kind == "f":
                # Its sigmoid is off by up to 2e-7, which is all there is of a score near 0.
                limit = max(1e-4 * np.abs(theirs).max(), 3e-7)
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=limit, strict=True)
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("name", ["face_rfb", "gtcrn", "mnist", "silero_vad", "yunet_dynamic"])
def test_a_public_model_runs_wholly_on_nnhal(models, tmp_path, name):
    path = models / f"{name}.onnx"
    session = Session(path, tmp_path)
    assert_as_alone(session, path, *public_files.feeds(path, nnhal.convert(path))[:2])
    assert session.inner.get_providers()[0] == provider.NAME
    assert session.providers() == {provider.NAME}


def test_the_host_keeps_what_nnhal_lacks_and_the_report_says_why(tmp_path):
    model = parse(SPLIT, w=W, axes=np.int64([1]), square=normal(3, 3))
    session = Session(model, tmp_path)
    tags = np.array(["1", "-2.5", "3"], object)
    assert_as_alone(session, model, *({"x": normal(n, 64), "tag": tags[:n]} for n in (3, 1)))
    assert session.providers() == {provider.NAME, "CPUExecutionProvider"}
    assert "in 1 piece\n  piece 0 on cpu: " in session.report
    assert "Cast (number): 'tag' is of type string" in session.report


@pytest.mark.parametrize("training", [False, True])
def test_the_host_keeps_dropout_that_draws(tmp_path, training):
    text = """g (float[n, 64] x) => (float[n, 64] y) {
        a = MatMul(x, w)
        y = Dropout<seed = 3>(a, ratio, training)
    }"""
    model = parse(text, w=W, ratio=np.float32(0.5), training=np.bool_(training))
    session = Session(model, tmp_path, min_operations=0)
    assert_as_alone(session, model, {"x": normal(3, 64)})
    assert ("its random numbers are the host's" in session.report) == training


def test_a_small_piece_stays_with_the_host_unless_asked_for(tmp_path):
    text = """g (float[4] x, string[1] s) => (float[4] y, string[1] t) {
        y = Sin(x)
        t = StringConcat(s, s)
    }"""
    model, feed = parse(text), {"x": normal(4), "s": np.array(["a"], object)}
    for options, ours in (({}, set()), ({"min_operations": 0}, {provider.NAME})):
        assert_as_alone(session := Session(model, tmp_path, **options), model, feed)
        assert session.providers() == {"CPUExecutionProvider", *ours}
    assert "Sin (y): its piece is too small to gain" in session.report


def test_pieces_lie_around_a_node_of_the_host_and_share_quantized_weights(tmp_path):
    text = """g (float[32, 64] x) => (float[32, 64] y) {
        w = DequantizeLinear(codes, scale)
        a = MatMul(x, w)
        b = ai.onnx.ml.Normalizer<norm = "L2">(a)
        c = MatMul(b, w)
        y = Add(c, a)
    }"""
    model = parse(text, codes=(W * 200).astype("i1"), scale=np.float32(0.005))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    assert_as_alone(session := Session(model, tmp_path), model, {"x": normal(32, 64)})
    assert "in 2 pieces" in session.report and "Normalizer (b): " in session.report


def test_a_rank_that_the_host_cannot_infer_is_learnt_from_the_run(tmp_path):
    text = """g (float[m] x, int64[n] shape) => (float[] y) {
        shaped = Reshape(x, shape)
        y = Sin(shaped)
    }"""
    model = parse(text)
    session = Session(model, tmp_path, min_operations=0)
    shapes = ([4, 6], [24], [2, 3, 4])
    assert_as_alone(session, model, *({"x": normal(24), "shape": np.int64(s)} for s in shapes))
    assert session.providers() == {provider.NAME, "CPUExecutionProvider"}


def test_sizes_that_contradict_the_file_work_as_on_the_host(tmp_path):
    text = """g (float[n, 64] x, float[n, 64] z) => (float[m, 64] y) {
        joined = Concat<axis = 0>(x, z)
        y = MatMul(joined, w)
    }"""
    session = Session(model := parse(text, w=W), tmp_path)
    feeds = [{"x": normal(a, 64), "z": normal(b, 64)} for a, b in ((2, 2), (2, 3), (5, 1), (0, 4))]
    assert_as_alone(session, model, *feeds)
    assert session.providers() == {provider.NAME}


@pytest.mark.parametrize("size", [2, 64])
def test_an_initializer_that_a_call_overrides_is_not_taken_for_a_constant(tmp_path, size):
    rows = f"float[3, {size}]"
    text = f"g ({rows} x, float[{size}, {size}] w) => ({rows} y) {{y = MatMul(x, w)}}"
    w, x = normal(size, size), normal(3, size)
    session, mine = Session(model := parse(text, w=w), tmp_path), w.copy()
    assert_as_alone(session, model, {"x": x}, {"x": x, "w": mine}, {"x": x})
    mine *= -2
    assert_as_alone(session, model, {"x": x, "w": mine}, {"x": x})


def test_the_run_may_decide_an_outputs_size(tmp_path):
    model = parse("g (float[n] x) => (int64[1, m] y) {positive = Relu(x) y = NonZero(positive)}")
    session = Session(model, tmp_path)
    assert_as_alone(session, model, {"x": normal(20)}, {"x": normal(9)})
    assert session({"x": -np.ones(3, "f")})[0].shape == (1, 0)
    assert session.providers() == {provider.NAME}


def test_an_error_is_the_hosts_own_and_the_session_goes_on(tmp_path):
    model = parse("g (int64[n] i) => (float[n, 64] y) {y = Gather(w, i)}", w=W)
    session = Session(model, tmp_path)
    with pytest.raises(InvalidArgument, match=r"nnhal: gather_0 \(y\).*64"):
        session({"i": np.int64([64])})
    with ThreadPoolExecutor(4) as pool:
        rows = [np.arange(i % 5 + 1) + i for i in range(50)]
        for row, (found,) in zip(rows, pool.map(session, ({"i": i} for i in rows)), strict=True):
            np.testing.assert_array_equal(found, W[row])


def test_options_reach_the_piece(tmp_path):
    model = parse("g (float[8, 64] x) => (float[8, 64] y) {y = MatMul(x, w)}", w=W)
    options = nnhal.Options(devices=["sample"], precision="relaxed", threads=1, fallback=False)
    (found,) = provider.session(model, options=options).run(None, feed := {"x": normal(8, 64)})
    assert_close(found, expected(model, feed)[0], 5e-3)
    assert np.array_equal(found, found.astype("f2"))
    for wrong, problem in (
        ({"threads": 0}, "'threads'"),
        ({"isolation": "process"}, "'isolation'"),
    ):
        with pytest.raises(nnhal.InvalidArgumentError, match=problem):
            provider.session(model, options=wrong)
    for wrong, problem in (
        ({"devices": ["reference"]}, "a driver in Python"),
        ({"devices": ["nothing"], "fallback": False}, "no driver 'nothing'"),
        ({"driver_options": {"cpu": {"colour": 1}}}, "colour"),
    ):
        with pytest.raises(Fail, match=problem):
            provider.session(model, options=wrong)
    assert "onnxruntime:Nnhal" not in [device.name for device in nnhal.devices()]


def context_model(model, folder):
    path = folder / "model_ctx.onnx"
    Session(model, folder, [("ep.context_enable", "1"), ("ep.context_file_path", str(path))])
    return path


def test_without_python_it_runs_what_was_compiled_before(tmp_path, monkeypatch, capfd):
    model = parse(SPLIT, w=W, axes=np.int64([1]), square=normal(3, 3))
    feed, path = (
        {"x": normal(2, 64), "tag": np.array(["2", "3"], object)},
        context_model(model, tmp_path),
    )
    monkeypatch.setitem(sys.modules, "nnhal_onnx.provider.requests", None)
    assert_as_alone(session := Session(path, tmp_path), model, feed)
    assert session.providers() == {provider.NAME, "CPUExecutionProvider"}
    capfd.readouterr()
    talkative = onnxruntime.SessionOptions()
    talkative.log_severity_level = 2
    plain = provider.session(model, session_options=talkative)
    assert capfd.readouterr().err.count("compiling needs Python") == 1
    assert_as_alone(lambda feed: plain.run(None, feed), model, feed)


def test_a_damaged_context_is_refused(tmp_path):
    model = parse("g (float[8, 64] x) => (float[8, 64] y) {y = MatMul(x, w)}", w=W)
    compiled = onnx.load(context_model(model, tmp_path))
    (file,) = (a for a in compiled.graph.node[0].attribute if a.name == "ep_cache_context")
    whole = file.s
    for damaged in (whole[:100], whole[:-2000] + bytes(1000) + whole[-1000:], b""):
        file.s = damaged
        with pytest.raises((Fail, InvalidGraph), match="nnhal: "):
            provider.session(compiled)


@pytest.mark.slow
def test_a_scikit_learn_pipeline_ends_on_nnhal(tmp_path):
    skl2onnx = pytest.importorskip("skl2onnx")
    from sklearn import datasets, neural_network, pipeline, preprocessing

    x, digits = datasets.load_digits(return_X_y=True)
    x, labels = x.astype("f"), np.array([f"digit {digit}" for digit in digits])
    network = neural_network.MLPClassifier((128,), max_iter=30, random_state=0)
    fitted = pipeline.make_pipeline(preprocessing.StandardScaler(), network).fit(x, labels)
    session = Session(skl2onnx.to_onnx(fitted, x[:1]), tmp_path)
    found, chances = session({"X": x[:200]})
    assert list(found) == list(fitted.predict(x[:200])) and len(set(found)) == 10
    rows = [[row[label] for label in fitted.classes_] for row in chances]
    np.testing.assert_allclose(rows, fitted.predict_proba(x[:200]), atol=1e-5)
    assert session.providers() == {provider.NAME, "CPUExecutionProvider"}
    assert "2 MatMul" in session.report or "2 Gemm" in session.report
