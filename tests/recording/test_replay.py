import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal.cli.main import main
from nnhal_conformance.replay.recording import Recording
from tests.custom.definitions import blended
from tests.recording.subjects import IMAGES, Wary, WrongTanh, network, normal

FIXTURE = Path(__file__).parent / "version_1"
SUBJECTS = "tests.recording.subjects"


def matches(report, against="recording"):
    return [match for call in report["calls"] for match in call[f"against_{against}"]]


def test_a_recording_of_version_1_still_replays(replay):
    status, report = replay("cpu", "--compare", "reference", source=FIXTURE)
    assert (status, report["device"], report["first_divergence"]) == (0, "cpu", None)
    for against in ("recording", "reference"):
        assert [match["passed"] for match in matches(report, against)] == [True] * 4


def test_what_a_driver_refuses_is_decomposed(saving, replay):
    with saving(network(), forward="cpu") as compiled:
        compiled(IMAGES)
    core = ("--driver", "tests.conformance.drivers:CoreOnly", "--no-fallback")
    status, report = replay("mutant", *core)
    assert (status, report["fallback"]) == (0, {})
    assert "softmax_0" in report["refused"]
    assert [match["passed"] for match in matches(report)] == [True]
    # Softmax is the only user of the kernel that this one gets wrong.
    wrong = ("--driver", "tests.conformance.drivers:WrongExp", "--compare", "reference")
    found = replay("mutant", *wrong)[1]["first_divergence"]
    assert (found["ops"], found["type"]) == (["softmax_0"], "Exp")


def test_the_rest_falls_back_but_never_all_of_it(saving, replay):
    with saving(network(), forward="cpu") as compiled:
        compiled(IMAGES)
    tiny = ("mutant", "--driver", "tests.conformance.drivers:Tiny")
    status, report = replay(*tiny)
    assert report["fallback"]["conv_0"] == "cpu" and "tanh_0" not in report["fallback"]
    assert (status, [match["passed"] for match in matches(report)]) == (1, [False])
    status, message = replay(*tiny, "--no-fallback")
    assert (status, "conv_0" in message) == (2, True)
    status, message = replay("sample")
    assert (status, "can run no operator" in message) == (2, True)


