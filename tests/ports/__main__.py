"""Links libnnhal and nnhal-run for Windows and macOS, and runs models under Wine."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.arm import models, toolchain

# Zig's name for each target, and CMake's for its system and processor.
_TARGETS = {
    "windows": ("x86_64-windows-gnu", "Windows", "x86_64"),
    "macos": ("aarch64-macos", "Darwin", "arm64"),
}


def build(name, zig, folder):
    target, system, processor = _TARGETS[name]
    options = [
        f"-DCMAKE_C_COMPILER={zig.absolute()};cc;-target;{target}",
        f"-DCMAKE_SYSTEM_NAME={system}",
        f"-DCMAKE_SYSTEM_PROCESSOR={processor}",
        f"-DCMAKE_RUNTIME_OUTPUT_DIRECTORY={folder}/bin",
    ]
    if name == "macos":
        # Only installing needs this tool, but CMake insists on its name.
        options.append("-DCMAKE_INSTALL_NAME_TOOL=install_name_tool")
    toolchain.build(folder, options, ["all"], min(4, os.cpu_count() or 1))
    print(f"{target}: linked")


def run_under_wine(folder):
    os.environ.update(WINEPREFIX=str(folder / "wine"), WINEDEBUG="-all", LC_ALL="C.UTF-8")
    wine = toolchain.Processor("Wine", "x86_64", ("wine",))
    with tempfile.TemporaryDirectory() as files:
        return models.run_all(models.save_all(Path(files)), wine, folder / "bin/nnhal-run.exe")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.ports")
    parser.add_argument("--zig", type=Path, required=True, help="the program")
    parser.add_argument("--only", choices=_TARGETS)
    args = parser.parse_args()
    names = [args.only] if args.only else list(_TARGETS)
    if "windows" in names and not shutil.which("wine"):
        parser.error("wine not found. On Debian, install wine and wine64.")
    for name in names:
        build(name, args.zig, toolchain.ROOT / "build" / name)
    return int("windows" in names and not run_under_wine(toolchain.ROOT / "build" / "windows"))


if __name__ == "__main__":
    sys.exit(main())
