import errno
import fcntl
import gc
import io
import os
import resource
import stat
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import _nnhal
import nnhal
from nnhal import files
from nnhal.cli.main import main
from tests.hal.graphs import model_of, normal, on

X = normal(2, 300)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def weights(seed, rows=40):
    return normal(rows, 300, seed=seed)


def save(path, seed, rows=40):
    model_of(lambda b, x: b.linear(x, weights(seed, rows)), x=[2, 300]).save(path)


def overwrite(path, content):
    """In place, as `cp` does."""
    with open(path, "wb") as file:
        file.write(content)


def assert_own(compiled, rows=40):
    np.testing.assert_allclose(compiled(X), X @ weights(0, rows).T, atol=1e-4)


@pytest.mark.parametrize("kept", [1.0, 0.0], ids=["other", "empty"])
@pytest.mark.parametrize(
    ("rows", "room"), [(40, True), (4000, True), (4000, False)], ids=["small", "large", "no room"]
)
def test_a_loaded_model_outlives_its_file(tmp_path, monkeypatch, rows, room, kept):
    monkeypatch.setenv("TMPDIR", str(tmp_path if room else tmp_path / "absent"))
    save("a.nnhal", 0, rows), save("b.nnhal", 1, rows)
    intact, other = ((tmp_path / name).read_bytes() for name in ("a.nnhal", "b.nnhal"))
    model, early = nnhal.load("a.nnhal"), nnhal.compile("a.nnhal", options=on("reference"))
    assert sorted(os.listdir()) == ["a.nnhal", "b.nnhal"]
    overwrite("a.nnhal", other[: int(kept * len(other))])
    assert_own(early, rows)
    assert_own(nnhal.compile(model, options=on("cpu", cache_dir="cache")), rows)
    overwrite("a.nnhal", intact)
    late = nnhal.compile("a.nnhal", options=on("cpu", cache_dir="cache"))
    assert late.report.cache == "hit"
    for path in [tmp_path / "a.nnhal", *(tmp_path / "cache").iterdir()]:
        overwrite(path, bytes(int(kept * path.stat().st_size)))
    assert_own(late, rows)
    with pytest.raises(nnhal.InvalidModelError, match=r"a\.nnhal: it was overwritten"):
        late.save("c.nnhal")


@pytest.mark.parametrize("kept", [1.0, 0.5], ids=["other", "shorter"])
def test_a_file_that_changes_during_the_copy_is_refused(tmp_path, monkeypatch, kept):
    save("a.nnhal", 0, 4000), save("b.nnhal", 1, 4000)
    own, other = ((tmp_path / name).read_bytes() for name in ("a.nnhal", "b.nnhal"))
    snapshot = _nnhal.Snapshot

    def interrupted(*arguments):
        """Copies what a writer that overtakes the copy after 1 MiB would leave in it."""
        overwrite("a.nnhal", own[: 1 << 20] + other[1 << 20 : int(kept * len(other))])
        return snapshot(*arguments)

    monkeypatch.setattr(_nnhal, "Snapshot", interrupted)
    with pytest.raises(nnhal.InvalidModelError, match=r"checksum|overwritten"):
        nnhal.compile("a.nnhal", options=on("cpu", cache_dir="cache"))
    assert not list(tmp_path.glob("cache/*"))


def cached(rows=4000):
    save("a.nnhal", 0, rows)
    nnhal.compile("a.nnhal", options=on("cpu", cache_dir="cache")).close()
    compiled = nnhal.compile("a.nnhal", options=on("cpu", cache_dir="cache"))
    assert compiled.report.cache == "hit"
    return compiled


