import compileall
import json
import subprocess
import tomllib
from pathlib import Path

import pytest

import nnhal
from nnhal.cli.main import main


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("language", ["c", "python"])
@pytest.mark.parametrize("given", ["9lives", "My-NPU_2", "class", "numpy", "nnhal", "a b/c/npu/"])
def test_an_awkward_name_gives_a_sound_project(given, language, capsys):
    assert main(["driver", "new", given, "--language", language, "--json"]) == 0
    folder = Path(given)
    assert json.loads(capsys.readouterr().out)["name"] == folder.name
    settings = tomllib.loads((folder / "pyproject.toml").read_text())
    project = settings["project"]
    ((name, target),) = project["entry-points"]["nnhal.drivers"].items()
    package = target.replace(":", ".").partition(".")[0]
    assert name == folder.name and package.isidentifier()
    assert (folder / "src" / package / "__init__.py").exists()
    assert compileall.compile_dir(folder, quiet=1)
    needed = [*settings["build-system"]["requires"], *project.get("dependencies", ())]
    needed += project["optional-dependencies"]["test"]
    assert not any("nnhal" in requirement for requirement in needed)
    assert project["name"] != "nnhal"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((name, "cannot name") for name in ["", "a:b", "a.b", "a b", 'a"b', "é", "a_", "a" * 65]),
        ("cpu", "a driver called 'cpu'"),
        ("Sample", "a driver called 'Sample'"),
    ],
)
def test_an_unusable_name_writes_nothing(name, cause, tmp_path, capsys):
    assert main(["driver", "new", name]) == 2
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_only_an_empty_folder_is_written_into(capsys):
    Path("full").mkdir()
    for path in ("full/pyproject.toml", "file"):
        Path(path).write_text("mine")
    for name in ("full", "file", "file/below"):
        assert main(["driver", "new", name]) == 2
        assert name in capsys.readouterr().err
    assert [path.read_text() for path in (*Path("full").iterdir(), Path("file"))] == ["mine"] * 2
    Path("empty").mkdir()
    assert main(["driver", "new", "empty"]) == 0
    assert "pip install './empty[test]'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("version", "found"), [("", True), ("1.1", True), ("1.999", False), ("2", False)]
)
def test_cmake_finds_the_package_for_versions_that_it_serves(version, found):
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(probe NONE)\n"
        f"find_package(nnhal {version} CONFIG REQUIRED)\n"
        "get_target_property(folder nnhal::headers INTERFACE_INCLUDE_DIRECTORIES)\n"
        'message(STATUS "headers in ${folder}")\n'
    )
    command = ["cmake", "-B", "build", f"-Dnnhal_DIR={nnhal.get_include()}/../cmake"]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    assert (f"headers in {nnhal.get_include()}\n" in printed) == found
