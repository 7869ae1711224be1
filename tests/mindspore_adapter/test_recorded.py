"""Files that MindSpore has exported, against what it computed."""

from types import SimpleNamespace

import numpy as np
import pytest

import nnhal
from nnhal import ops
from tests.custom.conftest import forget_definitions  # noqa: F401
from tests.hal.graphs import on
from tests.mindspore_adapter import cases, recorded


def define_scaled_sum():
    @ops.custom("tests.mindspore")
    class ScaledSum(ops.Composite):
        alpha: float = 1.0
        mappings = (ops.Mapping("mindspore", "ScaledSum"),)

        def infer(self, x, y):
            return x

        def reference(self, x, y):
            return x + self.alpha * y

        def decompose(self, b, x, y):
            return b.add(x, b.mul(y, self.alpha))


def by_pytorch(case):
    import torch

    def rms_norm(x, scale, epsilon):
        return [torch.rms_norm(x, scale.shape, scale, epsilon)]

    names = {name: torch.from_numpy(x) for name, x in cases.inputs_of(case).items()}
    names |= {"mint": torch, "F": torch.nn.functional, "ops": SimpleNamespace(rms_norm=rms_norm)}
    return [x.numpy() for x in recorded.flattened(eval(case, names))]


def assert_matches(found, expected, tolerance=1e-4):
    assert len(found) == len(expected)
    for place, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert (place, ours.dtype, ours.shape) == (place, theirs.dtype, theirs.shape)
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, f"output {place}")
            continue
        largest = np.abs(theirs[np.isfinite(theirs)]).max()
        allowed = largest * (5e-2 if theirs.dtype == np.float16 else tolerance)
        np.testing.assert_allclose(ours, theirs, 0, allowed, err_msg=f"output {place}")
    assert np.unique(np.concatenate([x.ravel() for x in expected])).size > 1


@pytest.mark.parametrize(
    ("case", "dynamic"),
    [(case, False) for case in cases.STATIC] + [(case, True) for case in cases.DYNAMIC],
    ids=lambda x: x[:60] if isinstance(x, str) else "dynamic" if x else "static",
)
def test_a_file_gives_the_results_of_its_source(case, dynamic):
    if case == "Mapped":
        define_scaled_sum()
    compiled = nnhal.compile(recorded.exported(case, dynamic), options=on("cpu"))
    assert [x.name for x in compiled.model.inputs] == cases.names_in(case)
    calls = recorded.results(case, dynamic) or [by_pytorch(case)]
    if case == cases.AS_NUMPY:
        calls = [[eval(case, cases.inputs_of(case))]]
    for call, expected in enumerate(calls):
        found = compiled(*cases.inputs_of(case, call, dynamic).values())
        assert_matches(recorded.flattened(found), expected)


def assert_distributed_alike(ours, theirs):
    """By the largest gap between the two distribution functions."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    points = np.unique(theirs)
    first, second = (np.searchsorted(np.sort(x, None), points, "right") for x in (ours, theirs))
    assert points.size > 1 and np.abs(first - second).max() < 0.04 * ours.size


@pytest.mark.parametrize("case", cases.RANDOM)
def test_random_operators_have_the_distributions_of_their_source(case):
    options = nnhal.Options(devices=["cpu"], fallback=False, seed=0)
    compiled = nnhal.compile(recorded.exported(case), options=options)
    first, second = (compiled(**cases.inputs_of(case)) for _ in range(2))
    for ours, again, theirs in zip(first, second, recorded.results(case)[0], strict=True):
        assert_distributed_alike(ours, theirs)
        assert not np.array_equal(ours, again)
