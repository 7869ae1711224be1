"""Builds an operator's project, and tries its wheel without installing it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from nnhal import files
from nnhal.cli.projects.scaffold import CMAKE_PACKAGE
from nnhal.errors import InvalidArgumentError, UnsupportedError
from nnhal.graph.custom import GROUP


@dataclass(frozen=True)
class Project:
    """`requirements` are those of its build."""

    folder: Path
    operators: tuple[str, ...]
    requirements: tuple[str, ...]

    @classmethod
    def at(cls, folder: Path) -> "Project":
        path = folder / "pyproject.toml"
        files.track_input(path)
        way_out = "Run this in a folder that `nnhal op new` wrote, or name that folder."
        try:
            content = tomllib.loads(path.read_text("utf-8"))
            operators = tuple(content["project"]["entry-points"][GROUP])
            requirements = tuple(map(str, content["build-system"]["requires"]))
        except OSError as error:
            raise InvalidArgumentError(f"cannot read {path}: {error.strerror}. {way_out}") from None
        except ValueError as error:
            raise InvalidArgumentError(f"{path} is malformed: {error}") from None
        except (LookupError, TypeError):
            operators = ()
        if not operators:
            raise InvalidArgumentError(
                f"{path} has no entry point in {GROUP}, or no build system. {way_out}"
            )
        return cls(folder.absolute(), operators, requirements)

    def build(self, destination: Path) -> Path:
        """The wheel. A failed build leaves `destination` as it was."""
        with tempfile.TemporaryDirectory() as scratch:
            command = [*self._builder(scratch), str(self.folder)]
            done = subprocess.run(
                command,
                # For a project that has no copy of the headers.
                env={"nnhal_DIR": str(CMAKE_PACKAGE)} | dict(os.environ),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
            if done.returncode:
                raise InvalidArgumentError(f"cannot build {self.folder}:\n{done.stdout.strip()}")
            (wheel,) = Path(scratch).glob("*.whl")
            try:
                destination.mkdir(exist_ok=True)
            except OSError as error:
                raise InvalidArgumentError(
                    f"cannot write {destination}: {error.strerror}"
                ) from None
            files.write(destination / wheel.name, wheel.read_bytes())
            return destination / wheel.name

    def _builder(self, output: str) -> list[str]:
        # With the tools at hand, a build needs no index.
        names = (re.split(r"[^\w.-]", line)[0] for line in self.requirements)
        at_hand = shutil.which("cmake") and all(any(distributions(name=name)) for name in names)
        options = ["--no-build-isolation"] * bool(at_hand)
        if find_spec("pip"):
            pip = [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check"]
            return [*pip, "wheel", "--no-deps", *options, "--wheel-dir", output]
        if uv := shutil.which("uv"):
            build = [uv, "build", "--wheel", "--python", sys.executable]
            return [*build, *options, "--out-dir", output]
        raise UnsupportedError("building needs pip or uv; `python -m ensurepip` installs pip")

    @contextmanager
    def staged(self) -> Iterator["Stage"]:
        with tempfile.TemporaryDirectory() as scratch:
            site = Path(scratch).resolve() / "site"
            with zipfile.ZipFile(self.build(Path(scratch))) as wheel:
                wheel.extractall(site)
            yield Stage(self.folder, site)


@dataclass(frozen=True)
class Stage:
    """`site` holds the unpacked wheel, which hides an installed release of the same package."""

    folder: Path
    site: Path

    def run(
        self, module: str, arguments: Sequence[str], stdout: int | None = None, quiet: bool = False
    ) -> "subprocess.CompletedProcess[str]":
        """Runs `python -m module` in the project's folder. `quiet` keeps its errors too."""
        sys.stdout.flush()
        path = os.pathsep.join(filter(None, [str(self.site), os.environ.get("PYTHONPATH")]))
        return subprocess.run(
            [sys.executable, "-P", "-m", module, *arguments],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": path},
            stdout=stdout,
            stderr=subprocess.PIPE if quiet else None,
            text=True,
        )
