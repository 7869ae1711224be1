"""Drivers behind `nnhal-agent`, which local commands start."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import nnhal
import nnhal_cpu
import nnhal_sample
from nnhal.cli.main import main
from nnhal.driver import AgentLost, RemoteDriver, code_digest, unregister
from nnhal.driver.remote import wire
from nnhal_conformance.cases.catalog import select
from nnhal_conformance.running.checker import Checker
from nnhal_conformance.running.results import Remote, Target
from tests.conformance import agents
from tests.conformance.agents import AGENT
from tests.hal.graphs import model_of, normal

LIBRARIES = {"cpu": nnhal_cpu.driver().library, "sample": nnhal_sample.driver().library}


def line(*words):
    return shlex.join(map(str, words))


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    library, source = tmp_path_factory.mktemp("faulty") / "faulty.so", Path(__file__).parent
    flags = ["-shared", "-fPIC", "-I", nnhal.get_include(), "-ldl", "-lm"]
    subprocess.run(["cc", source / "faulty.c", "-o", library, *flags], check=True)
    return lambda fault, inner="cpu": line(
        "env", f"FAULT={fault}", f"INNER={LIBRARIES[inner]}", AGENT, library
    )


@pytest.fixture
def relayed(tmp_path):
    return lambda fault: line(sys.executable, "-IS", agents.__file__, fault, tmp_path / "m", AGENT)


def results_of(command, device, names, timeout=60):
    checker = Checker(Target(device, remote=Remote(command, timeout)))
    try:
        return [checker.check(spec.draw(0)[0]) for spec in select(names=names)]
    finally:
        unregister(device)
        checker._remote.close()


@pytest.fixture
def conform(tmp_path, capfd):
    def run(command, *flags):
        fixed = ["--json", "--failures", str(tmp_path), "--case", "Neg/int8/0"]
        status = main(["conform", "--device", "cpu", "--remote", command, *fixed, *flags])
        printed = capfd.readouterr()
        return status, json.loads(printed.out) if status < 2 else printed.err

    return run


def test_a_sound_driver_passes_each_check_though_it_prints(faulty):
    checks = "concurrency export context execution deadline cancellation tuning malformed leaks"
    names = [f"Linear/float32/1/{check}" for check in checks.split()]
    results = results_of(faulty("none"), "cpu", names)
    assert [(result.outcome, result.message) for result in results] == [("passed", "")] * 9


def test_a_driver_with_memory_and_fences_passes_their_checks():
    names = [f"Add/float32/0/memory_{check}" for check in ("copy", "map", "import", "export")]
    names += [f"Add/float16/0/{check}" for check in ("buffers", "fences", "in_place")]
    results = results_of(line(AGENT, LIBRARIES["sample"]), "sample", names)
    assert [(result.outcome, result.message) for result in results] == [("passed", "")] * 7


@pytest.mark.parametrize(
    ("fault", "case", "words"),
    [
        ("wrong", "Neg/float32/1", "the output"),
        ("past", "Neg/float32/1", "wrote past the end of an output"),
        ("before", "Neg/float32/1", "wrote before the start of an output"),
        ("input", "Neg/float32/1", "changed an input"),
        ("late", "Neg/float32/1", "changed a buffer of an earlier run"),
        ("rounding", "Neg/float32/1", "another rounding mode"),
        pytest.param("leak", "Neg/float32/0/leaks", "each run leaks", marks=pytest.mark.slow),
        ("signal", "Neg/float32/0/execution", "wrote to the signal"),
        ("early", "Neg/float32/0/deadline", "gave up before the deadline"),
        ("short", "Add/float32/0/memory_copy", "a copy's target"),
        ("impatient", "Add/float16/0/fences", "wait"),
    ],
)
def test_a_fault_on_the_device_is_found(faulty, fault, case, words):
    device = "sample" if case.startswith("Add") else "cpu"
    (result,) = results_of(faulty(fault, device), device, [case])
    assert result.outcome == "failed" and words in result.message


def test_a_read_past_the_end_is_a_crash(faulty):
    with pytest.raises(AgentLost, match="Segmentation fault\\)\nchatter"):
        results_of(faulty("reads"), "cpu", ["Neg/float32/1"])


def test_a_hang_is_the_drivers_and_silence_the_connections(faulty, relayed):
    for command, cause in ((faulty("hang"), "hung"), (relayed("stall"), "disconnected")):
        with pytest.raises(AgentLost) as raised:
            results_of(command, "cpu", ["Neg/int8/0"], timeout=2.5)
        assert raised.value.cause == cause


def test_a_crash_is_a_result_that_its_command_repeats(conform, faulty, monkeypatch):
    monkeypatch.setattr("nnhal_conformance.running.shrinking.DrawnShrinker.shrink", lambda _: None)
    status, report = conform(command := faulty("crash"))
    assert (status, report["crashed"], report["repeated"]) == (1, 1, 0)
    failure = report["failures"][0]
    assert "Aborted" in failure["message"] and command in shlex.split(failure["command"])


def test_a_banner_and_noise_are_skipped(relayed):
    assert results_of(relayed("noise"), "cpu", ["Neg/int8/0"])[0].outcome == "passed"


def test_a_case_runs_again_after_a_lost_connection(conform, relayed):
    status, report = conform(relayed("drop-once"))
    assert (status, report["passed"], report["repeated"]) == (0, 1, 1)


@pytest.mark.slow
def test_a_connection_that_keeps_changing_bytes_ends_the_run(conform, relayed):
    status, message = conform(relayed("flip"))
    assert status == 2 and "does not match its checksum" in message


def test_a_terminal_is_made_raw():
    script = "import pty, sys; pty.spawn(sys.argv[1:])"
    command = line(sys.executable, "-ISc", script, AGENT)
    assert results_of(command, "cpu", ["Neg/int8/0"])[0].outcome == "passed"


def test_a_command_that_gives_no_agent_is_named(relayed, tmp_path):
    commands = {
        "": "it is empty",
        "'": "No closing quotation",
        str(tmp_path / "absent"): "No such file",
        "sh -c 'echo Welcome; echo denied >&2; exit 255'": "status 255 before.*\nWelcome\ndenied",
        line(AGENT, tmp_path / "absent.so"): "cannot read",
        line(AGENT, __file__): "cannot load a driver",
        relayed("newlines"): "must pass all bytes unchanged",
    }
    for command, words in commands.items():
        with pytest.raises(nnhal.Error, match=words):
            RemoteDriver(command)
    with pytest.raises(AgentLost, match="started no nnhal-agent"):
        RemoteDriver("cat", timeout=0.1)


def test_the_agent_ends_with_its_host_and_knows_a_library_as_the_host_does():
    with RemoteDriver(line(AGENT, LIBRARIES["sample"])) as driver:
        assert code_digest(driver) == code_digest(nnhal_sample.driver())
        with pytest.raises(nnhal.InvalidArgumentError, match="is 'sample', not 'cpu'"):
            driver.device_named("cpu")
    assert driver._connection._process.returncode == 0


@pytest.fixture
def command(tmp_path, capsys):
    model = model_of(lambda b, x: b.tanh(b.linear(x, normal(8, 16))), x=["rows", 16])
    model.save(path := tmp_path / "m.nnhal")

    def run(name, remote, *flags):
        status = main([name, str(path), "--remote", remote, "--json", *flags])
        printed = capsys.readouterr()
        return status, json.loads(printed.out) if status < 2 else printed.err

    return run


def test_verify_runs_the_model_on_the_remote_device(command, faulty):
    status, result = command("verify", AGENT)
    assert (status, result["devices"], result["constant_outputs"]) == (0, ["cpu"], [])
    status, result = command("verify", faulty("wrong"))
    assert status == 1 and result["first_divergence"]["type"] == "Linear"
    status, message = command("verify", faulty("crash"))
    assert status == 2 and "Aborted" in message


def test_bench_reports_the_devices_own_time(command, monkeypatch):
    ask = RemoteDriver._ask
    monkeypatch.setattr(RemoteDriver, "_ask", lambda *a: time.sleep(0.02) or ask(*a))
    status, result = command("bench", AGENT, "--runs", "5", "--threads", "1")
    assert (status, result["runs"], result["untimed_devices"]) == (0, 5, [])
    assert 0 < result["p10_ms"] < 20


@seed(0)
@settings(max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(st.binary(max_size=30), st.binary(max_size=90))), st.integers(1, 200))
def test_frames_are_found_in_any_noise_and_any_pieces(parts, size):
    stream = b"".join(noise + wire.frame(tag, body) for tag, (noise, body) in enumerate(parts))
    parser, pieces = wire.FrameParser(), range(0, len(stream), size)
    found = [frame for start in pieces for frame in parser.feed(stream[start : start + size])]
    assert found == [(tag, body) for tag, (_, body) in enumerate(parts)]
