"""0.0 and -0.0 are equal numbers, but nothing may put one in the place of the other."""

import dataclasses

import numpy as np
import pytest

import nnhal
from nnhal import ops
from nnhal.graph.operator import OPERATORS
from tests.hal.graphs import model_of, normal, on

X = np.float32([1, 2])
FLOAT_ATTRIBUTES = [
    pytest.param(definition, attribute, id=f"{name}.{attribute.name}")
    for name, definition in OPERATORS.items()
    for attribute in definition.schema()
    if attribute.kind == "float"
]


def padded(b, x, zero):
    return b.pad(x, before=[1], after=[0], value=zero)


def joined(b, x, zero):
    return b.concat(np.float32([zero]), x, axis=0)


def assert_begins_with(found, zero):
    assert found.tobytes() == np.float32([zero, *X]).tobytes()


@pytest.mark.parametrize(("definition", "attribute"), FLOAT_ATTRIBUTES)
def test_operators_are_equal_only_if_the_bits_of_their_attributes_are(definition, attribute):
    def holding(number):
        required = (a for a in definition.schema() if a.default is dataclasses.MISSING)
        others = {a.name: (1,) if a.many else (*a.choices, 1)[0] for a in required}
        return definition(**others | {attribute.name: (number,) if attribute.many else number})

    assert len({holding(0.0), holding(-0.0), holding(0)}) == 2
    assert holding(0.0) == holding(0) != holding(-0.0)
    assert holding(float("nan")) == holding(float("nan"))


def test_operators_of_two_kinds_differ_though_their_attributes_are_the_same():
    assert ops.Elu(alpha=1) != ops.LeakyRelu(alpha=1)


@pytest.mark.parametrize("name", ["reference", "cpu"])
@pytest.mark.parametrize("spell", [padded, joined])
def test_both_zeros_in_one_model_stay_apart_through_its_file(spell, name, tmp_path):
    model = model_of(lambda b, x: [spell(b, x, 0.0), spell(b, x, -0.0)], x=[2])
    model.save(tmp_path / "zeros.nnhal")
    for source in (model, tmp_path / "zeros.nnhal"):
        plus, minus = nnhal.compile(source, options=on(name))(X)
        assert_begins_with(plus, 0.0)
        assert_begins_with(minus, -0.0)


@pytest.mark.parametrize("spell", [padded, joined])
def test_a_cache_keeps_models_apart_that_differ_in_the_sign_of_a_zero(spell, tmp_path):
    for zero in (0.0, -0.0, 0.0):
        model = model_of(lambda b, x, zero=zero: spell(b, x, zero), x=[2])
        assert_begins_with(nnhal.compile(model, options=on("cpu", cache_dir=tmp_path))(X), zero)


def test_a_convolution_takes_over_only_padding_of_positive_zeros(device):
    def pads_left(zero):
        def network(b, x):
            x = b.pad(x, before=[0, 1, 0], after=[0, 1, 0], value=zero)
            return b.conv(x, normal(2, 3, 2))

        driver = device()
        nnhal.compile(model_of(network, x=[1, 4, 2]), options=on("picky"))(normal(1, 4, 2))
        return sum(isinstance(node.op, ops.Pad) for node in driver.prepared[0].nodes)

    assert (pads_left(0.0), pads_left(-0.0)) == (0, 1)
