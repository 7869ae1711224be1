"""Builds `opencl`, runs the quick conformance suite on a GPU, and checks and times three models."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time

from tools.gpu_check import building, packages

# Containers get NVIDIA's runtime, but seldom the file that tells the loader of it.
_UNREGISTERED = {"NNHAL_OPENCL_LIBRARY": "libnvidia-opencl.so.1"}
_SHARE_OF_CONFORMANCE = 0.7


def _require_tools() -> None:
    if not shutil.which(building.COMPILER[0]):
        sys.exit(f"there is no compiler '{building.COMPILER[0]}': install GCC or Clang, or set CC")
    if not (building.PYTHON_HEADERS / "Python.h").exists():
        sys.exit(f"{building.PYTHON_HEADERS} has no Python.h: install Debian's python3-dev")
    if missing := packages.missing():
        version = "{}.{}".format(*sys.version_info)
        sys.exit(
            f"this Python lacks {', '.join(missing)}. Where there is a network, run\n"
            f"  make gpu-check-packages ARGS='--python-version {version}'\n"
            f"and bring {packages.FOLDER.relative_to(packages.ROOT)} along with the checkout."
        )


def _find_device(name: str | None, env: dict[str, str]) -> tuple[str, dict[str, str]]:
    """The named device or the first GPU, and the environment that has it."""
    for tried in (env, _UNREGISTERED | env):
        command = [sys.executable, "-m", "nnhal", "devices", "--json"]
        for device in json.loads(subprocess.check_output(command, env=tried))["devices"]:
            wanted = device["name"] == name if name else device["kind"] == "gpu"
            if wanted and device["driver"] == "opencl":
                print(f"{device['name']}: {device['description']}", flush=True)
                return device["name"], tried
    subprocess.run([sys.executable, "-m", "nnhal", "devices"], env=env)
    sys.exit(f"OpenCL has no {name or 'GPU'}. To use another device, pass --device opencl:0.")


def _passes(arguments: list[str], env: dict[str, str], seconds: float) -> bool:
    # In a group of its own, so that the suite's worker ends with it.
    with subprocess.Popen([sys.executable, "-m", *arguments], env=env, process_group=0) as process:
        try:
            return process.wait(max(seconds, 0)) == 0
        except subprocess.TimeoutExpired:
            print(f"{arguments[0]} did not finish in its {seconds:.0f} s", flush=True)
            return False
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def main() -> int:
    parser = argparse.ArgumentParser(
        "make gpu-check", description=__doc__, epilog="Other flags go to `nnhal conform`."
    )
    parser.add_argument("--device", help="such as opencl:1; by default the first GPU")
    parser.add_argument("--seconds", type=float, default=570, help="for all of it; 570")
    args, narrowing = parser.parse_known_args()
    start = time.monotonic()

    def left() -> float:
        return float(start + args.seconds - time.monotonic())

    _require_tools()
    device, env = _find_device(args.device, building.build())
    conform = ["nnhal", "conform", "--device", device, "--quick", *narrowing]
    verdicts = {"conformance": _passes(conform, env, left() * _SHARE_OF_CONFORMANCE)}
    verdicts["models"] = _passes(["tools.gpu_check.timing", device], env, left())
    for part, passed in verdicts.items():
        print(f"{part}: {'passed' if passed else 'FAILED'}")
    print(f"{time.monotonic() - start:.0f} s in all")
    return int(not all(verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
