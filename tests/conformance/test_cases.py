import dataclasses
import random
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import nnhal
from nnhal import ops
from nnhal.driver import evaluate, validate
from nnhal.graph.operator import family
from nnhal_conformance.cases.architectures import ARCHITECTURES
from nnhal_conformance.cases.catalog import Spec, catalog, select
from nnhal_conformance.cases.graphs import driver_operators
from nnhal_conformance.reports.profiles import PROFILES
from tests.mutants.base import Mutant, Sound

ALL = list(catalog())
WHOLE = (*ARCHITECTURES, "crowded")
SMALL = [
    spec
    for spec in ALL
    if spec.theme not in ("large", "huge", "lean") and spec.subject not in WHOLE
]


def test_names_are_unique_and_a_quick_run_is_part_of_a_full_one():
    assert len(set(map(str, ALL))) == len(ALL) > 20_000
    assert set(catalog(quick=True)) < set(ALL)
    assert all(Spec.parse(str(spec)) == spec for spec in ALL)


@given(st.sampled_from(SMALL), st.integers(-5, 2**40))
@example(Spec("Clamp", "float32", 7), -1)  # Its first attempt is not valid.
def test_a_case_is_valid_and_follows_from_its_seed_alone(spec, seed):
    case, choices = spec.draw(seed)
    validate(case.graph)
    assert [(x.dtype, x.shape) for x in case.inputs] == [
        (x.dtype, x.shape) for x in case.graph.inputs
    ]
    assert spec.draw(seed)[0].digest() == case.digest()
    assert spec.draw(seed, choices)[0].digest() == case.digest()


def test_lower_choices_give_a_valid_case_or_none():
    dice, lowered = random.Random(0), 0
    for spec in dice.sample([s for s in ALL if s.single and s.theme not in ("huge", "lean")], 300):
        first, choices = spec.draw(0)
        for _ in range(2 * bool(choices)):
            position = dice.randrange(len(choices))
            choices[position] = dice.randint(0, choices[position])
        try:
            case, _ = spec.draw(0, choices)
        except nnhal.InvalidModelError:
            continue
        validate(case.graph)
        lowered += case.digest() != first.digest()
    assert lowered >= 100


def test_another_seed_gives_other_cases():
    specs = select(subjects=["Conv"], types=["float32"])[1:8]
    assert len({spec.draw(seed)[0].digest() for spec in specs for seed in (0, 1)}) == 14


@pytest.mark.parametrize(
    "op", [op for op in driver_operators() if op.schema()], ids=lambda o: o.name
)
def test_every_attribute_varies_and_takes_each_of_its_choices(op):
    seen, types = defaultdict(set), op.case_types()
    type = "float32" if "float32" in types else types[0]
    for spec in SMALL:
        if spec.subject == op.name and spec.type == type and spec.index < 100 and not spec.mode:
            for name, value in spec.draw(0)[0].graph.nodes[0].op.attributes.items():
                seen[name].add(value)
    for attribute in op.schema():
        assert len(seen[attribute.name]) > 1
        assert seen[attribute.name] >= set(attribute.choices)


def test_the_cases_of_an_operator_reach_the_corners():
    cases = [spec.draw(0)[0] for spec in select(subjects=["Add"], types=["float32"])]
    operands = [case.graph.nodes[0].inputs for case in cases]
    sizes = {x.type.size for x, _ in operands}
    assert min(sizes) == 0 and max(sizes) > 10**6
    assert {x.rank for x, _ in operands} >= {0, 6}
    assert any(x.shape != y.shape for x, y in operands) and any(x is y for x, y in operands)
    assert {y.data is None for _, y in operands} == {True, False}
    assert any(np.isnan(x).any() and np.isinf(x).any() for case in cases for x in case.inputs)
    assert {case.settings.precision for case in cases} == {"exact", "relaxed"}


def test_profiles_name_only_what_has_cases():
    for profile in PROFILES.values():
        assert all(type in ops.OPERATORS[name].case_types() for name, type in profile.cells)


@family
class Blend(ops.Operator):
    """An operator that says nothing about its cases or its tolerance."""

    name, number, since, method = "Blend", 0, 1, "blend"
    dtypes = (np.dtype("float32"),)

    share: float
    flip: bool = False

    def infer(self, x, scale):
        if x.rank < 1 or (scale.dtype, scale.shape) != (x.dtype, x.shape[-1:]):
            raise nnhal.InvalidModelError("needs one scale for each column")
        return x

    def reference(self, x, scale):
        return x * (scale[::-1] if self.flip else scale) + self.share


class IgnoresFlip(Mutant):
    def compute(self, node, y, *inputs):
        return evaluate(node, inputs, dataclasses.replace(node.op, flip=False))[0]


def test_a_new_operator_is_covered_with_no_more_than_its_definition(monkeypatch, examine):
    monkeypatch.setitem(ops.OPERATORS, "Blend", Blend)
    specs = [spec for spec in select(subjects=["Blend"]) if spec.theme not in ("huge", "lean")]
    assert {spec.type for spec in specs} >= {"float32", "qint8"}
    specs = specs[::3]
    assert {result.outcome for _, result in examine(Sound(), specs)} == {"passed"}
    assert sum(result.faulty for _, result in examine(IgnoresFlip(), specs)) > 10
