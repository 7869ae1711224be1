"""Runs models on samples, and compares their outputs with those of the float model."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnhal.compiler.compiled_model import CompiledModel, compile
from nnhal.compiler.options import Options
from nnhal.graph.types import FLOAT32, Array, is_float
from nnhal.model.model import Model
from nnhal.model.network import Network
from nnhal.quantization.samples import Sample

# Inputs that were never seen differ more from the samples than those do from each other.
_LEAST_MARGIN = 1.4
# Below this, squares in float32 may have underflowed.
_LEAST_ENERGY = 1e-20


def on_cpu(network: Network) -> CompiledModel:
    return compile(Model(network), options=Options(devices=["cpu"], seed=0))


@dataclass(frozen=True)
class Results:
    """The outputs for each sample, and the least time that one took."""

    outputs: Sequence[Sequence[Array]]
    milliseconds: float


def results_of(compiled: CompiledModel, samples: Sequence[Sample]) -> Results:
    outputs, times = [], []
    compiled.reset_state()
    for sample in samples:
        start = time.perf_counter()
        outputs.append(sample.run(compiled))
        times.append(time.perf_counter() - start)
    return Results(outputs, min(times) * 1e3)


def energies(found: Array, expected: Array) -> tuple[float, float]:
    """The sums of the squares of the error, and of what is expected where that is finite."""
    if found.shape == expected.shape and expected.dtype == FLOAT32:
        with np.errstate(all="ignore"):
            error, energy = (float(np.square(x).sum()) for x in (found - expected, expected))
        if _LEAST_ENERGY < error < math.inf and _LEAST_ENERGY < energy < math.inf:
            return error, energy
    finite = np.isfinite(expected)
    wanted = expected[finite].astype(float)
    energy = float(wanted @ wanted)
    if found.shape != expected.shape:
        return max(energy, 1), energy
    errors = found[finite] - wanted
    error = float(errors @ errors)
    return error if math.isfinite(error) else math.inf, energy


def relative(error: float, energy: float) -> float:
    return math.sqrt(error / energy) if energy else math.inf if error else 0


@dataclass(frozen=True)
class Error:
    """Relative, by the root mean square, of the worst output. `bound` allows for other samples."""

    measured: float
    bound: float


def error_of(found: Results, expected: Results) -> Error:
    """Indices and flags count only if the model has no other outputs."""
    first = expected.outputs[0]
    counted = [i for i, y in enumerate(first) if is_float(y.dtype)] or range(len(first))
    measured = bound = 0.0
    for index in counted:
        pairs = zip(found.outputs, expected.outputs, strict=False)
        errors, sizes = np.transpose([energies(a[index], b[index]) for a, b in pairs])
        own = relative(errors.sum(), sizes.sum())
        # Two standard errors of the difference between two sets of this many samples.
        spread = (
            errors.std() * math.sqrt(8 / len(errors)) / errors.mean() if 0 < own < math.inf else 0
        )
        measured = max(measured, own)
        bound = max(bound, own * max(math.sqrt(1 + spread), _LEAST_MARGIN))
    return Error(measured, bound)
