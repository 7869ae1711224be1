"""One HTML page that needs no other file, with several devices side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import jinja2

from nnhal import ops
from nnhal.driver import ELEMENT_TYPES, Certificate
from nnhal_conformance.reports.profiles import PROFILES
from nnhal_conformance.reports.report import Report, printable
from nnhal_conformance.reports.summary import Summary, Tally
from nnhal_conformance.running.results import Cell

_TYPES = (
    *("float32", "float16", "bfloat16", "float64"),
    *("qint8", "quint8", "qint16", "quint16", "qint32"),
    *map(str, ELEMENT_TYPES),
)
_TABLES = {"operators": "Operators", "graphs": "Graphs", "checks": "Contract"}
_MOST_FAULTS = 200


@dataclass(frozen=True)
class Mark:
    """One device's entry in a cell. `share` is how much of its bound the worst error uses."""

    kind: str
    label: str
    share: float = 0.0
    details: str = ""

    @property
    def ran(self) -> bool:
        return self.kind not in ("absent", "refused")


def _mark(summary: Summary, table: str, cell: Cell) -> Mark:
    tally: Tally | None = getattr(summary, table).get(cell)
    if tally is None:
        return Mark("absent", "")
    lines = [f"{tally.passed} passed, {tally.failed} failed, {len(tally.refusals)} refused"]
    lines += [f"worst error: {tally.ratio:.3g} of its bound"] * (tally.ratio > 0)
    details = "\n".join(lines + [f"{count} refused: {reason}" for reason, count in tally.reasons])
    if tally.failed:
        return Mark("failed", "fail", 0, details)
    status = summary.status(cell) if table == "operators" else None
    if not tally.passed:
        kind = "decomposed" if status == "decomposed" else "refused"
        return Mark(kind, "dec." if kind == "decomposed" else "no", 0, details)
    kind = "partial" if status in ("refused", "decomposed", "too few cases") else "passed"
    kind += " some-refused" * bool(tally.refusals)
    if table == "checks" or not tally.ratio:
        return Mark(kind, "ok" if table == "checks" else "=", 0, details)
    if table == "operators" and tally.ratio == 1 and any(t.startswith("q") for t in tally.types):
        return Mark(kind, "±1", 0, details)
    return Mark(kind, f"{tally.ratio:.2f}", tally.ratio, details)


def _table(reports: Sequence[Report], table: str) -> dict[str, object]:
    cells = dict.fromkeys(cell for report in reports for cell in getattr(report.summary, table))
    types = sorted({type for _, type in cells}, key=lambda type: (*_TYPES, type).index(type))
    names = list(dict.fromkeys(name for name, _ in cells))
    marks = {
        name: [[_mark(r.summary, table, (name, type)) for r in reports] for type in types]
        for name in (sorted(names) if table == "operators" else names)
    }
    ran = {name: [any(m.ran for m in cell) for cell in row] for name, row in marks.items()}
    rows = [
        {
            "name": name,
            "composite": issubclass(ops.OPERATORS.get(name, object), ops.Composite),
            "cells": row,
            "ran": any(ran[name]),
        }
        for name, row in marks.items()
    ]
    columns = list(map(any, zip(*ran.values(), strict=True)))
    return {"title": _TABLES[table], "types": types, "columns_ran": columns, "rows": rows}


def page(reports: Sequence[Report]) -> str:
    loader = jinja2.PackageLoader("nnhal_conformance.reports", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, finalize=printable
    )
    return environment.get_template("page.html").render(
        reports=reports,
        tables=[_table(reports, table) for table in _TABLES],
        profiles=PROFILES,
        version=Certificate.SUITE_VERSION,
        most_faults=_MOST_FAULTS,
    )
