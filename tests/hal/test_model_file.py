import hashlib
import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import nnhal
from nnhal.adapter import Slot
from nnhal.graph import pages
from nnhal.model import container
from nnhal.model.model import network_of
from nnhal.model.passes.pipeline import simplify
from tests.hal.graphs import as_built, assert_close, model_of, networks, normal, on
from tests.onnx_adapter.oracle import parse

FIXTURES = Path(__file__).parent / "fixtures"


def sample():
    """A little of everything that the format holds. `version_1.nnhal` is this model."""
    b = nnhal.Builder()
    x = b.input("x", "float32", [nnhal.Symbol("rows", 1, 8), 2])
    seen = b.state("seen", b.constant(0))
    b.update(seen, b.add(seen, x.shape[0] * 2))
    weights = b.constant([[2, -4], [6, 1]], "int8", nnhal.Quantization([0.5, 2], [0, 0], 0))
    with b.source("dense"):
        y = b.clamp(b.linear(x, b.dequantize(weights)), low=0)
    (y,) = b.cond(b.less(seen, 1), lambda: [y], lambda: [b.slice_axis(y, 0, step=2)])
    b.output("y", y)
    b.output("seen", seen)
    return b.build({"y": Slot(0), "more": (Slot(1), None)})


@pytest.fixture
def saved(tmp_path):
    sample().save(tmp_path / "model.nnhal")
    return tmp_path / "model.nnhal"


def test_a_file_of_format_version_1_opens_whole():
    model = nnhal.load(FIXTURES / "version_1.nnhal")
    assert model.inputs[0].shape == ("rows", 2)
    assert ("linear_0", "Linear", "dense") in [(op.name, op.type, op.source) for op in model.ops]
    compiled = nnhal.compile(model, options=on("cpu"))
    x = [[1, 0], [0, 1], [3, 1]]
    first, second = compiled(x), compiled(x)
    assert (first["y"].tolist(), first["more"]) == ([[1, 12], [0, 2], [1, 38]], (0, None))
    assert (second["y"].tolist(), second["more"]) == ([[1, 12], [1, 38]], (6, None))
    with pytest.raises(nnhal.InvalidArgumentError, match="at most 8"):
        compiled(normal(9, 2))


def test_a_file_of_format_version_3_opens_whole():
    """Its model multiplies by [[0, 1, 2], [3, 4, 5]], which it holds transposed."""
    compiled = nnhal.compile(FIXTURES / "version_3.nnhal", options=on("cpu"))
    assert [op.type for op in compiled.model.ops] == ["MatMul"]
    assert compiled([[1, 10]]).tolist() == [[30, 41, 52]]


# Each is large enough for its file to be mapped.
LAID_OUT = {
    "product": (lambda b, x, w: b.mat_mul(x, w), [3, 100], (100, 11000)),
    "transposed product": (
        lambda b, x, w: b.mat_mul(x, b.move_axis(w, 0, 1)),
        [3, 90],
        (12000, 90),
    ),
    "OIHW": (lambda b, x, w: b.conv(x, b.move_axis(w, 1, -1)), [1, 4, 4, 40], (3000, 40, 3, 3)),
    "HWIO": (lambda b, x, w: b.conv(x, b.move_axis(w, -1, 0)), [1, 4, 4, 40], (3, 3, 40, 3000)),
}


@pytest.mark.parametrize("kind", LAID_OUT)
def test_weights_reach_a_driver_from_the_file_with_no_copy(tmp_path, kind):
    layer, shape, weights = LAID_OUT[kind]
    model = model_of(lambda b, x: layer(b, x, b.constant(normal(*weights))), x=shape)
    model.save(tmp_path / "a.nnhal")
    loaded, x = nnhal.load(tmp_path / "a.nnhal"), normal(*shape)
    assert loaded.ops == model.ops
    assert_close([nnhal.compile(loaded, options=on("cpu"))(x)], as_built(model, x))
    (node,) = simplify(network_of(loaded).graph, {}).nodes
    assert node.inputs[1].data.flags.c_contiguous and pages.is_mapped(node.inputs[1].data)
    loaded.save(tmp_path / "b.nnhal")
    assert (tmp_path / "a.nnhal").read_bytes() == (tmp_path / "b.nnhal").read_bytes()


