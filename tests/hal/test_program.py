"""The program between the compiler and the executor: in files, as text, and forged."""

import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal.cli.main import main
from nnhal.compiler import compilation
from nnhal.compiler.cache import programs
from nnhal.compiler.compiled_model import program_of
from nnhal.model import container, file
from nnhal.program.program import Program
from tests.hal.graphs import assert_close, model_of, normal, on

FIXTURES = Path(__file__).with_name("fixtures")
WEIGHTS = normal(40, 3)


def network():
    """It has each kind of step."""
    b = nnhal.Builder()
    x, calls = b.input("x", "float32", ["n", 3]), b.state("calls", b.constant(np.float32(0)))
    b.update(calls, b.add(calls, 1.0))
    b.check(b.less(b.reduce_max(x, axes=[0, 1]), 100.0), message="x is too large")
    positions = b.cast(b.iota(count=x.shape[0]), dtype="float32")
    y = b.add(b.linear(x, WEIGHTS), b.unsqueeze(b.mul(positions, x.shape[0]), 1))
    positive = b.less(0, b.reduce_sum(x, axes=[0, 1]))
    (y,) = b.cond(positive, lambda: [b.concat(y, y, axis=0)], lambda: [b.neg(y)])
    start = [b.constant(0), y]
    _, y = b.while_loop(lambda i, _: b.less(i, 2), lambda i, y: [b.add(i, 1), b.mul(y, 0.5)], start)
    b.output("y", b.add(y, calls))
    b.output("found", b.non_zero(b.less(0, x), count=b.new_symbol()))
    return b.build()


def check(compiled, rows=(2, 5)):
    for calls, count in enumerate(rows):
        x = normal(count, 3) + (-1) ** calls
        y = x @ WEIGHTS.T + np.arange(count, dtype="f")[:, None] * count
        y = np.concatenate([y, y]) if x.sum() > 0 else -y
        assert_close(compiled(x), [y / 4 + calls, np.argwhere(x > 0)])


def python_calls(action):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        action()
    finally:
        sys.setprofile(None)
    return names[1:]


def test_no_python_runs_between_the_steps_of_a_model_that_cpu_covers():
    compiled = nnhal.compile(network(), options=on("cpu"))
    check(compiled)
    inputs = {"x": normal(7, 3)}
    assert python_calls(lambda: compiled.run(inputs)) == ["run"]
    assert {entry.device for entry in compiled.report.partitions} == {"cpu"}


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("way", ["file", "cache"])
def test_a_stored_program_runs_with_no_compiler(tmp_path, monkeypatch, device, way):
    path, options = tmp_path / "m.nnhal", on(device, cache_dir=tmp_path if way == "cache" else None)
    first = nnhal.compile(network(), options=options)
    (first if way == "file" else first.model).save(path)
    monkeypatch.setattr(compilation, "place", None)
    monkeypatch.setattr(file, "decode", None)
    second = nnhal.compile(path, options=options)
    assert second.report == first.report.model_copy(update={"cache": "hit", "notes": []})
    check(second)
    if way == "cache":
        assert program_of(second).data.tobytes() == program_of(first).data.tobytes()


def test_a_file_holds_unchanged_weights_once(tmp_path):
    weights = normal(500, 400)
    model = model_of(lambda b, x: b.mat_mul(x, weights), x=[1, 500])
    nnhal.compile(model, options=on("reference")).save(path := tmp_path / "m.nnhal")
    assert path.stat().st_size < 1.02 * weights.nbytes
    assert_close(
        [nnhal.compile(path, options=on("reference"))(normal(1, 500))], [normal(1, 500) @ weights]
    )


@pytest.mark.parametrize("name", ["compiled_without_program", "compiled_program_1"])
def test_files_from_compiled_save_still_open(name):
    check(nnhal.compile(FIXTURES / f"{name}.nnhal", options=on("cpu")))


def test_the_first_version_of_the_program_still_runs():
    stored = file.read(FIXTURES / "compiled_program_1.nnhal")
    model = nnhal.load(FIXTURES / "compiled_program_1.nnhal")
    host = compilation.Compilation(model, on("cpu"))
    loaded = programs.load(Program.stored(stored.compiled.programs[0]), host.selection)
    check(nnhal.CompiledModel(model, host.open(loaded).instance()))


def test_inspect_lists_the_program(tmp_path, capsys):
    nnhal.compile(network(), options=on("cpu")).save(path := tmp_path / "m.nnhal")
    assert main(["inspect", str(path), "--program", "--device", "cpu", "--no-fallback"]) == 0
    printed = capsys.readouterr().out
    for line in (
        "input 'x': %0 float32[n, 3]",
        "int64[n] = iota [n]  # iota_0",
        "check 'x is too large'",
        "for the host, once for each set of sizes",
        "float32[n, 40] = Linear (%",
        "  branch ",
        "prepared: partition ",
    ):
        assert line in printed


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "m.nnhal"
    nnhal.compile(network(), options=on("cpu")).save(path)
    return path


def forged(path, change):
    metadata, tensors = container.read(path.read_bytes())
    tensors, compiled = dict(tensors), file.compiled_in(metadata, tensors)
    program, *constants = compiled.programs[0]
    change(data := program.data.copy())
    programs = [[file.Attachment.of(data), *constants]]
    file.attach(metadata, tensors, compiled._replace(programs=programs))
    container.write(other := path.with_name("forged.nnhal"), metadata, tensors)
    return other


def test_a_program_of_another_version_gives_way_to_the_model(saved):
    compiled = nnhal.compile(
        forged(saved, lambda data: data.view("u4").put(2, 99)), options=on("cpu")
    )
    check(compiled)
    assert "another version of the program format" in compiled.report.notes[0]


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([0, 1, 2, 5, 255, 2**31, 2**32 - 1]))
def test_a_forged_program_gives_a_result_or_a_typed_error(saved, position, word):
    path = forged(saved, lambda data: data.view("u4").put(position, word, mode="wrap"))
    try:
        compiled = nnhal.compile(path, options=on("cpu"))
        results = compiled.run({"x": normal(2, 3)}, deadline=2)
    except nnhal.Error as error:
        assert str(error)
    else:
        assert len(results) == 2 and str(compiled.report)
