"""The results of a run, added up by operator and type."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from nnhal_conformance.cases.catalog import CHECKS, RELAXED, Spec
from nnhal_conformance.reports.profiles import PROFILES
from nnhal_conformance.running.results import Cell, Result

# `decomposed` is a composite that the device refused, but whose decomposition it passed.
Status = Literal["passed", "decomposed", "refused", "failed", "not run"]


@dataclass
class Tally:
    """One operator, block or check on one type. `failed` includes graphs that it is blamed for."""

    passed: int = 0
    relaxed: int = 0
    failed: int = 0
    ratio: float = 0.0
    types: set[str] = field(default_factory=set)
    refusals: list[Result] = field(default_factory=list)
    # The refusals of cases that profiles demand.
    demanded: list[Result] = field(default_factory=list)

    def add(self, spec: Spec, result: Result) -> None:
        self.ratio = max(self.ratio, result.ratio)
        self.failed += result.faulty
        if result.outcome == "passed":
            self.passed += 1
            self.relaxed += spec.mode == RELAXED
            self.types |= result.types
        elif result.outcome == "refused":
            self.refusals.append(result)
            self.demanded += [result] * (result.usual and not spec.mode)

    @property
    def reasons(self) -> list[tuple[str, int]]:
        return Counter(result.message for result in self.refusals).most_common(3)


class Summary:
    def __init__(self, results: Sequence[tuple[Spec, Result]]) -> None:
        self.results = results
        self.faults = [(spec, result) for spec, result in results if result.faulty]
        self.breaches = sorted({spec.mode for spec, result in self.faults if result.breach})
        self.operators: defaultdict[Cell, Tally] = defaultdict(Tally)
        self.graphs: defaultdict[Cell, Tally] = defaultdict(Tally)
        self.checks: defaultdict[Cell, Tally] = defaultdict(Tally)
        for spec, result in results:
            own = spec.subject, spec.type
            if spec.mode not in CHECKS:
                (self.operators if spec.single else self.graphs)[own].add(spec, result)
            elif result.breach or not result.faulty:
                self.checks[spec.mode, spec.type].add(spec, result)
            for cell in result.blamed:
                self.operators[cell].failed += cell != own or spec.mode in CHECKS

    @property
    def counts(self) -> dict[str, int]:
        """`crashed` includes `hung`."""
        outcomes = Counter[str](result.outcome for _, result in self.results)
        outcomes["crashed"] += outcomes["hung"]
        names = ("passed", "failed", "refused", "crashed", "hung", "skipped")
        distinct = len({result.digest for _, result in self.results} - {b""})
        return {"cases": len(self.results), "distinct": distinct} | {n: outcomes[n] for n in names}

    def status(self, cell: Cell, types: frozenset[str] | None = None) -> Status:
        """By the usual cases under `exact`; with `types`, by those with no other tensors."""
        tally = self.operators.get(cell, Tally())
        if tally.failed:
            return "failed"
        refused = [result for result in tally.demanded if types is None or result.types <= types]
        if not refused:
            return "passed" if self._sound(cell) else "refused" if tally.refusals else "not run"
        decomposed = all(
            r.decomposition is not None and all(map(self._sound, r.decomposition)) for r in refused
        )
        return "decomposed" if decomposed else "refused"

    def _sound(self, cell: Cell) -> bool:
        tally = self.operators.get(cell, Tally())
        return tally.passed > tally.relaxed and not tally.failed

    def profile(self, name: str) -> dict[Status, list[str]]:
        """The profile's operators and types, by their status."""
        found: defaultdict[Status, list[str]] = defaultdict(list)
        for cell in PROFILES[name].cells:
            found[self.status(cell, PROFILES[name].types)].append("/".join(cell))
        return dict(found)

    def meets(self, name: str) -> bool:
        return not self.breaches and self.profile(name).keys() <= {"passed", "decomposed"}

    def shortfalls(self, profiles: Sequence[str]) -> list[str]:
        """Why the run does not pass, if it does not."""
        problems = [f"{len(self.faults):,} of the cases failed or crashed"] if self.faults else []
        if not self.faults and not self.counts["passed"]:
            problems.append("nothing ran")
        return problems + [
            f"the profile {name} is unmet" for name in profiles if not self.meets(name)
        ]
