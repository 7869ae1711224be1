"""ONNX's own node tests, and the backend interface."""

import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import nnhal
from nnhal_onnx import backend
from tests.onnx_adapter.oracle import OPTIONS, normal, parse
from tests.onnx_adapter.variants import with_constants, with_symbols
from tools.coverage import onnx_nodes

# onnx 1.23 expects other results of these than later releases do.
CORRECTED_IN_1_24 = (
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
)


@pytest.fixture(scope="module")
def cases():
    outdated = CORRECTED_IN_1_24 if onnx.__version__.startswith("1.23.") else ()
    cases = [case for case in onnx_nodes.eligible_cases() if case.name not in outdated]
    # A float beyond a narrow integer's range is undefined, and an older ml_dtypes wraps it.
    wraps = np.float32([9]).astype(ml_dtypes.int4)[0] != 0
    return [case for case in cases if not (wraps and re.search("_to_U?INT[24]", case.name))]


def test_node_tests_pass_or_are_refused(cases):
    outcomes = [onnx_nodes.run(case, OPTIONS) for case in cases]
    assert [(o.name, o.detail) for o in outcomes if o.status == "failed"] == []
    refused = {o.name.split("_")[1] for o in outcomes if o.status == "refused"}
    assert refused <= {"image", "averagepool", "loop16"}
    assert sum(o.on_cpu for o in outcomes) >= len(cases) - 13 > 1500


@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("variant", [with_constants, with_symbols])
def test_node_tests_with_weights_and_symbolic_sizes(cases, variant, stride):
    plain = [*filter(onnx_nodes.is_plain, cases)]
    chosen = [variant(case) for case in plain[::stride] if case.model.graph.input]
    outcomes = [onnx_nodes.run(case, OPTIONS) for case in chosen]
    assert [(o.name, o.detail) for o in outcomes if o.status == "failed"] == []
    assert sum(o.status == "passed" for o in outcomes) >= 0.97 * len(chosen)


def test_a_wrong_answer_counts_as_failed(cases):
    case = next(case for case in cases if case.name == "test_add")
    ((inputs, (output,)),) = case.data_sets
    spoiled = type(case)(**vars(case) | {"data_sets": [(inputs, [output + 0.01])]})
    assert onnx_nodes.run(spoiled, OPTIONS).status == "failed"


TWO_WAYS = "g (float[n] x, float[n] y) => (z, a) { z = Sub(x, y) a = Add(x, y) }"


def test_the_backend_takes_lists_and_dicts_and_gives_names():
    x, y = normal(3), normal(3, seed=1)
    prepared = backend.prepare(parse(TWO_WAYS))
    for results in (prepared.run([x, y]), prepared.run({"y": y, "x": x})):
        np.testing.assert_array_equal(results[0], x - y)
        np.testing.assert_array_equal(results["a"], x + y)
    with pytest.raises(nnhal.InvalidArgumentError, match="expected the inputs"):
        prepared.run([x])


def test_the_backend_follows_the_length_of_a_sequence():
    text = "g (seq(float[n]) s) => (seq(float[m]) t) { x = ConcatFromSequence<axis=0>(s)"
    prepared = backend.prepare(parse(text + " t = SequenceInsert(s, x) }"))
    for items in ([normal(2)], [normal(3), normal(0), normal(1)]):
        np.testing.assert_equal(prepared.run([items])["t"], [*items, np.concatenate(items)])
    with pytest.raises(nnhal.InvalidArgumentError, match="'s' must be a list of arrays"):
        prepared.run([normal(2)])


def test_the_backend_runs_a_node_in_a_chosen_opset():
    x, node = normal(2, 3, 4), helper.make_node("Softmax", ["x"], ["y"], axis=1)
    np.testing.assert_allclose(backend.run_node(node, [x])[0].sum(1), 1, rtol=1e-6)
    old = backend.run_node(node, [x], opset_version=11)[0]
    np.testing.assert_allclose(old.sum((1, 2)), 1, rtol=1e-6)


def test_the_backend_says_what_it_supports():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA:0")
    assert backend.is_compatible(parse(TWO_WAYS))
    assert not backend.is_compatible(parse("g (float[2] x) => (y) { y = local.Odd(x) }"))
    with pytest.raises(nnhal.DeviceUnavailableError):
        backend.prepare(parse(TWO_WAYS), "CUDA")


def test_asking_the_adapter_does_not_import_onnx():
    script = (
        "import sys, nnhal_onnx; nnhal_onnx.OnnxAdapter().accepts(1); exit('onnx' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
