import json
import re

import numpy as np
import pytest

from nnhal.cli.main import main
from nnhal_reference import ReferenceDriver
from tests.hal.graphs import model_of, normal


def network(b, x):
    with b.source("head"):
        return b.sin(b.tanh(b.linear(x, normal(4, 3))))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model_of(network, x=["n", 3]).save("m.nnhal")
    np.save("x.npy", normal(2, 3))


@pytest.fixture
def nnhal(capsys):
    def run(line, status=0):
        assert main([*line.split(), "--json"]) == status
        out, err = capsys.readouterr()
        return err if status == 2 else json.loads(out)

    return run


def test_devices_lists_the_usable_and_explains_the_rest(nnhal, device):
    device(devices=lambda self: [])
    result = nnhal("devices")
    cpu = next(entry for entry in result["devices"] if entry["name"] == "cpu")
    assert cpu["library"].endswith("libnnhal_cpu.so")
    assert "found no device" in result["unavailable"]["picky"]


def test_convert_then_inspect(nnhal):
    assert nnhal("convert m.nnhal -o copy.nnhal")["operators"] == 3
    result = nnhal("inspect copy.nnhal --device reference")
    assert result["inputs"][0]["shape"] == ["n", 3]
    assert result["ops"][0] == {"name": "linear_0", "type": "Linear", "source": "head"}
    assert result["report"]["partitions"][0]["device"] == "reference"


@pytest.mark.parametrize("given", ["x.npy", "x=x.npy", "all.npz"])
def test_run_reads_and_writes_numpy_files(nnhal, given):
    np.savez("all.npz", x=normal(2, 3))
    result = nnhal(f"run m.nnhal --input {given} -o out.npz")
    assert result["report"]["partitions"][0]["device"] == "cpu"
    expected = np.sin(np.tanh(normal(2, 3) @ normal(4, 3).T))
    np.testing.assert_allclose(np.load("out.npz")["y0"], expected, atol=1e-6)


def test_bench_does_not_fall_back_unless_asked(nnhal, device):
    device(takes=lambda node: node.op.name != "Sin")
    assert "sin_0 (head)" in nnhal("bench m.nnhal --device picky --runs 3", status=2)
    result = nnhal("bench m.nnhal --device picky --runs 3 --fallback --size n=5")
    assert result["runs"] == 3
    assert [entry["device"] for entry in result["report"]["partitions"]] == ["picky", "cpu"]


@pytest.mark.parametrize("only_when_fused", [False, True])
def test_verify_names_the_first_operator_that_diverges(nnhal, device, only_when_fused):
    def execute(self, graph, inputs, outputs, execution):
        ReferenceDriver.execute(self, graph, inputs, outputs, execution)
        if not (only_when_fused and graph.nodes[0].output in graph.outputs):
            for value, output in zip(graph.outputs, outputs, strict=True):
                output *= 1 if value is graph.nodes[0].output else 1.01

    assert nnhal("verify m.nnhal --device cpu")["devices"] == ["cpu"]
    device(execute=execute)
    result = nnhal("verify m.nnhal --device picky", status=1)
    assert result["first_divergence"]["ops"] == ["tanh_0"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run gone.nnhal", "cannot read gone.nnhal"),
        ("run x.npy", "is not a model"),
        ("run m.nnhal --input x=gone.npy", "cannot read gone.npy"),
        ("run m.nnhal --input m.nnhal", "not a whole .npy"),
        ("run m.nnhal --input x=[[1,2]]", "expected float32[n, 3]"),
        ("run m.nnhal --input z=x.npy", "unknown input 'z'"),
        ("run m.nnhal --input x.npy -o no/out.npz", "cannot write"),
        ("run m.nnhal --size k=2", "(n)"),
        ("run m.nnhal --threads 0", "threads"),
        ("run m.nnhal --precision fast", "'exact' or 'relaxed'"),
        ("verify m.nnhal --device npu", "no driver 'npu'"),
        ("convert m.nnhal no/copy.nnhal", "cannot write"),
    ],
)
def test_bad_input_exits_2_with_a_message(nnhal, line, message):
    assert message in nnhal(line, status=2).splitlines()[-1]


def test_convert_with_a_device_ships_partitions(nnhal):
    nnhal("convert m.nnhal ready.nnhal --device cpu")
    assert nnhal("run ready.nnhal --device cpu")["report"]["cache"] == "hit"


def test_inspect_draws_each_operator_in_its_devices_colour_and_escapes_text(
    nnhal, device, tmp_path
):
    device(support=lambda self, _, settings, graph: ["<b>never</b>"] * len(graph.nodes))
    nnhal("inspect m.nnhal --html m.html --device picky --op-device Sin=reference")
    page = (tmp_path / "m.html").read_text()
    fills = dict(pair[::-1] for pair in re.findall(r'fill="(#\w+)"><title>(\w+)', page))
    assert fills["linear_0"] == fills["tanh_0"] != fills["sin_0"]
    assert "&lt;b&gt;never" in page and "<b>" not in page
