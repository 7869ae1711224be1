import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal.driver import OpenDevice, graph_of
from tests.vendor_drivers.subjects import (
    agrees,
    assert_close,
    encoder,
    model_of,
    normal,
    on,
    residual_network,
)

INDEXINGS = {
    "gather": lambda b, x, i: b.gather(x, i, axis=0),
    "gather_elements": lambda b, x, i: b.gather_elements(x, i, axis=0),
    "gather_nd": lambda b, x, i: b.gather_nd(x, i),
    "scatter_nd": lambda b, x, i: b.scatter_nd(x, i, b.constant(normal(2, 3)), combine="add"),
    "computed indices": lambda b, x, i: b.gather(x, b.concat(i, i, axis=1), axis=0),
}


@pytest.mark.parametrize("indexing", INDEXINGS)
def test_an_index_out_of_range_is_an_invalid_argument(device, indexing):
    inputs = {"x": normal(5, 3), "i": np.array([[2], [-2]])}
    compiled = agrees(device, model_of(INDEXINGS[indexing], **inputs), inputs)
    before = compiled.run(inputs)["y0"]
    for bad in (5, -6, 2**32 + 1):
        with pytest.raises(nnhal.InvalidArgumentError, match=r"\w_0 .*out of range"):
            compiled.run({**inputs, "i": np.array([[0], [bad]])})
    np.testing.assert_array_equal(compiled.run(inputs)["y0"], before)


def test_integer_division_is_exact(device):
    x, y = np.array([-7, 7, -(2**31), 2**31 - 1], np.int32), np.array([2, -2, -1, 3], np.int32)
    model = model_of(lambda b, x, y: b.div(x, y), x=x, y=y)
    compiled = on(device, model)
    np.testing.assert_array_equal(compiled(x, y), [-3, -3, -(2**31), 715827882])
    with pytest.raises(nnhal.InvalidArgumentError, match="division by zero"):
        compiled(x, y * 0)


def test_a_symbolic_size_may_turn_out_to_be_zero(device):
    b = nnhal.Builder()
    past, new = b.input("past", "float32", ["length", 4]), b.input("new", "float32", [1, 4])
    b.output("y", b.add(b.concat(b.neg(past), new, axis=0), b.reduce_sum(past, axes=[0])))
    compiled = on(device, b.build())
    for length in (3, 0, 1):
        past, new = normal(length, 4), normal(1, 4, seed=1)
        assert_close(compiled(past, new), np.concatenate([-past, new]) + past.sum(0))


def test_outputs_that_a_library_finds_equal_are_all_written(device):
    x = normal(3, 4)
    graph = graph_of(model_of(lambda b, x: (b.neg(x), b.neg(x), b.reduce_sum(x, axes=[])), x=x))
    found = OpenDevice(device).context().prepare(graph).run([x])
    np.testing.assert_array_equal(found, [-x, -x, x])


def test_zero_padding_stays_out_of_a_max_pool(device):
    def build(b, x):
        return b.max_pool(b.pad(x, before=(0, 1, 1, 0), after=(0, 1, 1, 0)), window=(2, 2))

    x = -1 - np.abs(normal(1, 4, 4, 16))
    agrees(device, model_of(build, x=x), {"x": x})


@pytest.mark.parametrize("channels", [1, 16])
@pytest.mark.parametrize("padding", [0, 2])
def test_a_max_pool_tells_minus_infinity_from_the_least_number(device, channels, padding):
    row = np.float32([-np.inf, -np.inf, np.finfo(np.float32).min, 1])
    x = np.broadcast_to(row[:, None], (1, 2, 4, channels)).copy()
    model = model_of(lambda b, x: b.max_pool(x, window=(2, 2), before=(0, padding)), x=x)
    np.testing.assert_array_equal(on(device, model)(x), on("reference", model)(x))


def test_the_extreme_of_infinities_is_infinite(device):
    def build(b, x):
        return b.reduce_max(x, axes=[1]), b.reduce_min(b.neg(x), axes=[1])

    x = np.float32([[-np.inf, -np.inf], [-np.inf, 2]])
    np.testing.assert_array_equal(on(device, model_of(build, x=x))(x), [[-np.inf, 2], [np.inf, -2]])