@pytest.fixture
def leases(tmp_path):
    (tmp_path / "probe").touch()
    with open("probe") as probe:
        try:
            fcntl.fcntl(probe, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:
            pytest.skip("this file system grants no leases")


def test_a_cache_entry_is_shared_until_another_process_writes_it(tmp_path, leases):
    compiled, maps = cached(), Path("/proc/self/maps")
    assert f"{tmp_path}/cache/partition" in maps.read_text()
    with subprocess.Popen('for f in cache/*; do echo > "$f"; done', shell=True) as writer:
        while writer.poll() is None:
            assert_own(compiled, 4000)
    assert {path.stat().st_size for path in tmp_path.glob("cache/*")} == {1}
    assert f"{tmp_path}/cache/" not in maps.read_text()
    assert_own(compiled, 4000)


def test_an_entry_that_is_open_for_writing_is_copied(tmp_path):
    cached().close()
    gc.collect()
    with next(tmp_path.glob("cache/partition*")).open("r+b") as writer:
        compiled = cached()
        writer.truncate(0)
    assert_own(compiled, 4000)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_child_of_a_fork_outlives_the_cache_too(tmp_path):
    compiled = cached()
    if not (child := os.fork()):
        try:
            own = cached()
            for path in tmp_path.glob("cache/*"):
                os.truncate(path, 0)
            assert_own(compiled, 4000), assert_own(own, 4000)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert_own(compiled, 4000)


def test_shipped_partitions_outlive_their_file():
    save("a.nnhal", 0, 4000)
    nnhal.compile("a.nnhal", options=on("cpu")).save("a.nnhal")
    compiled = nnhal.compile("a.nnhal", options=on("cpu"))
    overwrite("a.nnhal", b"")
    assert compiled.report.cache == "hit"
    assert_own(compiled, 4000)


def test_a_compiled_file_is_mapped_in_place_and_can_be_saved_over(tmp_path, leases):
    save("a.nnhal", 0, 4000)
    nnhal.compile("a.nnhal", options=on("cpu")).save("b.nnhal")
    compiled, maps = nnhal.compile("b.nnhal", options=on("cpu")), Path("/proc/self/maps")
    assert f"{tmp_path}/b.nnhal" in maps.read_text()
    assert f"{tmp_path}/a.nnhal" not in maps.read_text()
    compiled.save("b.nnhal")
    assert_own(compiled, 4000), assert_own(nnhal.compile("b.nnhal", options=on("cpu")), 4000)


def lapse(path):
    """Ends this process's lease, as Linux does when the holder is stopped for too long."""
    for entry in os.scandir("/proc/self/fd"):
        if os.path.exists(entry) and os.path.samefile(entry, path):
            with suppress(BlockingIOError):
                fcntl.fcntl(int(entry.name), fcntl.F_SETLEASE, fcntl.F_UNLCK)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("written", [True, False])
def test_a_file_that_was_overwritten_past_its_lease_gives_no_result(leases, written):
    save("a.nnhal", 0, 4000)
    nnhal.compile("a.nnhal", options=on("cpu")).save("b.nnhal")
    compiled = nnhal.compile("b.nnhal", options=on("cpu"))
    model = compiled.model
    lapse("b.nnhal")
    if written:
        overwrite("b.nnhal", b"")
    # A fork looks at the leases at once.
    os.waitpid(os.fork() or os._exit(0), 0)
    if written:
        with pytest.raises(nnhal.InvalidModelError, match="overwritten"):
            compiled(X)
        with pytest.raises(nnhal.InvalidModelError, match=r"overwritten|checksum"):
            model.save("c.nnhal")
    else:
        assert_own(compiled, 4000)
    compiled.close()
    del compiled, model
    gc.collect()
    assert_own(nnhal.compile("a.nnhal", options=on("cpu")), 4000)


def test_closed_models_hold_no_descriptor():
    save("a.nnhal", 0, 4000)
    nnhal.load("a.nnhal")
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(3):
        nnhal.compile("a.nnhal", options=on("cpu", cache_dir="cache")).close()
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) == before


def save_onnx(path):
    onnx = pytest.importorskip("onnx")
    make, real = onnx.helper, onnx.TensorProto.FLOAT
    graph = make.make_graph(
        [make.make_node("Gemm", ["x", "w"], ["y"], transB=1)],
        "g",
        [make.make_tensor_value_info("x", real, [2, 300])],
        [make.make_tensor_value_info("y", real, [2, 40])],
        [onnx.numpy_helper.from_array(weights(0), "w")],
    )
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 17)])
    onnx.save(model, path, "protobuf", save_as_external_data=True, location=f"{path}.data")


@pytest.mark.parametrize("victim", ["a.onnx", "a.onnx.data"])
def test_a_frameworks_file_must_hold_still_only_while_it_is_read(tmp_path, monkeypatch, victim):
    save_onnx("a.onnx")
    model, build = nnhal.convert("a.onnx"), nnhal.Builder.build

    def interrupted(*args):
        overwrite(victim, b"another")
        return build(*args)

    with monkeypatch.context() as patch:
        patch.setattr(nnhal.Builder, "build", interrupted)
        with pytest.raises(nnhal.InvalidModelError, match=f"{victim} changed while it was read"):
            nnhal.convert("a.onnx")
    assert_own(nnhal.compile(model))


