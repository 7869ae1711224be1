"""The results of a run, added up by operator and type."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from nnhal.driver import Certificate
from nnhal_conformance.cases.catalog import CHECKS, RELAXED, Spec
from nnhal_conformance.reports.profiles import PROFILES
from nnhal_conformance.running.results import Cell, Result

# `decomposed` is a composite that the device refused, but whose decomposition it passed.
Status = Literal["passed", "decomposed", "refused", "failed", "too few cases", "not run"]
Verdict = Literal["passed", "limited", "failed"]


@dataclass
class Tally:
    """One operator, block or check on one type. `failed` includes graphs that it is blamed for."""

    # Of distinct cases.
    passed: int = 0
    relaxed: int = 0
    failed: int = 0
    ratio: float = 0.0
    types: set[str] = field(default_factory=set)
    refusals: list[Result] = field(default_factory=list)
    # The refusals of cases that profiles demand.
    demanded: list[Result] = field(default_factory=list)
    _seen: set[bytes] = field(default_factory=set)

    def add(self, spec: Spec, result: Result) -> None:
        self.ratio = max(self.ratio, result.ratio)
        self.failed += result.faulty
        if result.outcome == "passed" and result.digest not in self._seen:
            self._seen.add(result.digest)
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
    """`narrowing` names what has left cases out. Such a run meets no profile."""

    def __init__(
        self, results: Sequence[tuple[Spec, Result]], narrowing: Sequence[str] = ()
    ) -> None:
        self.results, self.narrowing = results, narrowing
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

    @cached_property
    def counts(self) -> dict[str, int]:
        """`crashed` includes `hung`. A `repeated` case lost the connection on its first try."""
        outcomes = Counter[str](result.outcome for _, result in self.results)
        outcomes["crashed"] += outcomes["hung"]
        names = ("passed", "failed", "refused", "crashed", "hung", "skipped")
        distinct = len({result.digest for _, result in self.results} - {b""})
        totals = {"cases": len(self.results), "distinct": distinct}
        repeated = sum(result.repeated for _, result in self.results)
        return totals | {name: outcomes[name] for name in names} | {"repeated": repeated}

    def status(self, cell: Cell, types: frozenset[str] | None = None) -> Status:
        """By the usual cases under `exact`; with `types`, by those with no other tensors."""
        tally = self.operators.get(cell, Tally())
        if tally.failed:
            return "failed"
        refused = [result for result in tally.demanded if types is None or result.types <= types]
        if not refused and self._sound(cell):
            return "passed"
        if not refused:
            return "too few cases" if tally.passed else "refused" if tally.refusals else "not run"
        decomposed = all(
            r.decomposition is not None and all(map(self._sound, r.decomposition)) for r in refused
        )
        return "decomposed" if decomposed else "refused"

    def _sound(self, cell: Cell) -> bool:
        tally = self.operators.get(cell, Tally())
        least = 1 if self.narrowing else Certificate.LEAST_CASES
        return tally.passed - tally.relaxed >= least and not tally.failed

    def profile(self, name: str) -> dict[Status, list[str]]:
        """The profile's operators and types, by their status."""
        found: defaultdict[Status, list[str]] = defaultdict(list)
        for cell in PROFILES[name].cells:
            found[self.status(cell, PROFILES[name].types)].append("/".join(cell))
        return dict(found)

    def meets(self, name: str) -> bool:
        sound = not (self.breaches or self.narrowing)
        return sound and self.profile(name).keys() <= {"passed", "decomposed"}

    @property
    def met(self) -> list[str]:
        return list(filter(self.meets, PROFILES))

    @property
    def limits(self) -> list[str]:
        """Why a run that finds no fault would still show little."""
        limits = []
        if self.narrowing:
            limits.append(
                f"the run was narrowed by {', '.join(self.narrowing)}, and meets no profile"
            )
        elif not self.met:
            limits.append("the device meets no profile")
        refused, cases = self.counts["refused"], self.counts["cases"]
        if limits and 2 * refused > cases:
            limits.append(f"the device refused {refused:,} of {cases:,} cases")
        return limits

    def shortfalls(self, profiles: Sequence[str]) -> list[str]:
        """Why the run does not pass, if it does not."""
        problems = [f"{len(self.faults):,} of the cases failed or crashed"] if self.faults else []
        if not self.faults and not self.counts["passed"]:
            problems.append("nothing ran")
        why = f" in a run that is narrowed by {', '.join(self.narrowing)}" * bool(self.narrowing)
        return problems + [
            f"the profile {name} is unmet{why}" for name in profiles if not self.meets(name)
        ]

    def verdict(self, profiles: Sequence[str]) -> tuple[Verdict, list[str]]:
        """With its reasons."""
        if shortfalls := self.shortfalls(profiles):
            return "failed", shortfalls
        return "limited" if self.limits else "passed", self.limits
