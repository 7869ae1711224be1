"""Installs the project outside the checkout, with no framework beside it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnhal

ROOT = Path(__file__).parent.parent
FRAMEWORKS = ["keras", "mindspore", "onnx", "onnxruntime", "openvino", "tensorflow", "torch"]


def run(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_importing_and_running_a_file_imports_no_framework(tmp_path):
    fixture = ROOT / "tests/hal/fixtures/version_1.nnhal"
    code = f"import sys, nnhal; nnhal.compile({str(fixture)!r})([[1, 0]]); print(*sys.modules)"
    loaded = run(sys.executable, "-c", code, cwd=tmp_path).split()
    assert "nnhal_cpu" in loaded and not set(loaded) & {*FRAMEWORKS, "numpy.random"}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder with a converted PyTorch model and an input, and PyTorch's result."""
    import torch

    folder = tmp_path_factory.mktemp("saved")
    torch.manual_seed(0)
    layers = [
        torch.nn.Conv2d(3, 8, 3),
        torch.nn.GELU(),
        torch.nn.Flatten(),
        torch.nn.Linear(288, 5),
    ]
    module, x = torch.nn.Sequential(*layers).eval(), torch.randn(2, 3, 8, 8)
    nnhal.convert(module, (x,)).save(folder / "model.nnhal")
    np.save(folder / "x.npy", x.numpy())
    return folder, module(x).detach().numpy()


def from_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=folder)
    (wheel,) = folder.glob("nnhal-*-abi3-*.whl")
    return wheel


def from_git(folder):
    if not ((ROOT / ".git").exists() and shutil.which("git")):
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, pytest.param(from_git, marks=pytest.mark.slow)])
def test_a_saved_model_runs_in_a_clean_environment(tmp_path, saved, source):
    folder, expected = saved
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", source(tmp_path), cwd=tmp_path)
    code = f"import importlib.util as u; print([n for n in {FRAMEWORKS} if u.find_spec(n)])"
    assert run(python, "-c", code, cwd=tmp_path).strip() == "[]"
    line = "run model.nnhal --input x.npy --device cpu --no-fallback --json"
    result = json.loads(run(python.with_name("nnhal"), *line.split(), cwd=folder))
    (output,) = result["outputs"].values()
    assert [entry["device"] for entry in result["report"]["partitions"]] == ["cpu"]
    assert expected.std() > 0.01
    np.testing.assert_allclose(output["values"], expected, atol=1e-5)
    prefix = Path(run(python, "-c", "import nnhal; print(nnhal.get_prefix())", cwd=folder).strip())
    assert prefix.is_relative_to(tmp_path)
    for name in ("lib/libnnhal.so.1", "lib/libnnhal.a", "cmake/nnhalTargets.cmake"):
        assert (prefix / name).is_file()
    assert "--input" in run(python.with_name("nnhal-run"), "--help", cwd=folder)
    listed = json.loads(run(python.with_name("nnhal"), "devices", "--json", cwd=folder))
    assert listed["devices"][0]["library"].startswith(str(tmp_path))
    assert set(listed["unavailable"]) - {"opencl"} == {"onnxruntime", "openvino"}
    assert "there is no OpenCL" in listed["unavailable"].get("opencl", "there is no OpenCL")
