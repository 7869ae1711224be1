"""What the compiler made of the kernels. A tile that is spilled gives the same results at half the
speed, which only a benchmark on a processor with its instructions would show otherwise."""

import platform
import re
import shutil
import subprocess
from importlib.resources import files

import pytest

# Half of a full tile of AVX-512.
LEAST_PRODUCTS = 12

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("objdump"), reason="needs x86's objdump"
)


@pytest.fixture(scope="module")
def loops():
    """The instructions of each loop that has no branch inside."""
    library = files("nnhal_cpu") / "libnnhal_cpu.so"
    listing = subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", library], text=True)
    found, run = [], {}
    for address, instruction in re.findall(r"^ *([0-9a-f]+):\s+(.*)", listing, re.M):
        run[address] = instruction
        if jump := re.match(r"j\w+ +(\w*)", instruction):
            if jump[1] in run:
                found.append(list(run.values())[list(run).index(jump[1]) :])
            run = {}
    return found


@pytest.mark.parametrize("product", ["vpdpbusd", "vpdpwssd", "vdpbf16ps", "vfmadd231ps"])
def test_tiles_keep_their_sums_in_registers(loops, product):
    def is_tile(loop):
        arithmetic = [line for line in loop if re.match("v(?!mov|p?broadcast).*%zmm", line)]
        return len(arithmetic) >= LEAST_PRODUCTS and all(x.startswith(product) for x in arithmetic)

    tiles = list(filter(is_tile, loops))
    assert tiles
    assert not [
        line for loop in tiles for line in loop if re.search(r"%zmm\d+,.*\(%r[sb]p\)", line)
    ]
