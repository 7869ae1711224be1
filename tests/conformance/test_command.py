import json
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest

from nnhal import ops
from nnhal.cli.main import main
from nnhal_conformance.cases.catalog import Spec, select
from nnhal_conformance.reports.profiles import PROFILES
from nnhal_conformance.reports.summary import Summary
from nnhal_conformance.running import saving
from nnhal_conformance.running.results import Result
from tests.conformance import drivers


def saved(failure):
    return saving.load(Path(shlex.split(failure["command"])[-1]))[1]


def test_a_failure_is_shrunk_and_its_command_repeats_it(conform, capfd):
    status, report = conform(
        "tiles.WrongAbove1024", "--op", "Tanh", "--dtype", "float32", "--quick"
    )
    assert (status, report["crashed"], report["ok"]) == (1, 0, False)
    assert report["passed"] > 0 and report["failed"] == len(report["failures"]) > 1
    assert 1024 < saved(report["failures"][0]).inputs[0].size < 1100
    for failure in report["failures"][:2]:
        assert main([*shlex.split(failure["command"])[1:], "--failures", "failures", "--json"]) == 1
        assert json.loads(capfd.readouterr().out)["failed"] == 1
    folder = shlex.split(report["failures"][0]["command"])[-1]
    assert main(["conform", "--device", "reference", "--repeat", folder]) == 0


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_bad_fusion_is_shrunk_to_its_two_nodes(conform):
    _, report = conform("fusions.CastsCancel", "--op", "round_trip", "--quick")
    case = saved(report["failures"][0])
    assert [node.op.name for node in case.graph.nodes] == ["Cast", "Cast"]
    assert case.inputs[0].size <= 2


def test_a_crash_and_a_hang_are_results_and_the_run_goes_on(conform):
    cases = "Neg/int8/4,Abs/int8/0,Abs/int8/1,Floor/float32/0"
    status, report = conform("Fragile", "--case", cases, "--timeout", 3)
    assert status == 1
    assert [report[n] for n in ("passed", "failed", "crashed", "hung", "skipped")] == [
        1,
        0,
        2,
        1,
        1,
    ]
    crash = report["failures"][0]
    assert "Aborted" in crash["message"] and "chatter" in crash["message"]
    assert saved(crash).inputs[0].size == 1


def test_refusing_everything_earns_nothing_and_a_drivers_text_is_escaped(conform, tmp_path):
    page, junit = tmp_path / "page.html", tmp_path / "junit.xml"
    status, report = conform(
        "RefusesAll", "--op", "Neg", "--quick", "--html", page, "--junit", junit
    )
    assert (status, report["passed"], report["failed"]) == (1, 0, 0)
    assert "<script" not in page.read_text() and "&lt;script&gt;" in page.read_text()
    (suite,) = ElementTree.parse(junit).getroot()
    assert (int(suite.get("skipped")), suite.get("failures")) == (report["refused"], "1")
    assert suite.find("testcase/failure").get("message") == "nothing ran"


def test_a_drivers_text_cannot_steer_the_terminal(capfd):
    source = "tests.conformance.drivers:RefusesAll"
    main(["conform", "--device", "mutant", "--driver", source, "--case", "Neg/int8/0"])
    printed = capfd.readouterr().out
    assert "[bold]" in printed and "\x1b" not in printed


def test_devices_stand_side_by_side_and_an_unmet_profile_fails(tmp_path, capfd):
    flags = ["conform", "--device", "reference", "--device", "cpu", "--op", "Exp", "--quick"]
    assert main([*flags, "--json", "--html", str(tmp_path / "page.html")]) == 0
    report = json.loads(capfd.readouterr().out)
    assert [device["device"] for device in report["devices"]] == ["reference", "cpu"]
    assert report["passed"] == sum(device["passed"] for device in report["devices"])
    assert 'title="cpu: ' in (tmp_path / "page.html").read_text()
    assert main([*flags, "--profile", "core"]) == 1
    assert "the profile core is unmet in a run that is narrowed" in capfd.readouterr().out


