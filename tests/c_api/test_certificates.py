"""Python's verdict on the same file, which comes from `json` and `hashlib`, is the truth here."""

import contextlib
import io
import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import nnhal
from nnhal.cli.main import main
from nnhal.driver import Certificate, Deviation
from nnhal_conformance import config
from nnhal_conformance.cases.catalog import select
from tests.c_api.binding import CPU, SAMPLE, Model, check, ffi, lib, refusal
from tests.c_api.toolchain import compile_program
from tests.conformance.agents import AGENT
from tests.hal.graphs import model_of, normal

STORED = Path(__file__).parents[1] / "conformance/certificate-1.json"
X, W = normal(2, 8).astype(np.float16), normal(4, 8, seed=1).astype(np.float16)


def certify(folder, device, dtype, *more):
    """A full run, of a suite that has only a few cases of Linear."""
    path = folder / f"{device}.json"
    specs = [s for s in select(subjects=["Linear"], types=[dtype]) if s.index < 24 and not s.mode]
    flags = ["--device", device, "--failures", folder, "--certificate", path, *more]
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()):
        patch.setattr(config, "select", lambda *_: specs)
        assert main(["conform", *map(str, flags)]) == 0
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    check(lib.nnhal_load_drivers(bytes(SAMPLE)))
    return tmp_path_factory.mktemp("certified")


@pytest.fixture(scope="module")
def certificate(folder):
    """Made through the agent, and used by hosts that load the same library."""
    return certify(folder, "sample", "float16", "--remote", shlex.join([AGENT, str(SAMPLE)]))


def drivers_of(compiled):
    return {partition.device.partition(":")[0] for partition in compiled.report.partitions}


def saved(path, function, device="sample", dtype="float16"):
    options = nnhal.Options(devices=[device])
    with nnhal.compile(model_of(function, x=(dtype, [2, 8])), options=options) as compiled:
        assert drivers_of(compiled) == {device}
        compiled.save(path)
    return path


@pytest.fixture(scope="module")
def linear(folder):
    return saved(folder / "linear.nnhal", lambda b, x: b.linear(x, W))


def add(model, *certificates):
    for path in certificates:
        check(lib.nnhal_model_add_certificate(model.handle, bytes(path)))


def run(path, *certificates, expected=X @ W.T, **options):
    """The drivers that ran it, and the notes."""
    with Model(path, build=False, **options) as model:
        add(model, *certificates)
        model.build()
        np.testing.assert_allclose(model.call()(X)[0], expected, rtol=1e-2, atol=1e-2)
        return {name.partition(":")[0] for name in model.devices}, model.notes


def in_python(path, *certificates, **options):
    options = nnhal.Options(devices=["sample"], certificates=certificates, **options)
    with nnhal.compile(path, options=options) as compiled:
        return drivers_of(compiled)


def edited(certificate, path, change):
    """With a checksum that fits."""
    content = Certificate.load(certificate).model_dump()
    change(content)
    Certificate.model_validate(content).save(path)
    return path


def test_a_device_runs_what_it_passed(linear, certificate):
    assert run(linear, certificate, fallback=False) == ({"sample"}, "")


def test_a_program_with_another_operator_is_skipped_or_refused(folder, certificate):
    path = saved(folder / "sum.nnhal", lambda b, x: b.add(b.linear(x, W), b.linear(x, W * 2)))
    expected = 3 * X @ W.T
    assert run(path, expected=expected) == ({"sample"}, "")
    devices, notes = run(path, certificate, expected=expected)
    assert devices == {"cpu"}
    assert "add_0: its certificate does not cover Add on float16" in notes
    for devices in ([], ["sample"]):
        message = refusal("UNSUPPORTED", run, path, certificate, devices=devices, fallback=False)
        assert "does not cover Add on float16" in message


def test_a_narrowed_operator_counts_under_the_type_that_the_device_gets(folder, certificate):
    model = model_of(lambda b, x: b.linear(x, W.astype(np.float32)), x=[2, 8])
    options = nnhal.Options(devices=["sample"], precision="relaxed", certificates=[certificate])
    nnhal.compile(model, options=options).save(folder / "narrowed.nnhal")
    with Model(folder / "narrowed.nnhal", build=False, fallback=False) as opened:
        add(opened, certificate)
        opened.build()
        np.testing.assert_allclose(opened.call()(X.astype(np.float32))[0], X @ W.T, atol=1e-2)
        assert any(name.startswith("sample") for name in opened.devices)


ENTRIES = {
    "by its certificate, it failed Linear on float16": {"failed": 1},
    "does not cover Linear on float16\n": {"passed": 3, "relaxed": 3},
    "does not cover Linear on float16 with float16": {"tensor_types": ["qint8"]},
    "has too few cases of Linear on float16": {"passed": 10, "relaxed": 3},
    "does not cover Linear": {"type": "qint8"},
}


