import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def vendor(tmp_path):
    """pytest, as a vendor runs it in a repository of their own."""

    def run(*flags):
        command = [sys.executable, "-m", "pytest", "-q", "--pyargs", "nnhal_conformance", *flags]
        plugins = {
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "nnhal_conformance.plugin,xdist.plugin",
        }
        env = os.environ | plugins | {"PYTHONPATH": str(Path(__file__).parents[2])}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


def on(driver, *flags):
    source = f"tests.conformance.drivers:{driver}"
    return "--nnhal-device=mutant", f"--nnhal-driver={source}", "--nnhal-quick", *flags


def test_cases_are_selected_and_a_failure_gives_its_command(vendor):
    status, output = vendor(*on("Tiny", "--nnhal-op=Tanh,Neg", "--nnhal-dtype=float32,int8"))
    assert status == 1
    assert "FAILED test_device.py::test_case[Tanh/float32/0]" in output and "[Neg" not in output
    assert "2 skipped" in output and "--repeat nnhal-failures/" in output


def test_shards_together_decide_a_profile(vendor):
    status, output = vendor(*on("Tiny", "--nnhal-op=Neg", "--nnhal-profile=core", "-n2"))
    assert status == 1 and "the profile core is unmet" in output
    assert "Neg/int32" in output and "Neg/float32" not in output


def test_refusing_everything_fails(vendor):
    status, output = vendor(*on("RefusesAll", "--nnhal-case=Neg/int8/0"))
    assert status == 1 and "nothing ran" in output


def test_a_sound_device_passes_and_none_is_a_skip(vendor):
    assert vendor("--nnhal-device=reference", "--nnhal-case=Neg/int8/0", "--nnhal-seed=3")[0] == 0
    assert "1 skipped" in vendor()[1]


def test_the_plugin_loads_nothing_heavy():
    code = "import sys, nnhal_conformance.plugin; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
