"""The command line of `nnhal-run`."""

import io
import json
import os
import resource
import subprocess

import numpy as np
import pytest

import nnhal
from tests.c_api.binding import SAMPLE
from tests.c_api.toolchain import nnhal_run

DTYPES = ["bool", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))]
DTYPES += ["float16", "float32", "float64"]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(b, prepared=False, **options):
    compiled = nnhal.compile(b.build(), options=nnhal.Options(**{"devices": ["cpu"], **options}))
    compiled.save("m.nnhal", prepared=prepared)


def echo(**inputs):
    """Saves a model that gives back its inputs, each a type and a shape."""
    b = nnhal.Builder()
    for name, (dtype, shape) in inputs.items():
        b.output(f"{name} again", b.input(name, dtype, shape))
    save(b)


def layer(**how):
    b = nnhal.Builder()
    weights = np.arange(12, dtype=np.float32).reshape(3, 4)
    with b.source("head"):
        b.output("y", b.linear(b.input("x", "float32", ["batch", 4]), weights))
    save(b, **how)
    return weights


def run(*flags, **how):
    how = {"stdout": subprocess.PIPE, **how}
    return subprocess.run([nnhal_run(), "m.nnhal", *flags], stderr=subprocess.PIPE, **how)


def result(*flags, **how):
    done = run(*flags, "--json", **how)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def values(*flags, **how):
    return [output["values"] for output in result(*flags, **how)["outputs"].values()]


def refusal(*flags, **how):
    done = run(*flags, **how)
    assert done.returncode == 2 and not done.stdout
    return done.stderr.decode()


def npy(array, version=None):
    np.lib.format.write_array(buffer := io.BytesIO(), array, version)
    return buffer.getvalue()


@pytest.mark.parametrize("shape", [(), (5,), (2, 0, 3), (2, 3, 4)], ids=str)
def test_reads_and_writes_every_type_as_numpy_does(shape, tmp_path):
    echo(**{dtype: (dtype, shape) for dtype in DTYPES})
    random = np.random.default_rng(0)
    for version, order, layout in [((1, 0), "<", "C"), ((2, 0), ">", "C"), ((3, 0), ">", "F")]:
        arrays = []
        for dtype in map(np.dtype, DTYPES):
            drawn = np.frombuffer(random.bytes(24 * dtype.itemsize), dtype)[: int(np.prod(shape))]
            arrays.append((drawn.view("u1") > 127 if dtype.kind == "b" else drawn).reshape(shape))
            stored = arrays[-1].astype(dtype.newbyteorder(order), order=layout)
            (tmp_path / f"{dtype}.npy").write_bytes(npy(stored, version))
        flags = [f"--input={dtype}={dtype}.npy" for dtype in DTYPES]
        result(*flags, "--output", "out/deep")
        for index, (array, shown) in enumerate(zip(arrays, values(*flags), strict=True)):
            assert npy(np.load(f"out/deep/{index}.npy")) == npy(array)
            np.testing.assert_array_equal(
                np.array(shown, array.dtype), array.reshape(np.shape(shown))
            )


def test_reads_headers_from_other_writers_and_pipes():
    echo(x=("bool", [2]))
    header = b'{"shape":(2L,),"fortran_order":False,"descr":"b1"}\n'
    content = b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header + b"\x00\xff"
    assert np.load(io.BytesIO(content.replace(b"2L", b"2 "))).tolist() == [False, True]
    result("--input", "/dev/stdin", "-o", "out", input=content)
    assert np.load("out/0.npy").tobytes() == b"\x00\x01"