def test_converted_weights_need_no_copy_for_a_driver():
    w, x = normal(100, 200), normal(3, 100)
    source = parse("g (float[3, 100] x) => (y) { y = MatMul(x, w) }")
    source.graph.initializer.append(numpy_helper.from_array(w, "w"))
    model = nnhal.convert(source)
    (node,) = simplify(network_of(model).graph, {}).nodes
    assert node.inputs[1].data.flags.c_contiguous
    assert_close([nnhal.compile(model, options=on("cpu"))(x)], [x @ w])


def test_equal_weights_that_are_read_in_two_orders_are_stored_once(tmp_path):
    w, x = normal(200, 200), normal(3, 200)
    model = model_of(lambda b, x: b.linear(b.mat_mul(x, w), w.copy()), x=[3, 200])
    model.save(tmp_path / "tied.nnhal")
    assert len(safetensors.numpy.load_file(tmp_path / "tied.nnhal")) == 1
    assert_close(as_built(nnhal.load(tmp_path / "tied.nnhal"), x), [x @ w @ w.T])


@pytest.mark.parametrize("order", ["[0,1]", "[1,1]", "[1,2]", "[1]", "[2,1,0]", "[-1,0]"])
def test_a_wrong_order_is_refused(tmp_path, order):
    path = Path(shutil.copy(FIXTURES / "version_3.nnhal", tmp_path))
    with pytest.raises(nnhal.InvalidModelError):
        nnhal.load(rewritten(path, "3", '":[1,0]}', f'":{order}}}'))


@given(networks())
def test_saving_keeps_a_model_and_is_repeatable(tmp_path, model):
    model.save(tmp_path / "a.nnhal")
    loaded = nnhal.convert((tmp_path / "a.nnhal").read_bytes())
    assert (loaded.inputs, loaded.outputs, loaded.ops) == (model.inputs, model.outputs, model.ops)
    assert_close(as_built(loaded, normal(2, 3, 4, 5)), as_built(model, normal(2, 3, 4, 5)), 0)
    loaded.save(tmp_path / "b.nnhal")
    assert (tmp_path / "a.nnhal").read_bytes() == (tmp_path / "b.nnhal").read_bytes()


def test_tied_weights_are_stored_once_and_safetensors_reads_them(tmp_path):
    weights = normal(300, 300)
    model = model_of(lambda b, x: b.linear(b.linear(x, weights), weights.copy()), x=[300])
    model.save(tmp_path / "tied.nnhal")
    (stored,) = safetensors.numpy.load_file(tmp_path / "tied.nnhal").values()
    np.testing.assert_array_equal(stored, weights)


@settings(max_examples=300)
@given(st.data())
def test_a_flipped_bit_or_a_cut_is_always_noticed(data):
    content = bytearray((FIXTURES / "version_1.nnhal").read_bytes())
    position = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        content[position] ^= 1 << data.draw(st.integers(0, 7))
    else:
        del content[position:]
    with pytest.raises((nnhal.InvalidModelError, nnhal.UnsupportedError)):
        nnhal.convert(content)


def rewritten(path, version="1", old="", new=""):
    metadata, tensors = container.read(path.read_bytes())
    text = metadata["nnhal.model"].replace(old, new)
    digest = hashlib.sha256(text.encode()).hexdigest()
    container.write(
        path, {"nnhal.format": version, "nnhal.digest": digest, "nnhal.model": text}, tensors
    )
    return path


def test_a_newer_version_or_operator_asks_for_an_upgrade(saved):
    with pytest.raises(nnhal.UnsupportedError, match=r"linear_0 \(dense\): Warp\nUpgrade"):
        nnhal.load(rewritten(saved, old='"Linear"', new='"Warp"'))
    with pytest.raises(nnhal.UnsupportedError, match=r"version 5.*version 4"):
        nnhal.load(rewritten(saved, version="5"))


