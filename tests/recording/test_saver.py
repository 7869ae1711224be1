import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal import ops
from nnhal.cli.main import main
from nnhal.driver import Graph, Node, OpenDevice, Settings, graph_of
from nnhal_conformance.cases.catalog import catalog
from nnhal_conformance.replay.recording import Recording
from nnhal_saver.program import literal
from tests.recording.subjects import IMAGES, LEVELS, Lethal, network, normal, quantized

FILES = ["params.bin", "record.jsonl", "saver_output.c"]
REFERENCE = nnhal.Options(devices=["reference"])


def functions(folder):
    return [call.entry for call in Recording(folder).calls.values()]


def listed(folder):
    return sorted(path.name for path in folder.iterdir())


def identical(finished):
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout.count("identical to the recording")


def test_alone_it_gives_zeros_and_says_so(saving, folder, program, replay, tmp_path):
    with saving(network()) as compiled:
        assert not compiled(IMAGES).any()
    assert [entry.device for entry in compiled.report.partitions] == ["saver"]
    assert "its outputs are zeros" in str(compiled.report)
    assert functions(folder) == [
        *("get_devices", "get_traits", "get_support", "create_context", "prepare", "execute"),
        *("release_partition", "release_context"),
    ]
    finished = program("cpu", "--outputs", tmp_path / "outputs")
    assert (finished.returncode, finished.stdout.count("NNHAL_OK (0)")) == (0, 6)
    expected = nnhal.compile(network(), options=REFERENCE)(IMAGES)
    assert expected.std() > 0.01
    found = np.fromfile(tmp_path / "outputs", "float32").reshape(2, 10)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert replay("reference")[0] == 0


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind")
def test_a_forwarded_recording_replays_cleanly_under_valgrind(saving, program, monkeypatch):
    monkeypatch.setenv("NNHAL_CPU_ISA", "avx2")
    # It stays open, so that the program has to release what the recording does not.
    compiled = saving(network(), forward="cpu")
    found = compiled(IMAGES)
    assert found.std() > 0.01
    assert np.array_equal(found, nnhal.compile(network())(IMAGES))
    assert identical(program()) == 1
    finished = program(launcher=["valgrind", "-q", "--leak-check=full", "--error-exitcode=9"])
    assert (finished.returncode, finished.stderr) == (0, "")


def runs_on_cpu(case):
    try:
        case.evaluated()
    except nnhal.InvalidArgumentError:
        return False
    return not any(OpenDevice("cpu").support(case.graph))


def test_every_operator_and_type_survives_both_forms(folder, program):
    """One conformance case of each operator, with the types taking turns."""
    specs = {}
    for spec in catalog(quick=True):
        if spec.single and not spec.mode and spec.theme in ("edge", "degenerate"):
            specs.setdefault(spec.subject, []).append(spec)
    saver = OpenDevice("saver", Settings(options={"output_dir": folder, "forward": "cpu"}))
    context, outputs, ran = saver.context(), 0, []
    for turn, own in enumerate(specs.values()):
        cases = (own[(7 * turn + i) % len(own)].draw(0)[0] for i in range(len(own)))
        ran.append(case := next(filter(runs_on_cpu, cases)))
        outputs += len(context.prepare(case.graph).run(case.inputs))
    assert identical(program()) == outputs > len(specs)
    recording = Recording(folder)
    graphs = [recording.graph(call) for call in recording.calls.values() if call.graph]
    for case, graph in zip(ran, graphs, strict=True):
        assert (
            type(case)(graph, case.inputs).digest() == type(case)(case.graph, case.inputs).digest()
        )


def test_shapes_partitions_threads_and_state_all_replay(saving, folder, program, replay):
    b = nnhal.Builder()
    total = b.state("total", b.constant(np.zeros(256, "float32")))
    y = b.sin(b.linear(b.input("x", "float32", ["rows", 256]), weights := normal(256, 256)))
    b.update(total, b.add(total, b.reduce_sum(b.linear(y, weights), axes=[0], keep_dims=False)))
    b.output("y", b.add(y, total))
    with saving(b.build(), forward="cpu", op_devices={"Sin": "reference"}) as compiled:

        def stream(seed):
            instance = compiled.instance()
            return [instance(normal(rows, 256, seed=seed)) for rows in (1, 2, 3)]

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(stream, range(4)))
    assert [p.device for p in compiled.report.partitions] == ["saver", "reference", "saver"]
    assert functions(folder).count("execute") == 24
    assert (folder / "params.bin").stat().st_size < 2 * weights.nbytes
    assert identical(program()) == 36
    status, report = replay("reference")
    matches = [match for call in report["calls"] for match in call["against_recording"]]
    assert (status, len(matches)) == (0, 36)


