import shutil
import subprocess
import warnings
from itertools import product
from pathlib import Path

import pytest

import nnhal
from nnhal.program.declarations import ffi
from tools import abi

HEADERS = sorted(path.name for path in Path(nnhal.get_include()).glob("nnhal/*.h"))
STRICT = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror", "-fsyntax-only"]
LANGUAGES = [*product(HEADERS, ["cc -xc -std=c99", "c++ -xc++ -std=c++17"])]


@pytest.mark.parametrize(("header", "language"), [*LANGUAGES, ("driver.h", "c++ -xc++ -std=c++11")])
def test_each_header_compiles_alone_and_twice(header, language):
    command = [*language.split(), *STRICT, f"-I{nnhal.get_include()}", "-"]
    source = f"#include <nnhal/{header}>\n" * 2
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_headers_agree_with_the_record():
    facts, record = abi.measure(), abi.recorded()
    assert abi.breaches(record, facts) == []
    if facts != record:
        warnings.warn("the headers have grown: run `make abi` to freeze that", stacklevel=1)


def test_the_host_lays_structs_out_as_recorded():
    fields = {k[6:]: v for k, v in abi.recorded().items() if k.startswith("field ")}
    known, checked = ffi.list_types()[0], set()
    for key, fact in fields.items():
        struct, name = key.split(".")
        if struct in known:
            field = dict(ffi.typeof(struct).fields)[name]
            assert [field.offset, ffi.sizeof(field.type)] == list(map(int, fact.split()[:2])), key
            checked.add(struct)
    assert {"nnhal_driver", "nnhal_tensor", "nnhal_execution"} <= checked


EDITS = {
    "a field at the end": ("} nnhal_buffer;", "uint64_t stride; } nnhal_buffer;", None),
    "a function at the end": ("} nnhal_driver;", "void (*reset)(void); } nnhal_driver;", None),
    "a new constant": ("NNHAL_FAILED = 9", "NNHAL_FAILED = 9, NNHAL_BUSY = 1000", None),
    "a parameter's name": ("release_context)(nnhal_context *", "&renamed_", None),
    "a constant's value": ("NNHAL_UNFIT = 8", "NNHAL_UNFIT = 80", "NNHAL_UNFIT changed"),
    "a constant removed": ("NNHAL_UINT16 = 7,", "", "NNHAL_UINT16 is gone"),
    "a field in the middle": ("uint32_t rank;", "uint64_t x; &", "nnhal_tensor.rank changed"),
    "a field in a hole": ("uint32_t rank;", "& uint32_t x;", "nnhal_tensor.x lies inside"),
    "a type of equal size": ("const double *floats", "const float *floats", "floats changed"),
    "a parameter": ("release_context)(", "&int flags, ", "release_context changed"),
    "a typedef": ("int32_t nnhal_dtype", "uint32_t nnhal_dtype", "nnhal_dtype changed"),
    "padding at the end": ("} nnhal_buffer;", "uint32_t x; &", "nnhal_buffer ends in padding"),
}


@pytest.mark.parametrize(("old", "new", "breach"), EDITS.values(), ids=EDITS)
def test_the_guard_allows_appending_and_nothing_else(tmp_path, old, new, breach):
    include = Path(shutil.copytree(abi.INCLUDE, tmp_path / "include"))
    header = include / "nnhal/driver.h"
    assert old in header.read_text()
    header.write_text(header.read_text().replace(old, new.replace("&", old), 1))
    found = abi.breaches(abi.recorded(), abi.measure(include))
    assert any(breach in line for line in found) if breach else found == []