def test_a_compressed_graph_opens_and_may_not_expand_without_end(tmp_path):
    metadata, tensors = container.read(FIXTURES / "version_4.nnhal")
    assert metadata["nnhal.format"] == "4" and "nnhal.model" not in metadata
    model = nnhal.load(FIXTURES / "version_4.nnhal")
    assert [op.type for op in model.ops] == ["Reshape", "Linear", "Softmax"]
    assert nnhal.compile(model)(np.ones((5, 3), np.float32)).argmax() == 8
    padded = zlib.decompress(tensors["nnhal.model"]) + b" " * 10**6
    metadata["nnhal.digest"] = hashlib.sha256(padded).hexdigest()
    for stream in (zlib.compress(padded), b"no stream", b""):
        changed = {**tensors, "nnhal.model": np.frombuffer(stream, np.uint8)}
        container.write(path := tmp_path / "changed.nnhal", metadata, changed)
        with pytest.raises(nnhal.InvalidModelError, match="its graph"):
            nnhal.load(path)


def test_scales_come_back_bit_for_bit(tmp_path):
    scales = np.random.default_rng(0).integers(1, 0x7F800000, 20_000, np.uint32).view(np.float32)
    grid, b = nnhal.Quantization(tuple(scales), (0,) * len(scales), 0), nnhal.Builder()
    b.output("y", b.dequantize(b.input("x", "int8", [len(scales)], grid)))
    b.build().save(path := tmp_path / "m.nnhal")
    assert nnhal.load(path).inputs[0].quantization.scales == tuple(scales.tolist())


def test_a_graph_with_a_right_digest_is_still_validated(saved):
    with pytest.raises(nnhal.InvalidModelError, match="linear_0"):
        nnhal.load(rewritten(saved, old='"Linear"', new='"Less"'))


@pytest.mark.parametrize(
    ("in_branch", "message"), [(False, "not a size of any output"), (True, "nothing gives a value")]
)
def test_the_size_of_a_branch_is_known_only_from_its_result(saved, in_branch, message):
    record = json.loads(container.read(saved.read_bytes())[0]["nnhal.model"])
    (node,) = (node for node in record["graph"]["nodes"] if node["op"] == "If")
    before = json.dumps(record["values"], separators=(",", ":"))
    own = node["attributes"]
    place, size = (own["otherwise"], own["sizes"][0]) if in_branch else (node, "rows")
    record["values"][place["outputs"][0]]["type"]["shape"][0] = size
    after = json.dumps(record["values"], separators=(",", ":"))
    with pytest.raises(nnhal.InvalidModelError, match=message):
        nnhal.load(rewritten(saved, old=before, new=after))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (json.dumps({"a": 1}).encode(), "not a .nnhal file"),
    ],
)
def test_a_file_that_is_no_model_says_what_it_is(tmp_path, content, message):
    if content is not None:
        (tmp_path / "x.nnhal").write_bytes(content)
    with pytest.raises(nnhal.InvalidModelError, match=message):
        nnhal.convert(tmp_path / "x.nnhal")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(saved, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(nnhal.InvalidArgumentError, match="No space left"):
        model_of(lambda b, x: b.exp(x), x=[1]).save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


def test_a_loaded_model_survives_being_saved_over(saved):
    model = nnhal.load(saved)
    model_of(lambda b, x: b.exp(x), x=[1]).save(saved)
    assert nnhal.compile(model)([[1, 0]])["y"].tolist() == [[1, 12]]


@pytest.mark.slow
def test_weights_over_4_gb(tmp_path):
    table = np.zeros((1100, 1 << 20), np.float32)
    table[:, -1] = np.arange(1100)
    model = model_of(
        lambda b, i: b.gather(b.constant(table, copy=False), i, axis=0), i=("int64", [2])
    )
    model.save(tmp_path / "large.nnhal")
    compiled = nnhal.compile(tmp_path / "large.nnhal", options=on("cpu"))
    assert compiled([1099, 3])[:, -1].tolist() == [1099, 3]
    (tmp_path / "large.nnhal").unlink()
