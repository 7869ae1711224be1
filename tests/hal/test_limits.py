"""A model past a limit is refused before the work that it asks for is done."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

import nnhal
from nnhal.adapter import Slot, limits
from nnhal.model import container, file
from nnhal.model.model import network_of
from nnhal.ops.work import arithmetic

X = np.linspace(-1, 1, 4, dtype=np.float32)
PAST = pytest.raises(nnhal.InvalidModelError, match="nnhal's limit is")


def start(shape=(4,)):
    b = nnhal.Builder()
    return b, b.input("x", "float32", shape)


def finish(b, y, **arguments):
    b.output("y", y)
    return b.build(**arguments)


def forge(path, change):
    """Changes the model's JSON in a file or a cache entry, and mends the digest."""
    metadata, tensors = container.read(path.read_bytes())
    record = json.loads(metadata["nnhal.model"])
    change(record)
    text = json.dumps(record)
    digest = hashlib.sha256(text.encode()).hexdigest()
    container.write(path, metadata | {"nnhal.model": text, "nnhal.digest": digest}, tensors)


@pytest.fixture
def path(tmp_path):
    b, x = start(["n"])
    finish(b, b.sin(b.cos(x))).save(tmp_path / "model.nnhal")
    return tmp_path / "model.nnhal"


def test_the_docs_state_each_limit():
    text = (Path(__file__).parents[2] / "docs" / "trust.md").read_text()
    rows = [f"| `{k}` | {v.most:,} |" for k, v in vars(limits).items() if type(v) is limits.Limit]
    assert rows and [row for row in rows if row not in text] == []


def test_operators_are_counted_in_the_builder_and_in_a_file(path, monkeypatch):
    monkeypatch.setattr(limits.OPERATORS, "most", 1)
    b, x = start()
    y = b.sin(x)
    with PAST:
        b.sin(y)
    with PAST:
        nnhal.load(path)


@pytest.mark.parametrize("shape", [[1] * 33, [2**20, 2**19], [0, 2**62, 2**62]])
def test_a_tensor_of_too_many_axes_or_bytes_is_refused(shape, path):
    with PAST:
        start(shape)
    forge(path, lambda record: record["values"][0]["type"].update(shape=shape))
    with PAST:
        nnhal.load(path)


def test_a_tensor_of_many_gigabytes_and_one_of_the_most_axes_are_not():
    b, x = start([1])
    table = b.constant(np.broadcast_to(np.float32(1), (2**16, 2**16)), copy=False)
    assert finish(b, b.add(x, b.neg(table))).outputs[0].shape == (2**16, 2**16)
    b, x = start([1] * 31 + [4])
    y = nnhal.compile(finish(b, b.sin(x)))(X.reshape(x.shape))
    np.testing.assert_allclose(y.ravel(), np.sin(X), atol=1e-6)


def test_passes_make_no_constant_as_large_as_an_input():
    b, x = start([1, 2**36])
    square = b.reduce_mean(b.mul(x, x), axes=[1], keep_dims=True)
    y = b.add(b.mul(b.mul(x, b.rsqrt(b.add(square, 1e-5))), 3.0), 1.0)
    report = nnhal.compile(finish(b, y)).report
    assert [partition.device for partition in report.partitions] == ["cpu"]


def test_sizes_that_pass_a_limit_in_a_call_are_a_wrong_argument():
    b, x = start(["n"])
    compiled = nnhal.compile(finish(b, b.broadcast(x, shape=x.shape * 3)))
    with pytest.raises(nnhal.InvalidArgumentError, match="nnhal's limit is"):
        compiled(np.zeros(10_000, np.float32))
    assert compiled(X).shape == (4, 4, 4)


def test_a_result_too_large_for_the_machine_is_a_typed_error(monkeypatch):
    monkeypatch.setattr(limits.TENSOR_BYTES, "most", 2**60)
    b, x = start()
    compiled = nnhal.compile(finish(b, b.broadcast(x, shape=(2**44, 4))))
    with pytest.raises(nnhal.InvalidArgumentError, match="not enough memory"):
        compiled(X)


def nested(levels):
    b, x = start()
    flag = b.input("flag", "bool", [])

    def level(left):
        return b.cond(flag, lambda: level(left - 1), lambda: [x]) if left else [b.sin(x)]

    return finish(b, level(levels)[0])


def test_the_deepest_nesting_is_saved_and_runs_and_no_deeper_one_is_built(tmp_path):
    nested(limits.NESTING.most).save(tmp_path / "deep.nnhal")
    y = nnhal.compile(tmp_path / "deep.nnhal")(X, np.True_)
    np.testing.assert_allclose(y, np.sin(X), atol=1e-6)
    with PAST:
        nested(limits.NESTING.most + 1)


