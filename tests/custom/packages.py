"""Operator packages, put within reach of this process and of those that it starts."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from nnhal.cli.projects.wheel import Project
from nnhal.graph import custom


def install(project, site):
    """With no index, so that a project which asks for another package fails."""
    wheel = Project.at(project).build(site.parent / "dist")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--target", site, wheel]
    subprocess.run(pip, check=True)
    return site


def fake_package(site, name, entries, source=""):
    module = name.replace("-", "_")
    info = site / f"{module}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    lines = (f"{operator} = {module}:{target}\n" for operator, target in entries.items())
    (info / "entry_points.txt").write_text("[nnhal.operators]\n" + "".join(lines))
    (site / f"{module}.py").write_text(source)


@contextmanager
def visible(site):
    def rescan():
        custom._entries.cache_clear()
        custom._load_all.cache_clear()

    before = set(custom._defined)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        rescan()
        try:
            yield
        finally:
            for name, module in list(sys.modules.items()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(site)):
                    del sys.modules[name]
            for name in set(custom._defined) - before:
                del custom._defined[name]
            rescan()
