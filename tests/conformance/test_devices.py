import json

import pytest

from nnhal.cli.main import main
from nnhal.driver import OpenDevice
from tests.mutants.hunt import catch, mutants

PROFILES = "core,vision,transformer,language,quantized,int8"


def conform(capfd, tmp_path, *flags):
    status = main(["conform", "--json", "--failures", str(tmp_path), *flags])
    report = json.loads(capfd.readouterr().out)
    assert not report["failures"], report["failures"][:3]
    assert (status, report["skipped"]) == (0, 0), report["profiles"]
    return report


# `make sanitize` makes this run too.
@pytest.mark.slow
def test_cpu_passes_a_quick_run(capfd, tmp_path):
    report = conform(capfd, tmp_path, "--device", "cpu", "--quick")
    for name in PROFILES.split(","):
        statuses = report["profiles"][name]
        assert not statuses.pop("met") and statuses.keys() <= {"passed", "decomposed"}
    assert report["passed"] > 2500
    assert set(report["precisions"]["exact"]["deviations"]) <= {"winograd", "denormals_flushed"}


@pytest.mark.slow
@pytest.mark.parametrize("isa", ["avx512", "avx2", "scalar"])
def test_cpu_passes_a_full_run_on_each_instruction_set(isa, capfd, tmp_path, monkeypatch):
    monkeypatch.setenv("NNHAL_CPU_ISA", isa)
    # The variable is only an upper limit.
    if isa not in OpenDevice("cpu").traits().fingerprint:
        pytest.skip(f"this processor has no {isa}")
    assert conform(capfd, tmp_path, "--device", "cpu", "--profile", PROFILES)["passed"] > 20_000


@pytest.mark.slow
def test_reference_passes_every_case_and_declares_nothing(capfd, tmp_path):
    report = conform(capfd, tmp_path, "--device", "reference", "--profile", f"{PROFILES},float16")
    assert report["passed"] == report["cases"] and report["distinct"] > 20_000
    assert not any(behaviour["deviations"] for behaviour in report["precisions"].values())


@pytest.mark.parametrize(
    "name",
    [
        "stopping.StaysCancelled",
        "stopping.WritesAfterGivingUp",
        "contract.WritesPastTheEnd",
        "contract.LeaksEachPartition",
        "numerics.AccumulatorTruncates",
        "conjunctions.RunningSumCarriesOnlyThePreviousBlock",
        "conjunctions.DivisionByAConstantPowerOfTwoIsAShift",
        "conjunctions.LookupTablesAreKeyedWithoutTheirAttributes",
        "conjunctions.PackedKeysSurviveAReorderOfTheCache",
    ],
)
def test_a_sample_of_the_mutants_is_caught(name):
    _, result, _ = catch(mutants()[name])
    assert result.outcome == "failed" and " failed in " not in result.message
