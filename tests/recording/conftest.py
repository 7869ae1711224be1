import json
import subprocess

import pytest

import nnhal
from nnhal.cli.main import main
from nnhal.driver import OpenDevice, register, unregister


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "recording"


@pytest.fixture
def saving(folder):
    """Compiles for the saver. Keywords that are not its options are nnhal's."""

    def compile_(model, others=(), **given):
        own = {n: given.pop(n) for n in ("forward", "backend", "append_timestamp") if n in given}
        drivers = {"saver": {"output_dir": folder, **own}, **dict(others)}
        given = {"devices": ["saver"], "fallback": False, "driver_options": drivers, **given}
        return nnhal.compile(model, options=nnhal.Options(**given))

    return compile_


@pytest.fixture
def registered():
    names = []

    def add(driver):
        register(driver)
        names.append(driver.name)
        return driver.name

    yield add
    for name in names:
        unregister(name)


@pytest.fixture
def replay(folder, capsys, tmp_path):
    """The exit status of `nnhal replay`, with its JSON or else its message."""

    def run(device, *flags, source=None):
        capsys.readouterr()
        where = ["--failures", str(tmp_path / "failures"), str(source or folder)]
        status = main(["replay", "--json", "--device", device, *flags, *where])
        printed = capsys.readouterr()
        return status, json.loads(printed.out) if status < 2 else printed.err

    return run


@pytest.fixture
def program(folder):
    """Compiles the recording's C file once, and runs it on a device's library or on a path."""

    def run(device="cpu", *flags, launcher=()):
        if not (binary := folder / "replay").exists():
            strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
            source = ["-I", nnhal.get_include(), folder / "saver_output.c"]
            subprocess.run(["cc", *strict, *source, "-o", binary, "-ldl"], check=True)
        library = OpenDevice(device).info.library if isinstance(device, str) else device
        command = [*launcher, binary, library, *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return run
