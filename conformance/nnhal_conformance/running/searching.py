"""Decides which cases to search for, from what a device made of the listed ones."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from nnhal.driver import WorkerLost
from nnhal_conformance.cases.case import Precision
from nnhal_conformance.cases.catalog import CHECKS, LIMITS, RELAXED, SCALARS, Spec, needed
from nnhal_conformance.running.checker import Checker
from nnhal_conformance.running.results import Result
from nnhal_conformance.running.runner import Runner


def searched(runner: Runner, done: Sequence[tuple[Spec, Result]]) -> list[Spec]:
    """For the results of one group. There are none if it has a fault, or nothing can be found."""
    if any(result.faulty for _, result in done):
        return []
    first = replace(done[0][0], searched=True)
    refused = [spec for spec, result in done if result.outcome == "refused"]
    passed = [(spec, result) for spec, result in done if result.outcome == "passed"]
    narrow = 2 * len(refused) > len(done)
    # A refused long axis is tried again at the greatest length that the device takes.
    wanted = [replace(spec, searched=True) for spec in refused if narrow or spec.mode == LIMITS]
    if first.single and first.mode not in CHECKS:
        wanted = [spec for spec in wanted if spec.mode not in ("", RELAXED, SCALARS)]
        for mode in ("", RELAXED):
            distinct = len({r.digest for s, r in passed if (s.mode == RELAXED) == bool(mode)})
            refusals = sum(spec.mode == RELAXED for spec in refused) if mode else len(refused)
            if mode and refusals <= distinct:
                continue
            # A few are not found, or come out alike.
            count = (needed(distinct, refusals) - distinct) * 9 / 8
            wanted += [replace(first, index=i, mode=mode) for i in range(round(count + 0.4))]

    @cache
    def hopeful(precision: Precision) -> bool:
        spec = replace(first, mode=RELAXED if precision == RELAXED else "")
        try:
            return runner.call(partial(_hopeful, spec))
        except WorkerLost:
            # The cases will report it.
            return True

    return [spec for spec in wanted if hopeful(spec.precision)]


def _hopeful(spec: Spec, checker: Checker) -> bool:
    return bool(checker.search.known(spec))
