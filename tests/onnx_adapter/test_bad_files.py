"""Files that are damaged, incomplete, or beyond what nnhal does."""

import pickle

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from tests.onnx_adapter.oracle import check, normal, parse, single

X = normal(2, 3)


def dense():
    text = "g (float[n, 3] x) => (y) { h = Gemm<alpha=2.0>(x, w) y = Softmax<axis=1>(h) }"
    return parse(text, w=normal(3, 4))


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "m.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path


def test_a_proto_a_path_and_bytes_give_the_same(tmp_path, external):
    (tmp_path / "no_suffix").write_bytes(dense().SerializeToString())
    wanted = check(dense(), {"x": X})(X)
    for source in (dense().SerializeToString(), tmp_path / "no_suffix", str(external)):
        np.testing.assert_array_equal(nnhal.compile(source)(X), wanted)


def test_a_file_cut_anywhere_is_invalid(tmp_path):
    model = dense()
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in range(1, len(data)):
        (tmp_path / "m.onnx").write_bytes(data[:length])
        with pytest.raises(nnhal.InvalidModelError, match="truncated"):
            nnhal.convert(tmp_path / "m.onnx")


@pytest.mark.parametrize("content", [b"<html>Not found</html>", b"\x1c\0\0\0TFL3" + bytes(40)])
def test_a_mislabelled_file_is_invalid(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(nnhal.InvalidModelError, match="another format"):
        nnhal.convert(tmp_path / "m.onnx")


@settings(max_examples=600)
@given(st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 255)), min_size=1, max_size=3))
def test_changed_bytes_give_a_model_or_a_typed_error(changes):
    data = bytearray(dense().SerializeToString())
    for place, byte in changes:
        data[place % len(data)] = byte
    try:
        model = nnhal.convert(bytes(data))
    except (nnhal.InvalidModelError, nnhal.UnsupportedError):
        assert data != dense().SerializeToString()
    else:
        # Reading a model back checks all of it.
        assert pickle.loads(pickle.dumps(model)).ops == model.ops


@pytest.mark.parametrize(
    ("content", "problem"),
    [(None, "missing"), (bytes(9), "truncated"), (b"version https://git-lfs" + bytes(99), "LFS")],
)
def test_bad_external_data_is_named(external, content, problem):
    data = external.with_name("m.data")
    data.unlink() if content is None else data.write_bytes(content)
    with pytest.raises(nnhal.InvalidModelError, match=rf"m\.data.*{problem}"):
        nnhal.convert(external)


def test_external_data_needs_the_path(external):
    with pytest.raises(nnhal.InvalidModelError, match="Pass the file's path"):
        nnhal.convert(external.read_bytes())


@pytest.mark.parametrize("location", ["../outside.data", "{folder}/outside.data", "link.data"])
def test_external_data_must_lie_in_the_folder(tmp_path, external, location):
    external.with_name("m.data").rename(tmp_path / "outside.data")
    external.with_name("link.data").symlink_to(tmp_path / "outside.data")
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    external.write_bytes(model.SerializeToString())
    with pytest.raises(nnhal.InvalidModelError, match="outside the model's folder"):
        nnhal.convert(external)


def test_a_model_and_its_data_may_be_links_into_one_folder(tmp_path, external):
    for name in ("m.onnx", "m.data"):
        (tmp_path / name).symlink_to(external.with_name(name))
    assert nnhal.compile(tmp_path / "m.onnx")(X).shape == (2, 4)


