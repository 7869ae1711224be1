"""Bare libraries: of other ages than the host, and broken in each way."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import nnhal
from nnhal.cli.main import main
from nnhal.driver import OpenDevice, registry
from nnhal.program.declarations import ffi
from nnhal_conformance.cases.device_checks import DEVICE_CHECKS
from tests.hal.graphs import model_of, normal, on

HEADER = Path(nnhal.get_include(), "nnhal/driver.h").read_text()
MODEL = model_of(lambda b, x: b.clamp(b.add(x, normal(7)), low=0), x=[5, 7])


def assert_it_runs(name, **options):
    compiled, x = nnhal.compile(MODEL, options=on(name, **options)), normal(5, 7)
    assert [partition.device for partition in compiled.report.partitions] == [name]
    np.testing.assert_array_equal(compiled(x), np.maximum(x + normal(7), 0))
    return compiled


def devices(capsys):
    assert main(["devices", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    return {device["name"]: device for device in found["devices"]}, found["unavailable"]


@pytest.fixture(autouse=True)
def no_vendor_libraries(monkeypatch):
    """Listing their devices takes seconds."""
    entries = {name: registry._entries()[name] for name in ("cpu", "reference")}
    monkeypatch.setattr(registry, "_entries", lambda: entries)


def test_a_shorter_table_works_and_nothing_past_it_is_read(library, tmp_path):
    optional = re.search(r"(?s)/\* Optional, as a pair.*?(?=} nnhal_driver;)", HEADER)[0]
    poisoned = """
        static struct { nnhal_driver table; char after[256]; } old;
        memset(old.after, 0x5A, sizeof old.after);
        old.table = table;
        return (const nnhal_driver *)(void *)(old.after - sizeof table);"""
    library("old", ("driver.h", optional, ""), ("driver.c", "return &table;", poisoned))
    compiled = assert_it_runs("old", cache_dir=tmp_path / "cache", tuning_mode="auto")
    assert {"cache_dir", "tuning_mode"} <= set(compiled.report.ignored_options["old"])
    compiled.save(tmp_path / "model.nnhal")


@pytest.mark.parametrize(
    "cases",
    [["--op", "Add", "--dtype", "float32"], pytest.param([], marks=pytest.mark.slow)],
    ids=["Add", "all"],
)
def test_a_driver_for_the_released_header_passes_conformance(library, capsys, tmp_path, cases):
    """`revision_1` has the headers as they were released. They never change."""
    library("released", headers=Path(__file__).parent / "revision_1")
    table = OpenDevice("released").driver._table
    assert table.struct_size == ffi.offsetof("nnhal_driver", "describe_partition")
    status = main(
        ["conform", "--json", "--device", "released", "--failures", str(tmp_path), *cases]
    )
    report = json.loads(capsys.readouterr().out)
    assert (status, report["failures"], report["skipped"]) == (0, [], 0) and report["passed"] > 40
    assert report["skipped_checks"] == DEVICE_CHECKS
    assert_it_runs("released")


def test_a_longer_table_works_with_longer_structs_and_new_values(library):
    structs = re.findall(r"^} (nnhal_\w+);", HEADER, re.MULTILINE)
    longer = [("driver.h", f"}} {name};", "uint64_t later[3]; &") for name in structs]
    uses = """
        if (NNHAL_HAS(nnhal_traits, traits, later) || NNHAL_HAS(nnhal_settings, settings, later) ||
            !NNHAL_HAS(nnhal_settings, settings, preference))
            return nnhal_fail(error, NNHAL_FAILED, -1, "NNHAL_HAS is wrong");
        traits->deviations = 1u << 30 | NNHAL_DEVIATION_SIGNED_ZEROS;
        traits->abilities = 1u << 30; &"""
    library(
        "new",
        *longer,
        ("driver.c", "traits->ignored_settings", uses),
        ("driver.c", "device, NNHAL_KIND_ACCELERATOR", "device, 99"),
        ("driver.c", "= NNHAL_FEATURE_LEVEL", "& + 5"),
    )
    assert assert_it_runs("new").report.deviations == {"new": ["signed_zeros"]}
    info = OpenDevice("new").info
    assert (info.kind, info.feature_level) == ("tool", nnhal.ops.FEATURE_LEVEL + 5)


BROKEN = {
    "nameless": ("nnhal_get_driver", "get_driver", "does not export the symbol nnhal_get_driver"),
    "future": ("= NNHAL_ABI_VERSION", "= 42", "ABI version 42, .* version 1"),
    "hollow": (".execute = execute", ".execute = NULL", "NULL for execute"),
    "empty": ("return &table", "return NULL", "gave NULL"),
    "sizeless": (".struct_size = sizeof table", ".struct_size = 48", "48, .* hold get_support"),
    "wild": ("return &table", "return (const nnhal_driver *)8", "Segmentation fault"),
    "quitter": ("*count = 1;", "exit(0);", "exit status 0"),
    "colon": ('.name = "colon"', '.name = "a:b"', "calls its driver 'a:b'"),
    "unlinked": ("free(context);", "void absent(void); absent();", "undefined symbol: absent"),
}


def test_each_broken_library_is_explained_and_stops_no_other(library, capsys):
    causes = {library(n, ("driver.c", old, new)): why for n, (old, new, why) in BROKEN.items()}
    library("ghost", ("driver.c", "*devices = list;", ""))
    good = library("good")
    for name, data, why in [
        ("text.so", b"not a library" * 9, "invalid ELF header"),
        ("cut.so", good.read_bytes()[:5000], "truncated"),
        ("libgood2.so.1", good.read_bytes(), f"not used: {good} is 'good' too"),
    ]:
        good.with_name(name).write_bytes(data)
        causes[good.with_name(name)] = why
    good.with_name("alias.so").symlink_to(good)

    usable, absent = devices(capsys)
    assert sorted(usable) == ["cpu", "good", "reference"] and usable["good"]["library"] == str(good)
    assert re.search("driver 'ghost' .* get_devices gave NULL", absent.pop("ghost"))
    assert sorted(absent) == sorted(map(str, causes))
    for path, why in causes.items():
        assert str(path) in absent[str(path)] and re.search(why, absent[str(path)])
    assert_it_runs("good")
    with pytest.raises(nnhal.DeviceUnavailableError, match=r"libfuture\.so has ABI version 42"):
        nnhal.compile(MODEL, options=on("future"))
    with pytest.warns(match="(?s)skipping device 'hollow'.*NULL for execute"):
        compiled = nnhal.compile(MODEL, options=nnhal.Options(devices=["hollow", "good"]))
    assert compiled.report.partitions[0].device == "good"


def test_the_path_takes_files_and_folders_and_wins_over_what_is_installed(
    library, tmp_path, monkeypatch, capsys
):
    built = library("mine", ("driver.c", '"mine",', '"cpu",'))
    file, bare = Path(shutil.move(built, tmp_path / "any name")), built.parent
    monkeypatch.setenv("NNHAL_DRIVER_PATH", f":{tmp_path / 'nowhere'}:{bare}:{file}:")
    usable, absent = devices(capsys)
    assert usable["cpu"]["library"] == str(file)
    assert "No such file" in absent[str(tmp_path / "nowhere")] and "no .so" in absent[str(bare)]
    assert_it_runs("cpu")
    monkeypatch.delenv("NNHAL_DRIVER_PATH")
    assert devices(capsys)[0]["cpu"]["library"].endswith("libnnhal_cpu.so")


@pytest.mark.parametrize(
    ("count", "cause"), [("- 7", "left the end unwritten"), ("* 3", "wrote past the end")]
)
def test_a_wrong_output_shape_is_an_error(library, count, cause):
    loop = f"for (uint64_t i = 0; i < s->output.count {count}; i++) output[i] = 1; return; &"
    library("faulty", ("operators.c", "float low =", loop))
    compiled = nnhal.compile(MODEL, options=on("faulty"))
    for _ in range(2):
        message = rf"device 'faulty' gave output 0 a wrong shape, not float32\[5, 7\]: it {cause}"
        with pytest.raises(nnhal.DriverError, match=message):
            compiled(normal(5, 7))
