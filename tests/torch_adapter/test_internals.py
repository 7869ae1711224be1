import ast
import runpy
import sys
from pathlib import Path

import pytest
import torch

import nnhal
from nnhal_torch import internals

PACKAGE = Path(internals.__file__).parent
# Names of our own, of Python's, and of the operators that the tables of lowerings are keyed by.
OWNERS = {"self", "frame", "item", "aten"}


def private_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in OWNERS:
            parts = [node.attr]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", ""), *(alias.name for alias in node.names)]
            parts = ".".join(names).split(".")
        else:
            continue
        private = (part for part in parts if part.startswith("_") and not part.endswith("__"))
        yield from (f"{path.name}: {part}" for part in private)


def test_private_names_are_in_one_file():
    files = [path for path in PACKAGE.rglob("*.py") if path.name != "internals.py"]
    assert len(files) > 40
    assert [name for path in files for name in private_names(path)] == []


def test_a_function_that_is_gone_is_named(monkeypatch):
    monkeypatch.delattr(torch, "_lazy_clone")
    with pytest.raises(nnhal.UnsupportedError, match=r"has no torch\._lazy_clone.*Install"):
        runpy.run_path(internals.__file__)


def test_a_module_that_is_gone_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch._dispatch.python", None)
    monkeypatch.delattr(torch._dispatch, "python")
    with pytest.raises(nnhal.UnsupportedError, match=r"has no torch\._dispatch\.python"):
        runpy.run_path(internals.__file__)


def test_an_operator_that_is_gone_is_named():
    with pytest.raises(nnhal.UnsupportedError, match=r"has no torch\.ops\.aten\._removed"):
        internals.aten._removed()


def test_an_attribute_that_is_gone_is_named():
    program = torch.export.export(torch.nn.ReLU(), (torch.ones(2),))
    del program._guards_code
    with pytest.raises(nnhal.UnsupportedError, match=r"has no ExportedProgram\._guards_code"):
        nnhal.convert(program)
