import contextlib
import io
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import nnhal
from nnhal.cli.main import main
from nnhal.driver import Certificate, register, unregister
from nnhal_conformance import config
from nnhal_conformance.cases.catalog import select
from nnhal_conformance.reports.summary import Summary
from tests.conformance import drivers

HERE = Path(__file__).parent


def certify(folder, source, subjects, most=3):
    """A full run, of a suite that has only these subjects."""
    path = folder / "certificate.json"
    specs = [s for s in select(subjects=subjects, types=["float32", "int32"]) if s.index < most]
    flags = ["--device", "mutant", "--driver", source, "--failures", folder, "--certificate", path]
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()):
        patch.setattr(config, "select", lambda *_: specs)
        assert main(["conform", *map(str, flags)]) == 1
    return path


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certified")
    return certify(folder, "tests.conformance.drivers:Tiny", ["Neg", "Tanh"], most=10)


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


def changed(certificate, path, **fields):
    Certificate.load(certificate).model_copy(update=fields).save(path)
    return path


def devices_of(model):
    return {partition.device for partition in model.report.partitions}


def test_the_report_says_which_certificate_applied(certificate):
    report = compiled(certificate).report
    (applied,) = report.certificates["mutant"]
    assert (applied.path, applied.verdict, applied.profiles) == (str(certificate), "failed", [])
    assert abs(datetime.fromisoformat(applied.date) - datetime.now(UTC)) < timedelta(hours=1)
    assert f"mutant is held to the certificate {certificate}" in str(report)


def test_a_certificate_for_another_device_changes_nothing_and_is_named():
    with pytest.warns(UserWarning, match="matches no device in use: it is for 'example:0'"):
        model = compiled(HERE / "certificate-1.json")
    assert devices_of(model) == {"mutant"} and not model.report.certificates
    assert "matches no device" in str(model.report)


def test_a_few_passed_cases_permit_nothing(certificate, tmp_path):
    entry = next(e for e in Certificate.load(certificate).operators if e.passed and not e.failed)
    few = entry.model_copy(update={"passed": 12, "relaxed": 5})
    path = changed(certificate, tmp_path / "few.json", operators=(few,))
    assert "too few cases of Neg on float32" in str(compiled(path).report)
    assert devices_of(compiled(path)) == {"cpu"}
    assert "mutant" in devices_of(compiled(path, precision="relaxed"))


def test_a_case_that_passes_many_times_counts_once(examine):
    (pair,) = examine(drivers.Sound(), select(names=["Neg/float32/1"]))
    register(drivers.Tiny())
    assert Summary([pair] * 20).status(("Neg", "float32")) == "too few cases"


def test_an_option_demands_certificates_of_the_current_suite(certificate, tmp_path):
    with pytest.warns(UserWarning, match="skipping device 'cpu': it has no certificate"):
        model = compiled(certificate, require_certificates=True)
    assert devices_of(model) == {"mutant", "reference"}
    with pytest.raises(nnhal.DeviceUnavailableError, match="it has no certificate"):
        compiled(require_certificates=True, fallback=False)
    old = changed(certificate, tmp_path / "old.json", suite_version="0.1.0")
    with pytest.warns(UserWarning, match="is of suite 0.1.0"):
        assert devices_of(compiled(old)) == {"mutant", "cpu"}
    with pytest.raises(nnhal.DeviceUnavailableError, match="of an earlier suite"):
        compiled(old, require_certificates=True, fallback=False)


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_of_the_format_stays_readable(version):
    found = Certificate.load(HERE / f"certificate-{version}.json")
    assert (found.device, found.operators[0].operator) == ("example:0", "Neg")
    assert (found.verdict, bool(found.date), bool(found.signer())) == (
        "limited",
        *[version > 1] * 2,
    )


def new_keys(folder, name, encryption=serialization.NoEncryption()):  # noqa: B008
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    private, public = folder / f"{name}.pem", folder / f"{name}.pub"
    private.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption))
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    public.write_bytes(key.public_key().public_bytes(pem, form))
    return private, public


@pytest.fixture
def command(capsys):
    def run(*words):
        status = main(["certificate", *map(str, words)])
        return status, "".join(capsys.readouterr())

    return run


def test_a_signature_holds_for_one_key_and_one_content(certificate, tmp_path, command):
    (private, public), (_, other) = new_keys(tmp_path, "ours"), new_keys(tmp_path, "theirs")
    entries = tuple(e for e in Certificate.load(certificate).operators if not e.failed)
    plain = changed(certificate, tmp_path / "plain.json", operators=entries, verdict="limited")
    signed = tmp_path / "signed.json"
    assert command("sign", plain, "--key", private, "-o", signed)[0] == 0
    status, printed = command("verify", signed, "--key", other, "--key", public, "--match")
    assert status == 0 and "permitted on float32: Neg" in printed and "VERIFIED" in printed
    assert compiled(signed, certifiers=[public]).report.certificates["mutant"][0].signer in printed
    forged = changed(signed, tmp_path / "forged.json", profiles=("core",))
    for path, key in ((signed, other), (plain, public), (forged, public)):
        assert command("verify", path, "--key", key)[0] == 1
        with pytest.raises(nnhal.InvalidArgumentError, match="signed"):
            compiled(path, certifiers=[key])
    status, printed = command("show", forged)
    assert status == 1 and "changed since it was signed" in printed


def test_verifying_fails_for_a_failed_old_or_stale_certificate(certificate, command, monkeypatch):
    assert command("show", certificate)[0] == 0
    monkeypatch.setenv("NNHAL_TEST_FIRMWARE", "firmware 2")
    status, printed = command("verify", certificate, "--match")
    assert status == 1 and "the device failed" in printed and "fingerprint changed" in printed
    status, printed = command("verify", HERE / "certificate-1.json", "--match")
    assert status == 1 and "of suite 0.1.0" in printed and "matches no device" in printed


def test_a_key_that_cannot_be_used_is_named(certificate, tmp_path, command, monkeypatch):
    private, public = new_keys(tmp_path, "key", serialization.BestAvailableEncryption(b"secret"))
    keys = {
        private: "NNHAL_KEY_PASSWORD",
        public: "not an Ed25519 private",
        tmp_path: "cannot read",
    }
    for key, words in keys.items():
        status, printed = command("sign", certificate, "--key", key, "-o", tmp_path / "s.json")
        assert status == 2 and words in printed
    monkeypatch.setenv("NNHAL_KEY_PASSWORD", "secret")
    private.write_bytes(private.read_bytes().replace(b"\n", b"\r\n"))
    assert command("sign", certificate, "--key", private, "-o", tmp_path / "s.json")[0] == 0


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
        json.dumps(json.loads(certificate.read_text()) | {"version": 3})
    )
    with pytest.raises(nnhal.UnsupportedError, match="version 3"):
        compiled(tmp_path / "newer.json")


def test_a_breach_of_the_contract_bars_the_whole_device(tmp_path):
    from tests.mutants.contract import QuitsAtTheDeadline

    path = certify(tmp_path, "tests.mutants.contract:QuitsAtTheDeadline", ["Neg"])
    register(QuitsAtTheDeadline())
    with pytest.raises(
        nnhal.InvalidArgumentError, match=r"broke the driver contract \(deadline, execution"
    ):
        compiled(path)
