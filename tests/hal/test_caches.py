import json
import os
import subprocess
import sys

import numpy as np
import pytest

import nnhal
from nnhal.driver import Traits
from tests.hal.graphs import as_built, assert_close, model_of, normal, on


def network(change=0.0, rows=2):
    weights = normal(64, 32)
    weights[5, 7] += change
    return model_of(lambda b, x: b.sin(b.mul(b.linear(x, weights), 0.5)), x=[rows, 32])


@pytest.fixture
def exporter(device):
    """A driver that exports its build's name, and imports only what the same build exported."""

    def import_partition(self, context, graph, data):
        return graph if data.tobytes() == self.version.encode() else None

    def install(version="1", fingerprint="chip A"):
        return device(
            version=version,
            traits=lambda *args: Traits(fingerprint),
            export_partition=lambda self, partition: self.version.encode(),
            import_partition=import_partition,
        )

    return install


def checked(model, options, source=None):
    compiled = nnhal.compile(source or model, options=options)
    assert_close([compiled(normal(2, 32))], as_built(model, normal(2, 32)))
    return compiled.report


@pytest.mark.parametrize("name", ["picky", "cpu"])
@pytest.mark.parametrize("rows", [2, "n"])
def test_the_second_compilation_hits_and_reports_the_same(tmp_path, exporter, name, rows):
    exporter()
    options = on(name, cache_dir=tmp_path / "new" / "cache")
    first = checked(network(rows=rows), options)
    driver = exporter()
    network(rows=rows).save(tmp_path / "m.nnhal")
    second = checked(network(rows=rows), options, tmp_path / "m.nnhal")
    assert (first.cache, second.cache, second.notes, second.ignored_options) == (
        "miss",
        "hit",
        [],
        {},
    )
    assert (second.partitions, second.folded) == (first.partitions, ["mul_0"])
    assert not driver.prepared


def test_a_start_from_both_caches_leaves_the_models_graph_unread(tmp_path, monkeypatch):
    network().save(path := tmp_path / "m.nnhal")
    options = on("cpu", cache_dir=tmp_path, tuning_cache_dir=tmp_path, tuning_mode="auto")
    checked(network(), options, path)
    monkeypatch.setattr("nnhal.compiler.compilation.network_of", None)
    report = checked(network(), options, path)
    assert (report.cache, report.tuning) == ("hit", "hit")


def test_without_a_folder_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert checked(network(), on("cpu", tuning_mode="auto")).cache == "off"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "driver", "options", "reason"),
    [
        (1.0, {}, {}, "no entry for this graph and these weights"),
        (0.0, {"version": "2"}, {}, "differs in its driver build"),
        (0.0, {"fingerprint": "chip B"}, {}, "differs in its hardware"),
        (0.0, {}, {"precision": "relaxed"}, "differs in its precision"),
    ],
)
def test_any_change_is_a_miss_with_its_reason(tmp_path, exporter, change, driver, options, reason):
    exporter()
    checked(network(), on("picky", cache_dir=tmp_path))
    changed = exporter(**driver)
    report = checked(network(change), on("picky", cache_dir=tmp_path, **options))
    assert (report.cache, len(changed.prepared)) == ("miss", 1)
    assert [reason in note for note in report.notes] == [True, True]


def test_another_instruction_set_is_a_miss(tmp_path, monkeypatch):
    before = nnhal.driver.OpenDevice("cpu").traits()
    checked(network(), on("cpu", cache_dir=tmp_path))
    monkeypatch.setenv("NNHAL_CPU_ISA", "scalar")
    same = nnhal.driver.OpenDevice("cpu").traits() == before
    assert checked(network(), on("cpu", cache_dir=tmp_path)).cache == ("hit" if same else "miss")


def flip(content, position):
    content[position] ^= 4
    return content


@pytest.mark.parametrize("kind", ["placement", "partition"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:0],
        lambda content: content[:-1],
        lambda content: flip(content, 0),
        lambda content: flip(content, 60),
        lambda content: flip(content, -1),
    ],
)
def test_a_damaged_entry_is_replaced(tmp_path, kind, damage):
    options = on("cpu", cache_dir=tmp_path)
    checked(network(), options)
    (entry,) = tmp_path.glob(f"{kind}-*")
    entry.write_bytes(damage(bytearray(entry.read_bytes())))
    report = checked(network(), options)
    assert (report.cache, report.notes) == (
        "miss",
        [f"{kind} cache: the entry {entry.name} was damaged"],
    )
    assert checked(network(), options).cache == "hit"


