"""`.nnhal` files."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import nnhal
from fuzz.seeds.cases import small_cases
from fuzz.seeds.models import models
from nnhal_conformance.cases.case import Case
from nnhal_conformance.running.saving import save

# One file of each version of the format. The second has a custom operator.
_FIXTURES = Path(__file__).parents[2] / "tests" / "hal" / "fixtures"


def _constant(case: Case) -> Case:
    for value, array in zip(case.graph.inputs, case.inputs, strict=True):
        value.data = array
    return replace(case, graph=replace(case.graph, inputs=()), inputs=())


def seeds(most: int) -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.nnhal")
        for model in models():
            model.save(path)
            yield path.read_bytes()
            nnhal.compile(model, options=nnhal.Options(devices=["cpu"])).save(path)
            yield path.read_bytes()
        yield from (fixture.read_bytes() for fixture in sorted(_FIXTURES.glob("*.nnhal")))
        for index, case in enumerate(small_cases(most // 2, 2000)):
            # With constants for inputs, the whole graph is folded.
            save(_constant(case) if index % 3 == 0 else case, Path(folder), {})
            yield path.read_bytes()
