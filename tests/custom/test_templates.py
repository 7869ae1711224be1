"""`nnhal op new` for many outlines. Kernels are compiled directly, to save building wheels."""

import runpy
import shutil
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nnhal import ops
from nnhal.cli.main import main
from nnhal_conformance import operators
from tests.custom.packages import visible

# Keywords of C and OpenCL, and names that the templates use.
NAMES = ["x", "a", "b", "i", "total", "kernel", "input", "long", "dtype", "count", "call", "axis"]
TYPES = ["", ":int", ":float", ":bool", ":str", ":ints", ":floats", ":bools", "=-3", "=1e-5"]
TYPES += ["=true", "=inf", "=[]", "=0.5,2", "=1000000", ':str=a "b" \\ é']


@st.composite
def outlines(draw):
    names = draw(st.permutations(NAMES))
    inputs, outputs = draw(st.integers(1, 4)), draw(st.integers(1, 3))
    kinds = draw(st.lists(st.sampled_from(TYPES), max_size=4))
    dtypes = draw(st.lists(st.sampled_from(ops.Operator.dtypes), min_size=1, max_size=3))
    return [
        draw(st.sampled_from(["op", "3d-Pool", "None", "lambda", "my__op", "nnhal", "pytest"])),
        f"--inputs={','.join(names[:inputs])}",
        f"--outputs={','.join(names[4 : 4 + outputs])}",
        f"--dtypes={','.join(map(str, dtypes))}",
        *(f"--attribute={name}{kind}" for name, kind in zip(names[7:], kinds, strict=False)),
    ]


@settings(max_examples=8)
@given(outlines())
@example(["plain"])
@example(["halves", "--inputs", "2", "--dtypes", "float16", "bool", "--attribute", "axis:ints"])
def test_any_outline_works_as_generated(tmp_path_factory, arguments):
    folder = tmp_path_factory.mktemp("new") / arguments[0]
    assert main(["op", "new", str(folder), *arguments[1:]]) == 0
    (package,) = (folder / "src").iterdir()
    flags = ["-shared", "-fPIC", "-Wall", "-Werror", f"-I{folder}/third_party/nnhal/include"]
    subprocess.run(
        ["cc", *flags, folder / "kernels/cpu.c", "-o", package / "libcpu.so"], check=True
    )
    shutil.copy(folder / "kernels/opencl.cl", package)
    with visible(folder / "src"):
        for name, test in runpy.run_path(folder / "tests/test_prototype.py").items():
            if name.startswith("test_"):
                test()
        own = runpy.run_path(folder / "tests/test_kernels.py")
        own["test_case"]("by hand", "cpu")
        operators.check_declarations(own["DEFINITION"], device="cpu")
        # Building for OpenCL takes a second each time.
        for device in own["DEVICES"][1:] if arguments[0] == "halves" else ():
            operators.check_declarations(own["DEFINITION"], device=device)


@pytest.mark.parametrize(
    "arguments",
    [
        "--attribute k=1,pads=2,3,gain:float32=4 --dtypes fp16 op",
        "--attribute k:int64=1 pads:ints=2,3 gain=4.0 op --dtypes half",
    ],
)
def test_other_spellings_give_the_same_outline(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    assert main(["op", "new", *arguments.split()]) == 0
    source = (tmp_path / "op/src/nnhal_op_op/prototype.py").read_text()
    assert "k: int = 1\n    pads: tuple[int, ...] = (2, 3)\n    gain: float = 4.0\n" in source
    assert 'dtypes = ("float16",)' in source


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.b", "cannot name a project"),
        ("--inputs 2", "give the operator a name"),
        ("op --inputs 0", "--inputs takes 1 to"),
        ("op --inputs x,,w", "'' cannot name"),
        ("op --inputs y", "given twice"),
        ("op --attribute lambda:float", "try lambda_"),
        ("op --attribute tolerance:float", "try tolerance_"),
        ("op --attribute n:tensor", "the type must be"),
        ("op --attribute n:int=1.5", "'1.5' is no int"),
        ("op --dtypes complex64", "not supported"),
        ("op --namespace a-b", "cannot be a namespace"),
    ],
)
def test_a_bad_outline_writes_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(["op", "new", *arguments.split()]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize("action", ["test", "build"])
@pytest.mark.parametrize("content", [None, "[project]\nname = 'x'", "not toml"])
def test_a_folder_that_is_no_project_is_refused(tmp_path, capsys, action, content):
    if content:
        (tmp_path / "pyproject.toml").write_text(content)
    assert main(["op", action, str(tmp_path)]) == 2
    assert "pyproject.toml" in capsys.readouterr().err