def passes(cells, count=8):
    names = (f"{name}/{type}/{index}" for name, type in cells for index in range(count))
    return [(Spec.parse(name), Result("passed", digest=name.encode())) for name in names]


@pytest.mark.parametrize("name", PROFILES)
def test_a_profile_needs_a_whole_run_and_enough_cases_of_each_entry(name):
    cells = PROFILES[name].cells
    assert all(type in ops.OPERATORS[operator].case_types() for operator, type in cells)
    assert Summary(passes(cells)).verdict([name]) == ("passed", [])
    assert not Summary(passes(cells[1:]) + passes(cells[:1], 7)).meets(name)
    verdict, (reason,) = Summary(passes(cells), ["--case"]).verdict([])
    assert verdict == "limited" and "narrowed by --case" in reason


def test_a_driver_that_refuses_nearly_everything_passes_only_with_limits():
    refusals = [(spec, Result("refused")) for spec, _ in passes(PROFILES["core"].cells[1:])]
    verdict, reasons = Summary(passes(PROFILES["core"].cells[:1]) + refusals).verdict([])
    assert verdict == "limited" and f"refused {len(refusals):,} of" in reasons[1]


def test_the_page_marks_refusals_and_can_hide_them(conform, tmp_path):
    flags = ["--op", "Exp,Softmax", "--dtype", "float32,float16", "--quick", "--html"]
    _, report = conform("SmallCore", *flags, page := tmp_path / "page.html")
    assert (report["verdict"], report["ok"]) == ("limited", True)
    text = page.read_text()
    assert '<td class="limited">PASSED WITH LIMITS' in text and 'id="hide-refusals"' in text
    assert '<tr class="all-refused"><th>Softmax' in text and "<tr><th>Exp" in text
    assert '<th class="all-refused">float16' in text and "<th>float32" in text
    assert "some-refused" in text.partition("<tr><th>Exp")[2]


@pytest.mark.parametrize(
    ("driver", "cell", "status"),
    [
        (drivers.Sound, "Softmax", "passed"),
        (drivers.CoreOnly, "Softmax", "decomposed"),
        (drivers.WrongExp, "Softmax", "refused"),
        (drivers.WrongExp, "Exp", "failed"),
        (drivers.SmallOnly, "Exp", "refused"),
    ],
)
def test_a_refused_composite_counts_only_if_its_parts_passed(driver, cell, status, examine):
    names = ["Softmax", "Exp", "Sub", "Div", "ReduceMax", "ReduceSum"]
    results = examine(driver(), [s for s in select(True, names, ["float32"]) if s.index < 6])
    assert Summary(results, ["--op"]).status((cell, "float32")) == status


@pytest.mark.parametrize(
    ("driver", "flags", "words"),
    [
        ("Sound", ["--op", "Nope"], "no operator"),
        ("Sound", ["--dtype", "complex64"], "no type"),
        ("Sound", ["--case", "Add/float32/99999"], "no case"),
        ("Sound", ["--profile", "all"], "no profile"),
        ("Sound", ["--quick", "--certificate", "c.json"], "only a full run"),
        ("Sound", ["--html", "missing/page.html"], "cannot write"),
        ("Sound", ["--repeat", "."], "does not hold a saved case"),
        ("Sound", ["--device", "absent"], "no driver 'absent'"),
        ("Sound", ["--driver-option", "speed=2"], "has no options"),
        ("Missing", [], "cannot load the driver"),
        ("DiesAtOnce", [], "Aborted"),
    ],
)
def test_bad_input_gets_one_message(driver, flags, words, conform):
    status, message = conform(driver, *flags)
    assert status == 2 and words in message and message.count("\n") == 1


def test_graphs_go_on_without_an_operator_that_failed(conform):
    cases = ["Clamp/float32/0", *(f"residual/float32/{i}" for i in range(6))]
    _, report = conform("WrongClamp", "--case", ",".join(cases))
    assert (report["failed"], report["passed"]) == (1, 6)
    assert conform("WrongClamp", "--case", ",".join(cases[1:]))[1]["failed"] > 0
