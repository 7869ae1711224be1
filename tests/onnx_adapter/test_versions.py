"""The oldest release of `onnx` that gives right results, and those before it."""

import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnhal
from nnhal_onnx.release import OLDEST_ONNX
from tests.onnx_adapter.oracle import parse

ADDED = "g (float[2] x) => (y) { wide = Cast<to=1>(w) y = Add(x, wide) }"


def holding(kind, stored):
    model = parse(ADDED)
    code = onnx.TensorProto.DataType.Value(kind)
    model.graph.initializer.add(name="w", data_type=code, dims=[2], raw_data=bytes.fromhex(stored))
    return model


@pytest.mark.parametrize(
    ("kind", "stored", "numbers"),
    [
        ("BFLOAT16", "c03f00c0", [1.5, -2]),
        ("FLOAT8E4M3FN", "3cc0", [1.5, -2]),
        ("FLOAT8E5M2", "3ec0", [1.5, -2]),
        ("FLOAT4E2M1", "c3", [1.5, -2]),
        ("INT4", "e3", [3, -2]),
        ("UINT4", "e3", [3, 14]),
    ],
)
def test_narrow_types_are_read_as_numbers(kind, stored, numbers):
    assert nnhal.compile(holding(kind, stored))(np.zeros(2, np.float32)).tolist() == numbers


@pytest.mark.parametrize("version", ["1.9.0", "1.18.0", "1.22.0rc2"])
def test_an_older_release_is_refused_with_the_way_out(version, monkeypatch):
    monkeypatch.setattr(onnx, "__version__", version)
    with pytest.raises(nnhal.UnsupportedError, match=f"{version}.*pip install 'onnx>="):
        nnhal.convert(holding("BFLOAT16", "c03f00c0"))


def test_the_extra_asks_for_the_release_that_the_adapter_does():
    settings = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert f"onnx>={OLDEST_ONNX}" in settings["project"]["optional-dependencies"]["onnx"]