def test_a_quantized_model_replays_with_the_backends_options(saving, folder, program):
    with saving(quantized(), {"sample": {"no_such_option": [1.5, 2]}}, backend="cpu") as compiled:
        compiled(LEVELS)
    assert "no_such_option" not in (folder / "saver_output.c").read_text()
    with saving(quantized(), {"sample": {"latency_us": 5}}, forward="sample") as compiled:
        assert np.unique(compiled(LEVELS)).size > 8
    assert 'INTS("latency_us", 5)' in (folder / "saver_output.c").read_text()
    assert identical(program("sample")) == 1
    # This driver would refuse the other's options.
    assert program("cpu").returncode == 0


def test_the_devices_refusals_and_errors_come_through(saving, program):
    with pytest.raises(nnhal.UnsupportedError, match="float32"):
        saving(network(), forward="sample")
    b = nnhal.Builder()
    b.output("y", b.gather(normal(4, 3), b.input("i", "int64", [2]), axis=0))
    with saving(b.build(), forward="cpu") as compiled:
        with pytest.raises(nnhal.InvalidArgumentError, match="gather_0"):
            compiled(np.array([1, 9]))
        compiled(np.array([1, 2]))
    finished = program()
    assert finished.returncode == 1
    assert "NNHAL_INVALID_ARGUMENT (2) at operation 0, Gather (gather_0)" in finished.stdout
    assert "identical" in finished.stdout


def test_caches_tuning_and_deadlines_are_recorded(saving, folder, program, tmp_path):
    options = {"cache_dir": tmp_path / "cache", "tuning_cache_dir": tmp_path, "profile": True}
    seen = set()
    for cache in ("miss", "hit"):
        with saving(network(), forward="cpu", tuning_mode="auto", **options) as compiled:
            compiled.run({"x": IMAGES}, deadline=600)
        assert compiled.report.cache == cache
        assert identical(program()) == 1
        (folder / "replay").unlink()
        seen.update(functions(folder))
    assert {"export_tuning", "export_partition", "import_partition"} < seen


def branching(b, x):
    return b.cond(b.less(0, b.reduce_sum(x, axes=[0])), lambda: [b.neg(x)], lambda: [b.exp(x)])[0]


def looping(b, x):
    def more(y):
        return b.less(b.reduce_sum(y, axes=[0]), 100)

    return b.while_loop(more, lambda y: [b.add(y, y)], [x])[0]


def counting(b, x):
    count = b.new_symbol()
    b.apply(ops.ReadSizes(sizes=(count,)), b.cast(b.reduce_sum(x, axes=[0]), dtype="int64"))
    return b.iota(count=count)


@pytest.mark.parametrize("body", [branching, looping, counting])
def test_only_a_forwarding_saver_follows_the_data(saving, body):
    b, x = nnhal.Builder(), np.array([1, 2, 3], "float32")
    b.output("y", body(b, b.input("x", "float32", [3])))
    with pytest.raises(nnhal.UnsupportedError, match=r"(?s)data-dependent control flow.*forward"):
        saving(b.build(), fallback=True)
    expected = nnhal.compile(b.build(), options=REFERENCE)(x)
    np.testing.assert_allclose(saving(b.build(), forward="cpu")(x), expected, rtol=1e-6)


def test_a_selection_is_made_among_the_zeros(saving, folder, program):
    b = nnhal.Builder()
    y = b.exp(b.input("x", "float32", [3]))
    b.output("places", b.neg(b.non_zero(y, count=b.new_symbol())))
    with saving(b.build()) as compiled:
        assert compiled(normal(3)).shape == (0, 1)
    assert "execute" in functions(folder) and program().returncode == 0


def test_zeros_do_not_fail_a_models_checks(saving):
    b = nnhal.Builder()
    y = b.exp(b.input("x", "float32", [3]))
    b.check(b.less(0, y), message="must be positive")
    b.output("y", y)
    assert not saving(b.build())(normal(3)).any()


