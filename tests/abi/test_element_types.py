import subprocess

import numpy as np
import pytest
import safetensors.numpy

import nnhal
from nnhal.graph.types import ELEMENT_TYPES, dtype_number, dtype_of_number
from nnhal.model import container


def test_the_c_headers_have_the_numbers_and_sizes_of_the_table(tmp_path):
    rows = ELEMENT_TYPES.values()
    lines = [
        f'printf("%d %d %d\\n", {r.c_name}, (int)nnhal_dtype_size({r.c_name}) * 8, '
        f"(int)sizeof({r.c_type}) * 8);"
        for r in rows
    ]
    beyond = max(r.number for r in rows) + 1
    lines.append(f'printf("%d\\n", (int)nnhal_dtype_size({beyond}));')
    source = f"#include <nnhal/aids.h>\n#include <stdio.h>\nint main(void) {{ {' '.join(lines)} }}"
    command = ["cc", "-xc", f"-I{nnhal.get_include()}", "-o", tmp_path / "sizes", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    printed = subprocess.check_output(tmp_path / "sizes", text=True).splitlines()
    assert printed == [*(f"{r.number} {r.bits} {r.bits}" for r in rows), "0"]
    assert [r.bits for r in rows] == [dtype.itemsize * 8 for dtype in ELEMENT_TYPES]


def test_safetensors_gives_each_type_the_code_of_the_table():
    arrays = {dtype.name: np.arange(2).astype(dtype) for dtype in ELEMENT_TYPES}
    _, read = container.read(safetensors.numpy.save(arrays))
    assert {name: x.dtype.name for name, x in read.items()} == {name: name for name in arrays}


def test_numbers_lead_back_to_their_types():
    assert [dtype_of_number(dtype_number(dtype)) for dtype in ELEMENT_TYPES] == [*ELEMENT_TYPES]
    with pytest.raises(nnhal.InvalidModelError, match="number 0"):
        dtype_of_number(0)
