import itertools

import numpy as np
import pytest

import nnhal
from tests.vendor_drivers.subjects import (
    DRIVERS,
    agrees,
    assert_close,
    encoder,
    on,
    require,
    residual_network,
    used,
)

PAIRS = list(itertools.permutations(DRIVERS, 2))


def split(model, first, second):
    """The middle third of the operators is on `second`."""
    third = len(model.ops) // 3
    pins = {op.name: second for op in model.ops[third : 2 * third]}
    compiled = on(first, model, op_devices=pins)
    assert used(compiled) == {first, second}
    return compiled


@pytest.mark.parametrize("subject", [residual_network, encoder])
def test_a_network_runs_whole(device, subject):
    assert len(agrees(device, *subject()).report.partitions) == 1


@pytest.mark.parametrize("subject", [residual_network, encoder])
def test_relaxed_precision_stays_near(device, subject):
    agrees(device, *subject(), tolerance=5e-2, precision="relaxed")


@pytest.mark.parametrize("subject", [residual_network, encoder])
@pytest.mark.parametrize("pair", PAIRS, ids="+".join)
def test_a_network_runs_split_across_two_drivers(pair, subject):
    model, inputs = subject()
    found = split(model, *map(require, pair)).run(inputs)
    assert_close(found["y0"], on("reference", model).run(inputs)["y0"])


@pytest.fixture(scope="module", params=["resnet50", "minilm"])
def pretrained(request):
    """A model, its inputs, and what PyTorch makes of them."""
    import torch

    from benchmarks.float_models import module_of

    module, arrays = module_of(request.param)
    tensors = tuple(map(torch.from_numpy, arrays.values()))
    with torch.no_grad():
        expected = module(*tensors).numpy()
    return nnhal.convert(module, tensors), list(arrays.values()), expected


@pytest.mark.slow
def test_a_pretrained_model_runs_whole(device, pretrained):
    model, inputs, expected = pretrained
    compiled = on(device, model)
    assert_close(np.asarray(compiled(*inputs)), expected)
    assert [partition.device for partition in compiled.report.partitions] == [device]


@pytest.mark.slow
@pytest.mark.parametrize("pair", list(itertools.combinations(DRIVERS, 2)), ids="+".join)
def test_a_pretrained_model_runs_split_across_two_drivers(pair, pretrained):
    model, inputs, expected = pretrained
    assert_close(np.asarray(split(model, *map(require, pair))(*inputs)), expected)