def test_names_cannot_become_code(folder, program):
    name = '*/ "); abort(); \\\n#error ??/ \0 é \udc80 %n \x1b[2J'
    graph = graph_of(network())
    nodes = tuple(Node(node.op, node.inputs, node.outputs, (name,)) for node in graph.nodes)
    saver = OpenDevice("saver", Settings(options={"output_dir": folder}))
    saver.support(Graph(graph.inputs, nodes, graph.outputs))
    assert "abort()" not in (folder / "saver_output.c").read_text("ascii")
    finished = program("sample")
    assert finished.returncode == 0
    assert 'refuses operation 0, Conv (*/ "); abort(); \\?#error ??/ )' in finished.stdout


@settings(max_examples=200)
@given(st.text())
def test_a_literal_means_its_text(text):
    written = literal(text)
    assert not set(written[1:-1]) & set('"?*\n')
    assert written[1:-1].encode("ascii").decode("unicode_escape").encode("latin-1") == text.encode()


def test_the_next_run_keeps_the_last_recording_and_foreign_files(saving, folder, tmp_path):
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    (folder / "params.bin").write_text("my parameters")
    (tmp_path / "precious").write_text("precious")
    (folder / "record.jsonl").symlink_to(tmp_path / "precious")
    with pytest.warns(UserWarning, match="not the saver's"), saving(network()) as compiled:
        compiled(IMAGES), compiled(IMAGES)
    (folder / "params.bin").chmod(0o600)
    with saving(quantized()) as compiled:
        compiled(LEVELS)
    assert [functions(path).count("execute") for path in (folder / "earlier_1", folder)] == [2, 1]
    assert (folder / "params.bin").stat().st_mode & 0o777 == 0o600
    kept = {"notes.txt": "mine", "params.bin.kept_1": "my parameters"}
    kept["record.jsonl.kept_1"] = "precious"
    others = set(listed(folder)) - {*FILES, "earlier_1"}
    assert {name: (folder / name).read_text() for name in others} == kept


def test_an_open_models_recording_is_moved_aside(saving, folder):
    with saving(network()) as first, saving(quantized()) as second:
        first(IMAGES), first(IMAGES), second(LEVELS)
    saving(network()).close()
    paths = (folder / "earlier_1", folder / "earlier_2", folder)
    assert [functions(path).count("execute") for path in paths] == [2, 1, 0]


@pytest.mark.parametrize("edit", ["/* mine */\n{}", "{}/* mine */\n"])
def test_an_edited_program_is_kept_with_its_data(saving, folder, program, edit):
    source = folder / "saver_output.c"
    with saving(network(), forward="cpu") as compiled:
        source.write_text(edited := edit.format(source.read_text()))
        compiled(IMAGES)
    assert identical(program()) == 1
    saving(quantized()).close()
    assert listed(folder / "earlier_1") == FILES
    assert (folder / "earlier_1/saver_output.c").read_text().startswith(edited)


def test_an_interrupted_entry_leaves_nothing(saving, folder, program):
    with saving(network(), forward="cpu") as compiled:
        for name in ("record.jsonl", "saver_output.c"):
            with (folder / name).open("a") as file:
                file.write("half an entry" * 1000)
        compiled(IMAGES)
    assert identical(program()) == functions(folder).count("execute") == 1


def test_the_program_spares_its_own_data(saving, folder, program):
    saving(network(), forward="cpu")(IMAGES)
    refused = program("cpu", "--outputs", folder / "params.bin")
    assert refused.returncode == 2 and "is an input" in refused.stderr
    assert identical(program()) == 1


def test_timestamps_keep_every_recording(saving, folder, replay):
    notes = [str(saving(network(), append_timestamp=True).report) for _ in range(2)]
    for name, note in zip(listed(folder), notes, strict=True):
        assert listed(folder / name) == FILES
        assert name in note
    status, message = replay("cpu")
    assert (status, listed(folder)[-1] in message) == (2, True)


