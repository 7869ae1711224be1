"""Cells, against MindSpore itself. `make test-mindspore` runs these."""

import math
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import nnhal
from tests.hal.graphs import on
from tests.mindspore_adapter import cases, recorded
from tests.mindspore_adapter.test_recorded import assert_distributed_alike, assert_matches

pytestmark = pytest.mark.slow
ms = pytest.importorskip("mindspore")
from tests.mindspore_adapter import cells  # noqa: E402

DOCS = Path(__file__).parents[2] / "docs"


def tensors(case, call=0, dynamic=False):
    return tuple(map(ms.Tensor, cases.inputs_of(case, call, dynamic).values()))


def assert_same(found, expected):
    assert_matches(*([x.asnumpy() for x in recorded.flattened(y)] for y in (found, expected)))


@pytest.mark.parametrize("case", ["Cnn", "Encoder", "Decoder", "nn.LSTM(8, 3)(tokens)"])
def test_a_cell_runs_wholly_on_cpu_at_any_size(case):
    cell, (name,) = cells.cell_of(case), cases.names_in(case)
    free = {axis: size for axis, size in enumerate(cases.SHAPES[name]) if isinstance(size, str)}
    compiled = nnhal.compile(cell, tensors(case), dynamic_shapes={name: free}, options=on("cpu"))
    for call in range(2):
        assert_same(compiled(*tensors(case, call, True)), cell(*tensors(case, call, True)))
    assert {partition.device for partition in compiled.report.partitions} == {"cpu"}


@pytest.mark.parametrize("case", ["Cnn", "Encoder"])
def test_a_cell_of_fixed_sizes_is_one_partition(case):
    cell = cells.cell_of(case)
    compiled = nnhal.compile(cell, tensors(case), options=on("cpu"))
    assert_same(compiled(*tensors(case, 1)), cell(*tensors(case, 1)))
    assert [partition.device for partition in compiled.report.partitions] == ["cpu"]


