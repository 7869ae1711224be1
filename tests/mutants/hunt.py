"""Finds the mutants, and for each the first case that catches it."""

import importlib
import inspect
import pkgutil
from contextlib import closing
from functools import cache
from pathlib import Path

from nnhal_conformance.cases.catalog import CHECKS, PAIRS, Spec, catalog, needed
from nnhal_conformance.cases.pairs import in_case
from nnhal_conformance.running.results import Target
from nnhal_conformance.running.runner import Runner
from tests.mutants.base import Mutant

TIMEOUT = 20


def mutants():
    """Each mutant under its `module.Class`, from every module in this folder."""
    found = {}
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not module.name.startswith("_"):
            loaded = importlib.import_module(f"{__package__}.{module.name}")
            for name, cls in inspect.getmembers(loaded, inspect.isclass):
                own = cls.__module__ == loaded.__name__ and not name.startswith("_")
                if own and issubclass(cls, Mutant) and cls is not Mutant:
                    found[f"{module.name}.{name}"] = cls
    return found


def source(mutant):
    return f"{mutant.__module__}:{mutant.__name__}"


@cache
def _specs():
    return list(catalog())


def _in_order(mutant):
    """The whole suite, with the likeliest cases first."""
    kernel = mutant.compute is not Mutant.compute
    kernel |= bool(mutant.operators) and hasattr(mutant, "check")
    exports = mutant.import_partition is not Mutant.import_partition
    fusion = mutant.run_node is not Mutant.run_node and not exports

    def rank(spec):
        typed = spec.type in mutant.types if mutant.types else True
        if kernel:
            likely = spec.subject in mutant.operators if mutant.operators else spec.single
        else:
            likely = not spec.single if fusion else spec.mode in CHECKS
        likely &= spec.mode == "export" or not exports
        likely &= spec.mode == getattr(mutant, "check", spec.mode)
        near = spec.subject in mutant.operators or not spec.single
        plain = not (kernel or fusion) or (not spec.mode and (not fusion or spec.type == "float32"))
        if subjects := getattr(mutant, "subjects", ()):
            likely = spec.subject in subjects and spec.type == "float32" and has_pair(spec)
        return not (likely and typed), not near, spec.index + 10 * (not plain)

    def has_pair(spec):
        return spec.subject != PAIRS or any(
            pair.producer in mutant.first and pair.consumer in mutant.second
            for pair in in_case(spec.type, spec.index)
        )

    searched = [
        Spec(name, type, index, searched=True)
        for name in mutant.operators * getattr(mutant, "searched", False)
        for type in mutant.types
        for index in range(needed(0, 1))
    ]
    return searched + sorted(_specs(), key=rank)


def catch(mutant, seed=0, most=None):
    """The first case that the mutant fails, its result, and how many ran. None if it fails none."""
    specs = _in_order(mutant)[:most]
    with (
        Runner(Target(mutant.name, source(mutant), seed=seed), TIMEOUT) as runner,
        closing(runner.run(specs)) as results,
    ):
        for count, (spec, result) in enumerate(zip(specs, results, strict=True), start=1):
            if result.faulty:
                return spec, result, count
    return None