@pytest.mark.parametrize("reason", ENTRIES)
def test_an_entry_allows_what_it_allows_in_python(tmp_path, linear, certificate, reason):
    path = edited(certificate, tmp_path / "c", lambda c: c["operators"][0].update(ENTRIES[reason]))
    # Of several that match, each must allow it.
    for given_ones in ([path], [certificate, path]):
        devices, notes = run(linear, *given_ones)
        assert devices == {"cpu"} and reason in notes
    options = nnhal.Options(devices=["sample"], certificates=[path])
    refusals = nnhal.compile(linear, options=options).report.refusals
    assert any(reason in f"{found.reason}\n" for found in refusals)


def test_relaxed_cases_count_under_that_precision(tmp_path, linear, certificate):
    path = edited(
        certificate, tmp_path / "c", lambda c: c["operators"][0].update(passed=8, relaxed=8)
    )
    assert run(linear, path, precision=lib.NNHAL_PRECISION_RELAXED)[0] == {"sample"}


MISMATCHES = {
    "version changed from '0.0'": lambda c: c.update(driver_version="0.0"),
    "digest of the driver's code changed": lambda c: c.update(driver_digest="0" * 64),
    "fingerprint changed from 'other'": lambda c: c["precisions"]["exact"].update(
        fingerprint="other"
    ),
    "does not cover the precision 'exact'": lambda c: c["precisions"].pop("exact"),
    "deviations changed": lambda c: c["precisions"]["exact"].update(deviations=["winograd"]),
    "option 'memory_mb' changed": lambda c: c.update(options={"memory_mb": 64}),
    "broke the driver contract (leaks, forks)": lambda c: c.update(breaches=["leaks", "forks"]),
    "passed no case": lambda c: c.update(operators=[]),
}


@pytest.mark.parametrize("reason", MISMATCHES)
def test_a_certificate_that_does_not_suit_is_an_error(tmp_path, linear, certificate, reason):
    path = edited(certificate, tmp_path / "c", MISMATCHES[reason])
    assert reason in refusal("INVALID_ARGUMENT", run, linear, path)
    with pytest.raises(nnhal.InvalidArgumentError, match="certificate"):
        in_python(linear, path)


def test_one_of_a_fleets_certificates_must_match(tmp_path, linear, certificate):
    other = edited(
        certificate, tmp_path / "c", lambda c: c.update(driver_version="0.0", operators=[])
    )
    assert run(linear, other, certificate)[0] == in_python(linear, other, certificate) == {"sample"}


def test_the_options_must_be_those_that_were_certified(tmp_path, linear, certificate):
    path = edited(certificate, tmp_path / "c", lambda c: c.update(options={"memory_mb": 64}))
    assert run(linear, path, driver_options=[("sample", "memory_mb", 64)])[0] == {"sample"}
    for other in (path, certificate):
        options = [("sample", "memory_mb", 65)]
        assert "memory_mb" in refusal(
            "INVALID_ARGUMENT", run, linear, other, driver_options=options
        )


def test_the_runtime_names_each_deviation_as_python_does():
    source = (Path(__file__).parents[2] / "hal/runtime/api/certificates.c").read_text()
    names = [
        f'"{deviation.name.lower()}"' for deviation in sorted(Deviation, key=lambda d: d.value)
    ]
    assert "{" + ",".join(names) + "}" in "".join(source.split())


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_stays_readable_and_one_for_no_device_is_noted(linear, version):
    devices, notes = run(linear, STORED.with_name(f"certificate-{version}.json"))
    assert devices == {"sample"} and "matches no device in use: it is for 'example:0'" in notes


def test_certificates_of_the_current_suite_can_be_required(tmp_path, linear, certificate):
    def required(*certificates):
        with Model(linear, build=False) as model:
            check(lib.nnhal_model_require_certificates(model.handle, 1))
            add(model, *certificates)
            model.build()
            info = ffi.new("nnhal_partition_info *", [ffi.sizeof("nnhal_partition_info")])
            check(lib.nnhal_model_get_partition(model.handle, 0, info))
            return ffi.string(info.certificate).decode()

    assert required(certificate) == str(certificate)
    assert "has none" in refusal("UNSUPPORTED", required)
    old = edited(certificate, tmp_path / "c", lambda c: c.update(suite_version="0.1.0"))
    assert "has one of an earlier suite" in refusal("UNSUPPORTED", required, old)
    assert "is of an earlier suite" in run(linear, old)[1]


def test_the_runtime_has_the_suites_version_and_its_least_count_of_cases():
    source = (Path(__file__).parents[2] / "hal/runtime/api/certificate_file.h").read_text()
    version, least = Certificate.SUITE_VERSION, Certificate.LEAST_CASES
    assert f"SUITE_VERSION = {version}, LEAST_CASES = {least} " in source


FORMS = {
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, big-endian": lambda text: text.encode("utf-16-be"),
    "sorted, with tabs": lambda text: json.dumps(
        json.loads(text), sort_keys=True, indent="\t"
    ).encode(),
    "minified": lambda text: json.dumps(json.loads(text), separators=(",", ":")).encode(),
    "escapes": lambda text: text.replace("L", r"\u004C").replace("/", r"\/").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_it_is_read_as_people_save_it(tmp_path, linear, certificate, form):
    failing = edited(certificate, tmp_path / "a", lambda c: c["operators"][0].update(failed=1))
    for source, device in ((certificate, "sample"), (failing, "cpu")):
        (tmp_path / "b").write_bytes(FORMS[form](source.read_text()))
        assert run(linear, tmp_path / "b")[0] == {device}


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**70), 2**70)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
)


