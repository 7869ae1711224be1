"""Builds and runs programs/background.c, which has the tests."""

import subprocess
from importlib.resources import files
from pathlib import Path

import pytest

import nnhal
from tests.c_api.networks import counter, save
from tests.c_api.toolchain import compile_program

SOURCE = Path(__file__).parent / "programs/background.c"
RUNTIME = Path(__file__).parents[2] / "hal/runtime"


def run(program):
    save(counter(), path := program.with_name("m.nnhal"))
    subprocess.run([program, files("nnhal_cpu") / "libnnhal_cpu.so", path], check=True, timeout=300)


def test_callbacks_deadlines_cancelling_threads_and_fork(tmp_path):
    run(compile_program([SOURCE], tmp_path / "background", flags=["-ldl"]))


@pytest.mark.slow
@pytest.mark.parametrize("sanitizer", ["thread", "address,undefined"])
def test_the_same_under_a_sanitizer(tmp_path, sanitizer):
    folders = "api", "executor", "kernels", "os", "program", "scheduler"
    sources = [path for folder in folders for path in (RUNTIME / folder).glob("*.c")]
    # TSan lets the child of a fork start no threads.
    flags = ["-DWITHOUT_FORK"] * (sanitizer == "thread")
    flags += ["-g", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", '-DNNHAL_RELEASE="0"']
    flags += [f"-I{RUNTIME}", f"-I{nnhal.get_include()}", "-o", tmp_path / "background"]
    subprocess.run(["clang", *flags, SOURCE, *sources, "-lm"], check=True)
    run(tmp_path / "background")
