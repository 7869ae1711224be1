"""How to build for aarch64 and run the result: under qemu, or natively on such a host."""

import os
import platform
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
NATIVE = platform.machine() in ("aarch64", "arm64")
_COMPILER = "cc" if NATIVE else "aarch64-linux-gnu-gcc"
_TOOL = "hal/runtime/nnhal-run"


@dataclass(frozen=True)
class Processor:
    """`isa` is what the driver must choose there, under the cap `cap`."""

    name: str
    isa: str
    launcher: tuple[str, ...] = ()
    cap: str = ""

    @property
    def label(self):
        return f"{self.isa} on {self.name}"

    def run(self, *command):
        environment = os.environ | {"NNHAL_CPU_ISA": self.cap}
        return subprocess.run(
            [*self.launcher, *command], env=environment, capture_output=True, text=True, timeout=900
        )


MUSL = Processor("static musl", "scalar", () if NATIVE else ("qemu-x86_64",))


def missing():
    needed = ["cmake", _COMPILER, "musl-gcc", *["qemu-aarch64"] * (not NATIVE)]
    return [program for program in needed if not shutil.which(program)]


def processors():
    if NATIVE:
        info = Path("/proc/cpuinfo")
        dot = info.exists() and "asimddp" in info.read_text()
        return [Processor("host", "neondot")] * dot + [Processor("host", "neon", cap="neon")]
    libc = subprocess.check_output([_COMPILER, "-print-file-name=libc.so.6"], text=True)
    qemu = ("qemu-aarch64", "-L", str(Path(libc.strip()).resolve().parent.parent), "-cpu")
    # The Cortex-A53 has no dot product, so a stray use of that extension traps there.
    models = {"max": "neondot", "cortex-a53": "neon"}
    return [Processor(model, isa, (*qemu, model)) for model, isa in models.items()]


def build(folder, options, targets, jobs):
    for arguments in (
        ["-S", ROOT, "-B", folder, "-DNNHAL_WERROR=ON", *options],
        ["--build", folder, "--parallel", str(jobs), "--target", *targets],
    ):
        subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)


def build_for_arm(folder, jobs):
    """Gives nnhal-agent, with the cpu driver, and nnhal-run."""
    options = [f"-DCMAKE_C_COMPILER={_COMPILER}"]
    if not NATIVE:
        options += ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"]
    build(folder, options, ["nnhal-agent", "nnhal-run"], jobs)
    return folder.absolute() / "hal/agent/nnhal-agent", folder.absolute() / _TOOL


def build_for_musl(folder, jobs):
    """Gives nnhal-run. The vector kernels, which do not concern libc, take long to compile."""
    options = ["-DCMAKE_C_COMPILER=musl-gcc", "-DCMAKE_EXE_LINKER_FLAGS=-static"]
    build(folder, [*options, "-DNNHAL_VECTOR_KERNELS=OFF"], ["nnhal-run"], jobs)
    return folder.absolute() / _TOOL