def test_layer_norm_keeps_its_accuracy_far_from_zero(device):
    def build(b, x, y):
        ones, zeros = (b.constant(np.full(256, n, np.float32)) for n in (1, 0))
        return b.layer_norm(b.add(x, y), ones, zeros, epsilon=1e-5)

    inputs = {"x": normal(1, 4, 256), "y": np.full((1, 4, 256), 1e4, np.float32)}
    agrees(device, model_of(build, **inputs), inputs, tolerance=1e-3)


def test_runs_overlap_on_one_compiled_model(device):
    model, inputs = residual_network()
    compiled, reference = on(device, model), on("reference", model)
    images = [normal(*inputs["image"].shape, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(compiled, images * 4))
    for found, expected in zip(results, list(map(reference, images)) * 4, strict=True):
        assert_close(found, expected)


def test_an_export_fits_again_unless_it_is_damaged(device):
    model, inputs = residual_network()
    graph, opened = graph_of(model), OpenDevice(device)
    data = opened.context().prepare(graph).export()
    (found,) = opened.context().import_partition(graph, data).run(list(inputs.values()))
    assert_close(found, on("reference", model)(**inputs))
    flipped = bytearray(data)
    flipped[len(data) // 2] ^= 1
    for damaged in (b"", data[:-1], bytes(flipped)):
        assert opened.context().import_partition(graph, damaged) is None


def test_a_second_compilation_hits_the_cache(device, tmp_path):
    reports = [agrees(device, *residual_network(), cache_dir=tmp_path).report for _ in range(2)]
    assert [report.cache for report in reports] == ["miss", "hit"]


def test_an_unknown_option_is_rejected(device):
    options = {device.partition(":")[0]: {"speed": "high"}}
    with pytest.raises(nnhal.InvalidArgumentError, match="speed"):
        on(device, encoder()[0], driver_options=options)


_STEPS = {
    "conv": lambda b, x: b.conv(x, b.constant(normal(9, 2, 1, x.shape[3]) / 4), before=(1, 0)),
    "pool": lambda b, x: b.average_pool(x, window=(1, 2), after=(0, 1)),
    "shift": lambda b, x: b.sub(b.constant(normal(*x.shape[2:])), x),
    "centre": lambda b, x: b.sub(x, b.reduce_mean(x, axes=[0, 2], keep_dims=True)),
    "column": lambda b, x: b.add(x, b.reduce_max(x, axes=[0, 1])),
    "concat": lambda b, x: b.concat(x, b.neg(x), axis=3),
    "mirror": lambda b, x: b.slice_axis(x, 1, step=-1),
    "pad": lambda b, x: b.pad(x, before=(0, 0, 2, 1), after=(0, 1, 0, 0), mode="symmetric"),
    "to first": lambda b, x: b.transpose(x, perm=(0, 3, 1, 2)),
    "to last": lambda b, x: b.transpose(x, perm=(0, 2, 3, 1)),
}


@settings(max_examples=15)
@given(steps=st.lists(st.sampled_from(list(_STEPS)), min_size=2, max_size=7))
def test_layouts_are_followed_through_any_chain(device, steps):
    def build(b, x):
        for step in ("conv", *steps):
            x = _STEPS[step](b, x)
        return x

    x = normal(2, 5, 6, 4)
    model = model_of(build, x=x)
    (found,) = OpenDevice(device).context().prepare(graph_of(model)).run([x])
    assert_close(found, on("reference", model)(x))


@pytest.mark.slow
def test_the_quick_conformance_suite_passes(device, tmp_path):
    flags = ["--device", device, "--quick", "--json", "--failures", tmp_path]
    done = subprocess.run([sys.executable, "-m", "nnhal", "conform", *flags], capture_output=True)
    result = json.loads(done.stdout)
    assert (result["failures"], result["ok"]) == ([], True)
    assert result["passed"] > 1000
    for name in ("core", "vision", "transformer") * device.startswith("opencl"):
        assert result["profiles"][name].keys() <= {"met", "passed", "decomposed"}