@pytest.mark.parametrize(
    "line",
    [
        "convert a.onnx b.onnx",
        "convert a.onnx nameless",
        "convert a.onnx a.onnx.data",
        "convert a.onnx to_b.nnhal",
        "convert m.nnhal",
        "run m.nnhal -o m.nnhal",
        "run m.nnhal -o soft.npz",
        "run m.nnhal -o hard.npz",
        "run m.nnhal --input x.npy -o ./x.npy",
        "run m.nnhal --trace n.nnhal",
        "run m.nnhal -o same.json --trace same.json",
        "bench m.nnhal --input x.npy --trace x.npy",
        "inspect a.onnx --html a.onnx",
        "inspect m.nnhal --html m.nnhal",
        "conform --device cpu --op Sin --junit m.nnhal",
    ],
)
def test_no_command_overwrites_a_model_or_its_input(tmp_path, capsys, line):
    for name in ("a.onnx", "b.onnx", "nameless"):
        save_onnx(name)
    save("m.nnhal", 0), save("n.nnhal", 1), np.save("x.npy", X)
    os.symlink("m.nnhal", "soft.npz"), os.link("m.nnhal", "hard.npz")
    os.symlink("b.onnx", "to_b.nnhal")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(line.split()) == 2
    assert "cannot write" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_the_parts_of_a_saved_model_are_inputs(tmp_path, capsys):
    tf = pytest.importorskip("tensorflow")
    module = tf.Module()
    module.w = tf.Variable(weights(0))
    module.f = tf.function(lambda x: x * module.w, input_signature=[tf.TensorSpec([40, 300])])
    tf.saved_model.save(module, "saved")
    before = (index := tmp_path / "saved/variables/variables.index").read_bytes()
    assert main(["convert", "saved", str(index)]) == 2
    assert "it is an input" in capsys.readouterr().err and index.read_bytes() == before
    assert main(["convert", "saved", "saved/m.nnhal"]) == main(["convert", "saved"]) == 0


WRITERS = [
    "convert m.nnhal out.nnhal",
    "run m.nnhal -o out.npy",
    "run m.nnhal -o out.npz",
    "run m.nnhal -o out.json",
    "run m.nnhal --trace out.trace",
    "inspect m.nnhal --html out.html",
]


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("line", WRITERS)
def test_a_full_disk_is_an_error_and_leaves_the_old_file(tmp_path, capsys, line):
    save("m.nnhal", 0)
    (old := tmp_path / line.split()[-1]).write_text("old")
    with files_limited_to(150):
        status = main(line.split())
    assert status == 2 and "cannot write" in capsys.readouterr().err
    assert old.read_text() == "old" and len(os.listdir()) == 2


@pytest.mark.parametrize("line", WRITERS)
def test_a_links_target_is_written_and_keeps_its_mode(tmp_path, line):
    save("m.nnhal", 0)
    (target := tmp_path / "target").write_text("old")
    target.chmod(0o640)
    owner = (12, 34) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(target, *owner)
    (link := tmp_path / line.split()[-1]).symlink_to("target")
    assert main(line.split()) == 0
    status = target.stat()
    assert link.is_symlink() and status.st_size > 150
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o640, *owner)


def test_saving_spares_a_frameworks_model(tmp_path):
    (tmp_path / "a.TFLITE").write_text("precious")
    with pytest.raises(nnhal.InvalidArgumentError, match="it is a model"):
        save("a.TFLITE", 0)
    assert (tmp_path / "a.TFLITE").read_text() == "precious"


def test_a_file_that_cannot_be_renamed_over_is_rewritten(tmp_path, monkeypatch):
    def mounted(self, target):
        raise OSError(errno.EBUSY, "Device or resource busy")

    (path := tmp_path / "mounted").write_text("old and long")
    monkeypatch.setattr("pathlib.Path.replace", mounted)
    files.write(path, "new")
    assert path.read_text() == "new" and os.listdir() == ["mounted"]


def test_pipes_are_streams():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    files.write("pipe", [b"one ", memoryview(b"two")])
    assert os.read(reader, 100) == b"one two" and stat.S_ISFIFO(os.stat("pipe").st_mode)
    os.close(reader)
    reader, writer = os.pipe()
    os.close(reader)
    with pytest.raises(nnhal.InvalidArgumentError, match="Broken pipe"):
        files.write(f"/dev/fd/{writer}", "text")
    os.close(writer)


def test_standard_output_gets_the_file_alone_after_what_it_holds(tmp_path):
    save("m.nnhal", 0)
    np.save(given := io.BytesIO(), X)
    command = [sys.executable, "-m", "nnhal", "run", "m.nnhal", "--input", "/dev/stdin"]
    with open("log", "wb", buffering=0) as log:
        log.write(b"before")
        subprocess.run([*command, "-o", "/dev/stdout"], input=given.getvalue(), stdout=log)
        log.write(b"after")
    content = (tmp_path / "log").read_bytes()
    assert content.startswith(b"beforePK") and content.endswith(b"\0after")
    found = np.load(io.BytesIO(content[6:-5]))["y0"]
    np.testing.assert_allclose(found, X @ weights(0).T, atol=1e-4)