@seed(0)
@settings(max_examples=30, deadline=None, database=None)
@given(st.lists(VALUES, min_size=5), st.sampled_from(["utf-8", "utf-16"]), st.booleans())
def test_any_options_have_the_checksum_that_python_gave_them(
    folder, linear, value, encoding, escaped
):
    path = edited(STORED, folder / "any.json", lambda c: c.update(options={"any": value}))
    path.write_text(json.dumps(json.loads(path.read_text()), ensure_ascii=escaped), encoding)
    with Model(linear, build=False) as model:
        add(model, path)


def test_real_numbers_may_be_spelt_otherwise(tmp_path, linear):
    powers = [2.0**exponent for exponent in range(-1074, 1024)]
    path = edited(STORED, tmp_path / "c", lambda c: c.update(options={"r": [0.1, 1500.0, *powers]}))
    text = path.read_text()
    path.write_text(text.replace(" 0.1,", " 0.10000000000000001,").replace("1500.0", "1.5E+3"))
    assert path.read_text() != text and run(linear, path)[0] == {"sample"}


DAMAGE = {
    "edited": lambda data: data.replace(b'"failed": 0', b'"failed": 1'),
    "truncated": lambda data: data[:-3],
    "empty": lambda data: b"",
    "twice": lambda data: data * 2,
    "a key twice": lambda data: data.replace(b'"seed"', b'"seed": 1, "seed"'),
    "a version as text": lambda data: data.replace(b'"version": 1', b'"version": "1"'),
    "other JSON": lambda data: b"[1, 2]",
    "not UTF-8": lambda data: data.replace(b"Neg", b"N\xc1\xa5g"),
    "deep": lambda data: b"[" * 1_000_000,
    "huge": lambda data: data + b" " * (4 << 20),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_file_is_refused(tmp_path, linear, kind):
    (path := tmp_path / "c").write_bytes(DAMAGE[kind](STORED.read_bytes()))
    assert f"{path} is damaged" in refusal("INVALID_ARGUMENT", run, linear, path)


def test_a_file_that_cannot_be_used_is_named(tmp_path, linear):
    (later := tmp_path / "c").write_text(STORED.read_text().replace('"version": 1', '"version": 3'))
    assert "has version 3, and this nnhal reads versions up to 2" in refusal(
        "UNSUPPORTED", run, linear, later
    )
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "absent", tmp_path / "pipe", tmp_path):
        assert f"cannot read the certificate {path}" in refusal(
            "INVALID_ARGUMENT", run, linear, path
        )


# Drivers stay loaded, so these need a process of their own.
BUILD = """
#include <nnhal/nnhal.h>
#include <stdio.h>

int main(int count, char **arguments) {
    nnhal_model *model;
    if (count > 3 && nnhal_load_drivers(arguments[3]))
        return 1;
    if ((count > 4 && rename(arguments[4], arguments[3])) || nnhal_model_open(arguments[1], &model))
        return 1;
    nnhal_model_set_fallback(model, 0);
    const int failed = nnhal_model_add_certificate(model, arguments[2]) || nnhal_model_build(model);
    fputs(failed ? nnhal_last_message() : "built", stdout);
    return 0;
}
"""


@pytest.fixture(scope="module")
def build(folder):
    (folder / "build.c").write_text(BUILD)
    program = compile_program([folder / "build.c"], folder / "build")
    return lambda *arguments: subprocess.check_output([program, *arguments], text=True)


def test_a_driver_that_is_linked_in_is_known_by_its_build(tmp_path, build):
    path = saved(tmp_path / "cpu.nnhal", lambda b, x: b.linear(x, normal(4, 8)), "cpu", "float32")
    certificate = certify(tmp_path, "cpu", "float32", "--remote", AGENT)
    assert Certificate.load(certificate).driver_digest.startswith("linked in")
    assert build(path, certificate) == build(path, certificate, CPU) == "built"
    options = nnhal.Options(devices=["cpu"], certificates=[certificate], require_certificates=True)
    assert drivers_of(nnhal.compile(path, options=options)) == {"cpu"}
    other = edited(certificate, tmp_path / "c", lambda c: c.update(driver_build="0" * 64))
    assert "the driver's build changed" in build(path, other)
    with pytest.raises(nnhal.InvalidArgumentError, match="the driver's build changed"):
        nnhal.compile(path, options=nnhal.Options(devices=["cpu"], certificates=[other]))


def test_the_certified_library_must_be_the_one_that_was_loaded(
    tmp_path, linear, certificate, build
):
    loaded, certified = tmp_path / "loaded.so", shutil.copy(SAMPLE, tmp_path / "certified.so")
    assert build(linear, certificate, certified) == "built"
    loaded.write_bytes(SAMPLE.read_bytes() + b"another build")
    assert "digest of the driver's code changed" in build(linear, certificate, loaded)
    assert "has changed since it was loaded" in build(linear, certificate, loaded, certified)
