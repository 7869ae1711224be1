"""The checks of memory, fences and outputs in place, on right drivers and on faulty ones."""

from collections import Counter

import pytest

from nnhal.cli.main import main
from nnhal_conformance.cases.catalog import select
from nnhal_conformance.cases.device_checks import DEVICE_CHECKS
from nnhal_conformance.running.checker import Checker
from nnhal_conformance.running.results import Target
from tests.mutants.hunt import mutants
from tests.mutants.queued import Queued

SPECS = select(quick=True, subjects=list(DEVICE_CHECKS))
# `make mutants` has these too, which need a worker, a full run, or a race to go their way.
LEFT_OUT = (
    "BadInd",
    "Wait",
    "Stages",
    "Forgets",
    "NeverFires",
    "ReadsPast",
    "Overwrites",
    "NeedsMore",
    "ItsPadding",
    "Masks",
    "Leaks",
)
MUTANTS = {
    name: mutant
    for name, mutant in mutants().items()
    if issubclass(mutant, Queued) and not any(part in name for part in LEFT_OUT)
}


def passed_checks(results):
    assert [(str(spec), result.message) for spec, result in results if result.faulty] == []
    return Counter(spec.mode for spec, result in results if result.outcome == "passed").keys()


def test_sample_passes_each_check():
    checker = Checker(Target("sample"))
    results = [(spec, checker.check(spec.draw(0)[0])) for spec in SPECS]
    assert passed_checks(results) == DEVICE_CHECKS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("demands", [(32, 24), (0, 0)])
def test_a_right_python_driver_passes_each_check(examine, demands):
    driver = Queued()
    driver.alignment, driver.padding = demands
    assert passed_checks(examine(driver, SPECS)) == DEVICE_CHECKS.keys()


@pytest.mark.parametrize("name", MUTANTS)
def test_a_mutant_is_caught_by_its_own_check(name, examine):
    mutant = MUTANTS[name]
    own = sorted((s for s in SPECS if s.mode == mutant.check), key=lambda s: s.index)
    results = (examine(mutant(), [spec])[0][1] for spec in own)
    first = next(result for result in results if result.faulty)
    assert first.breach and " failed in " not in first.message


@pytest.mark.slow
def test_a_driver_without_the_functions_skips_their_checks_and_says_so(capfd):
    assert main(["conform", "--device", "reference", "--case", "Add/float32/0/fences"]) == 1
    printed = capfd.readouterr().out
    assert "buffers, fences, in_place; the driver has no allocate, " in printed
    assert "nothing ran" in printed