def test_all_unsupported_operators_are_listed_at_once():
    model = parse(
        """g (float[2] x, bool c) => (y) {
            [first] a = local.Odd(x)
            [second] b = Relu<novel=1>(a)
            [dead] unused = local.Unused(x)
            r = local.Strange(x)
            s = Cast<to=8>(x)
            i = If(c) <then_branch = t () => (p) { p = local.Inner(b) },
                       else_branch = e () => (q) { q = local.Wrapper(b) }>
            y = Sum(i, r, s)
        }
        <domain: "local", opset_import: ["local": 1]> Wrapper (x) => (y) { y = local.Hidden(x) }"""
    )
    with pytest.raises(nnhal.UnsupportedError, match="6 operators") as caught:
        nnhal.convert(model)
    for part in (
        "Odd (first)",
        "(second): the attribute 'novel'",
        "Strange",
        "string",
        "Inner",
        "Hidden",
    ):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("operator", "count", "attributes", "reason"),
    [
        ("Gelu", 1, {"approximate": "sigmoid"}, "approximate='sigmoid'"),
        ("ReduceSum", 1, {"axes": [0], "opset": 13}, "'axes' is unknown in opset 13"),
        ("Add", 2, {"broadcast": 1, "opset": 7}, "'broadcast' is unknown in opset 7"),
        ("Add", 2, {"opset": 999}, "newer release"),
        ("Gelu", 1, {"opset": 17}, "not in opset 17"),
        ("com.microsoft.QuickGelu", 1, {"beta": 1.0}, "'beta' is unknown"),
    ],
)
def test_what_is_not_understood_is_refused(operator, count, attributes, reason):
    with pytest.raises(nnhal.UnsupportedError, match=reason):
        nnhal.convert(single(operator, [X] * count, **attributes)[0])


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("y = Add(x, absent)", "nothing gives the tensor 'absent'"),
        ("a = Neg(y) y = Neg(a)", "cycle"),
        ("y = Neg(x) y = Abs(x)", "two nodes"),
        ("[here] y = MatMul(x, x)", r"MatMul \(here\).*inner sizes"),
        ("y = Add(x)", "missing"),
        ("y = Neg(x, x)", "takes 1 inputs"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ('y = Softmax<axis="last">(x)', "must be INT"),
        ("y = DepthToSpace<blocksize=2>(x)", "do not fit"),
        ("y = local.Self(x)", "calls itself"),
    ],
)
def test_a_malformed_graph_is_invalid(body, problem):
    function = '<domain: "local", opset_import: ["local": 1]> Self (x) => (y) { y = local.Self(x) }'
    with pytest.raises(nnhal.InvalidModelError, match=problem):
        nnhal.convert(parse(f"g (float[2, 3] x) => (y) {{ {body} }} {function}"))


@pytest.mark.parametrize("declared", ["string[2]", "float8e4m3fn[2]", "seq(float[2])"])
def test_inputs_of_other_types_are_refused(declared):
    with pytest.raises(nnhal.UnsupportedError, match="the input 'x' is of type"):
        nnhal.convert(parse(f"g ({declared} x) => (y) {{ y = Identity(x) }}"))


def test_functions_that_inline_to_billions_of_nodes_are_refused():
    header = '<domain: "local", opset_import: ["local": 1, "": 21]>'
    functions = [f"{header} F0 (x) => (y) {{ y = Neg(x) }}"] + [
        f"{header} F{i + 1} (x) => (y) {{ t = local.F{i}(x) y = local.F{i}(t) }}" for i in range(30)
    ]
    with pytest.raises(nnhal.InvalidModelError, match=r"inlined.*operators.*limit"):
        nnhal.convert(parse("g (float[2] x) => (y) { y = local.F30(x) }" + "\n".join(functions)))


def test_a_constant_or_a_sparse_tensor_that_unfolds_to_gigabytes_is_refused():
    text = "g (float[1] x) => (y) { c = ConstantOfShape(s) e = Exp(c) y = Add(x, e) }"
    with pytest.raises(nnhal.InvalidModelError, match="from constants"):
        nnhal.convert(parse(text, s=np.int64([2**16, 2**16])))
    model = parse("g (float[1] x) => (y) { y = Add(x, w) }")
    parts = (onnx.numpy_helper.from_array(x, "w") for x in (np.float32([1]), np.int64([0])))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2**32]))
    with pytest.raises(nnhal.InvalidModelError, match="from constants"):
        nnhal.convert(model)


@pytest.mark.parametrize("location", ["x" * 5000, "a\0b", "", "."])
def test_external_data_under_an_impossible_name_is_invalid(external, location):
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    external.write_bytes(model.SerializeToString())
    with pytest.raises(nnhal.InvalidModelError, match="the tensor 'w'"):
        nnhal.convert(external)


@pytest.mark.parametrize(
    "body",
    [
        "y = LRN<size=1000000000>(x)",
        "z, y = MaxPool<kernel_shape=[30000, 30000]>(x)",
        "s = SplitToSequence<axis=2>(x) y = SequenceLength(s)",
        "y = Slice(x, i, i)",
        "y = ReduceSum(x, i)",
    ],
)
def test_an_operator_that_would_unroll_without_end_is_refused(body):
    inputs = "float[1, 1, 100000, 100000] x, int64[10000000000] i"
    with pytest.raises(nnhal.InvalidModelError, match="entries, and nnhal's limit"):
        nnhal.convert(parse(f"g ({inputs}) => (y) {{ {body} }}"))