GOOD = npy(np.ones((1, 4), np.float32))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"1, 2, 3", "not a .npy file"),
        (b"PK\x03\x04", "a .npz file"),
        (GOOD[:-1], "cut short"),
        (GOOD[:40], "cut short"),
        (GOOD.replace(b"\x01\x00", b"\x04\x00", 1), "version"),
        (GOOD.replace(b"shape", b"sharp"), "header is damaged"),
        (GOOD.replace(b"(1, 4)", b"(-1,4)"), "header is damaged"),
        (GOOD.replace(b"(1, 4), }" + b" " * 24, b"(%d, %d), }" % (2**40, 2**40)), "too large"),
        (npy(np.ones((1, 4), np.complex64)), "complex numbers"),
        (npy(np.array([{}])), "objects"),
        (npy(np.zeros(1, [("a", "f4")])), "records"),
        (npy(np.ones((1, 4))), "input 'x': expected float32[batch, 4], got float64[1, 4]"),
        (npy(np.ones(4, np.float32)), "input 'x': expected float32[batch, 4], got float32[4]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_a_file_with_the_cause(content, cause):
    layer()
    assert cause in refusal("--input", "x=/dev/stdin", input=content)


def test_takes_numbers_and_lists():
    echo(rate=("int64", []), ids=("uint8", ["n", 2]), x=("float16", [4]))
    given = ["--input", "ids=[[1, 255], [0, 2e1]]", "--input", f"rate={2**53 + 1}"]
    assert values(*given, "--input", '[-0.5,"nan","-inf",3]') == [
        2**53 + 1,
        [[1, 255], [0, 20]],
        [-0.5, "nan", "-inf", 3.0],
    ]
    for text, cause in {
        "ids=[[1, 256]]": "does not fit",
        "ids=[[1, -1]]": "does not fit",
        "rate=0.5": "does not fit",
        f"rate={2**63}": "does not fit",
        "x=[1, 2, 3, 1e5]": "does not fit",
        "ids=[[1, 2], [3]]": "different lengths",
        "ids=[[1, 2], 3]": "different lengths",
        "x=[1, 2, 3, 4,]": "not a number",
        "x=absent.npy": "absent.npy is not a file",
        "y=1": "unknown input 'y'",
    }.items():
        assert cause in refusal("--input", text)


def test_makes_up_missing_inputs_to_fit_those_that_are_given():
    n, past = nnhal.Symbol("n", example=3), nnhal.Symbol("past", example=2)
    echo(x=("float32", [n, 500]), cache=("int8", [past]), mask=("int64", [2 * n + past]))
    shapes = lambda *flags: [np.shape(value) for value in values(*flags)]  # noqa: E731
    assert shapes() == [(3, 500), (2,), (8,)]
    assert shapes("--size", "n=5", "--input", "cache=[1, 2, 3]") == [(5, 500), (3,), (13,)]
    x, cache, mask = values("--size", "past=3000")
    assert abs(np.mean(x)) < 0.1 and abs(np.std(x) - 1) < 0.1
    assert (min(cache), max(cache), set(mask)) == (-128, 127, {0, 1})
    assert values("--seed", "1") == values("--seed", "1") != values()
    assert run("--input", "cache=[1]").stderr.endswith(b"random values for x [3, 500], mask [7]\n")
    assert "symbols" in refusal("--size", "m=5")


def test_writes_the_outputs_of_the_first_run():
    b = nnhal.Builder()
    total = b.state("total", b.constant(np.zeros(2, np.float32)))
    b.update(total, y := b.add(total, b.input("x", "float32", [2])))
    b.output("y", y)
    save(b)
    found = result("--input", "x=[1, 2]", "--runs", "5", "--output", "out")
    assert np.load("out/0.npy").tolist() == [1, 2] and os.listdir("out") == ["0.npy"]
    assert found["outputs"] == {"y": {"dtype": "float32", "shape": [2]}} and found["runs"] == 5
    assert min(found["ready_ms"], found["first_run_ms"], found["run_ms"]) > 0


def test_names_stay_text():
    name = 'a="b\\\x1b[2J\u202e\n名😀'
    echo(**{name: ("int32", [])})
    assert result("--input", f"{name}=7")["outputs"][f"{name} again"]["values"] == 7
    done = run()
    for printed in (done.stdout, done.stderr):
        assert 'a="b\\\\x1b[2J\\u202e\n名😀' in printed.decode()


def test_shows_what_runs_where_and_the_profile():
    weights = layer(prepared=True)
    text = run("--input", "x=[[0.1, 0, 0, 0]]").stdout.decode()
    assert "y: float32[1, 3] 0.0 0.4 0.8\n" in text and "1 operations on cpu\n" in text
    found = result("--input", "x=[[1, 2, 3, 4]]", "--profile", "--runs=3")
    assert found["outputs"]["y"]["values"] == [(weights @ [1, 2, 3, 4]).tolist()]
    (partition,) = found["report"]["partitions"]
    (operation,) = partition["operations"]
    assert (partition["device"], operation["type"], operation["source"]) == (
        "cpu",
        "Linear",
        "head",
    )
    assert partition["ms"] >= operation["ms"] > 0 and found["report"]["cache"] == "hit"
    assert " ms  Linear  " in run("--profile").stdout.decode()


def test_options_reach_the_model():
    layer()
    flags = ["--cache-dir=cache", "--tuning-cache-dir=tuning", "--tuning-mode=AUTO", "--threads=1"]
    flags += ["--tuning-budget=1", "--priority=high", "--preference=low_power", "--isolation=none"]
    reports = [result(*flags, "--precision", "relaxed")["report"] for _ in range(2)]
    assert [(r["cache"], r["tuning"]) for r in reports] == [("miss", "miss"), ("hit", "hit")]
    assert "nonsense" in refusal("--device", "cpu", "--driver-option", "nonsense=1")
    assert "absent.json" in refusal("--certificate", "absent.json")
    assert "npu" in refusal("--device", "npu,cpu", "--no-fallback")


def test_runs_on_a_driver_from_a_library_and_falls_back_without_it():
    layer(devices=["sample"], precision="relaxed")
    found = {"env": {**os.environ, "NNHAL_DRIVER_PATH": str(SAMPLE)}}

    def device(*flags, **how):
        shown = result("--input", "[[1, 0, 0, 0]]", *flags, **how)
        assert shown["outputs"]["y"]["values"] == [[0, 4, 8]]
        return [partition["device"] for partition in shown["report"]["partitions"]]

    assert device("--driver-option", "sample.memory_mb=8", **found) == ["sample"]
    assert device("--device", "cpu", **found) == device() == ["cpu"]
    assert "sample" in refusal("--no-fallback")
    for value in ("0", "8.0", '"8"', "[8, 8]", "eight"):
        flags = ("--device=sample", f"--driver-option=memory_mb={value}")
        assert "memory_mb must be a whole number" in refusal(*flags, **found)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--threads 0", "--threads: expected a whole number from 1"),
        ("--runs 1e3", "--runs: expected a whole number"),
        ("--runs", "--runs: expected N"),
        ("--output --json", "--output: expected FOLDER"),
        ("--precision half", "expected exact|relaxed, got 'half'"),
        ("--tuning-budget nan", "--tuning-budget"),
        ("--json=1", "takes no value"),
        ("--fast", "unknown flag --fast"),
        ("--no-threads", "unknown flag"),
        ("other.nnhal", "expected one file"),
        ("--op-device a=b", "nnhal convert"),
        ("--isolation process", "needs Python"),
        ("--driver-option a=1", "say whose it is"),
        ("--input [[1,2,3,4]] --input [[1,2,3,4]]", "no input left"),
    ],
)
def test_refuses_a_wrong_command_line(flags, cause):
    layer()
    assert cause in refusal(*flags.split())


def test_has_a_flag_or_a_reason_for_each_option_of_python():
    layer()
    for name in nnhal.Options.model_fields:
        flag = name.replace("_", "-")
        forms = {flag, flag.removesuffix("s")}
        assert any(b"unknown flag" not in run(f"--{form}").stderr for form in forms), name


def test_overwrites_no_input_and_leaves_the_old_file_after_a_failure():
    echo(x=("float32", [1000]))
    result("--output", "out")
    old = np.load("out/0.npy")
    assert "it is the input" in refusal("--input", "./out/0.npy", "--output", "out")
    small = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))  # noqa: E731
    assert "cannot write out/0.npy" in refusal("--seed=1", "--output", "out", preexec_fn=small)
    assert os.listdir("out") == ["0.npy"] and np.array_equal(np.load("out/0.npy"), old)
    with open("/dev/full", "w") as full:
        assert "standard output" in refusal(stdout=full)
