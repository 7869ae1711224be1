"""Under `relaxed`, the host casts for a device that has only float16."""

import numpy as np
import pytest
from hypothesis import given, settings

import nnhal
from tests.hal.graphs import as_built, assert_close, model_of, networks, normal, on


def only_halves(node):
    return all(value.dtype != "float32" for value in node.inputs + node.outputs)


@settings(max_examples=25)
@given(model=networks())
def test_any_share_of_a_network_gives_its_results(device, model):
    device(takes=lambda node: only_halves(node) and node.op.name not in ("Softmax", "Tanh"))
    x = normal(2, 3, 4, 5)
    found = nnhal.compile(model, options=on("picky", fallback=True, precision="relaxed")).run(
        {"x": x}
    )
    assert_close(list(found.values()), as_built(model, x), 5e-2)


def test_a_chain_is_one_partition_with_casts_only_at_its_ends(device, tmp_path):
    driver = device(takes=lambda node: only_halves(node) and node.op.name != "Silu")

    def chain(b, x):
        inner = b.silu(b.linear(x, normal(3, 3)))
        return [b.add(inner, x), inner]

    model, x = model_of(chain, x=[2, 3]), normal(2, 3)
    with pytest.raises(nnhal.UnsupportedError):
        nnhal.compile(model, options=on("picky"))
    for cache in ("miss", "hit"):
        compiled = nnhal.compile(
            model, options=on("picky", precision="relaxed", cache_dir=tmp_path)
        )
        assert_close(compiled(x), as_built(model, x), 5e-3)
        report = compiled.report
        assert (len(report.partitions), report.host, report.cache) == (1, [], cache)
        assert (len(driver.prepared[-1].inputs), len(driver.prepared[-1].outputs)) == (1, 2)


@pytest.mark.parametrize("factor", [1e6, 1e-9])
def test_a_constant_that_float16_cannot_hold_keeps_its_operator_in_float32(device, factor):
    device(takes=only_halves)
    model, x = model_of(lambda b, x: b.mul(x, factor), x=[4]), normal(4)
    compiled = nnhal.compile(model, options=on("picky", fallback=True, precision="relaxed"))
    assert [partition.device for partition in compiled.report.partitions] == ["cpu"]
    assert "does not fit float16" in compiled.report.refusals[0].reason
    np.testing.assert_allclose(compiled(x), x * factor, rtol=1e-6)


def test_a_vanishing_bias_does_not(device):
    device(takes=only_halves)
    model = model_of(lambda b, x: b.linear(x, normal(3, 4), normal(3) * 1e-8), x=[4])
    compiled = nnhal.compile(model, options=on("picky", precision="relaxed"))
    assert_close([compiled(normal(4))], as_built(model, normal(4)), 5e-3)


def test_a_loop_body_is_narrowed_too(device):
    device(takes=lambda node: only_halves(node) or node.op.name == "Less")

    def loop(b, x):
        return b.while_loop(lambda y: b.less(y, 20), lambda y: [b.add(b.mul(y, 2), 1)], [x])

    compiled = nnhal.compile(model_of(loop, x=[]), options=on("picky", precision="relaxed"))
    assert compiled(np.float32(1)) == 31
