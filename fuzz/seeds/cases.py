"""Small graphs of every operator, from the conformance suite."""

import random
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import nnhal
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.catalog import catalog


def small_cases(most: int, most_elements: int) -> Iterator[Case]:
    def drawn() -> Iterator[Case]:
        for spec in specs:
            with suppress(nnhal.InvalidModelError):
                case, _ = spec.draw(0)
                if case.size[0] <= 20 and case.size[1] <= most_elements:
                    yield case

    themes = ("edge", "small", "degenerate", "special", "linked")
    specs = [spec for spec in catalog(quick=True) if spec.theme in themes and not spec.mode]
    random.Random(0).shuffle(specs)
    return islice(drawn(), most)
