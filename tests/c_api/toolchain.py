"""Builds programs against the C API of the installed package."""

import subprocess
import sysconfig
from pathlib import Path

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
