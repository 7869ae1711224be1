"""The test that `pytest --pyargs nnhal_conformance` collects, once for each case."""

from collections.abc import Callable

import pytest

from nnhal_conformance.cases.catalog import Spec
from nnhal_conformance.reports.report import printable
from nnhal_conformance.running.results import Result

pytestmark = pytest.mark.skipif(
    "not config.getoption('nnhal_device')", reason="name a device with --nnhal-device"
)


def test_case(nnhal_case: Spec, nnhal_examine: Callable[[Spec], Result]) -> None:
    result = nnhal_examine(nnhal_case)
    if result.faulty:
        lines = f"{result.outcome}: {result.message}", result.graph, result.command
        pytest.fail(printable("\n".join(lines)), pytrace=False)
    if result.outcome != "passed":
        pytest.skip(printable(f"{result.outcome}: {result.message}"))
