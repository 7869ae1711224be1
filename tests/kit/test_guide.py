"""Runs the commands of the driver writer's guide, in an environment outside the checkout."""

import json
import os
import re
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.hal.graphs import model_of, normal

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/writing-a-driver.md").read_text()
BEFORE_CERTIFYING = GUIDE[: GUIDE.index("## 5. Certify")]


class Workplace:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "env/bin"
        self.variables = {**os.environ, "PATH": f"{self.bin}:{os.environ['PATH']}"}

    def shell(self, script, given=None):
        result = subprocess.run(
            ["bash", "-ec", script],
            input=given,
            cwd=self.folder,
            env=self.variables,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}"
        return result.stdout

    def follow(self, text):
        steps = re.findall(r"(?s)```(sh|diff)\n(.*?)```", text)
        return "".join(
            self.shell(body) if kind == "sh" else self.shell("patch -p0 --fuzz=0", body)
            for kind, body in steps
        )

    def assert_share(self, device):
        printed = self.shell(f"nnhal inspect model.nnhal --device {device} --json")
        report = json.loads(printed)["report"]
        assert {partition["device"] for partition in report["partitions"]} == {device, "cpu"}


def residual(b, x):
    y = b.clamp(b.conv(x, normal(8, 3, 3, 8) / 8, before=(1, 1), after=(1, 1)), low=0)
    return b.max_pool(b.add(y, x), window=(2, 2), strides=(2, 2))


def test_the_guide_on_top_of_this_environment(tmp_path):
    work = Workplace(tmp_path)
    work.shell(f"{sys.executable} -m venv --without-pip env")
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    outer = "; ".join(f"site.addsitedir({folder!r})" for folder in site.getsitepackages())
    (packages / "outer.pth").write_text(f"import site; {outer}\n")
    for tool in ("nnhal", "pip", "pytest"):
        (work.bin / tool).write_text(f'#!/bin/sh\nexec "{work.bin}/python" -P -m {tool} "$@"\n')
        (work.bin / tool).chmod(0o755)
    work.variables |= {
        "PIP_NO_INDEX": "1",
        "PIP_NO_DEPS": "1",
        # pip reads this one inversely.
        "PIP_NO_BUILD_ISOLATION": "0",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "nnhal_conformance.plugin",
    }
    model_of(residual, x=[1, 6, 6, 8]).save(tmp_path / "model.nnhal")

    printed = work.follow(BEFORE_CERTIFYING)

    assert "cache: hit" in printed
    for name in ("acme", "pyacme"):
        assert re.search(rf"^{name} +accelerator +0\.1\.0", printed, re.MULTILINE)
        (metadata,) = packages.glob(f"nnhal_driver_{name}-*/METADATA")
        assert not re.search(r"Requires-Dist: nnhal", metadata.read_text())
        work.assert_share(name)
        cases = "--nnhal-op Add,Mul,Clamp,MaxPool --nnhal-dtype float32"
        passed = re.search(r"(\d+) passed", work.shell(f"cd {name} && pytest -q {cases}"))
        assert int(passed[1]) > 30


@pytest.mark.slow
def test_the_whole_guide_in_a_clean_environment_with_resnet_50(tmp_path):
    import torch
    from transformers import ResNetConfig, ResNetModel

    import nnhal

    torch.manual_seed(0)
    module = ResNetModel(ResNetConfig(return_dict=False)).eval()
    nnhal.convert(module, (torch.randn(1, 3, 224, 224),)).save(tmp_path / "model.nnhal")
    work = Workplace(tmp_path)
    work.shell(f"{sys.executable} -m venv env && pip install {ROOT}")

    work.follow(GUIDE)

    work.shell("pip install ./pyacme && nnhal conform --device pyacme")
    for name in ("acme", "pyacme"):
        work.assert_share(name)
