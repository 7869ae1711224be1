"""Compares a compiled module with PyTorch itself."""

import tempfile
from pathlib import Path

import torch
from hypothesis import Phase, settings
from torch.utils import _pytree as pytree

import nnhal
from tests.c_api.toolchain import run_in_c

REFERENCE = nnhal.Options(devices=["reference"], fallback=False)
CPU = nnhal.Options(devices=["cpu"], fallback=False)


def examples(count):
    """Each example is an export, so shrinking a failure would take minutes."""
    return settings(max_examples=count, phases=[Phase.generate])


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def as_module(source):
    return source.eval() if isinstance(source, torch.nn.Module) else Function(source)


def compiled(source, *inputs, dynamic=None, options=REFERENCE):
    return nnhal.compile(as_module(source), inputs, dynamic_shapes=dynamic, options=options)


def assert_same(actual, expected, tolerance=1e-5):
    """Floats may differ by `tolerance` of the largest finite magnitude."""
    got, structure = pytree.tree_flatten(actual)
    wanted, wanted_structure = pytree.tree_flatten(expected)
    assert structure == wanted_structure
    for a, b in zip(got, wanted, strict=True):
        if not isinstance(b, torch.Tensor):
            assert (type(a), a) == (type(b), b)
            continue
        if b.is_complex():
            a, b = (torch.view_as_real(z.resolve_conj()) for z in (a, b))
        finite = b.detach()[b.isfinite()].double().abs()
        limit = tolerance * float(finite.max()) if b.is_floating_point() and len(finite) else 0
        torch.testing.assert_close(a, b.detach(), rtol=0, atol=limit, equal_nan=True)


def check(source, *inputs, dynamic=None, also=(), tolerance=1e-5, options=REFERENCE):
    """Compiles for `inputs`, then compares on those and on each tuple in `also`."""
    module = as_module(source)
    model = compiled(module, *inputs, dynamic=dynamic, options=options)
    for given in (inputs, *also):
        with torch.no_grad():
            assert_same(model(*given), module(*(x.clone() for x in given)), tolerance)
    assert {part.device for part in model.report.partitions} <= set(options.devices)
    return model


def assert_same_in_c(model, inputs, expected, tolerance=1e-5):
    """The saved file, run by `nnhal-run` with nothing but `cpu`."""
    tensors = [x for x in pytree.tree_leaves(inputs) if torch.is_tensor(x)]
    feed = {port.name: x.numpy() for port, x in zip(model.model.inputs, tensors, strict=True)}
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.nnhal"), prepared=False)
        outputs, report = run_in_c(path, feed, Path(folder))
    assert {part["device"] for part in report["partitions"]} == {"cpu"}
    wanted = [x for x in pytree.tree_leaves(expected) if torch.is_tensor(x)]
    assert_same(list(map(torch.from_numpy, outputs.values())), wanted, tolerance)


def check_deployed(source, *inputs, also=(), tolerance=1e-5, **more):
    """As `check` on `cpu`, and then from C."""
    model = check(source, *inputs, also=also, tolerance=tolerance, options=CPU, **more)
    for given in (inputs, *also):
        with torch.no_grad():
            assert_same_in_c(model, given, as_module(source)(*given), tolerance)
    return model


def types(model):
    return [op.type for op in model.model.ops]
