"""Draws PyTorch architectures by a seed, and makes each into a model whose output varies."""

import copy
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from benchmarks.architectures import timm_models, transformers_models, weights
from benchmarks.architectures.detections import Arrays, matched
from benchmarks.architectures.samples import Candidate, Random, Scale
from benchmarks.bench import TOLERANCE

LIBRARIES = {"timm": timm_models, "transformers": transformers_models}
LEAST_VARIATION = 1e-2
MOST_TOLERANCE = 1e-2
_CALIBRATION_BATCH = 4


class NotBuiltError(Exception):
    """The library's own model could not be made small, or does not run on the drawn inputs."""


@dataclass(frozen=True)
class Truth:
    """The source's outputs for some inputs, in float32 and in the best precision that it has."""

    single: Arrays
    double: Arrays
    detects: bool = False

    def error(self, outputs: Arrays) -> float:
        return distance(matched(outputs, self.double) if self.detects else outputs, self.double)

    @property
    def tolerance(self) -> float:
        own = self.error(self.single)
        return 3 * own if own > TOLERANCE else TOLERANCE


@dataclass(frozen=True)
class Architecture:
    """Convert with `examples`, and compare on `inputs`."""

    name: str
    module: Any
    examples: tuple[Any, ...]
    inputs: tuple[Any, ...]
    truth: Truth

    def exports(self) -> bool:
        try:
            with torch.no_grad():
                torch.export.export(self.module, self.examples)
        except Exception:
            return False
        return True


def random_for(seed: int, name: str) -> Random:
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def families(library: str, seed: int) -> list[str]:
    """All of the library's families, in the seed's order."""
    return list(LIBRARIES[library].families(random_for(seed, library)))


def spell_shape(inputs: Sequence[Any]) -> str:
    return "x".join(map(str, max((x.shape for x in inputs), key=len)))


def arrays(outputs: Any) -> Arrays:
    return [np.asarray(leaf) for leaf in pytree.tree_leaves(outputs)]


def distance(actual: Arrays, expected: Arrays) -> float:
    """The largest error over the largest magnitude, in the worst output."""
    worst = 0.0
    for got, wanted in zip(actual, expected, strict=True):
        # Masks put the largest float where they mean infinity.
        finite = np.abs(wanted) < 1e30
        if got.shape != wanted.shape or not np.array_equal(np.abs(got) < 1e30, finite):
            return np.inf
        error = np.abs(got[finite] - wanted[finite]).max(initial=0)
        worst = max(worst, float(error / np.abs(wanted[finite]).max(initial=1e-30)))
    return worst


def require_telling(truth: Truth, other: Arrays) -> None:
    """Refuses a draw that a wrong result could pass. `other` is the output for other inputs."""
    first = truth.single[0]
    if not np.ptp(first) > 0 or distance([first], other[:1]) < LEAST_VARIATION:
        raise NotBuiltError("its output does not follow its input")
    if truth.tolerance > MOST_TOLERANCE:
        raise NotBuiltError("rounding decides its output")


def build(library: str, family: str, seed: int, scale: Scale) -> Architecture:
    """The first of the library's candidates for the family that runs."""
    random = random_for(seed, family)
    torch.manual_seed(seed)
    batch, errors = int(random.choice(scale.batches)), []
    try:
        for candidate in LIBRARIES[library].candidates(family, random, scale):
            try:
                _run(candidate.module, candidate.inputs(random, batch))
            except Exception as error:
                errors.append(error)
            else:
                return _prepared(candidate, random, batch)
    except Exception as error:
        errors.insert(0, error)
    raise NotBuiltError(repr(errors[0]) if errors else "it takes none of the sizes")


def _run(module: Any, inputs: Sequence[Any]) -> Arrays:
    with torch.no_grad():
        outputs = arrays(module(*inputs))
    # This empties the caches that some models fill on their first call, as a user's would be.
    module.train().eval()
    return outputs


def _prepared(candidate: Candidate, random: Random, batch: int) -> Architecture:
    module = candidate.module
    weights.randomize(module)
    weights.calibrate(module, candidate.inputs(random, _CALIBRATION_BATCH))
    examples, inputs = candidate.inputs(random, batch), candidate.inputs(random, batch)
    single = _run(module, inputs)
    try:
        wide = [x.double() if x.is_floating_point() else x for x in inputs]
        double = _run(copy.deepcopy(module).double(), wide)
    except RuntimeError:
        # Its code names float32, or calls a kernel that has no float64.
        double = single
    truth = Truth(single, double, candidate.detects)
    require_telling(truth, _run(module, examples))
    return Architecture(candidate.name, module, examples, inputs, truth)
