"""A run of many cases on one device, with its faults traced and saved."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from nnhal.driver import element_type
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.catalog import Spec
from nnhal_conformance.running import saving
from nnhal_conformance.running.results import Cell, Result
from nnhal_conformance.running.runner import Runner
from nnhal_conformance.running.searching import searched
from nnhal_conformance.running.shrinking import DrawnShrinker

# How many crashes an operator and type may cause. A hang counts for all of them.
_CRASHES = 2
_MOST_SHRUNK = 40


def _cells(case: Case) -> frozenset[Cell]:
    return frozenset((node.op.name, element_type(node)) for node in case.graph.nodes)


class Session:
    """The first fault of each operator and type is shrunk, and saved under `folder`."""

    def __init__(self, runner: Runner, folder: Path) -> None:
        self._runner, self._folder = runner, folder
        self._crashes: Counter[tuple[str, ...]] = Counter()
        self._shrunk: set[tuple[str, ...]] = set()
        self._blamed: set[Cell] = set()

    def run(self, specs: Sequence[Spec], search: bool = False) -> Iterator[tuple[Spec, Result]]:
        """With `search`, cases that the device claims follow those of which it refused too many."""
        for _, members in itertools.groupby(specs, lambda spec: spec.group):
            done = []
            for pair in self._run_group(list(members)):
                done.append(pair)
                yield pair
            if search:
                further = self._run_group(searched(self._runner, done))
                yield from (pair for pair in further if pair[1].outcome != "refused")

    def _run_group(self, pending: list[Spec]) -> Iterator[tuple[Spec, Result]]:
        while pending and self._crashes[pending[0].group] < _CRASHES:
            excluded = frozenset(self._blamed)
            for result in self._until_crashes(pending, excluded):
                spec = pending.pop(0)
                if result.faulty:
                    self._trace(spec, result, excluded)
                yield spec, result
            if not spec.single and self._blamed > excluded:
                # The other graphs can go on without the operators at fault.
                self._crashes[spec.group] = 0
        for spec in pending:
            yield spec, Result("skipped", "earlier cases like it crashed or hung")

    def _until_crashes(self, specs: Sequence[Spec], excluded: frozenset[Cell]) -> list[Result]:
        results, group = [], specs[0].group
        with closing(self._runner.run(specs, excluded)) as stream:
            for result in stream:
                results.append(result)
                self._crashes[group] += {"crashed": 1, "hung": _CRASHES}.get(result.outcome, 0)
                if self._crashes[group] >= _CRASHES:
                    break
        return results

    def _trace(self, spec: Spec, result: Result, excluded: frozenset[Cell]) -> None:
        """Fills in whom to blame, and how to repeat the fault."""
        target = self._runner.target
        result.command = saving.command(target, "--case", str(spec), "--seed", str(target.seed))
        shrinker = DrawnShrinker(self._runner, spec, result, excluded)
        known = self._blamed & _cells(shrinker.case)
        first = spec.group not in self._shrunk and (spec.single or not known)
        if first and len(self._shrunk) < _MOST_SHRUNK:
            self._shrunk.add(spec.group)
            shrinker.shrink()
            self._save(spec, shrinker, result)
        elif shrinker.case.settings.check and result.outcome != "failed":
            shrinker.simplify_manner()
        elif not known and not result.breach:
            shrinker.drop_nodes()
        elif known and not spec.single:
            culprits = [
                n for n in shrinker.case.graph.nodes if (n.op.name, element_type(n)) in known
            ]
            shrinker.keep_only(culprits)
        result.graph = shrinker.case.describe()
        if result.outcome != "failed":
            # A worker that is gone cannot tell how far it got.
            result.breach = shrinker.case.settings.check is not None and not known
        if not result.breach:
            cells = _cells(shrinker.case)
            result.blamed = frozenset(self._blamed & cells) or cells
            self._blamed |= result.blamed

    def _save(self, spec: Spec, shrinker: DrawnShrinker, result: Result) -> None:
        target = self._runner.target
        folder = saving.folder_for(self._folder, target.device, str(spec))
        result.message = shrinker.result.message
        result.command = saving.command(target, "--repeat", str(folder))
        notes = {"name": str(spec), "message": result.message, "command": result.command}
        saving.save(shrinker.case, folder, notes)
