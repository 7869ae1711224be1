"""One device's run, as JSON and as a certificate."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from nnhal.driver import Certificate
from nnhal_conformance.reports.profiles import PROFILES
from nnhal_conformance.reports.summary import Summary, Verdict
from nnhal_conformance.running.results import Facts, Target

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """A driver's text without what would steer a terminal or break an XML file."""
    return _UNPRINTABLE.sub("\ufffd", str(text))


@dataclass(frozen=True)
class Report:
    """`demanded` names the profiles that the device must meet."""

    target: Target
    facts: Facts
    summary: Summary
    demanded: tuple[str, ...]
    seconds: float
    date: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")

    @property
    def shortfalls(self) -> list[str]:
        return self.summary.shortfalls(self.demanded)

    @property
    def verdict(self) -> tuple[Verdict, list[str]]:
        return self.summary.verdict(self.demanded)

    @property
    def conclusion(self) -> str:
        verdict, reasons = self.verdict
        if verdict == "passed":
            return f"PASSED, and meets {', '.join(self.summary.met)}"
        return f"{'FAILED' if verdict == 'failed' else 'PASSED WITH LIMITS'}: {'; '.join(reasons)}"

    def _identity(self) -> dict[str, Any]:
        facts, (verdict, remarks) = self.facts, self.verdict
        return {
            "device": facts.device.name,
            "driver_version": facts.device.version,
            "driver_digest": facts.digest,
            "driver_build": facts.device.build_id,
            "date": self.date,
            "verdict": verdict,
            "remarks": remarks,
            "options": json.loads(json.dumps(facts.options, default=str)),
            "precisions": {
                name: {"fingerprint": traits.fingerprint, "deviations": facts.deviations(name)}
                for name, traits in facts.traits.items()
            },
            "suite_version": Certificate.SUITE_VERSION,
            "seed": self.target.seed,
        }

    def as_json(self) -> dict[str, Any]:
        summary = self.summary
        return {
            **self._identity(),
            "ok": not self.shortfalls,
            "narrowed_by": summary.narrowing,
            **summary.counts,
            "seconds": round(self.seconds, 1),
            "skipped_checks": self.facts.unchecked,
            "profiles": {
                name: {"met": summary.meets(name), **summary.profile(name)} for name in PROFILES
            },
            "failures": [
                {
                    "case": str(spec),
                    "outcome": result.outcome,
                    "message": result.message,
                    "graph": result.graph,
                    "command": result.command,
                }
                for spec, result in summary.faults
            ],
        }

    def certificate(self) -> Certificate:
        summary = self.summary
        entries = [
            {
                "operator": operator,
                "type": type,
                "passed": tally.passed,
                "relaxed": tally.relaxed,
                "refused": len(tally.refusals),
                "failed": tally.failed,
                "tensor_types": sorted(tally.types),
            }
            for (operator, type), tally in summary.operators.items()
        ]
        return Certificate.model_validate(
            {
                **self._identity(),
                "counts": summary.counts,
                "profiles": summary.met,
                "breaches": summary.breaches,
                "operators": entries,
            }
        )