class Nested(ms.nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense, self.offset = ms.nn.Dense(4, 2), 1.0

    def construct(self, pair, named, scale=1.0, mask=None, *, bias):
        y = self.dense(pair[0] * scale + named["z"]) + self.offset
        return {"z": y, "a": (pair[1] + bias, [y * 2]), "none": mask}


def test_a_call_is_shaped_like_the_cells():
    cell, (x, y) = Nested(), tensors("x, y")
    args, kwargs = ([x, y], {"z": x * y}, 3.0), {"bias": y * 2}
    compiled = nnhal.compile(cell, args, kwargs)
    found, expected = compiled(*args, **kwargs), cell(*args, **kwargs)
    assert list(found) == ["z", "a", "none"] and found.pop("none") is expected.pop("none")
    assert_same(found, expected)
    with pytest.raises(nnhal.InvalidArgumentError, match=r"scale became the constant 3\.0"):
        compiled(*args[:2], 2.0, **kwargs)


def test_converting_again_sees_what_has_changed_and_changes_nothing():
    cell, (x, y) = Nested(), tensors("x, y")
    args, kwargs = ([x, y], {"z": x}), {"bias": y}
    first = nnhal.compile(cell, args, kwargs)
    before = cell(*args, **kwargs)["z"]
    cell.offset = 5.0
    cells.randomized(cell)
    second = nnhal.compile(cell, args, kwargs)
    assert_same(second(*args, **kwargs)["z"], cell(*args, **kwargs)["z"])
    assert_same(first(*args, **kwargs)["z"], before)
    assert list(cell.parameters_dict()) == ["dense.weight", "dense.bias"]


def test_layers_of_mint():
    """MindSpore has no kernels for them on a CPU, so its other layers stand in."""
    new, old = ms.mint.nn, ms.nn
    ours = old.SequentialCell(new.Conv2d(4, 3, 3), new.Dropout(0.5), new.GELU(), new.Linear(4, 2))
    conv = old.Conv2d(4, 3, 3, pad_mode="valid", has_bias=True)
    theirs = old.SequentialCell(conv, old.GELU(False), old.Dense(4, 2))
    (image,) = tensors("image")
    compiled = nnhal.compile(cells.randomized(ours), (image,), options=on("cpu"))
    assert_same(compiled(image), cells.randomized(theirs)(image))


class Noise(ms.nn.Cell):
    def construct(self, x):
        like = ms.mint.randn_like(x), ms.mint.rand_like(x)
        return *like, ms.mint.randn(9000), ms.mint.rand(9000), ms.mint.randint(-2, 3, (9000,))


def test_random_operators_of_mint():
    x, dice = np.zeros(9000, np.float32), np.random.default_rng(0)
    found = nnhal.compile(Noise(), (x,), options=nnhal.Options(seed=0))(x)
    floats = [draw(9000, np.float32) for draw in (dice.standard_normal, dice.random) * 2]
    for pair in zip(found, [*floats, dice.integers(-2, 3, 9000)], strict=True):
        assert_distributed_alike(*pair)


def test_arrays_and_free_sizes_serve_as_examples():
    cell, (image,) = cells.cell_of("Cnn"), tensors("Cnn", 1, True)
    free = ms.Tensor(shape=[None, 4, None, None], dtype=ms.float32)
    for example in (free, image.asnumpy()):
        found = nnhal.compile(cell, (example,))(image.asnumpy())
        assert_matches([found], [cell(image).asnumpy()])


class Unexportable(ms.nn.Cell):
    def construct(self, x):
        return ms.Tensor(np.sort(x.asnumpy()))


def test_refusals_leave_the_cell_and_the_process_as_they_were(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cell, level = cells.cell_of("Training"), ms.get_context("jit_syntax_level")
    with pytest.raises(nnhal.UnsupportedError, match=r"set_train\(False\)"):
        nnhal.convert(cell, tensors("Training"))
    with pytest.raises(nnhal.InvalidArgumentError, match=r"construct\(image\).*example inputs"):
        nnhal.convert(cell)
    with pytest.raises(nnhal.UnsupportedError, match="MindSpore cannot export"):
        nnhal.convert(Unexportable(), tensors("x"))
    assert cell.training and ms.get_context("jit_syntax_level") == level


def test_a_custom_primitive_with_several_outputs():
    import nnhal_mindspore
    from nnhal import ops

    @ops.custom("tests.mindspore")
    class Picks(ops.Operator):
        scale: float
        picks: tuple[int, ...] = (0,)
        mappings = (ops.Mapping("mindspore", "Picks"),)

        def infer(self, x):
            return x, x.with_shape([*x.shape[:-1], len(self.picks)])

        def reference(self, x):
            return x * self.scale, x[..., self.picks]

    cell, (x,) = (
        cells.Calling(nnhal_mindspore.custom_primitive(Picks)(scale=2, picks=(3, 0))),
        tensors("x"),
    )
    expected = [x.asnumpy() * 2, x.asnumpy()[..., [3, 0]]]
    assert_matches([y.asnumpy() for y in cell(x)], expected)
    compiled = nnhal.compile(cell, (x,), dynamic_shapes=[[{0: "n"}]])
    assert_matches(compiled(x.asnumpy()), expected)


def test_a_custom_primitive_with_an_optional_input_that_has_no_axes():
    import nnhal_mindspore
    from nnhal import ops

    @ops.custom("tests.mindspore")
    class Total(ops.Operator):
        mappings = (ops.Mapping("mindspore", "Total"),)

        def infer(self, x, y, scale=None):
            assert scale is None or scale.dtype == x.dtype
            return x.with_shape([])

        def reference(self, x, y, scale=1):
            return (x * y * scale).sum()

    total, (x, y) = nnhal_mindspore.custom_primitive(Total)(), tensors("x, y")
    for inputs in ((x, y), (x, y, ms.Tensor(3.0)), (y, y)):
        expected = np.sum(math.prod(each.asnumpy() for each in inputs))
        cell = cells.Calling(total)
        for run in (cell, cell.compile_and_run, nnhal.compile(cell, inputs)):
            found = run(*inputs).asnumpy()
            assert found.shape == () and found == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("page", ["custom-operator-tutorial.md", "mindspore.md"])
def test_the_documented_cell_gives_its_results(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    (script := tmp_path / "example.py").write_text(next(b for b in blocks if "nn.Cell" in b))
    names = runpy.run_path(str(script))
    compiled, cell, x = names["compiled"], names.get("block") or names["net"], names["x"]
    assert_same(compiled(x), cell(x))
    assert [partition.device for partition in compiled.report.partitions] == ["cpu"]
    assert ("example.DeformConv" in [op.type for op in compiled.model.ops]) == ("block" in names)


def test_the_command_verifies_a_file_against_mindspore(tmp_path, capsys):
    from nnhal.cli.main import main

    (path := tmp_path / "cnn.mindir").write_bytes(recorded.exported("Cnn"))
    assert main(["verify", str(path), "--device", "cpu", "--against", "source"]) == 0
    assert f"MindSpore {ms.__version__}" in capsys.readouterr().out
