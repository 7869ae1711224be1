import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal.adapter import Slot
from nnhal.model import container
from tests.hal.graphs import as_built, assert_close, model_of, networks, normal, on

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
    with pytest.raises(nnhal.UnsupportedError, match=r"version 3.*version 2"):
        nnhal.load(rewritten(saved, version="3"))


def test_a_graph_with_a_right_digest_is_still_validated(saved):
    with pytest.raises(nnhal.InvalidModelError, match="linear_0"):
        nnhal.load(rewritten(saved, old='"Linear"', new='"Less"'))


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
