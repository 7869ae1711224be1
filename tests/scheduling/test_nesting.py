"""A driver or a custom operator that calls a compiled model."""

import pytest

import nnhal
from tests.scheduling.subjects import PATIENCE, answer, numbered, total_model

CALLS = {
    "run": lambda model: model.run(numbered(2))["y0"][0],
    "watched": lambda model: model.run(numbered(2), deadline=PATIENCE)["y0"][0],
    "submit": lambda model: answer(model.submit(numbered(2))),
}


def inside_the_run_of_1(gate, action):
    execute = gate.execute

    def nesting(partition, inputs, outputs, execution):
        execute(partition, inputs, outputs, execution)
        if any(array.flat[0] == 1 for array in inputs):
            action()

    gate.execute = nesting


@pytest.mark.parametrize("way", CALLS)
def test_a_call_on_the_same_device_shares_the_turn(gate, way):
    outer, inner, results = gate.compile(), gate.compile(priority="low"), []
    inside_the_run_of_1(gate, lambda: results.append(CALLS[way](inner)))
    futures = [outer.submit(numbered(number), deadline=PATIENCE / 10) for number in (1, 3)]
    gate.let()
    assert [*map(answer, futures), *results] == [-1, -3, -2]
    assert gate.order == [1, 2, 3]


@pytest.mark.parametrize("way", CALLS)
def test_two_drivers_may_call_models_on_each_others_devices(gate, other_gate, way):
    gates, results = (gate, other_gate), []
    for own, other in (gates, gates[::-1]):
        inner = other.compile()
        inside_the_run_of_1(own, lambda inner=inner: results.append(CALLS[way](inner)))
    futures = [own.compile().submit(numbered(1), deadline=PATIENCE / 10) for own in gates]
    for own in gates:
        own.arrival()
    for own in gates:
        own.let()
    assert [*map(answer, futures), *results] == [-1, -1, -2, -2]


@pytest.mark.parametrize("use", [CALLS["run"], CALLS["watched"], nnhal.CompiledModel.reset_state])
def test_a_run_cannot_wait_for_its_own_state(gate, use):
    model = gate.compile(total_model())
    inside_the_run_of_1(gate, lambda: use(model))
    gate.let()
    with pytest.raises(nnhal.InvalidArgumentError, match="inside its own run"):
        model.run(numbered(1), deadline=PATIENCE / 10)
    assert model.run(numbered(3))["y0"][0] == 3
