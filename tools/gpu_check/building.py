"""Builds the extension module and `opencl` with the compiler alone, for the checkout's Python."""

import os
import shlex
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tools.gpu_check import packages
from tools.gpu_check.packages import PROJECT, ROOT

SITE = ROOT / "build/gpu-check"
COMPILER = shlex.split(os.environ.get("CC", "cc"))
PYTHON_HEADERS = Path(sysconfig.get_path("include"))
_RUNTIME = ROOT / "hal/runtime"
_OPENCL, _CPU = (ROOT / f"drivers/nnhal_{name}/native" for name in ("opencl", "cpu"))
# As in CMakeLists.txt.
_FLAGS = shlex.split(
    "-std=c11 -O2 -fPIC -shared -pthread -fvisibility=hidden -ffp-contract=off "
    "-fno-strict-aliasing -D_DEFAULT_SOURCE -Wl,-z,nodelete"
)
_ENTRY_POINTS = {"nnhal.drivers": "reference", "nnhal.commands": "conform"}


def _link(name: str, sources: list[Path], folders: list[Path], *flags: str) -> None:
    includes = [f"-I{folder}" for folder in (*folders, ROOT / "hal/nnhal/include")]
    ours = [str(path) for path in sources if not path.match("os/windows*")]
    output = ["-lm", "-ldl", "-o", str(SITE / name)]
    subprocess.run([*COMPILER, *_FLAGS, *flags, *includes, *ours, *output], check=True)


def _extension() -> None:
    parts = ("executor", "kernels", "os", "program", "python", "scheduler")
    sources = [path for part in parts for path in (_RUNTIME / part).glob("*.c")]
    _link("_nnhal.abi3.so", sources, [_RUNTIME, PYTHON_HEADERS, Path(np.get_include())])


def _driver() -> None:
    with (SITE / "kernels.inc").open("w") as embedded:
        for path in sorted(_OPENCL.glob("kernels/*.cl")):
            text = "".join(f"\\x{byte:02x}" for byte in path.read_bytes())
            print(f'{{"{path.stem}", "{text}"}},', file=embedded)
    sources = [*_OPENCL.rglob("*.c"), _CPU / "base/system_posix.c", _CPU / "memory/region.c"]
    identity = f'-DDRIVER_VERSION="{PROJECT["version"]}"', "-DDRIVER_BUILD_ID=NULL"
    _link("libnnhal_opencl.so", sources, [_OPENCL, _CPU, SITE], *identity)


def build() -> dict[str, str]:
    """Gives the environment in which Python finds what was built."""
    (metadata := SITE / "nnhal.dist-info").mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text(f"Name: nnhal\nVersion: {PROJECT['version']}\n")
    (metadata / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n{name} = {PROJECT['entry-points'][group][name]}\n"
            for group, name in _ENTRY_POINTS.items()
        )
    )
    with ThreadPoolExecutor() as pool:
        for built in [pool.submit(_extension), pool.submit(_driver)]:
            built.result()
    roots = SITE, ROOT, ROOT / "hal", ROOT / "drivers", ROOT / "conformance", packages.FOLDER
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, roots)),
        "NNHAL_DRIVER_PATH": str(SITE / "libnnhal_opencl.so"),
    }
