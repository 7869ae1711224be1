import argparse
import json
import os
import re

import numpy as np
import pytest

from nnhal import Builder, Options
from nnhal.cli import flags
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


def test_bench_times_each_device_alone(nnhal, device):
    ran = []

    def execute(self, graph, *others):
        ran.append(len(graph.nodes))
        ReferenceDriver.execute(self, graph, *others)

    device(execute=execute)
    result = nnhal("bench m.nnhal --device cpu --device picky --runs 3")
    assert [(name, x["runs"]) for name, x in result["devices"].items()] == [
        ("cpu", 3),
        ("picky", 3),
    ]
    assert result["median_ms"] == result["devices"]["cpu"]["median_ms"]
    assert ran == [3] * 5


def test_bench_times_the_split_where_a_device_cannot_run_the_model(device, capsys):
    device(takes=lambda node: node.op.name != "Sin")
    assert main(["bench", "m.nnhal", "--device", "picky,cpu", "--runs", "2"]) == 0
    _, alone, split, refusal, reason, *_ = capsys.readouterr().out.splitlines()
    assert alone.startswith("cpu ") and split.startswith("picky + cpu") and "picky, cpu" in split
    assert refusal.startswith("not timed alone, picky") and "sin_0 (head)" in reason


def test_the_profile_names_the_layers_of_the_source(nnhal, capsys, tmp_path):
    assert main(["run", "m.nnhal", "--trace", "t.json"]) == 0
    assert re.search(r"cpu +Linear +head\n", capsys.readouterr().out)
    assert '"head (Linear)"' in (tmp_path / "t.json").read_text()
    assert nnhal("run m.nnhal --profile")["report"]["profile"][0]["layers"] == ["head"]

    def fused(b, x):
        with b.source("turn"):
            weights = b.transpose(b.constant(normal(3, 4)), perm=[1, 0])
        with b.source("dense;dense/bias"):
            y = b.linear(x, weights)
        with b.source("gate"):
            gate = b.sigmoid(y)
        with b.source("gain"):
            return b.mul(y, gate)

    model_of(fused, x=[2, 3]).save("fused.nnhal")
    assert main(["run", "fused.nnhal", "--profile"]) == 0
    shown = capsys.readouterr().out
    assert re.search(r"cpu +Linear +dense\n", shown)
    assert re.search(r"cpu +Silu +gate \+ gain\n", shown)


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


def test_verify_allows_for_what_rounding_does_to_a_sum_near_zero(nnhal, device):
    weights, x = normal(40, 256), normal(50, 256, seed=1)
    # The first rows are all but orthogonal to the first weights.
    x[:5] -= np.outer(x[:5] @ weights[0], weights[0] / (weights[0] @ weights[0]))
    assert np.abs((x @ weights.T) / (x.astype("f8") @ weights.T) - 1).max() > 0.1
    model_of(lambda b, x: b.log(b.abs(b.linear(x, weights))), x=[50, 256]).save("log.nnhal")
    np.save("x.npy", x)
    result = nnhal("verify log.nnhal --device cpu --input x.npy")
    assert 0 < sum(result["ill_conditioned"].values()) < 10
    nnhal("verify log.nnhal --device cpu --input x.npy --tolerance 1e-4", status=1)

    def execute(self, graph, inputs, outputs, execution):
        ReferenceDriver.execute(self, graph, inputs, outputs, execution)
        outputs[graph.outputs.index(graph.nodes[-1].output)][9, 9] += 0.01

    device(execute=execute)
    result = nnhal("verify log.nnhal --device picky --input x.npy", status=1)
    assert result["first_divergence"]["type"] == "Log"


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
        ("run m.nnhal --input x=[[1,2,3],[1]]", "different lengths"),
        ("run m.nnhal --input x=[[1,2,null]]", "null as element 2"),
        ("run m.nnhal --input x=[[1,2,1e39]]", "1e+39 as element 2"),
        (f"run m.nnhal --input x=[{'1,' * 200}]", "not valid JSON"),
        (f"run m.nnhal --input {'x' * 300}", "not a file"),
        ("run m.nnhal --input x.npy --input x.npy", "no input left"),
        ("run m.nnhal -o y.csv", ".npz, .npy or .json"),
        ("run m.nnhal --size k=2", "(n)"),
        ("run m.nnhal --threads 0", "threads"),
        ("run m.nnhal --precision fast", "'exact' or 'relaxed'"),
        ("verify m.nnhal --device npu", "no driver 'npu'"),
        ("verify m.nnhal --against source", "no runtime but nnhal"),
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


@pytest.fixture
def pair():
    """Its outputs are its inputs, the first of which has "=" in its name."""
    inputs = {"a=b": ["n", 2], "x": ("int64", ["n"])}
    model_of(lambda b, first, second: [first, second], **inputs).save("pair.nnhal")


