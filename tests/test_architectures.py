"""The table of architectures must be able to show each kind of failure."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.architectures import drawing
from benchmarks.architectures.drawing import Architecture, NotBuiltError, Truth
from tests.torch_adapter.checking import Function
from tools.coverage import architectures


@torch.library.custom_op("nnhal_architectures::unmapped", mutates_args=())
def unmapped(x: torch.Tensor) -> torch.Tensor:
    return x + 1


unmapped.register_fake(torch.empty_like)


def drawn(function):
    torch.manual_seed(0)
    example, given = torch.randn(2, 2, 3)
    truth = Truth([function(given).numpy()], [function(given.double()).numpy()])
    return Architecture("drawn", Function(function), (example,), (given,), truth)


def test_a_small_error_fails():
    right = drawn(torch.tanh)
    assert architectures.judge(right).status == "passed"
    off = [right.truth.double[0] * 1.0002]
    assert architectures.judge(replace(right, truth=Truth(off, off))).status == "failed"


def test_a_refusal_counts_only_if_pytorch_exports():
    refused = architectures.judge(drawn(unmapped))
    branching = architectures.judge(drawn(lambda x: x if x.sum() > 0 else -x))
    assert (refused.status, branching.status) == ("refused", "not exported")
    assert architectures.share([refused, branching, replace(refused, status="passed")]) == 0.5


def test_a_draw_that_a_wrong_result_could_pass_is_left_out():
    x = np.arange(6.0)
    drawing.require_telling(Truth([x], [x]), [-x])
    for idle in (x, x * 0, x * np.nan):
        with pytest.raises(NotBuiltError, match="follow"):
            drawing.require_telling(Truth([idle], [idle]), [x])
    with pytest.raises(NotBuiltError, match="rounding"):
        drawing.require_telling(Truth([x], [x * 1.1]), [-x])


def test_detections_may_have_any_order_that_all_outputs_share():
    random = np.random.default_rng(0)
    logits, boxes = random.random((2, 5, 3)), random.random((2, 2, 5, 4))
    truth, order = Truth([logits, boxes], [logits, boxes], detects=True), [1, 0, 2, 4, 3]
    shuffled = [logits[:, order], boxes[:, :, order]]
    assert truth.error(shuffled) == 0
    assert truth.error([shuffled[0], boxes]) > 0.1
    assert replace(truth, detects=False).error(shuffled) > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("family", ["stablelm", "param2moe", "rt_detr_v2"])
def test_a_drawn_architecture_passes(family):
    assert architectures.run("transformers", family, seed=0).status == "passed"
