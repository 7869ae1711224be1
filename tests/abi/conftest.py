import subprocess

import pytest

from nnhal.cli.projects.driver import new_driver


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Builds the C template's driver, after edits, in a folder that is on NNHAL_DRIVER_PATH.

    An edit is a file's name, a text in it, and the new text, in which `&` stands for the old.
    `headers` is a folder with other headers than today's.
    """
    folder = tmp_path / "libraries"
    folder.mkdir()
    monkeypatch.setenv("NNHAL_DRIVER_PATH", str(folder))

    def build(name, *edits, headers=None):
        project = new_driver(str(tmp_path / name), "c").folder
        for file, old, new in edits:
            (path,) = project.rglob(file)
            assert old in path.read_text()
            path.write_text(path.read_text().replace(old, new.replace("&", old), 1))
        target = folder / f"lib{name}.so"
        flags = ["-shared", "-fPIC", "-fvisibility=hidden", '-DDRIVER_VERSION="1"', "-o", target]
        include = f"-I{headers or project / 'third_party/nnhal/include'}"
        subprocess.run(["cc", *flags, include, *project.glob("native/*.c")], check=True)
        return target

    return build
