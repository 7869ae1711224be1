import contextlib
import io
import json
from pathlib import Path

import numpy as np
import pytest

import nnhal
from nnhal.cli.main import main
from nnhal.driver import Certificate, register, unregister
from nnhal_conformance import config
from nnhal_conformance.cases.catalog import select
from tests.conformance import drivers


def certify(folder, source, subjects):
    """A full run, of a suite that has only these subjects."""
    path = folder / "certificate.json"
    specs = [s for s in select(subjects=subjects, types=["float32", "int32"]) if s.index < 3]
    flags = ["--device", "mutant", "--driver", source, "--failures", folder, "--certificate", path]
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()):
        patch.setattr(config, "select", lambda *_: specs)
        assert main(["conform", *map(str, flags)]) == 1
    return path


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certified")
    return certify(folder, "tests.conformance.drivers:Tiny", ["Neg", "Tanh"])


@pytest.fixture(autouse=True)
def driver():
    register(instance := drivers.Tiny())
    yield instance
    unregister(instance.name)


def compiled(*certificates, **options):
    b = nnhal.Builder()
    b.output("y", b.abs(b.tanh(b.neg(b.input("x", "float32", [4])))))
    options = nnhal.Options(devices=["mutant"], certificates=certificates, **options)
    return nnhal.compile(b.build(), options=options)


def test_placement_gives_a_device_only_what_it_passed(certificate):
    x = np.float32([-2, -1, 0.5, 3])
    assert not np.allclose(compiled()(x), np.abs(np.tanh(x)))
    model = compiled(certificate)
    np.testing.assert_allclose(model(x), np.abs(np.tanh(x)), rtol=1e-6)
    assert [list(p.ops) for p in model.report.partitions if p.device == "mutant"] == [["neg_0"]]
    reasons = {r.op: r.reason for r in model.report.refusals if r.device == "mutant"}
    assert "failed Tanh on float32" in reasons["tanh_0"]
    assert "does not cover Abs on float32" in reasons["abs_0"]
    with pytest.raises(nnhal.UnsupportedError, match="certificate"):
        compiled(certificate, fallback=False)


def test_a_certificate_for_another_device_changes_nothing():
    model = compiled(Path(__file__).parent / "certificate-1.json")
    assert {partition.device for partition in model.report.partitions} == {"mutant"}


def test_the_first_version_of_the_format_stays_readable():
    found = Certificate.load(Path(__file__).parent / "certificate-1.json")
    assert (found.device, found.operators[0].operator) == ("example:0", "Neg")


def test_other_firmware_makes_a_certificate_stale(certificate, monkeypatch):
    monkeypatch.setenv("NNHAL_TEST_FIRMWARE", "firmware 2")
    with pytest.raises(nnhal.InvalidArgumentError, match="fingerprint changed from 'firmware 1'"):
        compiled(certificate)


@pytest.mark.parametrize(("field", "value"), [("version", "2"), ("library", Path(__file__))])
def test_another_build_makes_a_certificate_stale(certificate, driver, field, value):
    setattr(driver, field, value)
    with pytest.raises(nnhal.InvalidArgumentError, match="no longer matches"):
        compiled(certificate)


def test_of_several_certificates_the_matching_one_counts(certificate, tmp_path):
    stale = Certificate.load(certificate).model_copy(update={"options": {"speed": 2}})
    stale.save(tmp_path / "stale.json")
    assert len(compiled(tmp_path / "stale.json", certificate).report.partitions) > 1
    with pytest.raises(nnhal.InvalidArgumentError, match="options changed"):
        compiled(tmp_path / "stale.json")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: text.replace('"Neg"', '"Abs"'),
        lambda text: "[]",
        lambda text: "",
    ],
)
def test_a_damaged_certificate_is_an_error(certificate, tmp_path, damage):
    (tmp_path / "damaged.json").write_text(damage(certificate.read_text()))
    with pytest.raises(nnhal.InvalidArgumentError, match="damaged"):
        compiled(tmp_path / "damaged.json")


def test_a_missing_or_newer_certificate_is_an_error(certificate, tmp_path):
    with pytest.raises(nnhal.InvalidArgumentError, match="cannot read"):
        compiled(tmp_path / "newer.json")
    (tmp_path / "newer.json").write_text(
        json.dumps(json.loads(certificate.read_text()) | {"version": 2})
    )
    with pytest.raises(nnhal.UnsupportedError, match="version 2"):
        compiled(tmp_path / "newer.json")


def test_a_breach_of_the_contract_bars_the_whole_device(tmp_path):
    from tests.mutants.contract import QuitsAtTheDeadline

    path = certify(tmp_path, "tests.mutants.contract:QuitsAtTheDeadline", ["Neg"])
    register(QuitsAtTheDeadline())
    with pytest.raises(
        nnhal.InvalidArgumentError, match=r"broke the driver contract \(deadline, execution"
    ):
        compiled(path)