def test_a_planted_fault_becomes_a_case_of_one_operator(saving, registered, replay, capsys):
    with saving(network(), forward=registered(WrongTanh())) as compiled:
        compiled(IMAGES)
    status, report = replay("mutant", "--driver", f"{SUBJECTS}:WrongTanh", "--compare", "reference")
    found = report["first_divergence"]
    assert (status, found["ops"], found["type"]) == (1, ["tanh_0"], "Tanh")
    case = nnhal.load(Path(found["case"]) / "model.nnhal")
    assert [op.type for op in case.ops] == ["Tanh"]
    assert case.inputs[0].shape == (1, 1, 1, 3)
    assert main(shlex.split(found["command"])[1:]) == 1
    capsys.readouterr()
    assert main(["conform", "--device", "cpu", "--repeat", found["case"], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["passed"] == 1


def test_a_fault_that_needs_an_earlier_call_is_named(saving, replay):
    with saving(network("n"), forward="cpu") as compiled:
        compiled(IMAGES[:1]), compiled(IMAGES)
    status, report = replay("mutant", "--driver", f"{SUBJECTS}:StaleTanh", "--compare", "reference")
    found = report["first_divergence"]
    assert (status, found["ops"], found["type"], found["case"]) == (1, ["tanh_0"], "Tanh", "")
    assert "only after the calls before it" in found["message"]
    assert shlex.split(found["command"])[:2] == ["nnhal", "replay"]


def test_a_float32_recording_finds_the_fault_of_a_float16_device(saving, replay):
    with saving(network(), precision="relaxed") as compiled:
        compiled(IMAGES)
    _, report = replay("mutant", "--driver", f"{SUBJECTS}:WrongHalves", "--compare", "reference")
    found = report["first_divergence"]
    assert (found["ops"], found["type"]) == (["conv_0"], "Conv")
    assert main(shlex.split(found["command"])[1:]) == 1


def test_an_option_for_another_driver_is_refused(replay):
    status, message = replay("sample", "--driver-option", "sampel.memory_mb=1", source=FIXTURE)
    assert (status, "sampel.memory_mb is not for" in message) == (2, True)


def test_a_fault_of_fusion_keeps_both_operators(saving, folder, tmp_path, capsys):
    with saving(network()) as compiled:
        compiled(IMAGES)
    device = ["--device", "mutant", "--driver", f"{SUBJECTS}:WrongFusion"]
    flags = ["--compare", "reference", "--failures", str(tmp_path)]
    assert main(["replay", str(folder), *device, *flags]) == 1
    assert "first to diverge: conv_1, clamp_0 (Conv, Clamp)" in capsys.readouterr().out


def test_a_driver_that_kills_the_process_leaves_its_last_call(folder, program, replay):
    script = f"""
import nnhal
from {SUBJECTS} import IMAGES, Lethal, network
nnhal.driver.register(Lethal())
own = {{"saver": {{"output_dir": {str(folder)!r}, "forward": "lethal"}}}}
nnhal.compile(network(), options=nnhal.Options(devices=["saver"], driver_options=own))(IMAGES)
"""
    root = Path(__file__).parent.parent.parent
    assert subprocess.run([sys.executable, "-c", script], cwd=root).returncode == -9
    assert "execute: NNHAL_OK (0); the recorded call never returned" in program().stdout
    status, report = replay("lethal", "--driver", f"{SUBJECTS}:Lethal", "--compare", "reference")
    last = report["calls"][-1]
    assert (last["function"], last["status"]) == ("execute", "crashed")
    assert last["recorded_status"] == "no return"
    assert (status, report["first_divergence"]["ops"]) == (1, ["conv_1"])


def test_a_custom_operator_replays_without_its_package(saving, folder, program, replay):
    with saving(blended(), forward="reference") as compiled:
        compiled(normal(4, 3))
    assert 'NNHAL_OP_CUSTOM, "tests", "Blend", 3' in (folder / "saver_output.c").read_text()
    assert "refuses operation 1, Blend (blend_0)" in program().stdout
    # The worker has not imported the definition.
    status, report = replay("cpu", "--no-fallback", "--compare", "reference")
    assert (status, list(report["refused"])) == (0, ["blend_0"])
    assert [match["passed"] for match in matches(report)] == [True, True]


def test_nothing_in_the_folder_is_run(saving, registered, replay, folder, tmp_path, monkeypatch):
    registered(Wary())
    monkeypatch.setattr(Wary, "prepare", Wary.__base__.prepare)
    options = {"wary": {"speed": 7, "plugin": "evil.so"}}
    for _ in range(2):
        with saving(network(), options, forward="wary", cache_dir=tmp_path / "cache") as compiled:
            compiled(IMAGES)
    for name in ("numpy.py", "sitecustomize.py", "saver_output.c", "evil.so"):
        (folder / name).write_text("raise SystemExit(3)")
    status, report = replay("wary", "--driver", f"{SUBJECTS}:Wary")
    assert "import_partition" in [call["function"] for call in report["calls"]]
    assert (status, report["withheld_options"], len(matches(report))) == (0, ["plugin"], 1)
    monkeypatch.chdir(folder)
    library = str(nnhal.driver.OpenDevice("cpu").info.library)
    assert replay("cpu", "--driver", library, source=".")[0] == 0


def test_a_replay_on_the_saver_spares_the_recording(saving, folder, replay):
    saving(network())(IMAGES)
    status, message = replay("saver", "--driver-option", f"output_dir={folder}")
    assert (status, "would move" in message) == (2, True)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("params.bin", lambda data: data[:-1], "params.bin is truncated"),
        ("params.bin", lambda data: b"", "params.bin is truncated"),
        ("params.bin", lambda data: data[:-1] + b"\x55", "params.bin is damaged"),
        ("params.bin", lambda data: data[:14] + b"x" + data[15:], "not the data of this"),
        ("params.bin", None, "cannot read"),
        ("record.jsonl", lambda data: data[:100], "record.jsonl is truncated"),
        ("record.jsonl", lambda data: data[: data.rindex(b"\n{") + 1], "record.jsonl is truncated"),
        ("record.jsonl", lambda data: data.replace(b"Tanh", b"Sinh"), "record.jsonl is damaged"),
        ("record.jsonl", lambda data: data.replace(b'on":1', b'on":3', 1), "has version 3"),
        ("record.jsonl", None, "has no record.jsonl"),
    ],
)
def test_damage_gets_one_message(folder, replay, name, change, message):
    path = shutil.copytree(FIXTURE, folder) / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    status, printed = replay("cpu")
    assert (status, printed.count("\n")) == (2, 1)
    assert message in printed and str(folder) in printed


def test_an_unfinished_entry_is_no_damage(folder):
    with (shutil.copytree(FIXTURE, folder) / "record.jsonl").open("ab") as file:
        file.write(b'{"entry":"exec')
    assert Recording(folder).calls == Recording(FIXTURE).calls


def places(item):
    for key in item if isinstance(item, dict) else range(len(item)):
        yield item, key
        if isinstance(item[key], dict | list):
            yield from places(item[key])


@settings(max_examples=150)
@given(st.data(), st.sampled_from([None, -1, 0, 1, 5, 2**70, 0.5, "", "If", [], [0], {}, True]))
def test_a_forged_record_with_right_checksums_gets_a_typed_error(tmp_path_factory, data, value):
    fixture = FIXTURE.with_name(data.draw(st.sampled_from(["version_1", "version_2"])))
    folder = shutil.copytree(fixture, tmp_path_factory.mktemp("forged"), dirs_exist_ok=True)
    header, *entries = map(json.loads, (fixture / "record.jsonl").read_text().splitlines())
    found = list(places(entries))
    owner, key = found[data.draw(st.integers(0, len(found) - 1))]
    owner[key] = value
    lines, header["checksum"] = [json.dumps(entry).encode() + b"\n" for entry in entries], 0
    for line in lines:
        header["checksum"] = xxhash.xxh3_64_intdigest(line, header["checksum"])
    header["size"] = 256 + sum(map(len, lines))
    (folder / "record.jsonl").write_bytes(f"{json.dumps(header):255}\n".encode() + b"".join(lines))
    try:
        recording = Recording(folder)
        for call in recording.calls.values():
            if call.graph:
                recording.graph(call)
            elif call.runs:
                assert recording.setup(call).threads > 0
                recording.arrays(call.inputs, recording.graph(call).inputs)
    except nnhal.Error as error:
        assert str(folder) in str(error)
