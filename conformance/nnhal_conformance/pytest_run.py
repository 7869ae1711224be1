"""The hooks of a pytest run that has a device."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

import pytest

import nnhal
from nnhal_conformance.cases.catalog import Spec
from nnhal_conformance.config import SuiteConfig
from nnhal_conformance.reports.report import printable
from nnhal_conformance.reports.summary import Summary
from nnhal_conformance.running.results import Result
from nnhal_conformance.running.runner import Runner
from nnhal_conformance.running.session import Session

_RESULT = pytest.StashKey[tuple[Spec, Result]]()


class PytestRun:
    def __init__(self, config: pytest.Config) -> None:
        options = vars(config.option).items()
        self._flags = {k.removeprefix("nnhal_"): v for k, v in options if k.startswith("nnhal_")}
        self._results: list[tuple[Spec, Result]] = []
        self._shortfalls: list[str] = []
        try:
            self._suite = SuiteConfig(self._flags)
            self._specs = self._suite.specs()
            target = self._suite.target(self._flags["device"])
            self._runner = Runner(target, self._flags["timeout"])
        except nnhal.Error as error:
            raise pytest.UsageError(str(error)) from None
        config.add_cleanup(self._runner.close)
        self._session = Session(self._runner, self._flags["failures"])

    def pytest_report_header(self) -> str:
        facts = self._runner.facts
        deviations = ", ".join(facts.deviations("exact")) or "none"
        return printable(
            f"nnhal: {facts.device.name}, seed {self._flags['seed']}, deviations: {deviations}"
        )

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "nnhal_case" in metafunc.fixturenames:
            metafunc.parametrize("nnhal_case", self._specs, ids=str)

    @pytest.fixture
    def nnhal_examine(self, request: pytest.FixtureRequest) -> Callable[[Spec], Result]:
        def examine(spec: Spec) -> Result:
            (pair,) = self._session.run([spec])
            request.node.stash[_RESULT] = pair
            return pair[1]

        return examine

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        if call.when == "call" and _RESULT in item.stash:
            # As plain data, which pytest-xdist can carry to the process that sees all shards.
            spec, result = item.stash[_RESULT]
            report.nnhal = str(spec), _packed(result)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "nnhal"):
            name, fields = report.nnhal
            self._results.append((Spec.parse(name), _unpacked(fields)))

    def _summary(self) -> Summary:
        missing = set(self._specs) - {spec for spec, _ in self._results}
        return Summary(self._results, self._suite.narrowing or ("pytest",) * bool(missing))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(session.config, "workerinput") or session.config.option.collectonly:
            return
        self._shortfalls = self._summary().shortfalls(self._suite.profiles)
        if self._shortfalls and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        summary = self._summary()
        for name in self._suite.profiles:
            for status, cells in summary.profile(name).items():
                if status != "passed":
                    terminalreporter.line(f"nnhal profile {name}, {status}: {' '.join(cells)}")
        if self._shortfalls:
            terminalreporter.line(f"nnhal: {'; '.join(self._shortfalls)}", red=True)
        elif self._results and summary.limits:
            terminalreporter.line(f"nnhal: {'; '.join(summary.limits)}", yellow=True)


def _packed(result: Result) -> dict[str, Any]:
    return {
        "outcome": result.outcome,
        "digest": result.digest.hex(),
        "usual": result.usual,
        "breach": result.breach,
        "types": sorted(result.types),
        "blamed": sorted(result.blamed),
        "decomposition": None if result.decomposition is None else sorted(result.decomposition),
    }


def _unpacked(fields: dict[str, Any]) -> Result:
    def cells(pairs: Any) -> Any:
        return None if pairs is None else frozenset(map(tuple, pairs))

    sets = {name: cells(fields[name]) for name in ("blamed", "decomposition")}
    others = {"types": frozenset(fields["types"]), "digest": bytes.fromhex(fields["digest"])}
    return Result(**{**fields, **sets, **others})
