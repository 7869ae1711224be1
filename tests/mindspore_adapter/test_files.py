"""The forms that a file takes, and those that are refused."""

import random
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from fuzz import formats
from nnhal_mindspore.file.schema import ModelProto
from tests.hal.graphs import on
from tests.mindspore_adapter import cases, recorded
from tests.mindspore_adapter.test_recorded import assert_matches


def edited(case, edit):
    model = ModelProto.FromString(recorded.exported(case))
    edit(model)
    return model.SerializeToString()


def primitive(model, operator):
    return next(each for each in model.primitives if each.op_type == operator)


def assert_is_the_cnn(source):
    compiled = nnhal.compile(source, options=on("cpu"))
    assert_matches([compiled(**cases.inputs_of("Cnn"))], recorded.results("Cnn")[0])
    assert [partition.device for partition in compiled.report.partitions] == ["cpu"]


@pytest.mark.parametrize("name", ["net.mindir", "NET.MINDIR", "net"])
def test_a_file_is_read_without_mindspore(tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "mindspore", None)
    (tmp_path / name).write_bytes(recorded.exported("Cnn"))
    assert_is_the_cnn(tmp_path / name)


@pytest.fixture
def split(tmp_path):
    (tmp_path / "model/split_variables").mkdir(parents=True)
    for name in ("split_graph.mindir", "split_variables/data_0"):
        (tmp_path / "model" / name).write_bytes(recorded.files()[name])
    return tmp_path / "model/split_graph.mindir", tmp_path / "model/split_variables/data_0"


def test_weights_in_files_of_their_own(split):
    graph, data = split
    assert_is_the_cnn(graph)
    with pytest.raises(nnhal.InvalidModelError, match="Pass the file's path"):
        nnhal.convert(graph.read_bytes())
    data.write_bytes(data.read_bytes()[:200])
    with pytest.raises(nnhal.InvalidModelError, match=r"data_0.* is truncated"):
        nnhal.convert(graph)
    data.unlink()
    with pytest.raises(nnhal.InvalidModelError, match=r"data_0.* is missing"):
        nnhal.convert(graph)


def test_weights_outside_the_folder_are_refused(split, tmp_path):
    graph, data = split
    data.rename(tmp_path / "elsewhere")
    data.symlink_to(tmp_path / "elsewhere")
    with pytest.raises(nnhal.InvalidModelError, match="outside the model's folder"):
        nnhal.convert(graph)


def test_free_sizes_can_be_named_and_fixed():
    file = recorded.exported("Cnn", dynamic=True)
    (image,) = nnhal.convert(file, dynamic_shapes={"image": {0: "batch", 2: 7}}).inputs
    assert list(map(str, image.shape)) == ["batch", "4", "7", "image_dim3"]
    with pytest.raises(nnhal.InvalidArgumentError, match="axis 1 has the fixed size 4"):
        nnhal.convert(file, dynamic_shapes=[{1: "channels"}])


def test_an_example_gives_a_rank_that_the_file_lacks():
    def forget(model):
        model.graph.input[0].tensor[0].dims[:] = [-2]

    file, x = edited("Guarded", forget), cases.inputs_of("x")["x"]
    with pytest.raises(nnhal.UnsupportedError, match="no rank for the input 'x'"):
        nnhal.convert(file)
    assert_matches([nnhal.compile(file, (x,))(x)], [x * 2])


def test_what_the_model_raises_fails_that_call():
    compiled, x = nnhal.compile(recorded.exported("Guarded")), cases.inputs_of("x")["x"]
    with pytest.raises(nnhal.InvalidArgumentError, match="ValueError"):
        compiled(x * 1000)
    assert_matches([compiled(x)], [x * 2])


def test_parameters_that_are_written_are_state():
    compiled = nnhal.compile(recorded.exported("Accumulator"))
    compiled(**cases.inputs_of("Accumulator", 3))
    compiled.reset_state()
    assert_matches([compiled(**cases.inputs_of("Accumulator"))], recorded.results("Accumulator")[0])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("Training", r"BatchNorm \(features.*set_train\(False\)"),
        ("ThroughView", "changed in place through a view"),
        ("IntoInput", "changes an input of the model in place"),
        ("Recursive", "calls itself"),
        ("Mapped", r"ScaledSum \(.*no installed operator package maps it"),
    ],
)
def test_what_cannot_be_right_is_refused(case, message):
    with pytest.raises(nnhal.UnsupportedError, match=message):
        nnhal.convert(recorded.exported(case))


def test_unknown_operators_are_listed_together():
    def rename(model):
        primitive(model, "MaxPool").op_type = "First"
        primitive(model, "HSwish").op_type = "Second"

    with pytest.raises(nnhal.UnsupportedError, match=r"(?s)2 operators.*First.*Second"):
        nnhal.convert(edited("Cnn", rename))


def test_an_unknown_attribute_or_input_is_refused():
    def with_attribute(model):
        primitive(model, "Conv2D").attribute.add(name="activation_type", type=7, i=1)

    def with_input(model):
        node = next(node for node in model.graph.node if "HSwish" in node.op_type)
        node.input.append(node.input[0])

    with pytest.raises(nnhal.UnsupportedError, match=r"Conv2D.*'activation_type' is unknown"):
        nnhal.convert(edited("Cnn", with_attribute))
    with pytest.raises(nnhal.UnsupportedError, match=r"HSwish.*2 inputs"):
        nnhal.convert(edited("Cnn", with_input))


def test_another_shape_than_mindspore_inferred_is_refused():
    def valid(model):
        mode = next(x for x in primitive(model, "MaxPool").attribute if x.name == "pad_mode")
        mode.s = b"VALID"

    with pytest.raises(nnhal.UnsupportedError, match=r"MaxPool.*has the shape \[2, 8, 4, 3\]"):
        nnhal.convert(edited("Cnn", valid))


def test_sequences_that_double_meet_a_limit(monkeypatch):
    def double(model):
        model.primitives.add(name="pair", op_type="MakeTuple")
        last = model.graph.input[0].name
        for i in range(60):
            model.graph.node.add(op_type="REF::pair", input=[last, last], output=[last := f"t{i}"])

    monkeypatch.setattr(nnhal.adapter.limits.OPERATORS, "most", 1000)
    with pytest.raises(nnhal.InvalidModelError, match="limit"):
        nnhal.convert(edited("Guarded", double))


@given(st.integers(1, 4000), st.booleans())
def test_a_truncated_file_is_invalid(tmp_path_factory, length, from_the_end):
    whole, path = recorded.exported("Cnn"), tmp_path_factory.getbasetemp() / "cut.mindir"
    # The last two bytes are a field that nothing reads.
    path.write_bytes(whole[: -2 - length] if from_the_end else whole[:length])
    with pytest.raises(nnhal.InvalidModelError):
        nnhal.convert(path)


@settings(max_examples=30)
@given(st.sampled_from(["Loop", "Accumulator", "Branches"]), st.integers(0, 10**6))
def test_a_damaged_file_converts_or_gets_a_typed_error(case, seed):
    data = formats.mindir(recorded.exported(case), random.Random(seed), lambda data: data[::-1])
    try:
        model = nnhal.convert(data)
    except nnhal.Error as error:
        assert not isinstance(error.__cause__, MemoryError | RecursionError)
    else:
        assert all(isinstance(x.dtype, np.dtype) for x in model.outputs)