def test_nesting_is_counted_in_a_file_and_in_a_structure(tmp_path, monkeypatch):
    nested(3).save(tmp_path / "deep.nnhal")
    monkeypatch.setattr(limits.NESTING, "most", 2)
    with PAST:
        nnhal.load(tmp_path / "deep.nnhal")
    with PAST:
        finish(*start(), structure=[[[Slot(0)]]])


def doubled(b):
    y = b.constant(X)
    for _ in range(32):
        y = b.concat(y, b.neg(y), axis=0)
    return y


def repeated(b):
    y = b.broadcast(b.constant(X), shape=(2**20, 4))
    for _ in range(1000):
        y = b.sin(y)
    return y


def multiplied(b):
    y = b.broadcast(b.constant(1.0), shape=(2**13, 2**13))
    return b.mat_mul(y, y)


def pooled(b):
    return b.max_pool(b.constant(X.reshape(1, 4, 1)), window=(2**24,), after=(2**24,))


def padded(b):
    image = b.constant(X.reshape(1, 4, 1))
    return b.max_pool(image, window=(1,), strides=(2**34,), after=(2**34,))


@pytest.mark.parametrize("bomb", [doubled, repeated, multiplied, pooled, padded])
@pytest.mark.parametrize("inside", [False, True])
def test_too_much_to_fold_is_refused_before_any_is_folded(bomb, inside):
    b = nnhal.Builder()
    flag = b.input("flag", "bool", [])
    y = b.cond(flag, lambda: [bomb(b)], lambda: [bomb(b)])[0] if inside else bomb(b)
    with PAST:
        finish(b, y)


def test_asking_for_a_tensors_content_is_limited_too():
    b = nnhal.Builder()
    with PAST:
        b.known(multiplied(b))
    with PAST:
        b.dims(b.input("sizes", "int64", [2**30]))


@pytest.mark.parametrize(
    "grow",
    [lambda n: n * n + 1, lambda n: n // (n + 1), lambda n: n * 2**60, lambda n: n // 3 + n // 5],
)
def test_a_symbolic_size_cannot_grow_without_end(grow):
    size = nnhal.Symbol("n") + nnhal.Symbol("m")
    with PAST:
        for _ in range(40):
            size = grow(size)


def test_a_size_in_a_file_cannot_either(path):
    size = ["*", *(["+", "n", 1, ["//", "n", k]] for k in range(2, 40))]
    forge(path, lambda record: record["values"][0]["type"].update(shape=[size]))
    with PAST:
        nnhal.load(path)


def test_a_long_chain_of_slices_keeps_its_sizes_short(tmp_path):
    b, y = start(["n"])
    for _ in range(25):
        y = b.slice_axis(b.neg(y), 0, 1, -1)
    finish(b, y).save(tmp_path / "model.nnhal")
    compiled = nnhal.compile(tmp_path / "model.nnhal")
    for length in (60, 55, 7):
        x = np.arange(length, dtype=np.float32)
        np.testing.assert_array_equal(compiled(x), -x[25:-25])


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "model.onnx")
    with pytest.raises(nnhal.InvalidModelError, match="neither a file nor a folder"):
        nnhal.convert(tmp_path / "model.onnx")


@pytest.mark.parametrize("text", [b"[", b'{"placement": ["absent"]}', b'{"kernels": {"cpu": "x"}}'])
def test_a_tuning_that_makes_no_sense_is_a_miss_whatever_its_checksum(text, path, tmp_path):
    options = nnhal.Options(tuning_cache_dir=tmp_path / "cache", tuning_mode="auto")
    nnhal.compile(path, options=options)
    (entry,) = (tmp_path / "cache").iterdir()
    metadata, data = container.read(entry.read_bytes())[0], np.frombuffer(text, np.uint8)
    file.attach(metadata, tensors := {}, file.Compiled("", [[file.Attachment.of(data)]]))
    container.write(entry, metadata, tensors)
    assert nnhal.compile(path, options=options).report.tuning == "measured"


@pytest.mark.parametrize("method", ["linear", "dynamic_linear"])
def test_the_work_of_a_product_counts_its_multiply_adds(method):
    b = nnhal.Builder()
    x = b.input("x", "float32", [3, 5])
    b.output("y", getattr(b, method)(x, np.ones((7, 5), np.float32)))
    (node,) = network_of(b.build()).graph.nodes
    assert arithmetic(node, {}) == 3 * 5 * 7