def test_a_folder_that_cannot_be_written_fails_nothing(tmp_path, monkeypatch):
    def full(*args):
        raise OSError(28, "No space left on device")

    (tmp_path / "file").touch()
    assert "cannot write" in str(
        checked(network(), on("cpu", cache_dir=tmp_path / "file" / "cache"))
    )
    monkeypatch.setattr("pathlib.Path.replace", full)
    assert "No space left" in str(checked(network(), on("cpu", cache_dir=tmp_path / "cache")))
    assert not list((tmp_path / "cache").iterdir())


def test_the_folder_is_bounded_and_other_files_are_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("NNHAL_CACHE_BYTES", "60000")
    (tmp_path / "notes.txt").write_bytes(bytes(100_000))
    (tmp_path / ".killed.nnhal-partial").write_bytes(b"half")
    os.utime(tmp_path / ".killed.nnhal-partial", (0, 0))
    for change in range(12):
        checked(network(change), on("cpu", cache_dir=tmp_path))
    assert 30_000 < sum(path.stat().st_size for path in tmp_path.glob("*.nnhal-cache")) <= 60_000
    assert [path.name for path in tmp_path.iterdir() if "cache" not in path.suffix] == ["notes.txt"]
    assert checked(network(11), on("cpu", cache_dir=tmp_path)).cache == "hit"


def test_a_decoder_does_not_store_every_length(tmp_path):
    compiled = nnhal.compile(network(rows="n"), options=on("cpu", cache_dir=tmp_path))
    for rows in range(1, 20):
        assert_close([compiled(normal(rows, 32))], as_built(network(), normal(rows, 32)))
    assert len(list(tmp_path.glob("partition-*"))) == 2


def test_eight_processes_share_one_folder(tmp_path):
    network().save(tmp_path / "m.nnhal")
    np.save(tmp_path / "x.npy", normal(2, 32))
    line = "-m nnhal run m.nnhal --input x.npy --device cpu --no-fallback --cache-dir cache --json"
    command = [sys.executable, *line.split()]
    processes = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(8)]
    for process in processes:
        values = json.loads(process.communicate()[0])["outputs"]["y0"]["values"]
        assert_close([np.float32(values)], as_built(network(), normal(2, 32)))
    assert len(list((tmp_path / "cache").iterdir())) == 2
    report = checked(network(), on("cpu", cache_dir=tmp_path / "cache"))
    assert (report.cache, report.notes) == ("hit", [])


@pytest.mark.parametrize("name", ["picky", "cpu"])
@pytest.mark.parametrize("rows", [2, "n"])
def test_a_compiled_model_ships_with_its_partitions(tmp_path, exporter, name, rows):
    exporter()
    compiled = nnhal.compile(network(rows=rows), options=on(name))
    compiled.prepare({"x": [2, 32]})
    compiled.save(tmp_path / "m.nnhal")
    assert checked(network(), on(name), tmp_path / "m.nnhal").cache == "hit"
    assert checked(network(), on("reference"), tmp_path / "m.nnhal").cache == "miss"


def test_a_shipped_partition_that_is_unfit_or_damaged_is_prepared_again(tmp_path, exporter):
    exporter()
    path = tmp_path / "m.nnhal"
    nnhal.compile(network(), options=on("picky")).save(path)
    exporter(version="2")
    report = checked(network(), on("picky"), path)
    assert report.cache == "miss" and "unfit" in report.notes[0]
    exporter()
    content = bytearray(path.read_bytes())
    size = int.from_bytes(content[:8], "little")
    spans = json.loads(content[8 : 8 + size])
    (start,) = (span["data_offsets"][0] for span in spans.values() if span.get("shape") == [1])
    damaged = bytes(flip(content, 8 + size + start))
    assert "damaged" in checked(network(), on("picky"), damaged).notes[0]
