import json

import pytest

from nnhal.cli.main import main
from nnhal.driver import register, unregister
from nnhal_conformance.running.checker import Checker
from nnhal_conformance.running.results import Target


@pytest.fixture
def examine():
    """Runs cases on a driver in this process."""

    def run(driver, specs):
        register(driver)
        try:
            checker = Checker(Target(driver.name))
            possible = [spec for spec in specs if spec.mode not in checker.facts.unchecked]
            return [(spec, checker.check(spec.draw(0)[0])) for spec in possible]
        finally:
            unregister(driver.name)

    return run


@pytest.fixture
def conform(tmp_path, capfd):
    """`nnhal conform --json` on one of the tests' drivers: the exit status and what it printed."""

    def run(driver, *flags):
        module = "tests.mutants" if "." in driver else "tests.conformance.drivers"
        source = ":".join(f"{module}.{driver}".rsplit(".", 1))
        fixed = ["--device", "mutant", "--driver", source, "--failures", tmp_path / "failures"]
        status = main(["conform", "--json", *map(str, (*fixed, *flags))])
        printed = capfd.readouterr()
        return status, json.loads(printed.out) if status < 2 else printed.err

    return run
