"""The installed libraries, as an application's build meets them."""

import os
import re
import shutil
import subprocess
from importlib.resources import files
from pathlib import Path

import pytest

import nnhal
from tests.c_api.toolchain import LIBRARIES, compile_program

PROGRAM = r"""
#include <nnhal/nnhal.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    NNHAL_INIT(nnhal_device_info, device);
    printf("%s", nnhal_version());
    for (uint32_t index = 0; nnhal_get_device(index, &device) == NNHAL_OK; index++)
        if (strcmp(device.driver, "opencl"))
            printf(" %s", device.name);
    return 0;
}
"""
PRINTED = {"nnhal": f"{nnhal.__version__} cpu", "nnhal_runtime": nnhal.__version__}
SAMPLE = Path(__file__).parents[2] / "drivers/nnhal_sample/native"


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def exported(*arguments):
    return set(re.findall(r" \w (\S+)\n", run("nm", "--defined-only", *arguments)))


@pytest.fixture
def prefix(tmp_path):
    """A copy, as the installed folders must work wherever they are moved."""
    for part in ("include", "lib", "cmake"):
        shutil.copytree(Path(nnhal.get_prefix(), part), tmp_path / "moved" / part)
    (tmp_path / "main.c").write_text(PROGRAM)
    return tmp_path / "moved"


@pytest.mark.parametrize(("name", "limit"), [("nnhal_runtime", 200_000), ("nnhal", 2_200_000)])
def test_stripped_size(name, limit, tmp_path):
    run("strip", LIBRARIES / f"lib{name}.so", "-o", tmp_path / "stripped")
    assert (tmp_path / "stripped").stat().st_size <= limit


@pytest.mark.parametrize("name", PRINTED)
def test_libraries_export_the_header_and_nothing_else(name):
    header = Path(nnhal.get_include(), "nnhal/nnhal.h").read_text()
    declared = set(re.findall(r"^NNHAL_API [^(;]*?(\w+)\(", header, re.MULTILINE))
    assert exported("--dynamic", LIBRARIES / f"lib{name}.so") == declared
    assert exported("--extern-only", LIBRARIES / f"lib{name}.a") == declared
    assert f"soname: [lib{name}.so.1]" in run("readelf", "-d", LIBRARIES / f"lib{name}.so")


def test_the_cpu_driver_exports_only_its_table():
    assert exported("--dynamic", files("nnhal_cpu") / "libnnhal_cpu.so") == {"nnhal_get_driver"}


def test_cmake_package(prefix, tmp_path):
    targets = {name + kind: name for name in PRINTED for kind in ("", "_static")}
    lines = ["cmake_minimum_required(VERSION 3.18)", "project(app C)", "find_package(nnhal 1)"]
    for target in targets:
        lines += [f"add_executable({target} main.c)"]
        lines += [f"target_link_libraries({target} nnhal::{target})"]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    for target, name in targets.items():
        assert run(program := tmp_path / "build" / target) == PRINTED[name]
        assert (str(prefix) in run("ldd", program)) == (target == name)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("name", PRINTED)
def test_pkg_config(name, static, prefix, tmp_path):
    paths = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    environment = os.environ | paths
    flags = run("pkg-config", "--cflags", "--libs", *["--static"] * static, name, env=environment)
    run("cc", "main.c", *["-static"] * static, *flags.split(), cwd=tmp_path)
    assert str(prefix) in flags and run(tmp_path / "a.out", env=environment) == PRINTED[name]


def test_a_driver_links_beside_the_static_library(tmp_path):
    registering = "nnhal_register_driver(nnhal_get_driver()); NNHAL_INIT"
    (source := tmp_path / "main.c").write_text(PROGRAM.replace("NNHAL_INIT", registering))
    program = compile_program([source, *SAMPLE.rglob("*.c")], tmp_path / "app", static=True)
    assert run(program).split()[1:] == ["cpu", "sample"]