@pytest.mark.parametrize(
    "given",
    [
        "x=[7,8,9]",
        'x=[7.0,"8",9e0]',
        "[7,8,9] --input a=b=[[1,2],[3,4],[5,6]]",
        "x=lr=0.1/ids.npy",
        "x=ids.json",
        "x=unnamed.npz",
        "x=named.json",
        "named.json",
        "lr=0.1/ids.npy --input a=b=[[1,2],[3,4],[5,6]]",
        "unnamed.npz --input a=b=[[1,2],[3,4],[5,6]]",
        "both.npz",
    ],
)
def test_every_form_of_an_input_gives_its_values_and_sizes(nnhal, pair, tmp_path, given):
    os.mkdir("lr=0.1")
    np.save("lr=0.1/ids.npy", ids := np.array([7, 8, 9]))
    np.savez("unnamed.npz", ids), np.savez("both.npz", normal(3, 2), ids)
    (tmp_path / "ids.json").write_text("[7, 8, 9]\r\n", "utf-8-sig")
    (tmp_path / "named.json").write_text('{"x": [7, 8, 9]}', "utf-16")
    outputs = nnhal(f"run pair.nnhal --input {given}")["outputs"]
    assert (outputs["y0"]["shape"], outputs["y1"]["values"]) == ([3, 2], [7, 8, 9])


def test_a_long_json_input(nnhal, pair):
    ids = [2**62 + 1, *range(300)]
    outputs = nnhal(f"run pair.nnhal --input x={ids}".replace(", ", ","))["outputs"]
    assert outputs["y1"]["values"] == ids


@pytest.mark.parametrize("text", ['{"x": [1.5]}', '{"x": [1], "x": [2]}', f"[{2**63}]", "[1,]"])
def test_json_that_does_not_fit_is_refused(nnhal, pair, tmp_path, text):
    (tmp_path / "x.json").write_text(text)
    assert re.search("as element 0|not valid JSON", nnhal("run pair.nnhal --input x=x.json", 2))


def test_outputs_in_json_come_back_as_inputs(nnhal, pair, tmp_path):
    nnhal("run pair.nnhal --input a=b=[[0.1,NaN],[-Infinity,3]] --input x=[4,5] -o y.json")
    saved = json.loads((tmp_path / "y.json").read_text())
    assert saved == {"y0": [[float(np.float32(0.1)), "nan"], ["-inf", 3]], "y1": [4, 5]}
    (tmp_path / "x.json").write_text(json.dumps({"a=b": saved["y0"], "x": saved["y1"]}))
    assert nnhal("run pair.nnhal --input x.json")["outputs"]["y0"]["values"] == saved["y0"]


def test_numbers_are_printed_in_full(pair, capsys):
    given = ["--input", "a=b=[[2469134,0.1],[1.0000001,1e-9]]", "--input", f"x=[2469134,{2**60}]"]
    assert main(["run", "pair.nnhal", *given]) == 0
    printed = capsys.readouterr().out
    assert "2469134.0 0.1 1.0000001 1e-09" in printed and f"2469134 {2**60}" in printed


def test_convert_names_its_result_after_the_link(nnhal):
    os.rename("m.nnhal", "0a1b2c")
    os.symlink("0a1b2c", "model.bin")
    assert nnhal("convert model.bin")["path"] == "model.nnhal"
    assert nnhal("inspect model.nnhal")["ops"][0]["source"] == "head"


@pytest.mark.parametrize(
    "line",
    [
        "inspect loud.nnhal --ops",
        "run loud.nnhal",
        "bench loud.nnhal --runs 1",
        "verify loud.nnhal --device cpu",
        "run loud.nnhal --input x.npy",
        "run loud.nnhal --device picky --no-fallback",
    ],
)
def test_names_cannot_steer_the_terminal(capsys, device, line):
    device(takes=lambda node: False)
    b, name = Builder(), "é\x1b[2J\r\x9b\u202e"
    with b.source(name):
        b.output(f"y{name}", b.sin(b.input(name, "float32", [2])))
    b.build().save("loud.nnhal")
    main(line.split())
    printed = "".join(capsys.readouterr())
    assert r"é\x1b[2J\r\x9b\u202e" in printed and printed.replace("\n", "").isprintable()


def test_each_option_has_a_flag():
    line = (
        "--device a,b --device c --op-device Sin=a --no-fallback --precision RELAXED --threads 2 "
        "--tuning-mode auto --tuning-budget 1.5 --tuning-cache-dir t --cache-dir c --profile "
        "--require-certificates --certifier k.pub "
        "--driver-option a.n=[1] --certificate p --certificate q --priority low "
        "--preference throughput --isolation process --isolation-timeout 3"
    )
    flags.add_options(parser := argparse.ArgumentParser())
    assert flags.read_options(parser.parse_args([])) == Options()
    assert flags.read_options(parser.parse_args(line.split())) == Options(
        devices=["a", "b", "c"],
        op_devices={"Sin": "a"},
        fallback=False,
        precision="relaxed",
        threads=2,
        tuning_mode="auto",
        tuning_budget=1.5,
        tuning_cache_dir="t",
        cache_dir="c",
        profile=True,
        priority="low",
        driver_options={"a": {"n": [1]}},
        certificates=["p", "q"],
        require_certificates=True,
        certifiers=["k.pub"],
        preference="throughput",
        isolation="process",
        isolation_timeout=3,
    )
