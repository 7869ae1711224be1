"""The Python packages that the check needs beside NumPy, and a way to take them along.

As a program, it fetches them. Its arguments go to pip, such as `--python-version 3.12`.
"""

import re
import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "build/gpu-check-packages"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def requirements() -> dict[str, str]:
    """By the name of the module. The suite's others are for signing and for pytest."""
    listed = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["conformance"]
    named = {re.split(r"\W", requirement)[0]: requirement for requirement in listed}
    return {name: x for name, x in named.items() if name not in ("nnhal", "numpy", "pytest")}


def missing() -> list[str]:
    return [name for name in requirements() if not (find_spec(name) or (FOLDER / name).exists())]


def fetch(flags: list[str]) -> int:
    shutil.rmtree(FOLDER, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
    pip += ["--no-warn-conflicts", f"--target={FOLDER}"]
    status = subprocess.call([*pip, *flags, *requirements().values()])
    # The machine's own is the one that its PyTorch was built for.
    for path in FOLDER.glob("numpy*"):
        shutil.rmtree(path)
    return status


if __name__ == "__main__":
    sys.exit(fetch(sys.argv[1:]))
