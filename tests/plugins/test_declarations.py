"""Holds the plugins' own declarations to their hosts' headers. `make check-plugins` runs it."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from nnhal_onnx import provider
from tests.onnx_adapter.oracle import assert_close, expected
from tests.plugins.test_provider import context_model

ROOT = Path(__file__).parents[2]
PROVIDER = ROOT / "adapters/nnhal_onnx/provider/native"
DELEGATE = ROOT / "adapters/nnhal_tflite/delegate/native"

ORT_CHECK = """
#include <onnxruntime_c_api.h>
#include "ort.h"
typedef enum ONNXType ONNXType;
#define AT(start, table, position, result, name, parameters) \\
    _Static_assert(offsetof(table, name) == (start + position) * sizeof(void *), #name); \\
    _Static_assert(__builtin_types_compatible_p(__typeof__(((table *)0)->name), \\
                                                result(*) parameters), #name);
#define IN_TABLE(...) AT(0, __VA_ARGS__)
#define IN_STRUCT(...) AT(1, __VA_ARGS__)
#define CONSTANT(name, value) _Static_assert(name == value, #name);
ORT_FUNCTIONS(IN_TABLE) ORT_CONSTANTS(CONSTANT) ORT_FACTORY_FUNCTIONS(IN_STRUCT)
ORT_FACTORY_MEMORY_FUNCTIONS(IN_STRUCT) ORT_PROVIDER_FUNCTIONS(IN_STRUCT)
ORT_COMPUTE_FUNCTIONS(IN_STRUCT)
_Static_assert(offsetof(OrtNodeFusionOptions, drop_constant_initializers) == 4, "fusion");
"""

# The fields of LiteRT's structs where they are not named as in the schema, and the structs' names.
FIELDS = {
    "fused_activation_function": "activation",
    "new_shape": "shape",
    "idx_out_type": "index_out_type",
    **{f"stride_{axis[0]}": f"stride_{axis}" for axis in ("width", "height", "depth")},
    **{f"dilation_{a[0]}_factor": f"dilation_{a}_factor" for a in ("width", "height", "depth")},
}
STRUCTS = {
    r".*Pool2d": "Pool",
    r"Mean|Sum|Reduce.*": "Reducer",
    r"(.*Conv)2d": r"\1",
    r"Conv3d.*": "Conv3D",
    r"L2Normalization": "L2Norm",
    r"(Local.*Norm)alization": r"\1",
    r"UnidirectionalSequenceRnn": "SequenceRNN",
    r"(.*)Rnn": r"\1RNN",
    r"(.*)Lstm": r"\1LSTM",
    r"Svdf": "SVDF",
    r"MirrorPad": "MirrorPadding",
    r"BatchMatmul": "BatchMatMul",
    r"(.*)": r"\1",
}
FORMS = {"?": ("bool", 1), "v": ("", 32), "f": ("float", 4)}


def headers(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a folder of headers")
    return f"-I{os.environ[variable]}"


def printed(folder, source, *flags):
    (folder / "main.c").write_text(source)
    subprocess.run(["cc", "-Werror", folder / "main.c", *flags, "-o", folder / "main"], check=True)
    return subprocess.check_output([folder / "main"], text=True)


def test_the_providers_declarations(tmp_path):
    main = "int main(void) { return ORT_API_VERSION < API_VERSION; }"
    printed(tmp_path, ORT_CHECK + main, headers("ORT_INCLUDE"), f"-I{PROVIDER}")


def test_the_delegates_structs(tmp_path):
    text = re.sub(
        r"/\*.*?\*/|\([^*][^)]*\)|(?<=\S\s)\{[^{}]*\}(?= params| quant)",
        "",
        (DELEGATE / "tflite.h").read_text(),
    )
    facts = re.findall(r"(kTfLite\w+) =", text)
    for struct, body in re.findall(r"struct (TfLite\w+) \{(.*?)\n\}", text, re.S):
        facts += [f"offsetof({struct}, {name})" for name in re.findall(r"(\w+)(?:\[\]|\))?;", body)]
    facts += [f"sizeof(TfLite{name})" for name in ("Tensor", "Registration", "Delegate")]
    lines = "".join(f'printf("{fact} %d\\n", (int){fact});' for fact in facts)
    main = f"\n#include <stdio.h>\nint main(void) {{ {lines} }}"
    real = "#include <tensorflow/lite/c/common.h>\n#include <tensorflow/lite/builtin_ops.h>"
    ours = printed(tmp_path, '#include "tflite.h"' + main, f"-I{DELEGATE}")
    assert len(facts) > 70 and ours == printed(tmp_path, real + main, headers("TFLITE_INCLUDE"))


def test_the_delegates_options(tmp_path):
    listing = """#include <stdio.h>\n#include "builtin_options.h"
        #define ROW(name, number, fields) printf("%s %d %s\\n", #name, number, fields);
        int main(void) { BUILTIN_OPTIONS(ROW) }"""
    facts = []
    for name, number, *fields in map(
        str.split, printed(tmp_path, listing, f"-I{DELEGATE}").splitlines()
    ):
        struct = next(m.expand(s) for p, s in STRUCTS.items() if (m := re.fullmatch(p, name)))
        facts.append(f"kTfLiteBuiltin{name} == {number}")
        offset = 0
        for key, form in (field.split(":") for field in fields):
            (kind, size), member = FORMS.get(form, ("", 4)), FIELDS.get(key, key)
            offset += -offset % min(size, 4)
            field = f"((TfLite{struct}Params *)0)->{member}"
            facts += [
                f"offsetof(TfLite{struct}Params, {member}) == {offset}",
                f"sizeof {field} == {size}",
            ]
            facts += [f"_Generic({field}, {kind}: 1, default: 0)"] * bool(kind)
            offset += size
    source = "".join(
        f"#include <tensorflow/lite/{name}.h>\n" for name in ("c/builtin_op_data", "builtin_ops")
    )
    source += "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    printed(tmp_path, source + "int main(void) {}", headers("TFLITE_INCLUDE"))
    assert len(facts) > 300


def test_a_c_program_runs_a_context_model(models, tmp_path):
    (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    (tmp_path / "libonnxruntime.so.1").symlink_to(library)
    source, program = ROOT / "examples/onnxruntime/run_context.c", tmp_path / "run_context"
    flags = ["-Wall", "-Wextra", "-Werror", headers("ORT_INCLUDE"), f"-Wl,-rpath,{tmp_path}"]
    subprocess.run(["cc", source, library, *flags, "-o", program], check=True)
    model, ramp = models / "mnist.onnx", (np.arange(784, dtype="f") % 17 / 17).reshape(1, 1, 28, 28)
    # No other provider could run the first file.
    for path, warnings in ((context_model(model, tmp_path), 0), (model, 1)):
        arguments = [provider.library_path(), path, "Input3", "Plus214_Output_0", *ramp.shape]
        run = subprocess.run(
            [program, *map(str, arguments)], capture_output=True, text=True, check=True
        )
        assert_close(np.float32([run.stdout.split()]), expected(model, {"Input3": ramp})[0])
        assert run.stderr.count("compiling needs Python") == warnings