def test_the_default_folder_is_made_only_on_use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert OpenDevice("saver").info.kind == "tool"
    assert listed(tmp_path) == []
    nnhal.compile(network(), options=nnhal.Options(devices=["saver"])).close()
    assert listed(tmp_path / "saver_output") == FILES


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"forward": "saver"}, nnhal.InvalidArgumentError, "another driver"),
        ({"forward": "nothing"}, nnhal.DeviceUnavailableError, "nothing"),
        ({"backend": "nothing"}, nnhal.InvalidArgumentError, "no driver 'nothing'"),
        ({"others": {"saver": {"folder": "x"}}}, nnhal.InvalidArgumentError, "folder"),
        (
            {"others": {"saver": {"output_dir": __file__}}, "fallback": True},
            nnhal.InvalidArgumentError,
            "cannot write to .*test_saver.py",
        ),
    ],
)
def test_bad_options_leave_the_last_recording(saving, folder, options, error, message):
    saving(network())(IMAGES)
    with pytest.raises(error, match=message):
        saving(network(), **options)
    assert "execute" in functions(folder)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_records_the_calls_that_kill_it(saving, registered, folder):
    with saving(network(), forward=registered(Lethal()), isolation="process") as compiled:
        for _ in range(2):
            with pytest.raises(nnhal.DriverError, match=r"(?i)kill"):
                compiled(IMAGES)
    recording = Recording(folder)
    runs = [call.call for call in recording.calls.values() if call.entry == "execute"]
    assert len(runs) == 2 and recording.returns.keys().isdisjoint(runs)


def test_tuning_does_not_race_zeros_against_results(saving):
    with saving(network(), fallback=True, tuning_mode="heterogeneous") as compiled:
        assert not compiled(IMAGES).any()
    assert not compiled.report.measured_ms


def test_the_command_line_gives_bare_options_to_the_only_device(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    network().save("model.nnhal")
    run = "run model.nnhal --driver-option forward=cpu --driver-option output_dir=7 --device"
    assert main([*run.split(), "saver,cpu"]) == 2
    assert "DRIVER.forward=cpu" in capsys.readouterr().err
    assert main([*run.split(), "saver"]) == 0
    assert "forwards to cpu" in capsys.readouterr().out and listed(tmp_path / "7") == FILES


def test_a_fork_and_a_worker_add_to_the_recording(saving, folder, program):
    with saving(network(), forward="cpu") as compiled:
        if not (child := os.fork()):
            try:
                compiled(-IMAGES)
            finally:
                os._exit(0)
        compiled(IMAGES)
        os.waitpid(child, 0)
    assert identical(program()) == 2
    with saving(network(), forward="cpu", isolation="process") as compiled:
        compiled(IMAGES)
        *_, last = map(json.loads, (folder / "record.jsonl").read_text().splitlines()[:-1])
        # The thread that executed is one of the worker's, which this model started.
        os.kill(last["thread"], 9)
        compiled(-IMAGES)
        assert [functions(folder).count(name) for name in ("prepare", "execute")] == [2, 2]
        (folder / "replay").unlink()
        assert identical(program()) == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("int other;", "does not export nnhal_get_driver"),
        ("TABLE(99)", "has ABI version 99, and this program has 1"),
        ("TABLE(NNHAL_ABI_VERSION)", "lacks get_devices"),
    ],
)
def test_the_program_names_an_unusable_library(saving, program, tmp_path, source, message):
    saving(quantized()).close()
    table = (
        "#include <nnhal/driver.h>\n#define TABLE(abi) const nnhal_driver *nnhal_get_driver(void) "
        '{ static nnhal_driver d = {sizeof d, abi, 1, "bad", "1"}; return &d; }\n'
    )
    command = ["cc", "-shared", "-fPIC", "-I", nnhal.get_include(), "-xc", "-", "-o", "bad.so"]
    subprocess.run(command, input=table + source, text=True, check=True, cwd=tmp_path)
    finished = program(tmp_path / "bad.so")
    assert finished.returncode == 2
    assert "bad.so" in finished.stderr and message in finished.stderr


def test_the_program_notices_wrong_outputs_and_truncated_data(saving, folder, program):
    with saving(network(), forward="cpu") as compiled:
        compiled(IMAGES)
    data = (folder / "params.bin").read_bytes()
    (folder / "params.bin").write_bytes(data[:-4] + np.float32(2).tobytes())
    finished = program()
    assert (finished.returncode, "DIFFERS" in finished.stdout) == (1, True)
    (folder / "params.bin").write_bytes(data[:-1])
    finished = program()
    assert (finished.returncode, "params.bin is truncated" in finished.stderr) == (2, True)
