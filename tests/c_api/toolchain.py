"""Builds and runs programs on the C API of the installed package."""

import json
import subprocess
import sysconfig
from pathlib import Path

import numpy as np

import nnhal

LIBRARIES = Path(nnhal.get_prefix(), "lib")


def compile_program(sources, output, static=False, flags=()):
    """Sources that end in `.cpp` make it a C++ program."""
    compiler = "c++" if any(Path(source).suffix == ".cpp" for source in sources) else "cc"
    if static:
        library = [LIBRARIES / "libnnhal.a", "-ldl"]
    else:
        library = [f"-L{LIBRARIES}", "-lnnhal", f"-Wl,-rpath,{LIBRARIES}"]
    command = [compiler, "-Wall", "-Wextra", "-Werror", f"-I{nnhal.get_include()}", *sources]
    subprocess.run([*command, *flags, *library, "-pthread", "-lm", "-o", output], check=True)
    return Path(output)


def nnhal_run():
    return Path(sysconfig.get_path("scripts"), "nnhal-run")


def run_in_c(path, feed, folder):
    flags = []
    for index, (name, array) in enumerate(feed.items()):
        np.save(folder / f"input{index}.npy", array)
        flags += ["--input", f"{name}={folder}/input{index}.npy"]
    command = [nnhal_run(), path, *flags, "--output", folder, "--threads=2", "--runs=2", "--json"]
    result = json.loads(subprocess.check_output(command))
    arrays = {name: np.load(folder / f"{i}.npy") for i, name in enumerate(result["outputs"])}
    return arrays, result["report"]
