"""The examples in C and C++, built as a user would."""

import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import nnhal
from tests.c_api.toolchain import compile_program

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def output_of(*command, **how):
    return subprocess.check_output(command, text=True, **how)


def build(name, folder):
    strict = [f"-DCMAKE_{language}_FLAGS=-Wall -Wextra -Werror" for language in ("C", "CXX")]
    prefix = f"-DCMAKE_PREFIX_PATH={nnhal.get_prefix()}"
    output_of("cmake", "-S", EXAMPLES / name, "-B", folder, prefix, *strict, "--no-warn-unused-cli")
    output_of("cmake", "--build", folder)
    return folder


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    return build("c", tmp_path_factory.mktemp("c"))


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Runs a script that writes a model, in the test's folder, and gives its variables."""
    monkeypatch.chdir(tmp_path)
    return lambda script: runpy.run_path(str(EXAMPLES / script))


def test_the_committed_classifier_is_the_one_that_its_script_makes(in_c, make):
    made = make("c/make_digits.py")
    noise = np.random.default_rng(0).uniform(-0.2, 0.2, (10, 5, 3))
    for digit, picture in enumerate((made["glyphs"].reshape(10, 5, 3) + noise).astype("f4")):
        np.savetxt("picture.txt", picture)
        expected = f"class {digit}, score {made['compiled'](picture).max():.4f}\n"
        for model in ("digits.nnhal", EXAMPLES / "c/digits.nnhal"):
            assert output_of(in_c / "classify", model, "picture.txt") == expected


def test_streaming_gives_what_filtering_the_whole_recording_does(in_c, make):
    made = make("c/make_lowpass.py")
    samples = np.random.default_rng(0).integers(-20000, 20000, 1000, np.int16)
    samples.tofile("noisy.raw")
    output_of(in_c / "stream", "lowpass.nnhal", "noisy.raw", "filtered.raw")
    filtered = np.fromfile("filtered.raw", np.int16)
    frames = [made["compiled"](samples[at : at + 160]) for at in range(0, len(samples), 160)]
    np.testing.assert_array_equal(filtered, np.concatenate(frames))
    whole = np.convolve(samples, made["weights"].ravel().astype(np.float64))[: len(samples)]
    assert np.abs(filtered - whole).max() < 0.51 < np.ptp(whole)


def test_the_cpp_program_finds_the_peaks_of_each_signal(make, tmp_path):
    compiled = make("cpp/make_peaks.py")["compiled"]
    random, expected = np.random.default_rng(0), {}
    for length in (1, 7, 100, 333):
        np.savetxt(f"{length}.txt", signal := random.normal(size=length).astype(np.float32))
        peaks = [i for i in range(1, length - 1) if signal[i - 1] < signal[i] > signal[i + 1]]
        assert compiled(signal).ravel().tolist() == peaks
        expected[f"{length}.txt"] = " ".join([f"{length}.txt:", *map(str, peaks)])
    printed = output_of(build("cpp", tmp_path / "build") / "peaks", "peaks.nnhal", *expected)
    assert printed.splitlines() == list(expected.values())


def test_the_program_in_the_manual_works(tmp_path):
    (code,) = re.findall(r"```c\n(#include.*?)```", (ROOT / "docs/c-api.md").read_text(), re.S)
    (tmp_path / "main.c").write_text(code)
    program = compile_program([tmp_path / "main.c"], tmp_path / "main")
    scores = np.array(output_of(program, cwd=EXAMPLES / "c").split(), float)
    assert scores.argmax() == 7 and scores.sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.slow
def test_the_readme_builds_and_runs_the_classifier_with_no_python(tmp_path):
    clone, tools = tmp_path / "clone", tmp_path / "tools"
    for name in output_of("git", "ls-files", "-z", cwd=ROOT).split("\0")[:-1]:
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    tools.mkdir()
    for name in ("sh", "cc", "as", "ld", "ar", "ranlib", "objcopy", "make", "cmake", "uname"):
        (tools / name).symlink_to(shutil.which(name))
    (commands,) = re.findall(r"```sh\n(cmake .*?)```", (ROOT / "README.md").read_text(), re.S)
    printed = output_of(tools / "sh", "-ec", commands, cwd=clone, env={"PATH": str(tools)})
    assert "class 7, score 0.9" in printed and "operations on cpu" in printed
    assert "python" not in (clone / "build/c/CMakeCache.txt").read_text().lower().replace(
        str(tmp_path).lower(), ""
    )
